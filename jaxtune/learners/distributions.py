"""Action distributions, each over a network's outputs [..., n_outputs]."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.core.types import PyTree
from jaxtune.envs.spaces import Box, Discrete, MultiBinary, MultiDiscrete, Space

_HALF_LOG_TAU = 0.5 * math.log(2 * math.pi)


@dataclass(frozen=True)
class Categorical:
    """One choice among `n_outputs` actions. The outputs are their logits."""

    n_outputs: int

    def init(self, log_std: jax.Array) -> PyTree:
        return None

    def draw(self, params: PyTree, outputs: jax.Array, key: jax.Array | None) -> jax.Array:
        if key is not None:
            outputs += jax.random.gumbel(key, outputs.shape, jnp.float32)
        return jnp.argmax(outputs, axis=-1).astype(jnp.int32)

    def log_prob_and_entropy(
        self, params: PyTree, outputs: jax.Array, action: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        log_probs = jax.nn.log_softmax(outputs)
        # A mask, as the gradient of a gather is a slow scatter.
        taken = action[..., None] == jnp.arange(self.n_outputs)
        return jnp.where(taken, log_probs, 0).sum(-1), -(jnp.exp(log_probs) * log_probs).sum(-1)

    def for_env(self, action: jax.Array) -> jax.Array:
        return action


@dataclass(frozen=True)
class Categoricals:
    """Several independent choices. The outputs are their logits, concatenated."""

    space: MultiDiscrete

    @property
    def n_outputs(self) -> int:
        return int(np.sum(self.space.nvec))

    def init(self, log_std: jax.Array) -> PyTree:
        return None

    def _padded(self, outputs: jax.Array) -> jax.Array:
        """Logits as [..., choices, most options], padded with options of zero probability."""
        sizes = np.ravel(self.space.nvec)[:, None]
        options = np.arange(sizes.max())
        index = np.minimum(sizes.cumsum()[:, None] - sizes + options, self.n_outputs - 1)
        return jnp.where(options < sizes, outputs[..., index], -1e30)

    def draw(self, params: PyTree, outputs: jax.Array, key: jax.Array | None) -> jax.Array:
        logits = self._padded(outputs)
        return Categorical(logits.shape[-1]).draw(None, logits, key)

    def log_prob_and_entropy(
        self, params: PyTree, outputs: jax.Array, action: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        logits = self._padded(outputs)
        log_prob, entropy = Categorical(logits.shape[-1]).log_prob_and_entropy(None, logits, action)
        return log_prob.sum(-1), entropy.sum(-1)

    def for_env(self, action: jax.Array) -> jax.Array:
        return action.reshape(*action.shape[:-1], *self.space.shape)


class Bernoullis(Categoricals):
    """Several independent binary choices. Each output is the logit of a 1."""

    @property
    def n_outputs(self) -> int:
        return math.prod(self.space.shape)

    def _padded(self, outputs: jax.Array) -> jax.Array:
        return jnp.stack([jnp.zeros_like(outputs), outputs], axis=-1)


@dataclass(frozen=True)
class Gaussian:
    """A diagonal Gaussian. The outputs are means, and `params` state-independent log deviations."""

    space: Box

    @property
    def n_outputs(self) -> int:
        return math.prod(self.space.shape)

    def init(self, log_std: jax.Array) -> PyTree:
        return jnp.full(self.n_outputs, log_std, jnp.float32)

    def draw(self, params: PyTree, outputs: jax.Array, key: jax.Array | None) -> jax.Array:
        if key is None:
            return outputs
        return outputs + jnp.exp(params) * jax.random.normal(key, outputs.shape, jnp.float32)

    def log_prob_and_entropy(
        self, params: PyTree, outputs: jax.Array, action: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        log_norm = (params + _HALF_LOG_TAU).sum()
        log_prob = -0.5 * (((action - outputs) * jnp.exp(-params)) ** 2).sum(-1) - log_norm
        return log_prob, jnp.broadcast_to(log_norm + 0.5 * self.n_outputs, log_prob.shape)

    def for_env(self, action: jax.Array) -> jax.Array:
        """Shape and clip an action for the environment. The loss sees the unclipped one."""
        shaped = action.reshape(*action.shape[:-1], *self.space.shape)
        return jnp.clip(shaped, self.space.low, self.space.high).astype(jnp.float32)


def distribution_for(space: Space) -> Categorical | Categoricals | Gaussian:
    if isinstance(space, MultiBinary):
        return Bernoullis(MultiDiscrete(np.full(space.shape, 2)))
    if isinstance(space, MultiDiscrete):
        return Categoricals(space)
    return Categorical(space.n) if isinstance(space, Discrete) else Gaussian(space)
