"""Kernels as JAX primitives, which `vmap` hands all members in one call."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from jaxtune.native.library import Library

Arrays = Sequence[jax.Array]
Axes = Sequence[int | None]
Batched = tuple[list[jax.Array], list[int]]  # results, and the mapped axis of each
Shapes = Sequence[jax.ShapeDtypeStruct]


def floats(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def primitive(name: str, shapes: Callable[..., Shapes], run: Callable[..., Arrays]) -> Primitive:
    """One whose arguments and results all start with the same axes of members, if there are any."""
    made = Primitive(name)
    made.multiple_results = True

    def types(*arguments: jax.core.ShapedArray, **params: Any) -> list[jax.core.ShapedArray]:
        results = shapes(*arguments, **params)
        return [jax.core.ShapedArray(result.shape, result.dtype) for result in results]

    made.def_abstract_eval(types)
    made.def_impl(run)
    mlir.register_lowering(made, mlir.lower_fun(run, multiple_results=True))
    batching.primitive_batchers[made] = partial(as_more_members, made)
    return made


def as_more_members(made: Primitive, arguments: Arrays, axes: Axes, **params: Any) -> Batched:
    """A batching rule. It reshapes nothing, as XLA would then copy what is to change in place."""
    pairs = list(zip(arguments, axes, strict=True))
    size = next(x.shape[axis] for x, axis in pairs if axis is not None)
    mapped = (
        jnp.broadcast_to(x, (size, *x.shape)) if axis is None else jnp.moveaxis(x, axis, 0)
        for x, axis in pairs
    )
    results = made.bind(*mapped, **params)
    return results, [0] * len(results)


def like_the_first(
    library: Library, kernel: str, own_axes: int, *arguments: jax.Array
) -> jax.Array:
    """Call a kernel whose one result is like its first argument, which has `own_axes` a member."""
    return _like_the_first.bind(*arguments, library=library, kernel=kernel, own_axes=own_axes)[0]


def _first_shape(first: jax.Array, *_: jax.Array, **__: Any) -> Shapes:
    return [jax.ShapeDtypeStruct(first.shape, first.dtype)]


def _run(*arguments: jax.Array, library: Library, kernel: str, own_axes: int) -> Arrays:
    member_axes = arguments[0].ndim - own_axes
    return library.call(kernel, _first_shape(*arguments), *arguments, member_axes=member_axes)


_like_the_first = primitive("native_kernel", _first_shape, _run)
