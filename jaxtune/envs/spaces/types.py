"""The kinds of space, and what can be asked of any of them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, is_dataclass
from types import ModuleType
from typing import Any, ClassVar

import numpy as np

from jaxtune.core.errors import ConfigError
from jaxtune.core.types import PyTree

_WIDEST_RANGE = 1e8  # in a wider one, float32 cannot even tell neighbouring integers apart


@dataclass(frozen=True)
class Discrete:
    """The integers ``start .. start + n - 1``."""

    n: int
    start: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return ()


@dataclass(frozen=True, eq=False)
class MultiDiscrete:
    """An array of integers, each from its `start` to ``start + nvec - 1``."""

    nvec: Any
    start: Any = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.nvec)


@dataclass(frozen=True)
class MultiBinary:
    """Arrays of `shape` that hold 0 or 1."""

    shape: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Box:
    """Arrays of `shape`, between bounds that broadcast to it."""

    low: Any
    high: Any
    shape: tuple[int, ...]


class Bytes(Box):
    """An array of uint8, which stays bytes in buffers and between processes."""

    divisor: ClassVar[int] = 1  # of each byte, as a learner sees it


class Pixels(Bytes):
    """An image of bytes, with an axis of channels."""

    divisor = 255


@dataclass(frozen=True, eq=False)
class Joined(Box):
    """The `parts` of an observation, laid flat and joined. Only an image's has three axes."""

    parts: tuple[Box, ...] = ()


Space = Discrete | MultiDiscrete | MultiBinary | Box
NestedSpace = Space | dict[Any, "NestedSpace"] | tuple["NestedSpace", ...]


def has_range(space: Box) -> np.ndarray:
    """bool [*shape]: where the bounds can serve as a scale.

    Elsewhere one is infinite, or stands in for that, as 1e10 or the largest float32 does.
    """
    low, high = (np.broadcast_to(np.float64(x), space.shape) for x in (space.low, space.high))
    with np.errstate(invalid="ignore"):
        width = high - low
    # A range that lies far from zero, such as 1e9 to 2e9, is merely in small units.
    return (width < _WIDEST_RANGE) | (width < 1000 * abs(np.clip(0, low, high)))


def dtype_of(space: Space) -> np.dtype:
    return np.dtype("f4" if isinstance(space, Box) else "i4")


def bounds_of(space: Space) -> tuple[Any, Any]:
    """The lowest and the highest value, both included."""
    if isinstance(space, Box):
        return space.low, space.high
    if isinstance(space, MultiBinary):
        return 0, 1
    return space.start, space.start + (space.n if isinstance(space, Discrete) else space.nvec) - 1


def parts_of(
    space: NestedSpace, obs: PyTree, name: str = "observation"
) -> Iterator[tuple[str, Space, PyTree]]:
    """Each array of an observation, with its name and its space."""
    if not isinstance(space, dict | tuple):
        yield name, space, obs
        return
    for key in space if isinstance(space, dict) else range(len(space)):
        try:
            part = getattr(obs, key) if isinstance(key, str) and _has_fields(obs) else obs[key]
        except (AttributeError, LookupError, TypeError):
            problem = f"the {name} has no entry {key!r}, but observation_space does."
            raise ConfigError(f"{problem} Make them agree.") from None
        yield from parts_of(space[key], part, f"{name}[{key!r}]")


def _has_fields(obs: PyTree) -> bool:
    """A named tuple or a dataclass serves as a Dict observation."""
    return hasattr(obs, "_fields") or is_dataclass(obs)


def as_arrays(space: NestedSpace, obs: PyTree, xp: ModuleType = np) -> list[PyTree]:
    """Copies of an observation's parts, with the types that they came in."""
    return [xp.array(part) for _, _, part in parts_of(space, obs)]


def leaves_of(space: NestedSpace) -> list[Space]:
    return [leaf for _, leaf, _ in parts_of(space, space)]


def is_image(space: Space) -> bool:
    if len(space.shape) != 3:
        return False
    low, high = bounds_of(space)
    return bool(np.all(low == 0) and np.all(high == 255))


def width_of(space: Space) -> int:
    if isinstance(space, Discrete):
        return space.n
    return int(space.nvec.sum()) if isinstance(space, MultiDiscrete) else math.prod(space.shape)


def describe(space: NestedSpace) -> str:
    if isinstance(space, dict):
        return f"Dict({', '.join(f'{key}: {describe(part)}' for key, part in space.items())})"
    if isinstance(space, tuple):
        return f"Tuple({', '.join(map(describe, space))})"
    if isinstance(space, Discrete):
        start = f", start={space.start}" if space.start else ""
        return f"Discrete({space.n}{start})"
    size = np.asarray(space.nvec).tolist() if isinstance(space, MultiDiscrete) else [*space.shape]
    return f"{'Box' if isinstance(space, Box) else type(space).__name__}({size})"
