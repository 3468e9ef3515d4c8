"""Where two copies of an environment differ, and which objects they share."""

import pickle
from collections import deque
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from jaxtune.envs.compiler.symbolic.heap import GENERATORS

Place = tuple[int, Hashable]
"""An entry or an attribute in the first copy: its container's id, and its key."""

_IMMUTABLE = (type(None), bool, int, float, str, bytes, np.generic, Enum, type, ModuleType)
_RECORDS = ("spec", "_cached_spec", "_saved_kwargs", "_np_random_seed", "_np_random")


@dataclass
class Differences:
    """Of an `other` copy from the first.

    Attributes:
        values: what the other has at each place where they differ.
        containers: those of the first copy that have such a place, by id.
        own: the ids of the first copy's objects that the other does not share.
    """

    values: dict[Place, Any] = field(default_factory=dict)
    containers: dict[int, Any] = field(default_factory=dict)
    own: set[int] = field(default_factory=set)
    _met: dict[int, bool] = field(default_factory=dict)

    @classmethod
    def between(cls, first: object, other: object) -> "Differences":
        found = cls()
        if not found._fits(first, other):
            found.values[0, None] = other
        found.own = {*map(id, objects_in(first))} - {*map(id, objects_in(other))}
        return found

    def _fits(self, ours: Any, theirs: Any) -> bool:
        """Whether they are equal, or any difference has been noted at places inside them."""
        if ours is theirs or isinstance(ours, GENERATORS):
            return True
        if type(ours) is not type(theirs):
            return False
        if isinstance(ours, _IMMUTABLE):
            return bool(ours == theirs or (ours != ours and theirs != theirs))
        if id(ours) not in self._met:
            self._met[id(ours)] = True  # for any cycle
            self._met[id(ours)] = self._parts_fit(ours, theirs)
        return self._met[id(ours)]

    def _parts_fit(self, ours: Any, theirs: Any) -> bool:
        mine, others = entries_of(ours), entries_of(theirs)
        if mine is None or others is None:
            return _are_equal(ours, theirs)
        if [*mine] != [*others]:
            return False
        differing = [key for key in mine if not self._fits(mine[key], others[key])]
        if isinstance(ours, tuple | FunctionType | MethodType | partial):  # which cannot be changed
            return not differing
        for key in differing:
            self.values[id(ours), key], self.containers[id(ours)] = others[key], ours
        return True


def entries_of(value: Any) -> dict[Hashable, Any] | None:
    """What it holds, if that is objects."""
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(value))
    if isinstance(value, FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return dict(enumerate([value.__code__, value.__defaults__, *cells]))
    if isinstance(value, MethodType):
        return {"function": value.__func__, "owner": value.__self__}
    if isinstance(value, partial):
        return dict(enumerate([value.func, value.args, *value.keywords.values()]))
    library = type(value).__module__.partition(".")[0]
    if isinstance(value, _IMMUTABLE) or library in ("builtins", "numpy", "pandas", "logging"):
        return None
    slots = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ())]
    named = {name: getattr(value, name) for name in slots if hasattr(value, name)}
    named |= getattr(value, "__dict__", {})
    return {name: item for name, item in named.items() if name not in _RECORDS} if named else None


def _are_equal(ours: Any, theirs: Any) -> bool:
    if hasattr(ours, "equals"):
        return ours.equals(theirs)
    if isinstance(ours, np.ndarray):
        is_float = ours.dtype.kind == "f"
        return ours.dtype == theirs.dtype and np.array_equal(ours, theirs, equal_nan=is_float)
    try:
        return ours == theirs or cloudpickle.dumps(ours) == cloudpickle.dumps(theirs)
    except (TypeError, ValueError, pickle.PicklingError):
        return False


def objects_in(root: object) -> Iterator[object]:
    """Those that could be written to."""
    waiting, seen = [root], {id(root)}
    for value in waiting:
        yield value
        items = value.flat if isinstance(value, np.ndarray) and value.dtype == object else ()
        for item in [*(entries_of(value) or {}).values(), *items]:
            if not isinstance(item, _IMMUTABLE) and id(item) not in seen:
                seen.add(id(item))
                waiting.append(item)


def arrays_in(root: object) -> list[np.ndarray]:
    return [value for value in objects_in(root) if isinstance(value, np.ndarray)]


def generators_in(root: object) -> Iterator[tuple[object, Hashable, object]]:
    """Each container that holds a random generator, with its key and the generator."""
    for container in objects_in(root):
        for key, item in (entries_of(container) or {}).items():
            if isinstance(item, GENERATORS) or isinstance(
                getattr(item, "__self__", None), GENERATORS
            ):
                yield container, key, item
