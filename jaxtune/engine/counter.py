"""A step count as two uint32 words [..., 2], since JAX has no 64-bit integers by default."""

import jax
import jax.numpy as jnp
import numpy as np


def zero() -> jax.Array:
    return jnp.zeros(2, jnp.uint32)


def add(count: jax.Array, amount: int | jax.Array) -> jax.Array:
    low = count[1] + jnp.uint32(amount)
    return jnp.stack([count[0] + (low < count[1]), low])


def to_float(count: jax.Array) -> jax.Array:
    return count[0].astype(jnp.float32) * 2.0**32 + count[1].astype(jnp.float32)


def to_int64(counts: np.ndarray) -> np.ndarray:
    return counts[..., 0].astype(np.int64) << 32 | counts[..., 1]


def from_int64(counts: np.ndarray) -> np.ndarray:
    return np.stack(np.divmod(counts, 2**32), axis=-1).astype(np.uint32)
