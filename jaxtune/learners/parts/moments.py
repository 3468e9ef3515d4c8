"""Running means and variances, for normalising observations, rewards and advantages."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

_EPSILON = 1e-8
_CLIP = 10.0


class Moments(NamedTuple):
    n: jax.Array  # float32 []
    mean: jax.Array
    var: jax.Array  # biased

    @classmethod
    def prior(cls, shape: tuple[int, ...] = (), n: float = 1e-4) -> Self:
        """The moments before any data, as in Stable-Baselines3's VecNormalize."""
        return cls(jnp.float32(n), jnp.zeros(shape, jnp.float32), jnp.ones(shape, jnp.float32))

    @classmethod
    def of(cls, values: jax.Array, real: jax.Array | None = None) -> Self:
        """Over the first axis, or where the mask `real` holds, over the leading axes it spans."""
        if real is None:
            return cls(jnp.float32(len(values)), values.mean(axis=0), values.var(axis=0))
        n, axes = real.sum(dtype=jnp.float32), tuple(range(real.ndim))
        real = jnp.expand_dims(real, range(real.ndim, values.ndim))
        mean = jnp.where(real, values, 0).sum(axes) / jnp.maximum(n, 1)
        return cls(n, mean, jnp.where(real, (values - mean) ** 2, 0).sum(axes) / jnp.maximum(n, 1))

    def merged(self, other: Self) -> "Moments":
        # Written with a weight, so that it stays an average when float32 `n` stops growing.
        n = self.n + other.n
        weight = other.n / jnp.maximum(n, _EPSILON)
        shift = other.mean - self.mean
        var = (1 - weight) * (self.var + weight * shift**2) + weight * other.var
        return Moments(n, self.mean + weight * shift, var)

    def scale(self, values: jax.Array) -> jax.Array:
        """Divide by the deviation and clip, as VecNormalize does."""
        return jnp.clip(values / jnp.sqrt(self.var + _EPSILON), -_CLIP, _CLIP)

    def standardise(self, values: jax.Array) -> jax.Array:
        """Centre, and divide by the unbiased deviation. A single sample is left as it is."""
        deviation = jnp.sqrt(self.var * self.n / jnp.maximum(self.n - 1, 1))
        return jnp.where(self.n > 1, (values - self.mean) / (deviation + _EPSILON), values)
