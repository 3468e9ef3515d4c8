"""Functions whose last bit XLA would get wrong where NumPy's result is exact.

That bit decides ``0.3 - 0.1 * 3 <= 0``, ``mean > 0.6`` and ``int(log2(8))``, as tasks have them.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np

from jaxtune.envs.compiler.symbolic.values import Data

_POWERS_OF_TEN = np.array([float(f"1e{power}") for power in range(-22, 23)])


def rounded(data: Data) -> Data:
    """Make XLA round here, as Python does, and not fuse this operation with the next.

    It cannot see through a choice that moves one tiny and arbitrary number by its last bit.
    """
    odd = np.finfo(data.dtype).tiny * data.dtype.type(1.2345)
    return jnp.where(data == odd, np.nextafter(odd, data.dtype.type(0)), data)


def divide(a: Data, b: Data) -> Data:
    """XLA would multiply by the reciprocal of a constant or a broadcast divisor."""
    return rounded(a / jnp.where(a != a, a, b).astype(a.dtype))


def to_tens(data: Data, unit: int) -> Data:
    """Rounded to a multiple of a power of ten."""
    wide = data if data.dtype.kind == "f" else data.astype(float)
    return (jnp.rint(divide(wide, wide.dtype.type(unit))) * unit).astype(data.dtype)


def _floor_divide(a: Data, b: Data) -> Data:
    return jnp.where(b == 0, jnp.divide(a, b), jnp.floor_divide(a, b))


def _log2(x: Data) -> Data:
    fraction, exponent = jnp.frexp(x)
    return jnp.where(fraction == 0.5, (exponent - 1).astype(x.dtype), jnp.log2(x))


def _log10(x: Data) -> Data:
    result = jnp.log10(x)
    whole = jnp.clip(jnp.rint(result), -22, 22)
    power = jnp.take(_POWERS_OF_TEN.astype(x.dtype), whole.astype(np.int32) + 22, mode="clip")
    return jnp.where(x == power, whole, result)


def _cbrt(x: Data) -> Data:
    result = jnp.cbrt(x)
    whole = jnp.rint(result)
    return jnp.where(whole * whole * whole == x, whole, result)


def hypot(*sides: Data) -> Data:
    wide = [side.astype(np.float64) for side in sides]
    return jnp.sqrt(sum(rounded(side * side) for side in wide)).astype(sides[0].dtype)


ON_FLOATS: dict[str, Callable[..., Data]] = {
    "add": lambda a, b: rounded(jnp.add(a, b)),
    "subtract": lambda a, b: rounded(jnp.subtract(a, b)),
    "multiply": lambda a, b: rounded(jnp.multiply(a, b)),
    "power": lambda a, b: rounded(jnp.power(a, b)),
    "square": lambda x: rounded(jnp.square(x)),
    "divide": divide,
    "floor_divide": _floor_divide,
    "exp2": lambda x: jnp.power(x.dtype.type(2), x),
    "log2": _log2,
    "log10": _log10,
    "cbrt": _cbrt,
    "hypot": hypot,
}
"""By NumPy's names. Their operands have one type."""


def mean(a: Data, axis: int | tuple[int, ...] | None = None, keepdims: bool = False) -> Data:
    total = jnp.sum(a, axis, keepdims=keepdims)
    return divide(total, a.dtype.type(a.size // max(total.size, 1)))


def var(
    a: Data, axis: int | tuple[int, ...] | None = None, *, ddof: int = 0, keepdims: bool = False
) -> Data:
    total = jnp.sum(rounded((a - mean(a, axis, keepdims=True)) ** 2), axis, keepdims=keepdims)
    return divide(total, a.dtype.type(max(a.size // max(total.size, 1) - ddof, 0)))


def std(
    a: Data, axis: int | tuple[int, ...] | None = None, *, ddof: int = 0, keepdims: bool = False
) -> Data:
    return jnp.sqrt(var(a, axis, ddof=ddof, keepdims=keepdims))


def as_integers(data: Data, dtype: np.dtype) -> Data:
    """Floats as NumPy casts them: it wraps where XLA saturates, and has its own number for NaN."""
    largest = 2.0**31 if dtype.itemsize < 4 or dtype == np.int32 else 2.0**63
    with np.errstate(invalid="ignore"):
        invalid = np.array(np.nan).astype(dtype)
    return jnp.where(abs(data) < largest, data.astype(np.int64).astype(dtype), invalid)
