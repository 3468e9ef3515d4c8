"""The built-in optimisers, and what every built-in learner does with a gradient besides."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax

from jaxtune.core.arrays import choose
from jaxtune.core.types import PyTree
from jaxtune.learners.protocol import Hparams

LR_SCHEDULES = ("constant", "linear")
_LARGE_LAYER = 2048
_Method = TypeVar("_Method", bound=Callable[..., object])


@dataclass(frozen=True)
class Adam:
    """The `update` of optax's Adam, as a type for which a native kernel can stand in."""

    eps: float

    def __call__(self, *arguments: PyTree, **keywords: PyTree) -> tuple[PyTree, PyTree]:
        return optax.scale_by_adam(eps=self.eps).update(*arguments, **keywords)

    def optimiser(self) -> optax.GradientTransformation:
        return optax.scale_by_adam(eps=self.eps)._replace(update=self)


@dataclass(frozen=True)
class RmsProp:
    """The same for RMSprop. `like_tf` puts epsilon in the root, and starts the mean square at 1."""

    eps: float | jax.Array
    like_tf: bool

    def __call__(self, *arguments: PyTree, **keywords: PyTree) -> tuple[PyTree, PyTree]:
        return self._optax().update(*arguments, **keywords)

    def optimiser(self) -> optax.GradientTransformation:
        return self._optax()._replace(update=self)

    def _optax(self) -> optax.GradientTransformation:
        return optax.scale_by_rms(0.99, self.eps, float(self.like_tf), eps_in_sqrt=self.like_tf)


class Descent(NamedTuple):
    """How to take one step. Arrays are scalars."""

    optimiser: optax.GradientTransformation  # which gives a direction, before the learning rate
    rate: jax.Array
    max_norm: float | jax.Array | None = None  # None never clips
    n_samples: int | jax.Array = 1  # that the gradient is summed over
    is_flat: bool = False  # whether the optimiser's state is stored as for one vector of weights
    goes: bool | jax.Array = True  # if not, only the norm is found


class Stepped(NamedTuple):
    params: PyTree
    state: PyTree  # the optimiser's
    norm: jax.Array  # of the mean gradient, before clipping


def elementwise(optimiser: _Method) -> _Method:
    """Marks an `optimiser` method that treats each weight alone, and so takes any layout."""
    vars(optimiser)["is_elementwise"] = True
    return optimiser


def learning_rate(hp: Hparams, budget_left: jax.Array) -> jax.Array:
    rate = jnp.float32(hp["learning_rate"])
    is_linear = hp["lr_schedule"] == LR_SCHEDULES.index("linear")
    return choose(is_linear, lambda: rate * budget_left, rate)


def norm_of(gradient: PyTree) -> jax.Array:
    """The gradient's L2 norm. Small layers are joined first, so that they share one kernel."""
    layers = [layer.ravel() for layer in jax.tree.leaves(gradient)]
    small = [layer for layer in layers if layer.size < _LARGE_LAYER]
    vectors = [layer for layer in layers if layer.size >= _LARGE_LAYER]
    if small:
        vectors.append(jnp.concatenate(small))
    return jnp.sqrt(sum(vector @ vector for vector in vectors))
