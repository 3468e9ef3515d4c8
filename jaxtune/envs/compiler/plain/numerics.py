"""Functions of NumPy, SciPy and `math` that are easily said in terms of others."""

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain.hooks import expect, is_constant, refuse


def take(a: Any, indices: Any, axis: int | None = None) -> Any:
    array = np.ravel(a) if axis is None else np.asarray(a)
    return array[(slice(None),) * ((axis or 0) % array.ndim) + (np.asarray(indices),)]


def from_items(iter: Iterable[Any], dtype: Any, count: int = -1) -> Any:
    """As ``np.fromiter``."""
    items = list(iter)
    expect(count < 0 or count == len(items), "gives np.fromiter another count than it has items")
    return np.array(items, dtype)


def array_split(ary: Any, sections: Any, axis: int = 0) -> list[Any]:
    ary = np.asarray(ary)
    size, before = ary.shape[axis], (slice(None),) * (axis % ary.ndim)
    if isinstance(sections, int | np.integer):
        each, longer = divmod(size, sections)
        sections = [nth * each + min(nth, longer) for nth in range(1, sections)]
    ends = [0, *sections, size]
    return [ary[(*before, slice(ends[nth], ends[nth + 1]))] for nth in range(len(ends) - 1)]


def split(ary: Any, sections: Any, axis: int = 0) -> list[Any]:
    if isinstance(sections, int | np.integer) and np.shape(ary)[axis] % sections:
        raise ValueError("array split does not result in an equal division")
    return array_split(ary, sections, axis)


def unravel_index(indices: Any, shape: Sequence[int]) -> tuple[Any, ...]:
    places = np.asarray(indices, np.int64)
    if np.any((places < 0) | (places >= math.prod(shape))):
        raise ValueError("the index is out of bounds")
    return tuple(places // math.prod(shape[nth + 1 :]) % shape[nth] for nth in range(len(shape)))


def ravel_multi_index(multi_index: Any, dims: Sequence[int]) -> Any:
    flat = np.int64(0)
    for place, size in zip(multi_index, dims, strict=True):
        if np.any((place < 0) | (place >= size)):
            raise ValueError("invalid entry in coordinates array")
        flat = flat * size + place
    return flat


def fill_diagonal(a: Any, val: Any) -> None:
    a[(np.arange(min(a.shape)),) * a.ndim] = val


def copy_to(dst: Any, src: Any) -> None:
    dst[...] = src


def average(a: Any, axis: int | None = None, weights: Any = None) -> Any:
    if weights is None:
        return np.mean(a, axis=axis)
    values, weights = np.asarray(a), np.asarray(weights)
    if weights.ndim < values.ndim:
        if axis is None:
            raise TypeError("the axis is needed, as the shapes differ")
        values, axis = np.moveaxis(values, axis, -1), -1
    total = weights.sum(axis=axis)
    if np.any(total == 0):
        raise ZeroDivisionError("weights sum to zero")
    return (values * weights).sum(axis=axis) / total


def softmax(x: Any, axis: int | None = None) -> Any:
    powers = np.exp(np.asarray(x) - np.max(x, axis=axis, keepdims=True))
    return powers / powers.sum(axis=axis, keepdims=True)


def is_close(a: float, b: float, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    tolerance = max(rel_tol * max(abs(a), abs(b)), abs_tol)
    return bool(a == b or (math.isfinite(a - b) and abs(a - b) <= tolerance))


def remainder(x: float, y: float) -> float:
    """As ``math.remainder``, whose quotient is the nearest integer, or at a tie the even one."""
    size = abs(float(y))
    rest = math.fmod(abs(x), size)
    if rest > size / 2 or (rest == size / 2 and math.fmod(abs(x), 2 * size) > size):
        rest -= size
    return math.copysign(1, x) * rest


def exact_sum(items: Iterable[Any]) -> float:
    """As ``math.fsum``. What each addition rounds off is kept, and is added at the end."""
    total = lost = 0.0
    for item in items:
        number = float(item)
        new = total + number
        lost += (total - new) + number if abs(total) >= abs(number) else (number - new) + total
        total = new
    return total + lost if math.isfinite(total) else total


def _sample(data: Iterable[Any], fewest: int) -> list[Any]:
    items = list(data)
    if len(items) < fewest:
        raise statistics.StatisticsError("there are too few data points")
    return items


def float_mean(data: Iterable[Any]) -> float:
    items = _sample(data, 1)
    return exact_sum(items) / len(items)


def exact_mean(data: Iterable[Any]) -> Any:
    """As ``statistics.mean``, which cuts the mean of NumPy's integers down to one of them."""
    items = _sample(data, 1)
    expect(not isinstance(items[0], np.integer), "takes statistics.mean of NumPy's integers")
    rough = float_mean(items)
    return rough + exact_sum(part for item in items for part in (item, -rough)) / len(items)


def _deviation(items: list[Any], ddof: int) -> float:
    mean = exact_mean(items)
    return math.sqrt(exact_sum((item - mean) ** 2 for item in items) / (len(items) - ddof))


def deviation(data: Iterable[Any]) -> float:
    return _deviation(_sample(data, 1), 0)


def sample_deviation(data: Iterable[Any]) -> float:
    return _deviation(_sample(data, 2), 1)


def distance(p: Sequence[float], q: Sequence[float]) -> float:
    return math.hypot(*[a - b for a, b in zip(p, q, strict=True)])


def joined(*parts: Any) -> Any:
    """As ``np.r_[...]``, without slices."""
    arrays = [np.asarray(part) for part in parts if np.ndim(part)]
    flat = np.concatenate([np.atleast_1d(part) for part in parts])
    if not arrays:
        return flat
    example = np.zeros(1, np.result_type(*[array.dtype for array in arrays]))
    for part in parts:
        if not np.ndim(part):
            example = example + part  # Python's numbers take on the arrays' precision
    return flat.astype(example.dtype)


def as_columns(*parts: Any) -> Any:
    """As ``np.c_[...]``, of vectors and matrices."""
    if any(np.ndim(part) not in (1, 2) for part in parts):
        refuse("uses np.c_ on what is no vector or matrix")
    return np.column_stack(parts)


def log_sum_exp(a: Any, axis: int | None = None) -> Any:
    top = np.max(a, axis=axis, keepdims=True)
    top = np.where(np.isfinite(top), top, 0)
    return np.log(np.exp(a - top).sum(axis=axis)) + np.squeeze(top, axis)


def polynomial(coefficients: Any, x: Any) -> Any:
    """As calling an ``np.poly1d``."""
    points = np.asarray(x)
    total = np.zeros_like(points)
    for coefficient in coefficients:
        total = total * points + coefficient
    return total


def histogram(a: Any, bins: Any = 10, range: Any = None, *, weights: Any = None) -> tuple[Any, Any]:
    values = np.ravel(a)
    if np.ndim(bins):
        edges = np.array(bins)
    elif range is None or not is_constant(range) or not range[0] < range[1]:
        edges = refuse("makes a histogram whose range is computed", "Give it the bins' edges.")
    else:
        edges = np.histogram_bin_edges(np.zeros(1, values.dtype), bins, range)
    if np.any(edges[:-1] > edges[1:]):
        raise ValueError("bins must increase monotonically")
    is_last = np.arange(len(edges) - 1) == len(edges) - 2
    column = values[:, None]
    is_in = (column >= edges[:-1]) & ((column < edges[1:]) | (is_last & (column == edges[-1])))
    if weights is None:
        return is_in.sum(axis=0), edges
    return np.where(is_in, np.ravel(weights)[:, None], 0).sum(axis=0), edges


def open_mesh(*vectors: Any) -> tuple[Any, ...]:
    """As ``np.ix_``."""
    if any(np.asarray(vector).dtype.kind == "b" for vector in vectors):
        refuse("hands np.ix_ computed flags")
    return _along_axes(vectors, [*range(len(vectors))])


def _along_axes(vectors: Sequence[Any], axes: list[int]) -> tuple[Any, ...]:
    shapes = [[-1 if other == axis else 1 for other in range(len(axes))] for axis in axes]
    return tuple(np.array(x).reshape(shape) for x, shape in zip(vectors, shapes, strict=True))


def meshgrid(*vectors: Any, indexing: str = "xy") -> tuple[Any, ...]:
    axes = [*range(len(vectors))]
    if indexing == "xy" and len(vectors) > 1:
        axes[:2] = 1, 0
    parts = _along_axes(vectors, axes)
    shape = np.broadcast_shapes(*[part.shape for part in parts])
    return tuple(np.broadcast_to(part, shape).copy() for part in parts)


def take_along_axis(arr: Any, indices: Any, axis: int = -1) -> Any:
    places = [*np.indices(arr.shape, sparse=True)]
    places[axis] = indices
    return arr[tuple(places)]


def at(function: Any, a: Any, indices: Any, b: Any) -> None:
    """As ``np.add.at``, and the like."""
    places = np.arange(a.size).reshape(a.shape)[indices]
    amounts, flat = np.ravel(b + np.zeros_like(places, np.asarray(b).dtype)), a.flatten()
    for place, amount in zip(np.ravel(places), amounts, strict=True):
        flat[place] = function(flat[place], amount)
    a[...] = flat.reshape(a.shape)


def outer(function: Any, a: Any, b: Any) -> Any:
    """As ``np.subtract.outer``, and the like."""
    first, second = np.asarray(a), np.asarray(b)
    return function(first[(..., *[None] * second.ndim)], second)


def reduced(function: Any, array: Any, axis: int | None = 0) -> Any:
    """As ``np.maximum.reduce``, given the `function` np.max, and the like."""
    return function(np.asarray(array), axis=axis)


def quotient_and_remainder(a: Any, b: Any) -> tuple[Any, Any]:
    return np.floor_divide(a, b), np.mod(a, b)


def set_difference(ar1: Any, ar2: Any) -> Any:
    values = np.unique(ar1)
    return values[~(values[:, None] == np.ravel(ar2)).any(axis=1)]
