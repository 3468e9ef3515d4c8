"""Activations, and dense layers: their first weights, and the form that suits an accelerator."""

import math
from collections.abc import Callable, Mapping
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxtune.core.types import PyTree

HIDDEN_GAIN = math.sqrt(2)
ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "elu": jax.nn.elu,
    "leaky_relu": jax.nn.leaky_relu,
}
# The gradient before an activation, from the gradient after it and its output.
_BACK_THROUGH = {
    "tanh": lambda gradient, output: gradient - gradient * output * output,
    "relu": lambda gradient, output: jnp.where(output > 0, gradient, 0),
}
_FEW_FEATURES = 8


def activated(x: jax.Array, activation: str | None) -> jax.Array:
    return ACTIVATIONS[activation](x) if activation else x


def dense(width: int, gain: float, name: str | None = None) -> nn.Dense:
    return nn.Dense(width, kernel_init=nn.initializers.orthogonal(gain), name=name)


def like_pytorch(key: jax.Array, params: PyTree) -> PyTree:
    """`params`, with each dense or convolutional layer drawn anew as PyTorch starts it."""
    if not isinstance(params, Mapping):
        return params
    keys = dict(zip(sorted(params), jax.random.split(key, len(params)), strict=True))
    if "kernel" not in params:
        return {name: like_pytorch(keys[name], inner) for name, inner in params.items()}
    bound = math.prod(params["kernel"].shape[:-1]) ** -0.5
    return {
        n: jax.random.uniform(keys[n], x.shape, x.dtype, -bound, bound) for n, x in params.items()
    }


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
