"""The layers of networks.py, in forms that take fewer kernels on an accelerator.

They have the same weights, and compute the same.
"""

from collections.abc import Callable
from functools import partial
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxtune.core.types import PyTree
from jaxtune.learners.parts.layers import activated
from jaxtune.learners.parts.networks import LSTM, Tower

# The gradient before an activation, from the gradient after it and its output.
_BACK_THROUGH = {
    "tanh": lambda gradient, output: gradient - gradient * output * output,
    "relu": lambda gradient, output: jnp.where(output > 0, gradient, 0),
}
_FEW_FEATURES = 8


class RecomputingLSTM(LSTM):
    """Keeping each of a step's values for the backward pass would take a kernel."""

    @nn.nowrap
    def scanned(self, step: Callable[..., PyTree], state: jax.Array, inputs: PyTree) -> PyTree:
        return jax.lax.scan(jax.checkpoint(step, prevent_cse=False), state, inputs)


class TransposedTower(Tower):
    """Computes on [features, batch].

    The sums over the batch that make its gradients then run along memory, where a GPU does several
    in one pass. A CPU gains nothing by it.
    """

    feature_axis: ClassVar[int] = 0

    @nn.nowrap
    def layer(
        self, x: jax.Array, width: int, gain: float, activation: str | None, name: str
    ) -> jax.Array:
        return TransposedDense(width, gain, activation, name=name)(x)


class TransposedDense(nn.Module):
    """Flax's Dense and an activation, but from [features, batch] to [width, batch]."""

    width: int
    gain: float
    activation: str | None

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        init = nn.initializers.orthogonal(self.gain)
        kernel = self.param("kernel", init, (len(x), self.width), jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (self.width,), jnp.float32)
        if len(x) <= _FEW_FEATURES and self.activation in _BACK_THROUGH:
            return _layer_on_few_features(self.activation, kernel, bias, x)
        return _layer(self.activation, kernel, bias, x)


def _layer(activation: str | None, kernel: jax.Array, bias: jax.Array, x: jax.Array) -> jax.Array:
    return activated(jnp.einsum("io,ib->ob", kernel, x) + bias[:, None], activation)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _layer_on_few_features(
    activation: str, kernel: jax.Array, bias: jax.Array, x: jax.Array
) -> jax.Array:
    """`_layer`, with all its parameters' gradients from one pass over the activations."""
    return _layer(activation, kernel, bias, x)


def _forward(
    activation: str, kernel: jax.Array, bias: jax.Array, x: jax.Array
) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    # Otherwise XLA would store the activation's input too, and apply it again in the next layer.
    output = jax.lax.optimization_barrier(_layer(activation, kernel, bias, x))
    return output, (kernel, x, output)


def _backward(
    activation: str, kept: tuple[jax.Array, ...], gradient: jax.Array
) -> tuple[jax.Array, ...]:
    (kernel, x, output), back = kept, _BACK_THROUGH[activation]
    # The sums share no product, as XLA would write that to memory and read it again.
    sums = [back(row * gradient, output).sum(axis=1) for row in [*jnp.unstack(x), jnp.float32(1)]]
    *by_feature, of_bias = jax.lax.optimization_barrier(sums)
    return jnp.stack(by_feature), of_bias, kernel @ back(gradient, output)


_layer_on_few_features.defvjp(_forward, _backward)
