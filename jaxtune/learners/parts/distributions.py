"""Action distributions, each over a network's outputs [..., n_outputs]."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.core.arrays import select
from jaxtune.core.types import PyTree
from jaxtune.envs.spaces import Box, Discrete, MultiBinary, MultiDiscrete, Space

_HALF_LOG_TAU = 0.5 * math.log(2 * math.pi)
_ILLEGAL = -1e8  # an action's logit, as in sb3-contrib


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
        self, params: PyTree, outputs: jax.Array, action: jax.Array, used: jax.Array | None = None
    ) -> tuple[jax.Array, jax.Array]:
        """Only continuous actions are ever padded, so all of a discrete one is `used`."""
        log_probs = jax.nn.log_softmax(outputs)
        # A mask, as the gradient of a gather is a slow scatter.
        taken = action[..., None] == jnp.arange(outputs.shape[-1])
        return jnp.where(taken, log_probs, 0).sum(-1), -(jnp.exp(log_probs) * log_probs).sum(-1)

    def masked(self, outputs: jax.Array, mask: jax.Array) -> jax.Array:
        """The outputs, changed so that no illegal action has any probability."""
        return jnp.where(mask, outputs, _ILLEGAL)

    def for_env(self, action: jax.Array) -> jax.Array:
        return action


@dataclass(frozen=True)
class Categoricals(Categorical):
    """Several independent choices. The outputs are their logits, concatenated."""

    space: MultiDiscrete

    def _padded(self, outputs: jax.Array) -> jax.Array:
        """Logits as [..., choices, most options], padded with options of zero probability."""
        sizes = np.ravel(self.space.nvec)[:, None]
        options = np.arange(sizes.max())
        index = np.minimum(sizes.cumsum()[:, None] - sizes + options, self.n_outputs - 1)
        return jnp.where(options < sizes, outputs[..., index], -1e30)

    def draw(self, params: PyTree, outputs: jax.Array, key: jax.Array | None) -> jax.Array:
        return super().draw(params, self._padded(outputs), key)

    def log_prob_and_entropy(
        self, params: PyTree, outputs: jax.Array, action: jax.Array, used: jax.Array | None = None
    ) -> tuple[jax.Array, jax.Array]:
        log_prob, entropy = super().log_prob_and_entropy(params, self._padded(outputs), action)
        return log_prob.sum(-1), entropy.sum(-1)

    def for_env(self, action: jax.Array) -> jax.Array:
        return action.reshape(*action.shape[:-1], *self.space.shape)


class Bernoullis(Categoricals):
    """Several independent binary choices. Each output is the logit of a 1."""

    def _padded(self, outputs: jax.Array) -> jax.Array:
        return jnp.stack([jnp.zeros_like(outputs), outputs], axis=-1)

    def masked(self, outputs: jax.Array, mask: jax.Array) -> jax.Array:
        may_be_0, may_be_1 = mask[..., 0::2], mask[..., 1::2]
        return jnp.where(may_be_1, jnp.where(may_be_0, outputs, -_ILLEGAL), _ILLEGAL)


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
        self, params: PyTree, outputs: jax.Array, action: jax.Array, used: jax.Array | None = None
    ) -> tuple[jax.Array, jax.Array]:
        """Of the entries that are `used`, where actions are padded."""
        log_norm = summed(params + _HALF_LOG_TAU, used)
        log_prob = -0.5 * summed(((action - outputs) * jnp.exp(-params)) ** 2, used) - log_norm
        n = self.n_outputs if used is None else used.sum(-1)
        return log_prob, jnp.broadcast_to(log_norm + 0.5 * n, log_prob.shape)

    def for_env(self, action: jax.Array) -> jax.Array:
        """Shape and clip an action for the environment. The loss sees the unclipped one."""
        shaped = action.reshape(*action.shape[:-1], *self.space.shape)
        return jnp.clip(shaped, self.space.low, self.space.high).astype(jnp.float32)


@dataclass(frozen=True)
class StateDependent(Gaussian):
    """gSDE (Raffin et al. 2021): the noise is a random linear function of the policy's last layer.

    The outputs are the means and then that layer's `n_features`. `params` are the log deviations
    of the function's weights, [n_features, n_outputs].
    """

    n_features: int

    def init(self, log_std: jax.Array) -> PyTree:
        return jnp.full((self.n_features, self.n_outputs), log_std, jnp.float32)

    def _means_and_features(self, outputs: jax.Array) -> tuple[jax.Array, jax.Array]:
        means, features = jnp.split(outputs, [self.n_outputs], axis=-1)
        return means, jax.lax.stop_gradient(features)

    def _means_and_variances(self, params: PyTree, outputs: jax.Array) -> tuple[jax.Array, ...]:
        means, features = self._means_and_features(outputs)
        return means, sde_variances(features, jnp.exp(params))

    def draw(self, params: PyTree, outputs: jax.Array, key: jax.Array | None) -> jax.Array:
        means, variances = self._means_and_variances(params, outputs)
        if key is None:
            return means
        return means + jnp.sqrt(variances) * jax.random.normal(key, means.shape, jnp.float32)

    def explore(self, params: PyTree, outputs: jax.Array, seeds: jax.Array) -> jax.Array:
        """Actions [E, n_outputs], each by the function that its uint32 seed [2] stands for."""
        means, features = self._means_and_features(outputs)
        noise = noise_matrices(seeds, params.shape)
        return means + (features[:, :, None] * noise * jnp.exp(params)).sum(axis=1)

    def log_prob_and_entropy(
        self, params: PyTree, outputs: jax.Array, action: jax.Array, used: jax.Array | None = None
    ) -> tuple[jax.Array, jax.Array]:
        means, variances = self._means_and_variances(params, outputs)
        entropy = summed(0.5 * jnp.log(variances) + _HALF_LOG_TAU + 0.5, used)
        return normal_log_prob(action - means, variances, used), entropy


class Noise(NamedTuple):
    """gSDE's function. It lasts until it is drawn again, also into the next episode."""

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


def summed(values: jax.Array, used: jax.Array | None) -> jax.Array:
    """Over the last axis, which is an action's entries. Padding, where not `used`, is left out."""
    return (values if used is None else jnp.where(used, values, 0)).sum(-1)


def sde_variances(features: jax.Array, std: jax.Array) -> jax.Array:
    return features**2 @ std**2 + 1e-6


def noise_matrices(seeds: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Standard normal [E, *shape], from uint32 [E, 2]."""
    keys = jax.random.wrap_key_data(seeds, impl="threefry2x32")
    return jax.vmap(lambda key: jax.random.normal(key, shape, jnp.float32))(keys)


def normal_log_prob(noise: jax.Array, variances: jax.Array, used: jax.Array | None) -> jax.Array:
    return summed(-0.5 * (noise**2 / variances + jnp.log(variances)) - _HALF_LOG_TAU, used)


def distribution_for(space: Space) -> Categorical | Gaussian:
    if isinstance(space, MultiBinary):
        nvec = np.full(space.shape, 2)
        return Bernoullis(nvec.size, MultiDiscrete(nvec))
    if isinstance(space, MultiDiscrete):
        return Categoricals(int(np.sum(space.nvec)), space)
    return Categorical(space.n) if isinstance(space, Discrete) else Gaussian(space)
