"""Operators and elementwise functions, with the types and the rounding that Python and NumPy have.

The real function is tried on examples to learn its result's type, and JAX then computes in that.
"""

import itertools
import operator
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np

from jaxtune.envs.compiler.data import counterparts, ragged, rounding
from jaxtune.envs.compiler.symbolic import bounds, paths
from jaxtune.envs.compiler.symbolic.columns import resized
from jaxtune.envs.compiler.symbolic.forms import WIDE, dtype_for
from jaxtune.envs.compiler.symbolic.machine import opaque, refusal
from jaxtune.envs.compiler.symbolic.values import (
    ARRAY,
    COMPLEX,
    INT,
    PYTHON_NUMBERS,
    Bounds,
    Content,
    Data,
    Tensor,
    Value,
    data_of,
    is_known,
    is_number,
    kinds_of,
)

LARGEST_INT = 2**62
TOO_LARGE = "computes an integer that takes over 62 bits"
_SMALL_INT = 2**31
_COMPARING = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
_DIVIDING = ("divide", "floor_divide", "remainder")
_GROWING = ("add", "subtract", "multiply", "power", "left_shift")

UFUNC_OF: dict[Callable[..., object], str] = {
    operator.add: "add",
    operator.sub: "subtract",
    operator.mul: "multiply",
    operator.truediv: "divide",
    operator.floordiv: "floor_divide",
    operator.mod: "remainder",
    operator.pow: "power",
    operator.and_: "bitwise_and",
    operator.or_: "bitwise_or",
    operator.xor: "bitwise_xor",
    operator.lshift: "left_shift",
    operator.rshift: "right_shift",
    operator.lt: "less",
    operator.le: "less_equal",
    operator.gt: "greater",
    operator.ge: "greater_equal",
    operator.eq: "equal",
    operator.ne: "not_equal",
    operator.neg: "negative",
    operator.pos: "positive",
    operator.invert: "invert",
    operator.abs: "absolute",
}


def elementwise(function: Callable[..., object], name: str, *operands: Content) -> Content:
    """`function` of numbers and arrays' contents. `name` is that of its like in jax.numpy."""
    if not any(isinstance(operand, Tensor) for operand in operands):
        with np.errstate(all="ignore"):
            return paths.natively(function, *operands)
    examples = [*itertools.product(*map(_examples, operands))]
    with np.errstate(all="ignore"):
        results = [paths.natively(function, *example) for example in examples]
    kinds = _kinds(results)
    if kinds is None or (name in ("add", "invert") and np.bool_ in kinds and len(kinds) > 1):
        return opaque(
            "mixes types of number in a way that is not compiled", "Use int() or float()."
        )
    dtype = dtype_for(kinds)
    operands, length = same_rows(operands)
    shape = paths.natively(np.broadcast_shapes, *(getattr(x, "shape", ()) for x in operands))
    is_complex = any(data_of(x).dtype.kind == "c" for x in operands)
    if is_complex and name not in counterparts.ON_COMPLEX:
        return opaque(f"computes {name} of complex numbers")
    working = _working_type(name, examples) if is_complex or dtype == np.bool_ else dtype
    if name == "where":
        datas = [data_of(operands[0]) != 0, *(_as(x, dtype) for x in operands[1:])]
    else:
        datas = [_as(operand, working) for operand in operands]
    if name in ("power", "left_shift", "right_shift") and working.kind == "i":
        is_natural = ragged.filled(operands[1], 0) >= 0
        paths.limit(is_natural.all(), "computes a negative power or shift of an integer")
    data = getattr(jnp, name)(*datas) if is_complex else _computed(name, datas, operands)
    data = data.astype(dtype)
    if isinstance(results[0], np.ndarray):
        return Tensor(jnp.broadcast_to(data, shape), ARRAY, length)
    result = Tensor(data, kinds, bounds=_bounds(name, operands) if dtype == np.int64 else None)
    if function in UFUNC_OF and any(type(each) in PYTHON_NUMBERS | COMPLEX for each in results):
        _check_as_python(name, datas, result)
    return result


def _working_type(name: str, examples: Sequence[tuple[Value, ...]]) -> np.dtype:
    """For a result of another type. NumPy compares small integers with any of Python's."""
    dtype = np.result_type(*(np.result_type(*example) for example in examples))
    is_small = dtype.kind in "iu" and dtype.itemsize < 8
    return np.dtype(np.int64) if is_small and name in _COMPARING else dtype


def _examples(operand: Content) -> list[Value]:
    if not is_number(operand):
        return [np.ones((1,) * min(len(operand.shape), 1), operand.dtype)]
    if isinstance(operand, Tensor):
        return [kind(1) for kind in sorted(operand.kinds, key=str)]
    return [operand]


def _kinds(results: Sequence[object]) -> frozenset[type] | None:
    kinds = {x.dtype.type if isinstance(x, np.ndarray) else type(x) for x in results}
    if any(np.dtype(kind).kind not in "biufc" for kind in kinds):
        return None
    return frozenset(kinds if kinds <= WIDE or kinds == COMPLEX else {dtype_for(kinds).type})


def check_fits(data: Data, dtype: np.dtype) -> None:
    """NumPy refuses one of Python's numbers that its type of integer cannot hold."""
    if dtype.kind in "iu" and not np.can_cast(data.dtype, dtype):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        if data.dtype.kind == "f":
            fits = (data > low - 1.0) & (data < high + 1.0)
        else:
            own = np.iinfo(data.dtype)
            fits = (data >= max(low, own.min)) & (data <= min(high, own.max))
        paths.limit(fits.all(), f"uses a number that does not fit into {dtype}")


def _as(operand: Content, dtype: np.dtype) -> Data:
    if is_number(operand) and int in kinds_of(operand):
        check_fits(data_of(operand), dtype)
    with np.errstate(all="ignore"):
        return data_of(operand).astype(dtype)


def same_rows(operands: Sequence[Content]) -> tuple[tuple[Content, ...], Tensor | None]:
    """The operands as they broadcast together, and their common length if that varies."""
    varying = [x for x in operands if ragged.is_ragged(x)]
    if not varying:
        return tuple(operands), None
    ndim = max(len(getattr(x, "shape", ())) for x in operands)
    if any(len(x.shape) < ndim for x in varying):
        return same_rows(
            [ragged.full(x) if ragged.is_ragged(x) and len(x.shape) < ndim else x for x in operands]
        )
    plain = [
        x for x in operands if not ragged.is_ragged(x) and len(getattr(x, "shape", ())) == ndim
    ]
    if rows := [x.shape[0] for x in plain if x.shape[0] != 1]:
        return tuple(ragged.with_rows(x, rows[0]) for x in operands), None
    length, room = varying[0].length, min(x.shape[0] for x in varying)
    for other in varying[1:]:
        if other.length is not length:
            paths.limit(other.length.data == length.data, "combines arrays of different lengths")

    def cut(x: Content) -> Content:
        return Tensor(resized(x.data, room), ARRAY, length) if ragged.is_ragged(x) else x

    return tuple(map(cut, operands)), length


def _computed(name: str, datas: list[Data], operands: Sequence[Content]) -> Data:
    first, last = datas[0], datas[-1]
    is_float = first.dtype.kind == "f"
    if name == "power" and is_number(operands[1]) and not isinstance(operands[1], Tensor):
        if operands[1] == 2:
            name, datas = "multiply", [first, first]
        elif not is_float:
            datas = [first, int(operands[1])]
    if is_float and name in rounding.ON_FLOATS:
        return rounding.ON_FLOATS[name](*datas)
    result = getattr(jnp, name)(*datas)
    return jnp.where(last == 0, 0, result) if name in _DIVIDING and not is_float else result


def _bounds(name: str, operands: Sequence[Value]) -> Bounds | None:
    if any(dtype_for(kinds_of(operand)).kind == "f" for operand in operands):
        return None
    a, b = operands[0], operands[-1]
    known = [int(x) for x in operands if not isinstance(x, Tensor)]
    low, high = bounds.least(a), bounds.most(a)
    match name:
        case "add":
            return bounds.of_sum(bounds.bounds_of(a), bounds.bounds_of(b))
        case "subtract":
            return bounds.of_sum(bounds.bounds_of(a), bounds.of_multiple(bounds.bounds_of(b), -1))
        case "negative":
            return bounds.of_multiple(bounds.bounds_of(a), -1)
        case "multiply" if known:
            return bounds.of_multiple(bounds.bounds_of(a if isinstance(a, Tensor) else b), known[0])
        case "remainder" if isinstance(a, Tensor) and known and known[0] > 0:
            return bounds.between(0, known[0] - 1)
        case "floor_divide" if isinstance(a, Tensor) and known and known[0] > 0:
            return bounds.between(*(x if x is None else x // known[0] for x in (low, high)))
        case "bitwise_and" if known and known[0] >= 0:
            return bounds.between(0, known[0])
        case "bitwise_or" | "bitwise_xor" if all(bounds.is_within(x, 0, 2**31) for x in operands):
            return bounds.between(0, 2 ** (bounds.most_of(operands) or 0).bit_length() - 1)
        case "minimum":
            return bounds.of_smaller(a, b)
        case "maximum":
            return bounds.of_larger(a, b)
    return None


def _check_as_python(name: str, datas: list[Data], result: Tensor) -> None:
    """Python's own numbers raise where NumPy's give infinity, and its integers never overflow."""
    a, b = datas[0], datas[-1]
    if name in _DIVIDING and result.kinds <= PYTHON_NUMBERS:
        paths.require(b != 0, ZeroDivisionError("division by zero"))
    elif name in _DIVIDING:
        paths.limit(b != 0, "divides by zero")
    if name == "power" and result.dtype.kind == "f" and not _is_natural(b):
        is_real = jnp.isfinite(result.data) | ~jnp.isfinite(a) | ~jnp.isfinite(b)
        paths.limit(is_real, "computes a power that is no finite real number")
    if result.dtype.kind != "i" or name not in _GROWING:
        return
    is_small = any(is_known(x) and abs(x) < _SMALL_INT for x in datas)
    if bounds.is_within(result, -LARGEST_INT, LARGEST_INT):
        return
    if is_small and name in _GROWING[:2]:  # which cannot wrap round to below the limit
        paths.limit((result.data < LARGEST_INT) & (result.data > -LARGEST_INT), TOO_LARGE)
        return
    a, b = a.astype(float), b.astype(float)
    size = a * 2**b if name == "left_shift" else getattr(jnp, name)(a, b)
    paths.limit(abs(size) < LARGEST_INT, TOO_LARGE)


def _is_natural(data: Data) -> bool:
    return is_known(data) and bool(data >= 0 and data % 1 == 0)


def converted(number: Tensor, kind: type) -> Tensor:
    """As ``kind(number)``, where that is int, float, bool or a type of NumPy's."""
    if number.kinds == {kind}:
        return number
    dtype, data = np.dtype(kind), number.data
    if number.dtype.kind == "c" and dtype.kind in "iuf":
        raise refusal("uses a complex number as a real one", "Take its real part.")
    if dtype.kind in "iu" and number.dtype.kind == "f":
        paths.require(data == data, ValueError("cannot convert float NaN to integer"))
        paths.limit(abs(data) < LARGEST_INT, TOO_LARGE)
        data = data.astype(np.int64)
    if number.kinds & PYTHON_NUMBERS:
        check_fits(data, dtype)
    is_exact = dtype == np.int64 and number.dtype.kind != "f"
    known = bounds.bounds_of(number) if is_exact else None
    return Tensor(data.astype(dtype), frozenset({kind}), bounds=known)


def as_index(number: Value) -> Value:
    """As ``operator.index``: a Python int."""
    if not isinstance(number, Tensor):
        return paths.natively(operator.index, number)
    error = TypeError("an index or a size is no integer")
    paths.require(number.data.size == 1 and not number.shape, error)
    kinds = {number.dtype.type} if number.kinds == ARRAY else number.kinds
    paths.require(any(np.dtype(kind).kind in "iub" for kind in kinds), error)
    if number.dtype.kind == "f":
        paths.require(number.data % 1 == 0, error)
        return Tensor(number.data.astype(np.int64), INT)
    return converted(number, int)
