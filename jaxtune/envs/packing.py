"""Observations in less room than float32 takes: bytes stay bytes.

Worker processes import this, but not JAX.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from jaxtune.core.errors import ConfigError
from jaxtune.core.types import Array, PyTree
from jaxtune.envs.spaces import Bytes, Joined, Pixels, Space, Spaces, dtype_of, flattened, parts_of


class Split(NamedTuple):
    """Observations [..., *shape] as two flat arrays."""

    floats: "Array | None"  # float32 [..., n], if any are not bytes
    pixels: Array  # uint8 [..., m]


def columns_of(observed: Space) -> Iterator[tuple[Space, slice]]:
    """Each part of what a learner observes, and its place in that laid flat."""
    start = 0
    for part in observed.parts if isinstance(observed, Joined) else [observed]:
        yield part, slice(start, start := start + math.prod(part.shape))


def n_bytes(observed: Space) -> int:
    return sum(math.prod(x.shape) for x, _ in columns_of(observed) if isinstance(x, Bytes))


def has_bytes(observed: Space) -> bool:
    return n_bytes(observed) > 0


def has_pixels(observed: Space) -> bool:
    return any(isinstance(part, Pixels) for part, _ in columns_of(observed))


def split(observed: Space, flat: Array, xp: ModuleType) -> Split:
    """From float32 [..., size]. Nothing is lost, as those parts were bytes to begin with."""
    floats: list[Array] = []
    pixels: list[Array] = []
    for part, place in columns_of(observed):
        if isinstance(part, Bytes):
            pixels.append(part.divisor * flat[..., place])
        else:
            floats.append(flat[..., place])
    as_bytes = xp.round(xp.concatenate(pixels, axis=-1)).astype(np.uint8)
    return Split(xp.concatenate(floats, axis=-1) if floats else None, as_bytes)


def joined(observed: Space, parts: Split, xp: ModuleType) -> Any:
    """Undoes `split`."""
    (floats, pixels), columns = parts, []
    for part, place in columns_of(observed):
        size = place.stop - place.start
        if isinstance(part, Bytes):
            columns.append(pixels[..., :size].astype(np.float32) / part.divisor)
            pixels = pixels[..., size:]
        elif floats is not None:
            columns.append(floats[..., :size])
            floats = floats[..., size:]
    return xp.concatenate(columns, axis=-1)


@dataclass(frozen=True)
class Words:
    """An observation and its mask on their way from a worker, as one row of four-byte words.

    The floats come first. The other words hold the observation's bytes, and then the mask's.
    Any global state comes last, in the row of the first agent.
    """

    spaces: Spaces

    @cached_property
    def n_bytes(self) -> int:
        return n_bytes(self.spaces.observed)

    @cached_property
    def n_floats(self) -> int:
        return math.prod(self.spaces.observed.shape) - self.n_bytes

    @cached_property
    def size(self) -> int:
        flags = self.spaces.mask_size if self.spaces.masked else 0
        return self.n_floats + math.ceil((self.n_bytes + flags) / 4) + self.spaces.global_size

    @cached_property
    def _plain_shape(self) -> tuple[int, ...] | None:
        """Most observations need no encoding, and a cheap environment's step is worth no more."""
        is_plain = self.spaces.observed is self.spaces.observation and not self.n_bytes
        return self.spaces.observed.shape if is_plain else None

    def write(self, row: np.ndarray, obs: PyTree, is_seen: bool = True) -> None:
        """Into float32 [size]. What no policy will see may be outside its space."""
        spaces = self.spaces
        if type(obs) is np.ndarray and obs.shape == self._plain_shape:
            row[: obs.size] = obs if obs.ndim == 1 else obs.ravel()
            return
        if is_seen:
            spaces.check_integers(obs)
        if not self.n_bytes:
            row[: self.n_floats] = spaces.observe(obs).ravel()
            return
        floats, pixels = row, row[self.n_floats :].view(np.uint8)
        for name, space, part in parts_of(spaces.observation, obs):
            if isinstance(space, Bytes) and np.shape(part) == space.shape:
                flat = _as_bytes(name, np.asarray(part), is_seen).ravel()
                pixels[: len(flat)], pixels = flat, pixels[len(flat) :]
            else:
                flat = flattened(name, space, part, np, ())
                floats[: len(flat)], floats = flat, floats[len(flat) :]

    def mask_in(self, row: np.ndarray) -> np.ndarray:
        return row[self.n_floats :].view(np.uint8)[self.n_bytes :][: self.spaces.mask_size]

    def write_mask(self, row: np.ndarray, mask: np.ndarray | None) -> None:
        """None is written as an empty one."""
        self.mask_in(row)[:] = 0 if mask is None else mask

    def global_state_in(self, rows: Any) -> Any:
        return rows[..., self.size - self.spaces.global_size :]

    def read(self, rows: Any) -> tuple[Any, Any]:
        """The observations and the masks in a JAX array [envs, size]."""
        xp, observed = rows.__array_namespace__(), self.spaces.observed
        flat, rest, mask = rows[:, : self.n_floats], rows[:, self.n_floats :], None
        if self.n_bytes:
            flat = joined(observed, Split(flat, rest.view(np.uint8)), xp)
        if self.spaces.masked:
            mask = rest.view(np.uint8)[:, self.n_bytes :][:, : self.spaces.mask_size] != 0
        return flat.reshape(len(rows), *observed.shape).astype(dtype_of(observed)), mask


def are_bytes(values: np.ndarray) -> bool:
    with np.errstate(invalid="ignore"):
        return values.dtype == np.uint8 or bool((values.astype(np.uint8) == values).all())


def _as_bytes(name: str, image: np.ndarray, is_seen: bool) -> np.ndarray:
    if is_seen and not are_bytes(image):
        raise ConfigError(
            f"the {name} is declared as uint8, but holds numbers that are not whole ones from 0 to "
            "255. Round them, or declare it as float32."
        )
    return image if is_seen else np.nan_to_num(image)
