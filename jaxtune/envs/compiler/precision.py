"""Running a function in 64 bits, inside a program that is traced in 32.

JAX's switch for that holds only while it is on, and a program is batched and lowered later. So the
function is a primitive, which turns the switch on for each of those.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

Function = Callable[..., Sequence[jax.Array]]
Shapes = tuple[jax.ShapeDtypeStruct, ...]

_primitive = Primitive("in_64_bits")
_primitive.multiple_results = True


def in_64_bits(
    function: Function, shapes: Shapes, may_skip: bool, *args: jax.Array
) -> list[jax.Array]:
    """Its arguments and its results, of those `shapes`, have at most 32 bits.

    If it `may_skip`, its first argument is a flag, and it gives zeros where that is false in a
    whole batch. `jax.lax.cond` could not do so, as `vmap` makes it run both branches.
    """
    return _primitive.bind(*args, function=function, shapes=shapes, may_skip=may_skip)


def _run(
    *args: jax.Array, function: Function, shapes: Shapes, may_skip: bool
) -> Sequence[jax.Array]:
    if not may_skip:
        return function(*args)
    zeros = [jnp.zeros(like.shape, like.dtype) for like in shapes]
    return jax.lax.cond(args[0].any(), lambda: list(function(*args)), lambda: zeros)


def _lower(context: mlir.LoweringRuleContext, *args: Any, **params: Any) -> Any:
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        return mlir.lower_fun(_run, multiple_results=True)(context, *args, **params)


def _batch(
    args: Sequence[jax.Array],
    axes: Sequence[int | None],
    *,
    function: Function,
    shapes: Shapes,
    may_skip: bool,
) -> tuple[list[jax.Array], list[int]]:
    size = next(arg.shape[axis] for arg, axis in zip(args, axes, strict=True) if axis is not None)
    shapes = tuple(jax.ShapeDtypeStruct((size, *like.shape), like.dtype) for like in shapes)
    results = in_64_bits(jax.vmap(function, tuple(axes)), shapes, may_skip, *args)
    return results, [0] * len(results)


_primitive.def_impl(lambda *args, **params: jax.jit(partial(_primitive.bind, **params))(*args))
_primitive.def_abstract_eval(
    lambda *args, shapes, **_: [jax.core.ShapedArray(like.shape, like.dtype) for like in shapes]
)
mlir.register_lowering(_primitive, _lower)
batching.primitive_batchers[_primitive] = _batch
