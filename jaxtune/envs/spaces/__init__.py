"""Spaces of observations and actions, and the plain arrays that learners see in their place.

Worker processes import this package, so it must not import JAX.
"""

# ruff: noqa: F401
from jaxtune.envs.spaces.pair import MASK_ENTRY, Spaces, flattened
from jaxtune.envs.spaces.types import (
    Box,
    Bytes,
    Discrete,
    Joined,
    MultiBinary,
    MultiDiscrete,
    NestedSpace,
    Pixels,
    Space,
    as_arrays,
    bounds_of,
    describe,
    dtype_of,
    has_range,
    leaves_of,
    parts_of,
    width_of,
)
