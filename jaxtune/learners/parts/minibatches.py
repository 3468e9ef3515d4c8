"""Which samples each piece of an update takes.

A rollout is cut into *chunks*: runs of consecutive steps of one environment, one step long unless
the network is recurrent. An epoch shuffles the chunks and cuts them into minibatches, the last of
which may be short. A minibatch is worked through in *tiles* of a fixed size, the last of which
may be partly padding. So every size may be traced while every array keeps one shape.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxtune.core.arrays import ceil_div, is_static, smaller
from jaxtune.core.types import PyTree

Size = int | jax.Array
"""A count or position: a Python integer where all members share it, and else traced."""

# In a shuffle, two indices stay as far apart only if they decide alike each round: once in 2^20.
_ROUNDS = 20


class TilePlace(NamedTuple):
    """Where a piece lies, in positions along an epoch's order of chunks."""

    epoch: Size
    start: Size  # of the minibatch
    stop: Size
    tile_start: jax.Array


class Picked(NamedTuple):
    """B chunks of length L. Padding repeats real samples, so it is safe to compute on."""

    samples: jax.Array  # int32 [L, B], into a buffer [T, E] laid flat
    real: jax.Array  # bool [L, B]


@dataclass(frozen=True)
class Minibatches:
    """How one member's rollout divides into chunks, minibatches and tiles."""

    n_steps: Size
    batch_size: Size
    n_envs: int
    chunk_length: int
    largest_rollout: int
    shuffled: Callable[[jax.Array, Size, jax.Array, Size], jax.Array]

    @property
    def n_chunks(self) -> Size:
        return ceil_div(self.n_steps, self.chunk_length) * self.n_envs

    @property
    def is_always_whole(self) -> bool:
        """Whether a minibatch is known to be the whole rollout, whose order is then of no use."""
        return is_static(self.batch_size) and bool(self.batch_size >= self.largest_rollout)

    @property
    def chunks_per_batch(self) -> Size:
        if self.is_always_whole:
            return self.n_chunks
        if self.chunk_length == 1:
            return smaller(self.batch_size, self.n_chunks)
        # Short last chunks make more chunks than the rollout's size alone would.
        whole = self.batch_size >= self.n_steps * self.n_envs
        length = smaller(self.chunk_length, self.n_steps)
        wanted = smaller(ceil_div(self.batch_size, length), self.n_chunks)
        return wanted + whole * (self.n_chunks - wanted)

    def tiles_per_epoch(self, tile: int) -> Size:
        full_batches, rest = divmod(self.n_chunks, self.chunks_per_batch)
        return full_batches * ceil_div(self.chunks_per_batch, tile) + ceil_div(rest, tile)

    def place_of(self, piece: jax.Array, tile: int) -> TilePlace:
        epoch, nth_tile = divmod(piece, self.tiles_per_epoch(tile))
        nth_batch, nth_tile = divmod(nth_tile, ceil_div(self.chunks_per_batch, tile))
        start = 0 if self.is_always_whole else nth_batch * self.chunks_per_batch
        stop = jnp.minimum(start + self.chunks_per_batch, self.n_chunks)
        return TilePlace(epoch, start, stop, start + nth_tile * tile)

    def pick(self, place: TilePlace, first: Size, count: int, seed: jax.Array) -> Picked:
        """`count` chunks of the minibatch at `place`, from position `first` on."""
        positions = first + jnp.arange(count, dtype=jnp.int32)
        chunks = jnp.minimum(positions, place.stop - 1)
        if not self.is_always_whole:
            chunks = self.shuffled(chunks, self.n_chunks, seed, place.epoch)
        real = positions < place.stop
        if self.chunk_length == 1:
            return Picked(chunks[None], real[None])
        nth_chunk, env = divmod(chunks, self.n_envs)
        rows = nth_chunk * self.chunk_length + jnp.arange(self.chunk_length)[:, None]
        index = jnp.minimum(rows, self.n_steps - 1) * self.n_envs + env
        return Picked(index, real & (rows < self.n_steps))


def gather(buffer: PyTree, index: jax.Array) -> PyTree:
    """The samples at `index` of every leaf [T, E, ...]."""

    def leaf(column: jax.Array) -> jax.Array:
        flat = column.reshape(-1, *column.shape[2:])
        return flat.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)

    return jax.tree.map(leaf, buffer)


def _mix(x: jax.Array) -> jax.Array:
    """MurmurHash3's 32-bit finaliser."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def random_bits(seed: jax.Array, piece: jax.Array, purpose: int, counters: jax.Array) -> jax.Array:
    """A uint32 for each counter, which the others do not affect. It costs a tenth of Threefry."""
    own = _mix(_mix(seed + _mix(jnp.uint32(piece))) + jnp.uint32(purpose))
    return _mix(_mix(counters.astype(jnp.uint32) * jnp.uint32(0x9E3779B9) + own) ^ own)


def as_normal(bits: jax.Array) -> jax.Array:
    """Random uint32 as standard normal numbers."""
    return math.sqrt(2) * jax.lax.erf_inv(((bits >> 9).astype(jnp.float32) + 0.5) / 2**22 - 1)


def shuffled(
    positions: jax.Array, n: int | jax.Array, seed: jax.Array, epoch: int | jax.Array
) -> jax.Array:
    """The items at `positions` in one permutation of ``0 .. n - 1``, set by uint32 `seed`.

    This is the swap-or-not shuffle (Hoang, Morris and Rogaway 2012), which needs no sort and takes
    a traced length. Each round pairs every index with its mirror image about a random pivot, and a
    hash decides for each pair whether it swaps.
    """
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
