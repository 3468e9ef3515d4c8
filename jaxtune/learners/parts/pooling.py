"""Telling from a trace whether a loss is a plain sum over its batch, whatever the data are."""

from collections.abc import Callable, Sequence
from enum import IntEnum

import jax
from jax.extend.core import Jaxpr, JaxprEqn, Var

from jaxtune.core.types import PyTree

_BATCH = 1009  # a prime, so that an array's size shows whether it has the batch's axis
_SUMS = ("reduce_sum", "dot_general")
_LINEAR = {"add", "add_any", "sub", "neg", "reduce_sum", "stop_gradient", "convert_element_type"}
_LINEAR |= {"reshape", "squeeze", "transpose", "broadcast_in_dim", "concatenate", "stack", "slice"}
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}


class _Holds(IntEnum):
    """What an array has of the batch. Later ones outweigh earlier ones."""

    NOTHING = 0
    SAMPLES = 1  # each on its own
    SUMS = 2
    MIXTURE = 3  # anything else of several samples


def terms_that_mix_samples(
    loss: Callable[[PyTree, PyTree], dict[str, jax.Array]], params: PyTree, batch: PyTree
) -> list[str]:
    """Such as a function of a mean, or a difference between neighbours. Only shapes are read."""
    wide = jax.tree.map(lambda x: jax.ShapeDtypeStruct((_BATCH, *x.shape[1:]), x.dtype), batch)
    closed, terms = jax.make_jaxpr(loss, return_shape=True)(params, wide)
    given = [_Holds.NOTHING] * len(jax.tree.leaves(params))
    found = _through(closed.jaxpr, given + [_Holds.SAMPLES] * len(jax.tree.leaves(wide)))
    return [name for name, holds in zip(terms, found, strict=True) if holds == _Holds.MIXTURE]


def _through(jaxpr: Jaxpr, given: Sequence[_Holds]) -> list[_Holds]:
    known = dict(zip(jaxpr.invars, given, strict=True))

    def read(atoms: Sequence[object]) -> list[_Holds]:
        return [
            known.get(x, _Holds.NOTHING) if isinstance(x, Var) else _Holds.NOTHING for x in atoms
        ]

    for equation in jaxpr.eqns:
        inputs = read(equation.invars)
        if called := _CALLS.get(equation.primitive.name):
            outputs = _through(equation.params[called].jaxpr, inputs)
        else:
            sizes = (getattr(x.aval, "size", 1) for x in equation.outvars)
            outputs = [_result(equation, inputs, size % _BATCH == 0) for size in sizes]
        known |= zip(equation.outvars, outputs, strict=True)
    return read(jaxpr.outvars)


def _result(equation: JaxprEqn, inputs: list[_Holds], has_the_axis: bool) -> _Holds:
    name, most = equation.primitive.name, max(inputs, default=_Holds.NOTHING)
    if most == _Holds.SAMPLES and not has_the_axis:
        return _Holds.SUMS if name in _SUMS else _Holds.MIXTURE
    if most != _Holds.SUMS:
        return most
    is_linear = name in _LINEAR
    is_linear |= name in ("mul", "dot_general") and min(inputs) == _Holds.NOTHING
    is_linear |= name == "div" and inputs[1] == _Holds.NOTHING
    is_linear |= name == "select_n" and inputs[0] == _Holds.NOTHING
    return _Holds.SUMS if is_linear and not has_the_axis else _Holds.MIXTURE
