"""NumPy's functions on arrays whose number of rows varies.

Each takes the real function's arguments. It returns NotImplemented for any that it does not know.
"""

import math
from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax.scipy import special

from jaxtune.envs.compiler.data import ragged, rounding
from jaxtune.envs.compiler.data.arithmetic import elementwise, same_rows
from jaxtune.envs.compiler.data.ragged import array_of, filled, in_use, is_ragged, rows_of
from jaxtune.envs.compiler.symbolic import bounds, paths
from jaxtune.envs.compiler.symbolic.columns import rows_at
from jaxtune.envs.compiler.symbolic.values import ARRAY, Content, Data, Tensor, Value, data_of


def _tensor(data: Data) -> Tensor:
    return Tensor(data, ARRAY if data.ndim else frozenset({data.dtype.type}))


def _is_over_rows(a: Content, axis: int | None) -> bool:
    return axis is None or axis % len(a.shape) == 0


def _reduced(name: str, a: Content, axis: int | None = None, **options: Value) -> Content:
    is_over_rows = _is_over_rows(a, axis)
    if {*options} - {"ddof", "dtype", "initial", "q"} or (np.ndim(options.get("q", 0)) and axis):
        return NotImplemented
    if any(isinstance(option, Tensor) for option in options.values()):
        return NotImplemented
    dtype = np.asarray(paths.natively(getattr(np, name), np.ones(3, a.dtype), **options)).dtype
    data = a.data.astype(dtype) if dtype.kind == "f" else a.data
    if not is_over_rows:
        is_exact = name in ("mean", "std", "var") and "dtype" not in options
        reduction = getattr(rounding if is_exact else jnp, name)
        return array_of(reduction(data, axis=axis, **options).astype(dtype), a.length)
    if name in _PASSING_OVER_NAN:
        data = jnp.where(in_use(a), data, np.nan)
        result = getattr(jnp, f"nan{name.removeprefix('nan')}")(data, axis=axis, **options)
        has_nan = jnp.isnan(filled(a, 0)).any(axis) & (not name.startswith("nan"))
        return _tensor(jnp.where(has_nan, np.nan, result).astype(dtype))
    if name in _EXTREMES and "initial" in options:
        data = filled(a, options["initial"])
    elif name in _EXTREMES:
        has_numbers = (a.data.size > 0 or axis is not None) and a.length.data > 0
        paths.require(has_numbers, ValueError("zero-size array to a reduction"))
        data = jnp.where(in_use(a), data, data[:1])
    else:
        data = filled(Tensor(data, ARRAY, a.length), name in ("prod", "all"))
    return _tensor(getattr(jnp, name)(data, axis=axis, **options).astype(dtype))


_STATISTICS = ("mean", "std", "var", "median", "percentile", "quantile")
_PASSING_OVER_NAN = (*_STATISTICS, *(f"nan{name}" for name in _STATISTICS))
_WITH_A_NEUTRAL = ("sum", "nansum", "prod", "any", "all", "count_nonzero")
_EXTREMES = ("min", "max", "amin", "amax", "argmin", "argmax", "nanmin", "nanmax")


def _range_of(a: Content) -> Content:
    return _tensor(_reduced("max", a).data - _reduced("min", a).data)


def _quantile(name: str, a: Content, q: Value, axis: int | None = None) -> Content:
    return _reduced(name, a, axis, q=q)


def _running(name: str, a: Content, axis: int | None = None) -> Content:
    a = flat(a) if axis is None else a
    dtype = getattr(np, name)(np.ones(1, a.dtype)).dtype
    return array_of(getattr(jnp, name)(a.data.astype(dtype), axis=axis), a.length)


def flat(a: Content) -> Content:
    return array_of(data_of(a).ravel(), bounds.times(rows_of(a), math.prod(a.shape[1:])))


def _reshape(a: Content, shape: Value) -> Content:
    shape = tuple(np.atleast_1d(shape).tolist())
    if shape == (-1,):
        return flat(a)
    if shape[0] == -1 and math.prod(shape[1:]) == math.prod(a.shape[1:]):
        return array_of(a.data.reshape(shape), a.length)
    if -1 in shape or math.prod(shape) % math.prod(a.shape[1:]):
        return NotImplemented
    rows = math.prod(shape) // math.prod(a.shape[1:])
    return _tensor(ragged.with_rows(a, rows, ValueError("cannot reshape")).data.reshape(shape))


def _diff(a: Content, n: int = 1, axis: int = -1) -> Content:
    rows = bounds.larger(bounds.plus(a.length, -n), 0) if _is_over_rows(a, axis) else a.length
    return array_of(jnp.diff(a.data, n, axis), rows)


def _concatenate(arrays: list[Content], axis: int | None = 0, dtype: Value = None) -> Content:
    if axis is None:
        arrays = [flat(at_least(1, array)) for array in arrays]
    dtype = np.dtype(dtype or np.result_type(*(data_of(array).dtype for array in arrays)))
    if _is_over_rows(arrays[0], axis):
        shapes = {np.shape(data_of(array))[1:] for array in arrays}
        paths.require(len(shapes) == 1, ValueError("the arrays' dimensions do not match"))
        return ragged.concatenated(arrays, dtype)
    same, length = same_rows(arrays)
    return array_of(jnp.concatenate([data_of(x).astype(dtype) for x in same], axis), length)


def at_least(ndim: int, a: Content) -> Content:
    if (missing := ndim - data_of(a).ndim) <= 0:
        return a
    return array_of(data_of(ragged.full(a))[(None,) * missing])


def _hstack(arrays: list[Content], dtype: Value = None) -> Content:
    arrays = [at_least(1, array) for array in arrays]
    return _concatenate(arrays, min(len(arrays[0].shape) - 1, 1), dtype)


def _column_stack(arrays: list[Content]) -> Content:
    def as_columns(a: Content) -> Content:
        return array_of(data_of(a).reshape(a.shape[0], -1), rows_of(a))

    return _concatenate([*map(as_columns, arrays)], 1)


def stacked_rows(name: str, rows: Content, axis: int = 0, **others: Content) -> Content:
    """As ``np.stack`` and its kin, for a list of varying length whose items are these `rows`."""
    ndim = len(rows.shape)
    is_same = name == "stack" or (name == "vstack" and ndim == 2)
    is_joined = {"concatenate": ndim > 1, "vstack": ndim > 2, "hstack": ndim == 2}.get(name)
    if axis != 0 or others or not (is_same or is_joined):
        return NotImplemented
    paths.require(rows.length.data > 0, ValueError("need at least one array"))
    if is_same:
        return rows
    return array_of(
        rows.data.reshape(-1, *rows.shape[2:]), bounds.times(rows.length, rows.shape[1])
    )


def in_order(name: str, a: Content, axis: int = -1, kind: str | None = None) -> Content:
    if len(a.shape) > 1:
        return NotImplemented
    order = jnp.lexsort((a.data, ~in_use(a)))
    return array_of(order.astype(np.int64) if name == "argsort" else a.data[order], a.length)


def _dot(a: Content, b: Content) -> Content:
    if len(a.shape) == len(b.shape) == 1:
        (a, b), _ = same_rows([a, b])
        dtype = np.result_type(a.dtype, b.dtype)
        return _tensor(jnp.dot(*(filled(x, 0).astype(dtype) for x in (a, b))))
    if len(a.shape) == 1 and len(b.shape) == 2:
        (a, b), _ = same_rows([array_of(data_of(a)[:, None], rows_of(a)), b])
        dtype = np.result_type(a.dtype, b.dtype)
        return _tensor(jnp.dot(filled(a, 0)[:, 0].astype(dtype), filled(b, 0).astype(dtype)))
    if len(a.shape) == 2 and not is_ragged(b):
        dtype = np.result_type(a.dtype, b.dtype)
        return array_of(jnp.dot(a.data.astype(dtype), data_of(b).astype(dtype)), a.length)
    return NotImplemented


def _norm(x: Content, ord: Value = None, axis: int | None = None) -> Content:
    if ord not in (None, 1, 2, np.inf):  # to which rows of zeros add nothing
        return NotImplemented
    data = filled(x, 0).astype(np.result_type(x.dtype, 1.0))
    result = jnp.linalg.norm(data, ord, axis)
    return _tensor(result) if _is_over_rows(x, axis) else array_of(result, x.length)


def _flip(m: Content, axis: int | None = None) -> Content:
    if len(m.shape) > 1:
        return NotImplemented
    return array_of(rows_at(m.data, m.length.data - 1 - np.arange(len(m.data))), m.length)


def _roll(a: Content, shift: Content, axis: int | None = None) -> Content:
    if not is_ragged(a) or data_of(shift).ndim or (len(a.shape) > 1 and axis != 0):
        return NotImplemented
    places = (np.arange(len(a.data)) - data_of(shift)) % jnp.maximum(a.length.data, 1)
    return array_of(rows_at(a.data, places), a.length)


def _stack(arrays: list[Content], axis: int = 0) -> Content:
    if axis % (len(arrays[0].shape) + 1) == 0:
        return NotImplemented
    same, length = same_rows(arrays)
    dtype = np.result_type(*(x.dtype for x in same))
    return array_of(jnp.stack([data_of(x).astype(dtype) for x in same], axis), length)


def _select(condlist: list[Content], choicelist: list[Content], default: Content = 0) -> Content:
    for condition, choice in zip(condlist[::-1], choicelist[::-1], strict=True):
        default = elementwise(np.where, "where", condition, choice, default)
    return default


def _lexsort(keys: list[Content]) -> Content:
    same, length = same_rows(keys)
    return array_of(jnp.lexsort([*map(data_of, same), ~in_use(same[0])]).astype(np.int64), length)


def _softmax(x: Content) -> Content:
    return (
        array_of(special.softmax(filled(x, -np.inf)), x.length)
        if x.dtype.kind == "f"
        else NotImplemented
    )


def _isin(element: Content, test_elements: Content) -> Content:
    if not is_ragged(test_elements):
        return NotImplemented
    tested = flat(test_elements)
    found = ((data_of(element)[..., None] == tested.data) & in_use(tested)).any(axis=-1)
    return Tensor(found, ARRAY, getattr(element, "length", None))


def _searchsorted(a: Content, v: Content, side: str = "left") -> Content:
    if not is_ragged(a) or is_ragged(v):
        return NotImplemented
    data, values = jnp.where(in_use(a), a.data.astype(float), np.inf), data_of(v).astype(float)
    paths.limit(
        (data[:-1] <= data[1:]).all(), "calls searchsorted with an array that is not sorted"
    )
    return _tensor(
        jnp.minimum(jnp.searchsorted(data, values, side).astype(np.int64), a.length.data)
    )


def _polyfit(x: Content, y: Content, deg: int) -> Content:
    (x, y), length = same_rows([x, y])
    if length is None:
        return NotImplemented
    paths.limit(length.data > deg, "fits a polynomial to too few points")
    xs, ys = (filled(each, 0).astype(float) for each in (x, y))
    coefficients = jnp.asarray(jnp.polyfit(xs, ys, deg, w=in_use(x).astype(float)))
    paths.limit(~jnp.isnan(coefficients).any(), "calls polyfit where JAX's gives NaN")
    return _tensor(coefficients)


def _corrcoef(x: Content, y: Content) -> Content:
    (x, y), length = same_rows([x, y])
    if length is None or len(x.shape) != 1 or len(y.shape) != 1:
        return NotImplemented
    pair = jnp.stack([filled(each, 0).astype(float) for each in (x, y)])
    pair = jnp.where(in_use(x), pair - rounding.divide(pair.sum(1, keepdims=True), length.data), 0)
    sizes = jnp.sqrt((pair * pair).sum(axis=1))
    return _tensor(jnp.clip(pair @ pair.T / sizes[:, None] / sizes, -1, 1))


ON_RAGGED: dict[str, Callable[..., Content]] = {
    **{x: partial(_reduced, x) for x in (*_PASSING_OVER_NAN, *_WITH_A_NEUTRAL, *_EXTREMES)},
    **{x: partial(_quantile, x) for x in _PASSING_OVER_NAN if x.endswith("tile")},
    **{name: partial(_running, name) for name in ("cumsum", "cumprod")},
    **{name: partial(in_order, name) for name in ("sort", "argsort")},
    "ptp": _range_of,
    "ravel": flat,
    "reshape": _reshape,
    "diff": _diff,
    "concatenate": _concatenate,
    "append": lambda arr, values, axis=None: _concatenate([arr, values], axis),
    "hstack": _hstack,
    "vstack": lambda arrays, dtype=None: _concatenate([at_least(2, x) for x in arrays], 0, dtype),
    "column_stack": _column_stack,
    "dot": _dot,
    "matmul": _dot,
    "norm": _norm,
    "flip": _flip,
    "roll": _roll,
    "stack": _stack,
    "select": _select,
    "lexsort": _lexsort,
    "softmax": _softmax,
    "isin": _isin,
    "searchsorted": _searchsorted,
    "polyfit": _polyfit,
    "corrcoef": _corrcoef,
    "atleast_1d": lambda a: a,
}
