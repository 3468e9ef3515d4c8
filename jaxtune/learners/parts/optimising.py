"""One step of gradient descent: its learning rate, its clipping, and the default directions."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxtune.core.arrays import choose
from jaxtune.core.types import PyTree
from jaxtune.learners.protocol import Hparams

LR_SCHEDULES = ("constant", "linear", "cosine")
_LARGE_LAYER = 2048


@dataclass(frozen=True)
class Adam:
    eps: float

    def in_optax(self) -> optax.GradientTransformation:
        return optax.scale_by_adam(eps=self.eps)


@dataclass(frozen=True)
class RmsProp:
    """`like_tf` puts epsilon inside the root, and starts the mean square at 1."""

    eps: float | jax.Array
    like_tf: bool = False

    def in_optax(self) -> optax.GradientTransformation:
        return optax.scale_by_rms(0.99, self.eps, float(self.like_tf), eps_in_sqrt=self.like_tf)


class Descent(NamedTuple):
    """How to take one step. Arrays are scalars."""

    rate: jax.Array
    max_norm: float | jax.Array | None = None  # None never clips
    n_samples: int | jax.Array = 1  # that the gradient is summed over
    goes: bool | jax.Array = True  # if not, only the norm is found

    def clipped(self, gradient: PyTree) -> tuple[PyTree, jax.Array]:
        """The mean gradient after clipping, and its norm before."""
        norm = norm_of(gradient) / self.n_samples
        clipping = 1 if self.max_norm is None else jnp.minimum(self.max_norm / (norm + 1e-6), 1)
        return optax.tree.scale(clipping / self.n_samples, gradient), norm


class Direction(NamedTuple):
    """Adam or RMSprop, before the learning rate and the minus sign. They have fast kernels."""

    rule: Adam | RmsProp
    is_flat: bool  # whether the state is stored as for one vector of weights


class Stepped(NamedTuple):
    params: PyTree
    state: PyTree  # the optimiser's
    norm: jax.Array  # of the mean gradient, before clipping


def learning_rate(hp: Hparams, budget_left: jax.Array) -> jax.Array:
    rate, schedule = jnp.float32(hp["learning_rate"]), hp["lr_schedule"]
    annealed = choose(schedule == LR_SCHEDULES.index("linear"), lambda: rate * budget_left, rate)
    is_cosine = schedule == LR_SCHEDULES.index("cosine")
    return choose(is_cosine, lambda: rate * jnp.sin(jnp.pi / 2 * budget_left) ** 2, annealed)


def norm_of(gradient: PyTree) -> jax.Array:
    """The gradient's L2 norm. Small layers are joined first, so that they share one kernel."""
    layers = [layer.ravel() for layer in jax.tree.leaves(gradient)]
    small = [layer for layer in layers if layer.size < _LARGE_LAYER]
    vectors = [layer for layer in layers if layer.size >= _LARGE_LAYER]
    if small:
        vectors.append(jnp.concatenate(small))
    return jnp.sqrt(sum(vector @ vector for vector in vectors))
