"""Names for the types that many packages share. Worker processes import this, but not JAX."""

from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    import jax
    import numpy as np

PyTree = Any
"""Nested arrays, whose structure only their owner knows."""

Array: TypeAlias = "jax.Array | np.ndarray"
"""For what is computed on a device, and then read on the host."""

JsonObject = dict[str, Any]

Row = dict[str, Any]
"""One row of a table, by its columns' names."""
