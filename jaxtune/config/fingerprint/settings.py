"""A quick digest of an object's settings, without its code, to tell instances of a class apart.

It is part of the name that a run folder has for an object in memory, so it must not change.
"""

import functools
import hashlib
import zlib
from collections.abc import Mapping
from pathlib import PurePath
from types import FunctionType, ModuleType

import numpy as np


def digest_of(thing: object, private: bool = False) -> str:
    """Of an object's settings. Its `private` attributes may be settings, or only caches."""
    return hashlib.sha256(_settings(thing, private).encode()).hexdigest()[:8]


def _settings(thing: object, private: bool, depth: int = 4) -> str:
    """Describe an object's settings without addresses, so that other processes get equal text."""
    if isinstance(thing, str | bytes | int | float | PurePath | None):
        return repr(thing)
    if hasattr(thing, "__array__") and not isinstance(thing, type):
        array = np.asarray(thing)
        checksum = "" if array.dtype.hasobject else zlib.crc32(array.tobytes())
        return f"{array.shape}{checksum}"
    parts = getattr(thing, "__dict__", {})
    if isinstance(thing, type | ModuleType) or not depth:
        parts = {}
    elif isinstance(thing, Mapping | list | tuple):
        parts = thing if isinstance(thing, Mapping) else dict(enumerate(thing))
    elif isinstance(thing, functools.partial):
        parts = dict(enumerate([thing.func, thing.args, thing.keywords]))
    elif isinstance(thing, FunctionType):
        enclosed = [cell.cell_contents for cell in thing.__closure__ or ()]
        parts = dict(enumerate([thing.__code__.co_consts, thing.__defaults__, enclosed]))
    elif private and isinstance(thing, np.random.RandomState):  # as Optuna keeps its seed
        parts = dict(enumerate(thing.get_state()))
    kept = {key: part for key, part in parts.items() if private or not str(key).startswith("_")}
    inner = ",".join(f"{key}={_settings(part, private, depth - 1)}" for key, part in kept.items())
    return f"{getattr(thing, '__name__', type(thing).__name__)}({inner})"
