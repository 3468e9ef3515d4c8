"""Telling whether the user's code has changed, for folders of 0.2.0 and before.

They keep no task, but in `files` a digest of each whole file, and of code that is in no file, such
as a notebook's. Those are made again here exactly as they were made then.
"""

import dis
import functools
import hashlib
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, ModuleType

from jaxtune.config.fingerprint.settings import digest_of
from jaxtune.config.references import file_digests, is_in_memory, name_in_memory
from jaxtune.config.schema import Experiment
from jaxtune.config.writing import objects_in
from jaxtune.core.types import JsonObject


def changed_code(
    experiment: Experiment, written: JsonObject, files: Mapping[str, str]
) -> list[str]:
    """The names of what differs from a manifest's `files`. `written` is the experiment as data."""
    texts: dict[str, str] = defaultdict(str)
    for reference, thing in objects_in(experiment).items():
        if is_in_memory(reference):
            texts[f"the code of {name_in_memory(reference)}"] += code_digest(thing)
    for key in ("search", "scheduler"):
        if written[key] and is_in_memory(written[key]["type"]):
            settings = digest_of(getattr(experiment, key).type, private=True)
            texts[f"the object given as {key}"] = settings
    now = file_digests(written)
    now |= {name: hashlib.sha256(text.encode()).hexdigest() for name, text in texts.items()}
    return [name for name, digest in now.items() if files.get(name, digest) != digest]


def code_digest(thing: object) -> str:
    """Of its classes and functions that cannot be imported, and of the globals that they read."""
    return hashlib.sha256("\n".join(_code_of(thing, set())).encode()).hexdigest()


def _code_of(thing: object, seen: set[int]) -> Iterator[str]:
    if id(thing) in seen or isinstance(thing, ModuleType):
        return
    if isinstance(thing, type | FunctionType) and _is_importable(thing):
        return
    seen.add(id(thing))
    if isinstance(thing, FunctionType):
        yield from _instructions(thing.__code__)
    for name, part in _parts_of(thing).items():
        yield f"{name}={digest_of(part)}"
        yield from _code_of(part, seen)


def _is_importable(thing: type | FunctionType) -> bool:
    module = sys.modules.get(thing.__module__)
    has_file = thing.__module__ == "builtins" or hasattr(module, "__file__")
    return has_file and thing.__module__ != "__main__" and "<locals>" not in thing.__qualname__


def _parts_of(thing: object) -> Mapping[str, object]:
    """What decides how it behaves, besides its own instructions."""
    if isinstance(thing, FunctionType):
        read = {n: thing.__globals__[n] for n in _names(thing.__code__) if n in thing.__globals__}
        cells = zip(thing.__code__.co_freevars, thing.__closure__ or (), strict=True)
        enclosed = {name: cell.cell_contents for name, cell in cells}
        return read | enclosed | (thing.__kwdefaults__ or {})
    if isinstance(thing, type):
        # Python keeps notes of its own under such names, like the line that a class starts on.
        own = {n: x for n, x in vars(thing).items() if callable(x) or not n.startswith("__")}
        return own | {base.__name__: base for base in thing.__bases__}
    if isinstance(thing, functools.partial):
        return {"function": thing.func}
    if isinstance(thing, property):
        return {"function": thing.fget}
    # Decorators such as jax.jit keep the function, and a Gymnasium wrapper its environment.
    inner = {name: getattr(thing, "__dict__", {}).get(name) for name in ("__wrapped__", "env")}
    inner["method"] = thing.__func__ if isinstance(thing, staticmethod | classmethod) else None
    return {"class": type(thing)} | {name: x for name, x in inner.items() if x is not None}


def _instructions(code: CodeType) -> Iterator[str]:
    """Without file names and line numbers, which change whenever a cell is run again."""
    yield f"{code.co_code.hex()} {code.co_names}"
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
        elif isinstance(constant, frozenset):  # whose order differs between processes
            yield repr(sorted(map(repr, constant)))
        else:
            yield repr(constant)


def _names(code: CodeType) -> list[str]:
    """The globals that it reads, also in its inner functions."""
    read = [x.argval for x in dis.get_instructions(code) if x.opname == "LOAD_GLOBAL"]
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return read + [name for each in inner for name in _names(each)]
