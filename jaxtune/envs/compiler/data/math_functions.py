"""The `math` module and `round`, on traced numbers."""

import math
from collections.abc import Callable

import jax.numpy as jnp
import jax.scipy.special
import numpy as np

from jaxtune.envs.compiler.data.arithmetic import converted, elementwise, rounded
from jaxtune.envs.compiler.data.arrays import number_of
from jaxtune.envs.compiler.data.operands import operand
from jaxtune.envs.compiler.symbolic import paths
from jaxtune.envs.compiler.symbolic.conditions import every
from jaxtune.envs.compiler.symbolic.machine import opaque
from jaxtune.envs.compiler.symbolic.values import (
    BOOL,
    FLOAT,
    Data,
    Opaque,
    Tensor,
    Value,
    data_of,
    is_number,
)

_ALWAYS_FINITE = (
    "sin cos tan tanh atan atan2 asinh fabs copysign hypot degrees radians cbrt".split()
)
_MAY_RAISE = "exp expm1 exp2 log log2 log10 log1p sqrt pow asin acos sinh cosh acosh atanh fmod"
_IN_JAX: dict[str, Callable[..., Data]] = {
    **{name: getattr(jnp, name) for name in [*_ALWAYS_FINITE, *_MAY_RAISE.split()]},
    **{name: getattr(jax.scipy.special, name) for name in ("erf", "erfc", "gamma")},
    "lgamma": jax.scipy.special.gammaln,
    "log": lambda x, base=None: jnp.log(x) if base is None else jnp.log(x) / jnp.log(base),
    "hypot": lambda *sides: jnp.sqrt(sum(rounded(side * side) for side in sides)),
}
_TO_INTEGERS = {"floor": jnp.floor, "ceil": jnp.ceil, "trunc": jnp.trunc}
_TESTS = {"isnan": jnp.isnan, "isinf": jnp.isinf, "isfinite": jnp.isfinite}


def call(function: Callable[..., object], args: list[Value]) -> Value:
    """NotImplemented for a function that is not compiled."""
    name = function.__name__
    if name in _TO_INTEGERS:
        return paths.each(lambda x: _whole(function, _TO_INTEGERS[name], x), *map(operand, args))
    if name not in _IN_JAX | _TESTS:
        return NotImplemented
    numbers = [number_of(float, arg) for arg in args]
    if spoilt := [number for number in numbers if isinstance(number, Opaque)]:
        return spoilt[0]
    datas = [*map(data_of, numbers)]
    if name in _TESTS:
        return Tensor(_TESTS[name](*datas), BOOL)
    data = _IN_JAX[name](*datas)
    if name not in _ALWAYS_FINITE:
        is_meant = ~every(jnp.isfinite(x) for x in datas)
        grows = name in ("exp", "exp2", "expm1", "sinh", "cosh")
        error = OverflowError("math range error") if grows else ValueError("math domain error")
        paths.require(jnp.isfinite(data) | is_meant, error)
    return Tensor(data, FLOAT)


def _whole(function: Callable[..., object], in_jax: Callable[[Data], Data], number: Value) -> Value:
    if not isinstance(number, Tensor) or not is_number(number):
        return (
            number_of(int, number)
            if isinstance(number, Tensor)
            else paths.natively(function, number)
        )
    return converted(
        Tensor(in_jax(number.data), FLOAT) if number.dtype.kind == "f" else number, int
    )


def round_(number: Value, ndigits: Value = None) -> Value:
    def of_option(number: Value) -> Value:
        if not isinstance(number, Tensor) or not is_number(number):
            example = np.ones(1) if isinstance(number, Tensor) else number
            return paths.natively(round, example, ndigits)
        if ndigits is None:
            return _whole(round, jnp.rint, number)
        if not isinstance(ndigits, int) or not 0 <= ndigits <= 15:
            return opaque("rounds to tens, or to a computed number of digits")
        if number.dtype.kind != "f":
            return number
        scale = number.dtype.type(10**ndigits)
        scaled = rounded(number.data * scale)
        whole = jnp.rint(scaled)
        if float in number.kinds:  # Python rounds the exact product, and NumPy the rounded one
            error, is_tie = _error_of_product(number.data, scale, scaled), scaled % 1 == 0.5
            whole = jnp.where(is_tie & (error != 0), scaled + jnp.sign(error) / 2, whole)
        result = elementwise(
            np.divide, "divide", Tensor(whole, frozenset({scale.dtype.type})), scale
        )
        return Tensor(jnp.where(abs(scaled) < 2**52, result.data, number.data), number.kinds)

    return paths.each(of_option, operand(number))


def _error_of_product(a: Data, b: Data, product: Data) -> Data:
    """What rounding has taken from it, by Dekker's method."""
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(jnp.asarray(b))
    return ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


def _halves(x: Data) -> tuple[Data, Data]:
    spread = rounded(x * (2**27 + 1))
    high = rounded(spread - rounded(spread - x))
    return high, x - high


def is_from_math(function: object) -> bool:
    return getattr(function, "__self__", None) is math
