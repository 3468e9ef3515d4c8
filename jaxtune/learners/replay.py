"""What an off-policy learner sees of its replay buffer. The engine owns it, and writes it."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from jaxtune.core.types import PyTree


@dataclass(frozen=True)
class Replay:
    """One learner's latest rows, in order for each of its E environments.

    Attributes:
        sizes: int32 [E], the rows that can be read. Together they are at most `buffer_size`.
        is_full: bool [E], whether older rows may have been dropped.
    """

    sizes: jax.Array
    is_full: jax.Array
    _buffers: PyTree  # [all the device's learners, E, capacity, ...], read where they lie
    _learner: jax.Array
    _next: jax.Array  # int32 [E]

    def take(self, envs: jax.Array, ages: jax.Array) -> PyTree:
        """The rows that came `ages` before the newest in `envs`. Both are integers of one shape."""

        def rows(buffer: jax.Array) -> jax.Array:
            places = (_of_envs(self._next, envs) - 1 - ages) % buffer.shape[2]
            taken = buffer.at[self._learner, envs, places]
            return taken.get(mode="promise_in_bounds", wrap_negative_indices=False)

        return jax.tree.map(rows, self._buffers)

    def sample(self, key: jax.Array, n: int) -> PyTree:
        """`n` rows, drawn evenly and with replacement. Leaves are [n, ...]."""
        return self.take(*drawn(jax.random.bits(key, (n,), jnp.uint32), self.sizes))


def _of_envs(values: jax.Array, envs: jax.Array) -> jax.Array:
    return values[0] if len(values) == 1 else values[envs]


def drawn(bits: jax.Array, sizes: jax.Array) -> tuple[jax.Array, jax.Array]:
    """An environment and an age for each random uint32 [n], evenly over rows of `sizes` [E]."""
    nth = (bits % jnp.maximum(sizes.sum(), 1).astype(jnp.uint32)).astype(jnp.int32)
    if len(sizes) == 1:
        return jnp.zeros_like(nth), nth
    is_past = nth[:, None] >= jnp.cumsum(sizes)[:-1]
    return is_past.sum(axis=1, dtype=jnp.int32), nth - (is_past * sizes[:-1]).sum(axis=1)
