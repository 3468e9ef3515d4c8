"""What every built-in learner does with a gradient, besides its optimiser's own rule."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp

from jaxtune.core.arrays import choose
from jaxtune.core.types import PyTree
from jaxtune.learners.protocol import Hparams

LR_SCHEDULES = ("constant", "linear")
_LARGE_LAYER = 2048
_Method = TypeVar("_Method", bound=Callable[..., object])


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


def clip_scale(hp: Hparams, norm: jax.Array) -> jax.Array:
    """What a gradient of that norm is scaled by."""
    return jnp.minimum(hp["max_grad_norm"] / (norm + 1e-6), 1)
