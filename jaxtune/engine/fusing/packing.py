"""Packing many small arrays into one, so that one kernel computes and stores them all."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jaxtune.core import keys

# Numbers in a lane. A larger array keeps a kernel busy by itself, and packing would only copy it.
_SMALL = 512

_Shaped = jax.Array | jax.ShapeDtypeStruct | jax.core.ShapedArray


def is_small(x: _Shaped) -> bool:
    """Whether to pack an array [lanes, ...], or one of its shape and dtype."""
    plain = _as_numbers(x)
    is_word = plain.dtype.itemsize == 4 or (plain.dtype.itemsize < 4 and plain.dtype.kind in "biu")
    return is_word and 0 < width_of(x) <= _SMALL


def width_of(x: _Shaped) -> int:
    """How many numbers an array [lanes, ...] holds in each lane."""
    return math.prod(_as_numbers(x).shape[1:])


def _as_numbers(x: _Shaped) -> jax.ShapeDtypeStruct:
    shape = jax.ShapeDtypeStruct(x.shape, x.dtype)
    return jax.eval_shape(jax.random.key_data, shape) if keys.is_key(shape) else shape


def pack(arrays: Sequence[jax.Array]) -> jax.Array | None:
    """Small arrays [lanes, ...] as uint32 [lanes, n], bit for bit."""

    def words(x: jax.Array) -> jax.Array:
        x = x.reshape(len(x), -1)
        return x.view(jnp.uint32) if x.dtype.itemsize == 4 else x.astype(jnp.uint32)

    return jnp.concatenate([words(keys.unwrapped(x)) for x in arrays], 1) if arrays else None


def unpack(packed: jax.Array | None, like: Sequence[_Shaped]) -> list[jax.Array]:
    """Undo `pack` for the leading arrays, shaped as `like`. Axes before the lanes' are kept."""
    arrays, start = [], 0
    for original in like:
        assert packed is not None
        plain = _as_numbers(original)
        stop = start + width_of(original)
        x = packed[..., start:stop].reshape(*packed.shape[:-1], *plain.shape[1:])
        x = x.view(plain.dtype) if plain.dtype.itemsize == 4 else x.astype(plain.dtype)
        arrays.append(keys.wrapped(x, original))
        start = stop
    return arrays
