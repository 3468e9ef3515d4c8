"""gSDE's exploration noise, which lasts until it is drawn again, also into the next episode."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxtune.core.arrays import select


class Noise(NamedTuple):
    seeds: jax.Array  # uint32 [E, 2]
    t: jax.Array  # int32 [E], the step of the rollout

    @classmethod
    def start(cls, n_envs: int) -> Self:
        return cls(jnp.zeros((n_envs, 2), jnp.uint32), jnp.zeros(n_envs, jnp.int32))

    def for_step(self, key: jax.Array, every: int | jax.Array) -> Self:
        """Drawn anew as a rollout starts, and then `every` so many steps, if that is positive."""
        is_due = (self.t == 0) | ((every > 0) & (self.t % jnp.maximum(every, 1) == 0))
        new = jax.random.bits(key, self.seeds.shape, jnp.uint32)
        return self._replace(seeds=select(is_due, new, self.seeds))

    def moved_on(self, was_last: jax.Array) -> Self:
        return self._replace(t=(self.t + 1) * ~was_last)
