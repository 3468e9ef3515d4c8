"""A convolution whose gradients are fast on a CPU.

Inside a loop, XLA's CPU compiler has a fast kernel only for convolutions that are laid out as
forward ones are. Those of JAX's own gradients are not, and take fifteen times as long.
"""

from collections.abc import Sequence
from functools import partial

import jax

_LAYOUT = ("NHWC", "HWIO", "NHWC")


def _plain(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    return jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), "VALID", dimension_numbers=_LAYOUT
    )


_convolved = jax.custom_vjp(_plain, nondiff_argnums=(2,))


def convolve(
    x: jax.Array, kernel: jax.Array, strides: Sequence[int], *_: object, **__: object
) -> jax.Array:
    """For Flax's Conv, without padding and with equal strides."""
    return _convolved(x, kernel, strides[0])


def _on_a_cpu(
    stride: int, x: jax.Array, kernel: jax.Array, gradient: jax.Array
) -> tuple[jax.Array, jax.Array]:
    forward = partial(
        jax.lax.conv_general_dilated, window_strides=(1, 1), dimension_numbers=_LAYOUT
    )
    size = kernel.shape[0]
    unused = [(length - size) % stride for length in x.shape[1:3]]
    # Without the barrier, XLA would fold these transposes into the convolutions again.
    by_channel, as_kernel, flipped = jax.lax.optimization_barrier(
        (x.swapaxes(0, 3), gradient.transpose(1, 2, 0, 3), kernel[::-1, ::-1].swapaxes(2, 3))
    )
    of_kernel = forward(by_channel, as_kernel, padding="VALID", rhs_dilation=(stride, stride))
    padding = [(size - 1, size - 1 + rest) for rest in unused]
    of_x = forward(gradient, flipped, padding=padding, lhs_dilation=(stride, stride))
    return of_x, jax.lax.optimization_barrier(of_kernel)[:, :size, :size].transpose(1, 2, 0, 3)


def _elsewhere(
    stride: int, x: jax.Array, kernel: jax.Array, gradient: jax.Array
) -> tuple[jax.Array, jax.Array]:
    return jax.vjp(partial(_plain, stride=stride), x, kernel)[1](gradient)


def _backward(
    stride: int, inputs: tuple[jax.Array, jax.Array], gradient: jax.Array
) -> tuple[jax.Array, jax.Array]:
    ways = {"cpu": partial(_on_a_cpu, stride), "default": partial(_elsewhere, stride)}
    return jax.lax.platform_dependent(*inputs, gradient, **ways)


_convolved.defvjp(lambda x, kernel, stride: (_plain(x, kernel, stride), (x, kernel)), _backward)
