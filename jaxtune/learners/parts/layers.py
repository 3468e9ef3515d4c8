"""Activations, and the first weights of dense layers."""

import math
from collections.abc import Mapping

import flax.linen as nn
import jax

from jaxtune.core.activations import ACTIVATIONS
from jaxtune.core.types import PyTree

HIDDEN_GAIN = math.sqrt(2)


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
