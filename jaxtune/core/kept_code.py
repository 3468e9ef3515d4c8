"""Holding the user's source files as they were first read, so that no edit reaches a live run."""

import os
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType

Sources = dict[str, bytes]
"""The text of files, by their real paths."""

_LIBRARIES = tuple(
    os.path.realpath(folder) + os.sep
    for folder in (
        str(Path(__file__).parent.parent),
        *map(sysconfig.get_path, ("stdlib", "platstdlib", "purelib", "platlib")),
        *site.getsitepackages(),
    )
)
_INSTALLED = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")
_kept: ContextVar[Sources | None] = ContextVar("kept", default=None)


def is_users_file(file: object) -> bool:
    """Whether it is Python source outside jaxtune, the standard library and installed packages."""
    if not isinstance(file, str) or not file.endswith(".py") or any(x in file for x in _INSTALLED):
        return False
    return not file.startswith(_LIBRARIES) and not os.path.realpath(file).startswith(_LIBRARIES)


def source_at(path: Path | str) -> bytes:
    """A file's text: while code is being kept, what it was when it was first asked for."""
    return _first_read(_kept.get(), path)


def _first_read(sources: Sources | None, path: Path | str) -> bytes:
    sources, file = {} if sources is None else sources, os.path.realpath(path)
    if file not in sources:
        sources[file] = Path(file).read_bytes()
    return sources[file]


def kept_sources() -> Sources:
    return _kept.get() or {}


def keep_modules(beside: Sequence[Path]) -> None:
    """Read the user's modules now: all that are imported, and those that may be, `beside` these."""
    imported = (getattr(x, "__dict__", {}).get("__file__") for x in sys.modules.copy().values())
    files = [Path(str(file)) for file in imported if is_users_file(file)]
    for folder in {file.parent for file in beside}:
        files += folder.glob("**/*.py" if (folder / "__init__.py").exists() else "*.py")
    for file in files:
        with suppress(OSError):
            source_at(file)


@contextmanager
def keeping_code(sources: Mapping[str, bytes] | None = None) -> Iterator[None]:
    """Within it, each of the user's files is read once, or never if it is among the `sources`."""
    finder = _Finder(dict(sources or {}))
    token = _kept.set(finder.sources)
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        _kept.reset(token)


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, sources: Sources) -> None:
        super().__init__(name, path)
        self._sources = sources

    def get_code(self, fullname: str) -> CodeType:
        return compile(_first_read(self._sources, self.path), self.path, "exec", dont_inherit=True)


class _Finder:
    """Finds modules where Python would, and has the user's loaded from the text that is kept."""

    def __init__(self, sources: Sources) -> None:
        self.sources = sources

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        others = (x for x in sys.meta_path if hasattr(x, "find_spec") and type(x) is not _Finder)
        spec = next(filter(None, (x.find_spec(name, path, target) for x in others)), None)
        if spec is None or spec.origin is None:
            spec = self._of_a_lost_file(name, sys.path if path is None else path) or spec
        if spec and type(spec.loader) is SourceFileLoader and is_users_file(spec.origin):
            spec.loader = _Loader(name, str(spec.origin), self.sources)
        return spec

    def _of_a_lost_file(self, name: str, folders: Sequence[str]) -> ModuleSpec | None:
        """As when another branch has been checked out."""
        last = name.rpartition(".")[2]
        for folder in map(os.path.realpath, folders):
            for file in (f"{folder}/{last}/__init__.py", f"{folder}/{last}.py"):
                if file in self.sources:
                    return spec_from_file_location(name, file)
        return None
