"""Observations as a learner sees them: images scaled, integers one-hot, and parts laid flat."""

import math
from types import ModuleType
from typing import Any

import numpy as np

from jaxtune.core.errors import ConfigError
from jaxtune.core.types import Array, PyTree
from jaxtune.envs.spaces.types import (
    Box,
    Bytes,
    Discrete,
    Joined,
    MultiDiscrete,
    NestedSpace,
    Space,
    bounds_of,
    dtype_of,
    is_image,
    leaves_of,
    parts_of,
    width_of,
)


def encoded_space(space: NestedSpace) -> Box | Discrete:
    """All but a Box or a Discrete is laid flat, and one-hot."""
    if isinstance(space, Discrete):
        return Discrete(space.n)
    if isinstance(space, Box):
        return _scaled(space) if is_image(space) else space
    parts = tuple(map(_laid_flat, leaves_of(space)))
    return Joined(-np.inf, np.inf, (sum(map(width_of, parts)),), parts)


def encoded(space: NestedSpace, obs: PyTree, xp: ModuleType, batch: tuple[int, ...]) -> Any:
    """Raw observations with leading axes `batch`, as an array in the `encoded_space`."""
    if isinstance(space, Box | Discrete):
        array = _checked("observation", space, obs, xp, batch)
        return array - space.start if isinstance(space, Discrete) else array
    return xp.concatenate([flattened(*part, xp, batch) for part in parts_of(space, obs)], axis=-1)


def _one_hot(space: Discrete | MultiDiscrete, flat: Array) -> Array:
    low, high = (np.ravel(bound) for bound in bounds_of(space))
    values = np.concatenate([np.arange(a, b + 1) for a, b in zip(low, high, strict=True)])
    return flat[..., np.repeat(np.arange(len(low)), high - low + 1)] == values


def _checked(name: str, space: Space, part: PyTree, xp: ModuleType, batch: tuple[int, ...]) -> Any:
    array = xp.asarray(part, dtype_of(space))
    if array.shape != batch + space.shape:
        raise ConfigError(
            f"the {name} has shape {array.shape}, but observation_space says "
            f"{batch + space.shape}. Make them agree."
        )
    return array / 255 if is_image(space) else array


def flattened(name: str, space: Space, part: PyTree, xp: ModuleType, batch: tuple[int, ...]) -> Any:
    """One part of raw observations as float32 [*batch, width], with integers one-hot."""
    flat = _checked(name, space, part, xp, batch).reshape(*batch, math.prod(space.shape))
    if isinstance(space, Discrete | MultiDiscrete):
        flat = _one_hot(space, flat)
    return xp.asarray(flat, "f4")


def _scaled(image: Box) -> Box:
    return type(image)(0, 1, image.shape)


def _laid_flat(part: Space) -> Box:
    """As a learner sees it among other parts."""
    if isinstance(part, Box) and is_image(part):
        return _scaled(part)
    return (Bytes if isinstance(part, Bytes) else Box)(-np.inf, np.inf, (width_of(part),))
