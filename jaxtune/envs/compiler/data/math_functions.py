"""The `math` module and `round`, on traced numbers."""

from collections.abc import Callable

import jax.numpy as jnp
import jax.scipy.special
import numpy as np

from jaxtune.envs.compiler.data import rounding
from jaxtune.envs.compiler.data.arithmetic import converted
from jaxtune.envs.compiler.data.arrays import number_of
from jaxtune.envs.compiler.data.operands import operand
from jaxtune.envs.compiler.data.rounding import rounded
from jaxtune.envs.compiler.symbolic import paths
from jaxtune.envs.compiler.symbolic.conditions import every, some
from jaxtune.envs.compiler.symbolic.machine import opaque
from jaxtune.envs.compiler.symbolic.values import (
    BOOL,
    COMPLEX,
    FLOAT,
    Data,
    Opaque,
    Tensor,
    Value,
    data_of,
    is_number,
)

_ALWAYS_FINITE = "sin cos tan tanh atan atan2 asinh fabs copysign hypot degrees radians cbrt"
_MAY_RAISE = "exp expm1 exp2 log log2 log10 log1p sqrt pow asin acos sinh cosh acosh atanh fmod"
_IN_JAX: dict[str, Callable[..., Data]] = {
    **{name: getattr(jnp, name) for name in [*_ALWAYS_FINITE.split(), *_MAY_RAISE.split()]},
    **{name: getattr(jax.scipy.special, name) for name in ("erf", "erfc", "gamma")},
    "lgamma": jax.scipy.special.gammaln,
    **{name: rounding.ON_FLOATS[name] for name in ("exp2", "log2", "log10", "cbrt", "hypot")},
    "log": lambda x, *base: rounding.divide(jnp.log(x), jnp.log(*base)) if base else jnp.log(x),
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
    if name in ("sin", "cos", "tan"):
        paths.require(~jnp.isinf(*datas), ValueError("math domain error"))
    elif name not in _ALWAYS_FINITE.split():
        _check_result(name, datas, data)
    return Tensor(data, FLOAT)


def _check_result(name: str, arguments: list[Data], result: Data) -> None:
    """Python raises at a NaN or an infinity that no argument has brought."""
    is_defined = ~jnp.isnan(result) | some(jnp.isnan(x) for x in arguments)
    if name == "log":
        is_defined &= arguments[-1] != 0
    is_bounded = ~jnp.isinf(result) | ~every(jnp.isfinite(x) for x in arguments)
    if name in ("exp", "exp2", "expm1", "sinh", "cosh"):
        paths.require(is_bounded, OverflowError("math range error"))
    elif name in ("pow", "gamma", "lgamma") or arguments[1:]:  # the error depends on the cause
        paths.require(is_defined, ValueError("math domain error"))
        paths.limit(is_bounded, f"computes a {name} that is infinite")
    else:
        paths.require(is_defined & is_bounded, ValueError("math domain error"))


def _whole(function: Callable[..., object], in_jax: Callable[[Data], Data], number: Value) -> Value:
    if not isinstance(number, Tensor):
        return paths.natively(function, number)
    if not is_number(number):
        number = number_of(float, number)
    if number.dtype.kind == "f":
        number = Tensor(in_jax(number.data), FLOAT)
    return converted(number, int)


def complex_(real: Value = 0, imag: Value = 0) -> Value:
    def of_numbers(real: Value, imag: Value) -> Value:
        if not any(isinstance(x, Tensor) for x in (real, imag)):
            return paths.natively(complex, *([real, imag] if imag else [real]))
        if data_of(real).dtype.kind == "c" and not isinstance(imag, Tensor) and not imag:
            return number_of(complex, real)
        parts = (data_of(number_of(float, x)) for x in (real, imag))
        return Tensor(jax.lax.complex(*parts), COMPLEX)

    return paths.each(of_numbers, operand(real), operand(imag))


def round_(number: Value, ndigits: Value = None) -> Value:
    def of_option(number: Value) -> Value:
        if not isinstance(number, Tensor) or not is_number(number):
            example = np.ones(1) if isinstance(number, Tensor) else number
            return paths.natively(round, example, ndigits)
        if ndigits is None:
            return _whole(round, jnp.rint, number)
        if not isinstance(ndigits, int) or abs(ndigits) > 15 or number.dtype.kind == "c":
            return opaque("rounds a complex number, or to a computed number of digits")
        if ndigits < 0:
            return Tensor(rounding.to_tens(number.data, 10**-ndigits), number.kinds)
        if number.dtype.kind != "f":
            return number
        scale = number.dtype.type(10**ndigits)
        scaled = rounded(number.data * scale)
        whole = jnp.rint(scaled)
        if float in number.kinds:  # Python rounds the exact product, and NumPy the rounded one
            error, is_tie = _error_of_product(number.data, scale, scaled), scaled % 1 == 0.5
            exact = jnp.where(is_tie & (error != 0), scaled + jnp.sign(error) / 2, whole)
            if np.float64 in number.kinds:
                problem = "rounds a tie in a number that may be Python's or NumPy's"
                paths.limit(exact == whole, problem)
            whole = exact
        result = rounding.divide(whole, scale)
        return Tensor(jnp.where(abs(scaled) < 2**52, result, number.data), number.kinds)

    return paths.each(of_option, operand(number))


def _error_of_product(a: Data, b: Data, product: Data) -> Data:
    """What rounding has taken from it, by Dekker's method."""
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(jnp.asarray(b))
    return ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


def _halves(x: Data) -> tuple[Data, Data]:
    spread = rounded(x * (2**27 + 1))
    high = rounded(spread - rounded(spread - x))
    return high, x - high
