"""Compiling C++ sources into a shared library, once for each machine."""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax

SOURCES = Path(__file__).parent / "src"
FLAGS = ["-std=c++17", "-O2", "-fPIC", "-fvisibility=hidden", "-fno-exceptions"]
FLAGS += ["-fno-fast-math", "-ffp-contract=fast", "-fno-math-errno"]
# Whatever the compiler's own default is, a library needs only what its further flags name.
FLAGS += ["-march=x86-64" if platform.machine() == "x86_64" else "-march=armv8-a"]

_COMPILERS = ("c++", "g++", "clang++")


class Unavailable(Exception):
    """There can be no native kernels here. The message says why, and how to get them."""


def built(folder: Path, name: str, files: Sequence[str], flags: Sequence[str]) -> Path:
    """The library of those `files`, which is compiled unless `folder` has it.

    Its name has a digest of all that it is made from and for, so machines can share the folder. It
    also has a checksum, as loading a damaged library could crash the process.
    """
    stem = f"{name}-{_recipe_digest(flags)}"
    if found := _intact(folder, stem):
        return found
    with tempfile.TemporaryDirectory(prefix="building-", dir=folder) as scratch:
        library = _compile(Path(scratch), files, flags)
        # Another run may have finished first, and have loaded its file.
        return _intact(folder, stem) or library.replace(folder / _file_name(stem, library))


def _recipe_digest(flags: Sequence[str]) -> str:
    system = platform.system(), platform.machine(), *platform.libc_ver()
    header = Path(jax.ffi.include_dir()) / "xla/ffi/api/c_api.h"
    texts = (path.read_bytes() for path in [header, *sorted(SOURCES.glob("*.[ch]*"))])
    return _digest(
        b"\0".join([repr([system, _cxx_command()[1:], FLAGS, [*flags]]).encode(), *texts])
    )


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _file_name(stem: str, library: Path) -> str:
    return f"{stem}-{_digest(library.read_bytes())}.so"


def _intact(folder: Path, stem: str) -> Path | None:
    found = sorted(folder.glob(f"{stem}-*.so"))
    return next((path for path in found if path.name == _file_name(stem, path)), None)


def _compile(scratch: Path, files: Sequence[str], flags: Sequence[str]) -> Path:
    compiler, library = [*_compiler(), *FLAGS, *flags], scratch / "library.so"

    def compiled(file: str) -> Path:
        made = (scratch / file).with_suffix(".o")
        _run([*compiler, "-isystem", jax.ffi.include_dir(), "-c", SOURCES / file, "-o", made])
        return made

    with ThreadPoolExecutor() as pool:
        _run([*compiler, "-shared", *pool.map(compiled, files), "-o", library])
    return library


def _cxx_command() -> list[str]:
    """The user's own compiler, and any flags for it."""
    try:
        return shlex.split(os.environ.get("CXX", ""))
    except ValueError as error:
        raise Unavailable(f"CXX cannot be read ({error}). Correct it, or unset it.") from error


def _compiler() -> list[str]:
    named = _cxx_command()
    if named and not shutil.which(named[0]):
        raise Unavailable(f"CXX names {named[0]}, which was not found. Correct it, or unset it.")
    if named:
        return named
    if found := next(filter(None, map(shutil.which, _COMPILERS)), None):
        return [found]
    raise Unavailable("no C++ compiler was found. Install g++ or clang++, or name one in CXX.")


def _run(command: Sequence[str | Path]) -> None:
    mend = "Name a working C++17 compiler in CXX."
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise Unavailable(f"{command[0]} could not be run ({error}). {mend}") from error
    if done.returncode:
        lines = done.stderr.strip().splitlines() or [f"exit status {done.returncode}"]
        told = next((line for line in lines if "error" in line), lines[0])
        raise Unavailable(f"{command[0]} failed ({told}). {mend}")
