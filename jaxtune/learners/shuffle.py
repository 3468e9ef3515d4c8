"""A random permutation that needs no sort, takes a traced length, and is read piece by piece.

This is the swap-or-not shuffle (Hoang, Morris and Rogaway 2012). Each round pairs every index
with its mirror image about a random pivot, and a hash decides for each pair whether it swaps.
"""

import jax
import jax.numpy as jnp

# Two indices keep their distance only if they decide alike in every round: once in 2^20.
_ROUNDS = 20


def _mix(x: jax.Array) -> jax.Array:
    """MurmurHash3's 32-bit finaliser."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def shuffled(
    positions: jax.Array, n: int | jax.Array, seed: jax.Array, epoch: int | jax.Array
) -> jax.Array:
    """The items at `positions` in one permutation of ``0 .. n - 1``, set by uint32 `seed`."""
    epoch_seed = _mix(seed + _mix(jnp.uint32(epoch)))
    salts = _mix(epoch_seed + jnp.arange(_ROUNDS, dtype=jnp.uint32) * jnp.uint32(0x9E3779B9))
    pivots = (_mix(salts) % jnp.uint32(n)).astype(jnp.int32)

    def swap_or_not(index: jax.Array, keys: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        pivot, salt = keys
        mirror = pivot - index + jnp.where(index > pivot, n, 0)
        coin = (jnp.maximum(index, mirror).astype(jnp.uint32) ^ salt) * jnp.uint32(0x85EBCA6B)
        coin = (coin ^ (coin >> 15)) * jnp.uint32(0xC2B2AE35)
        return jnp.where(coin >> 31 == 1, mirror, index), None

    # Unrolled in full, XLA would fuse the shuffle into every gather that reads it, and repeat it.
    return jax.lax.scan(swap_or_not, positions, (pivots, salts), unroll=_ROUNDS // 4)[0]
