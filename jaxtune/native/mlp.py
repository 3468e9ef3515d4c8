"""An MLP as one native call, and its gradient as another.

JAX finds a gradient by transposing a derivative, so there are three primitives: the forward pass,
its derivative, and the transpose of that, which is the backward pass. Forward mode and higher
derivatives are rare, and run on XLA.

Their arrays start with x [*members, B, inputs], and then each layer's weights and bias.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching

from jaxtune.core.activations import ACTIVATIONS
from jaxtune.native.library import Library
from jaxtune.native.primitives import (
    Arrays,
    Axes,
    Batched,
    Shapes,
    as_more_members,
    floats,
    primitive,
)

# In the order of Activation in activations.h.
_BY_NUMBER = ("tanh", "relu", "gelu", "elu", "leaky_relu")

Flags = tuple[bool, ...]
"""Which of x, the weights and the biases are differentiated."""


@dataclass(frozen=True)
class Mlp:
    """Dense layers with an activation between them."""

    library: Library
    activation: str

    def __call__(self, x: jax.Array, *layers: jax.Array) -> jax.Array:
        """From float32 x [B, inputs], and each layer's weights [inputs, outputs] and bias."""
        return _forward.bind(x, *layers, mlp=self, keeps=False)[0]

    def on_xla(self, x: jax.Array, *layers: jax.Array) -> jax.Array:
        """The same, under any axes of members."""
        for nth in range(0, len(layers), 2):
            x = ACTIVATIONS[self.activation](x) if nth else x
            x = x @ layers[nth] + layers[nth + 1][..., None, :]
        return x

    def call(self, kernel: str, results: Shapes, *arguments: jax.Array) -> Arrays:
        activation = _BY_NUMBER.index(self.activation)
        axes = arguments[0].ndim - 2
        return self.library.call(
            kernel, results, *arguments, member_axes=axes, activation=activation
        )

    def derivative(self, arrays: Arrays, moving: Flags) -> Callable[..., jax.Array]:
        """The linear function from the tangents of the `moving` arrays to that of the outputs."""

        def outputs(*moved: jax.Array) -> jax.Array:
            rest = iter(moved)
            pairs = zip(arrays, moving, strict=True)
            return self.on_xla(*(next(rest) if moves else x for x, moves in pairs))

        return jax.linearize(outputs, *compress(arrays, moving))[1]


def _outputs_shape(arrays: Arrays) -> jax.ShapeDtypeStruct:
    return floats(*arrays[0].shape[:-1], arrays[-1].shape[-1])


def _hidden_widths(arrays: Arrays) -> list[int]:
    return [bias.shape[-1] for bias in arrays[2:-1:2]]


def _scratch(arrays: Arrays, *shape: int) -> jax.ShapeDtypeStruct:
    """Space that all members use in turn."""
    return floats(*[1] * (arrays[0].ndim - 2), *shape)


# The forward pass gives the outputs, and if it `keeps` them, the hidden layers as one vector.


def _hidden_size(arrays: Arrays, mlp: Mlp) -> int:
    copies = 2 if mlp.activation == "gelu" else 1  # which also keeps its slopes
    return arrays[0].shape[-2] * sum(_hidden_widths(arrays)) * copies


def _forward_shapes(*arrays: jax.Array, mlp: Mlp, keeps: bool) -> Shapes:
    hidden = floats(*arrays[0].shape[:-2], _hidden_size(arrays, mlp))
    return [_outputs_shape(arrays), hidden][: 1 + keeps]


def _run_forward(*arrays: jax.Array, mlp: Mlp, keeps: bool) -> Arrays:
    if keeps:
        return mlp.call("mlp_forward", _forward_shapes(*arrays, mlp=mlp, keeps=True), *arrays)
    results = _outputs_shape(arrays), _scratch(arrays, _hidden_size(arrays, mlp))
    return mlp.call("mlp_forward", results, *arrays)[:1]


def _batch_forward(arrays: Arrays, axes: Axes, *, mlp: Mlp, keeps: bool) -> Batched:
    as_members = partial(as_more_members, _forward, arrays, axes, mlp=mlp, keeps=keeps)
    if any(axis is not None for axis in axes[1:]):
        return as_members()
    # The same weights serve all, so these are only more samples.
    x = jnp.moveaxis(arrays[0], axes[0] or 0, -3)
    (y,) = _forward.bind(jax.lax.collapse(x, -3, -1), *arrays[1:], mlp=mlp, keeps=False)
    y = y.reshape(*x.shape[:-1], y.shape[-1])
    if not keeps:
        return [y], [x.ndim - 3]
    # This copies the weights, but XLA drops it unless a native backward pass reads it.
    (_, hidden), _ = as_members()
    return [y, hidden], [x.ndim - 3, 0]


def _forward_jvp(arrays: Arrays, tangents: Arrays, *, mlp: Mlp, keeps: bool) -> tuple[Any, Any]:
    y, hidden = _forward.bind(*arrays, mlp=mlp, keeps=True)
    moving = tuple(not isinstance(tangent, ad.Zero) for tangent in tangents)
    given = *arrays, hidden, *compress(tangents, moving)
    (of_y,) = _derivative.bind(*given, mlp=mlp, moving=moving)
    # The hidden layers only spare the backward pass some work. Its own derivative ignores them.
    of_hidden = ad.Zero(jax.typeof(hidden).to_tangent_aval())
    return [y, hidden][: 1 + keeps], [of_y, of_hidden][: 1 + keeps]


# The other two take the arrays, the hidden layers, and then what they are linear in.


def _derivative_shapes(*given: jax.Array, mlp: Mlp, moving: Flags) -> Shapes:
    return [_outputs_shape(given[: len(moving)])]


def _derivative_on_xla(*given: jax.Array, mlp: Mlp, moving: Flags) -> Arrays:
    return [mlp.derivative(given[: len(moving)], moving)(*given[len(moving) + 1 :])]


def _transpose(of_y: Arrays, *given: jax.Array, mlp: Mlp, moving: Flags) -> list[Any]:
    known, tangents = given[: len(moving) + 1], given[len(moving) + 1 :]
    found = _backward.bind(*known, ad.instantiate_zeros(of_y[0]), mlp=mlp, moving=moving)
    pairs = zip(found, tangents, strict=True)
    return [None] * len(known) + [x if ad.is_undefined_primal(of) else None for x, of in pairs]


def _backward_shapes(*given: jax.Array, mlp: Mlp, moving: Flags) -> Shapes:
    return [floats(*x.shape) for x in compress(given, moving)]


def _run_backward(*given: jax.Array, mlp: Mlp, moving: Flags) -> Arrays:
    arrays, (*members, batch, _) = given[:-2], given[0].shape
    pairs = zip(arrays, moving, strict=True)
    gradients = [floats(*x.shape) if moves else floats(*members, 0) for x, moves in pairs]
    scratch = _scratch(arrays, 2, batch * max(_hidden_widths(arrays), default=0))
    return list(compress(mlp.call("mlp_backward", [*gradients, scratch], *given), moving))


def _backward_on_xla(*given: jax.Array, mlp: Mlp, moving: Flags) -> Arrays:
    derivative = mlp.derivative(given[:-2], moving)
    return list(jax.linear_transpose(derivative, *compress(given, moving))(given[-1]))


def _transpose_backward(
    of_gradients: Arrays, *given: jax.Array, mlp: Mlp, moving: Flags
) -> list[Any]:
    tangents = map(ad.instantiate_zeros, of_gradients)
    (of_y,) = _derivative.bind(*given[:-1], *tangents, mlp=mlp, moving=moving)
    return [*[None] * len(given[:-1]), of_y]


def _batch(
    made: Primitive, on_xla: Callable[..., Arrays], given: Arrays, axes: Axes, **params: Any
) -> Batched:
    """A kernel would need shared weights copied, as for a gradient of each sample. XLA does not."""
    n_arrays = len(params["moving"])
    if any(axis is not None for axis in axes[1:n_arrays]):
        return as_more_members(made, given, axes, **params)
    results = jax.vmap(partial(on_xla, **params), tuple(axes))(*given)
    return list(results), [0] * len(results)


def _jvp_on_xla(
    function: Callable[..., Arrays], given: Arrays, tangents: Arrays, **params: Any
) -> tuple[Arrays, Arrays]:
    return jax.jvp(partial(function, **params), [*given], [*map(ad.instantiate_zeros, tangents)])


_forward = primitive("mlp_forward", _forward_shapes, _run_forward)
_derivative = primitive("mlp_derivative", _derivative_shapes, _derivative_on_xla)
_backward = primitive("mlp_backward", _backward_shapes, _run_backward)
batching.primitive_batchers[_forward] = _batch_forward
batching.primitive_batchers[_derivative] = partial(_batch, _derivative, _derivative_on_xla)
batching.primitive_batchers[_backward] = partial(_batch, _backward, _backward_on_xla)
ad.primitive_jvps[_forward] = _forward_jvp
ad.primitive_jvps[_derivative] = partial(_jvp_on_xla, _derivative_on_xla)
ad.primitive_jvps[_backward] = partial(_jvp_on_xla, _backward_on_xla)
ad.primitive_transposes[_derivative] = _transpose
ad.primitive_transposes[_backward] = _transpose_backward
