"""JAX's random primitives as native calls, with the same bits.

On a CPU, XLA makes each of them a loop of some eighty small calls. Each function here takes a
primitive's operands and params, and gives None for what it does not cover.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxtune.native.library import Library

_THREEFRY = "threefry2x32"


def split(library: Library, keys: jax.Array, *, shape: tuple[int, ...]) -> jax.Array | None:
    return _as_keys(_threefry(library, keys, shape, (2,)))


def fold_in(library: Library, keys: jax.Array, data: jax.Array) -> jax.Array | None:
    keys, data = jnp.broadcast_arrays(keys, data)
    return _as_keys(_threefry(library, keys, (), (2,), jnp.uint32(data)))


def bits(
    library: Library, keys: jax.Array, *, bit_width: int, shape: tuple[int, ...]
) -> jax.Array | None:
    return _threefry(library, keys, shape, ()) if bit_width == 32 else None


def _as_keys(words: jax.Array | None) -> jax.Array | None:
    return None if words is None else jax.random.wrap_key_data(words, impl=_THREEFRY)


def _threefry(
    library: Library,
    keys: jax.Array,
    shape: tuple[int, ...],
    words: tuple[int, ...],
    *firsts: jax.Array,
) -> jax.Array | None:
    """uint32 [*keys.shape, *shape, *words], of the counters from 0 or from `firsts` on."""
    # JAX's older way of splitting keys numbers its counters otherwise.
    is_covered = jax.config.values["jax_threefry_partitionable"] and math.prod(shape) < 2**32
    if not is_covered or jax.random.key_impl(keys) != _THREEFRY:
        return None
    result = jax.ShapeDtypeStruct((*keys.shape, math.prod(shape), *words), jnp.uint32)
    arguments = jax.random.key_data(keys), *firsts
    (found,) = library.call("threefry", [result], *arguments, member_axes=keys.ndim)
    return found.reshape(keys.shape + shape + words)


RULES: dict[str, Callable[..., jax.Array | None]] = {
    "random_split": split,
    "random_fold_in": fold_in,
    "random_bits": bits,
}
