"""Converting spaces from other libraries' classes, and to and from JSON."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxtune.core.errors import ConfigError
from jaxtune.core.types import JsonObject
from jaxtune.envs.spaces.types import (
    Box,
    Bytes,
    Discrete,
    MultiBinary,
    MultiDiscrete,
    NestedSpace,
    Pixels,
    is_image,
)

_OBSERVED = "Box, Discrete, MultiDiscrete, MultiBinary, Dict or Tuple"
_FEWEST_BYTES = 32  # fewer save too little to be worth keeping apart from the floats


def _shape(written: int | tuple[int, ...]) -> tuple[int, ...]:
    return tuple(int(size) for size in np.atleast_1d(written))


def converted(space: Any, name: str) -> NestedSpace:
    """Convert a space of jaxtune, Gymnasium, gymnax or JaxMARL, or a dict or tuple of them."""
    kinds = {kind.__name__ for kind in type(space).__mro__}
    parts = space.spaces if kinds & {"Dict", "Tuple"} else space
    if isinstance(parts, Mapping) and parts:
        return {key: converted(parts[key], f"{name}[{key!r}]") for key in sorted(parts, key=str)}
    if isinstance(parts, tuple | list) and parts:
        return tuple(converted(part, f"{name}[{nth}]") for nth, part in enumerate(parts))
    if "Discrete" in kinds:
        return Discrete(int(space.n), int(getattr(space, "start", 0)))
    if "MultiDiscrete" in kinds:
        nvec = np.asarray(space.nvec if hasattr(space, "nvec") else space.num_categories, np.int32)
        return MultiDiscrete(nvec, np.full_like(nvec, getattr(space, "start", 0)))
    if "MultiBinary" in kinds:
        return MultiBinary(_shape(space.shape))
    if "Box" in kinds:
        with np.errstate(over="ignore"):  # the largest float64 stands for no bound
            low, high = (np.asarray(bound, np.float32) for bound in (space.low, space.high))
        box = Box(low, high, _shape(space.shape))
        return marked(box, isinstance(space, Bytes) or getattr(space, "dtype", None) == np.uint8)
    found = "missing" if space is None else f"a {type(space).__name__}"
    raise ConfigError(f"{name} is {found}, which is not supported. Use {_OBSERVED}.")


def marked(box: Box, is_bytes: bool) -> Box:
    """As the kind of Box that says how its numbers are kept."""
    if is_bytes and is_image(box):
        return Pixels(box.low, box.high, box.shape)
    kind = Bytes if is_bytes and math.prod(box.shape) >= _FEWEST_BYTES else Box
    return kind(box.low, box.high, box.shape)


def within(box: Box, declared: Any) -> Box:
    """The `box`, with any bound that float32 has rounded out of the `declared` space moved in."""
    is_under = np.isfinite(box.low) & (box.low < np.float64(declared.low))
    is_over = np.isfinite(box.high) & (box.high > np.float64(declared.high))
    low = np.where(is_under, np.nextafter(box.low, box.high), box.low)
    high = np.where(is_over, np.nextafter(box.high, low), box.high)
    return Box(low, high, box.shape)


def dtypes_in(declared: Any, space: NestedSpace) -> Iterator[str | None]:
    """The types that an environment's own space declares, in the order of the converted one."""
    if isinstance(space, dict | tuple):
        for key in space if isinstance(space, dict) else range(len(space)):
            yield from dtypes_in(getattr(declared, "spaces", declared)[key], space[key])
    else:
        dtype = getattr(declared, "dtype", None)
        yield None if dtype is None else np.dtype(dtype).name


def to_json(space: NestedSpace) -> JsonObject:
    if isinstance(space, dict):
        return {"dict": [[key, to_json(part)] for key, part in space.items()]}
    if isinstance(space, tuple):
        return {"tuple": [to_json(part) for part in space]}
    return {name: np.asarray(value).tolist() for name, value in vars(space).items()}


def from_json(data: JsonObject) -> NestedSpace:
    if "dict" in data:
        return {key: from_json(part) for key, part in data["dict"]}
    if "tuple" in data:
        return tuple(map(from_json, data["tuple"]))
    for field, kind in (("n", Discrete), ("nvec", MultiDiscrete), ("low", Box)):
        if field in data:
            return kind(**data)
    return MultiBinary(**data)
