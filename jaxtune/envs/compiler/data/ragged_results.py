"""NumPy's functions whose results have a number of rows that depends on traced values.

Each takes the real function's arguments. It returns NotImplemented for any that it does not know.
"""

import operator
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np

from jaxtune.envs.compiler.data import ragged, rounding
from jaxtune.envs.compiler.data.arithmetic import elementwise
from jaxtune.envs.compiler.data.places import integer_in
from jaxtune.envs.compiler.data.ragged import array_of, filled, in_use, is_ragged, rows_of
from jaxtune.envs.compiler.data.ragged_functions import at_least, flat, in_order
from jaxtune.envs.compiler.symbolic import bounds, paths
from jaxtune.envs.compiler.symbolic.columns import over_rows, rows_at
from jaxtune.envs.compiler.symbolic.values import Content, Tensor, Value, data_of


def _unique(
    ar: Content,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
) -> Content:
    items = flat(ar)
    order, rows = data_of(in_order("argsort", items)), rows_of(items)
    data = jnp.asarray(data_of(items))[order]
    is_same = (data[1:] == data[:-1]) | (data[:-1] != data[:-1])  # all NaNs are last, and are one
    is_first = jnp.append(True, ~is_same)[: len(data)] & in_use(items)
    places, count = ragged.places_of(is_first)
    results = [array_of(data[places], count)]
    if return_index:
        results.append(array_of(order[places], count))
    if return_inverse:
        inverse = jnp.zeros_like(order).at[order].set(is_first.cumsum() - 1)
        results.append(array_of(inverse.reshape(ar.shape), ar.length))
    if return_counts:
        is_last = np.arange(len(data)) == data_of(count) - 1
        results.append(
            array_of(jnp.where(is_last, data_of(rows), jnp.roll(places, -1)) - places, count)
        )
    return tuple(results) if results[1:] else results[0]


def _nonzero(a: Content) -> tuple[Content, ...]:
    places, count = ragged.places_of((filled(a, 0) != 0).ravel())
    return tuple(array_of(x, count) for x in jnp.unravel_index(places.astype(np.int64), a.shape))


def _argwhere(a: Content) -> Content:
    by_axis = _nonzero(a)
    return array_of(jnp.stack([x.data for x in by_axis], axis=1), by_axis[0].length)


def _full(shape: Value, fill_value: Value, dtype: Value = None) -> Content:
    rows, *others = map(integer_in, shape if isinstance(shape, tuple | list) else [shape])
    if any(isinstance(size, Tensor) for size in others):
        return NotImplemented
    paths.require(data_of(rows) >= 0, ValueError("negative dimensions are not allowed"))
    value = data_of(ragged.full(fill_value))
    data = jnp.broadcast_to(value.astype(dtype or value.dtype), (ragged.room_for(rows), *others))
    return array_of(data, rows)


def _full_like(a: Content, fill_value: Value, dtype: Value = None) -> Content:
    data = data_of(a)
    shape = (rows_of(a), *data.shape[1:]) if is_ragged(a) else data.shape
    if is_ragged(a) or isinstance(fill_value, Tensor):
        return _full(shape, fill_value, dtype or data.dtype) if shape else NotImplemented
    return np.full(shape, fill_value, dtype or data.dtype)


def _arange(*ends: Value, dtype: Value = None) -> Content:
    step = ends[2] if ends[2:] else 1
    if isinstance(step, Tensor) or any(data_of(end).dtype.kind == "f" for end in ends) or not step:
        return NotImplemented
    start, stop = map(integer_in, ends[:2] if ends[1:] else (0, *ends))
    extent = bounds.larger(bounds.minus(stop, start) if step > 0 else bounds.minus(start, stop), 0)
    rows = (
        extent
        if abs(step) == 1
        else elementwise(
            operator.floordiv, "floor_divide", bounds.plus(extent, abs(step) - 1), abs(step)
        )
    )
    data = (data_of(start) + step * np.arange(ragged.room_for(rows))).astype(dtype or np.int64)
    return array_of(data, bounds.most(rows) if bounds.is_settled(rows) else rows)


def _linspace(start: Content, stop: Content, num: Content = 50, endpoint: bool = True) -> Content:
    if not isinstance(num, Tensor) or any(
        data_of(x).ndim or data_of(x).dtype == np.float32 for x in (start, stop)
    ):
        return NotImplemented
    first, last, rows = data_of(start).astype(float), data_of(stop).astype(float), integer_in(num)
    paths.require(data_of(rows) >= 0, ValueError("the number of samples is negative"))
    places, steps = np.arange(ragged.room_for(rows)), jnp.maximum(data_of(rows) - endpoint, 1)
    data = rounding.rounded(places * ((last - first) / steps)) + first
    return array_of(jnp.where(places == steps, last, data), rows)


def _pad(
    a: Content, pad_width: Value, mode: str = "constant", constant_values: Value = 0
) -> Content:
    widths = np.broadcast_to(np.array(pad_width, object), (len(a.shape), 2))
    if mode not in ("constant", "edge", "wrap") or any(x != 0 for x in widths[1:].flat):
        return NotImplemented
    if data_of(constant_values).ndim:
        return NotImplemented
    before, after, rows = *map(integer_in, widths[0]), rows_of(a)
    is_positive = (data_of(before) >= 0) & (data_of(after) >= 0)
    paths.require(is_positive, ValueError("index can't contain negative values"))
    if mode != "constant":
        paths.require(data_of(rows) > 0, ValueError("can't extend an empty axis"))
    length = bounds.plus(bounds.plus(before, rows), after)
    places, n = np.arange(ragged.room_for(length)) - data_of(before), data_of(rows)
    data = rows_at(data_of(a), places % n if mode == "wrap" else jnp.clip(places, 0, n - 1))
    if mode == "constant":
        is_inside = over_rows((places >= 0) & (places < n), data)
        data = jnp.where(is_inside, data, data_of(constant_values).astype(a.dtype))
    return array_of(data, length)


def _repeat(a: Content, repeats: Value, axis: int | None = None) -> Content:
    data = data_of(ragged.full(a))
    data = data.ravel() if axis is None else data
    if axis or not isinstance(repeats, Tensor) or repeats.dtype.kind not in "iu":
        return NotImplemented
    if len(data) == 1 and not repeats.shape:
        return _full((repeats, *data.shape[1:]), array_of(data))
    counts = jnp.broadcast_to(data_of(ragged.full(repeats)), len(data))
    paths.require((counts >= 0).all(), ValueError("repeats may not contain negative values"))
    rows = (
        bounds.integer(counts.sum())
        if repeats.shape
        else bounds.times(integer_in(repeats), len(data))
    )
    return array_of(jnp.repeat(data, counts, 0, total_repeat_length=ragged.room_for(rows)), rows)


def _tile(a: Content, reps: Value) -> Content:
    shape = data_of(a).shape
    if not isinstance(reps, tuple | list):
        return _repeat(a, reps) if shape in ((), (1,)) else NotImplemented
    if len(reps) != 2 or reps[1] != 1 or len(shape) > 2:
        return NotImplemented
    return _repeat(at_least(2, a), reps[0], 0)


MAKING_RAGGED: dict[str, Callable[..., Content]] = {
    "nonzero": _nonzero,
    "flatnonzero": lambda a: _nonzero(flat(a))[0],
    "argwhere": _argwhere,
    "unique": _unique,
    "zeros": lambda shape, dtype=float: _full(shape, 0, dtype),
    "empty": lambda shape, dtype=float: _full(shape, 0, dtype),
    "ones": lambda shape, dtype=float: _full(shape, 1, dtype),
    "full": _full,
    "zeros_like": lambda a, dtype=None: _full_like(a, 0, dtype),
    "empty_like": lambda a, dtype=None: _full_like(a, 0, dtype),
    "ones_like": lambda a, dtype=None: _full_like(a, 1, dtype),
    "full_like": _full_like,
    "arange": _arange,
    "linspace": _linspace,
    "pad": _pad,
    "repeat": _repeat,
    "tile": _tile,
}
"""For any traced arguments."""
