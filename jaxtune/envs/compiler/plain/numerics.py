"""Functions of NumPy that are easily said in terms of others."""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain.hooks import expect, is_constant, refuse


def take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Any:
    array, places = np.ravel(a) if axis is None else np.asarray(a), np.asarray(indices)
    if places.dtype.kind == "b":  # they are no mask here
        places = places.astype(np.int64)
    if mode != "raise":
        size = array.shape[axis or 0]
        places = np.asarray(places % size if mode == "wrap" else np.clip(places, 0, size - 1))
    return array[(slice(None),) * ((axis or 0) % array.ndim) + (places,)]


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


def copy_to(dst: Any, src: Any, *, where: Any = True) -> None:
    dst[...] = src if where is True else np.where(where, src, dst)


def put(a: Any, ind: Any, v: Any) -> None:
    a.flat[np.ravel(ind)] = np.resize(v, np.size(ind)) if np.size(v) > 1 else v


def put_mask(a: Any, mask: Any, values: Any) -> None:
    a[...] = np.where(mask, np.resize(values, a.shape), a)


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


def power_series(x: Any, c: Any) -> Any:
    """As the `polyval` of ``np.polynomial``."""
    return polynomial(np.asarray(c, float)[::-1], x)


def scaled_series(mapping: Any, c: Any, x: Any) -> Any:
    """As calling an ``np.polynomial.Polynomial``."""
    return power_series(mapping[0] + mapping[1] * np.asarray(x), c)


def polynomial(coefficients: Any, x: Any) -> Any:
    """As calling an ``np.poly1d``."""
    points = np.asarray(x)
    total = np.zeros_like(points)
    for coefficient in coefficients:
        total = total * points + coefficient
    return total


def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: bool = False, weights: Any = None
) -> tuple[Any, Any]:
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
    counts = (is_in if weights is None else np.where(is_in, np.ravel(weights)[:, None], 0)).sum(0)
    return counts / np.diff(edges) / counts.sum() if density else counts, edges


def enumerated(arr: Any) -> Any:
    """As ``np.ndenumerate``."""
    places = np.indices(np.shape(arr)).reshape(np.ndim(arr), -1).T.copy()
    for nth in range(len(places)):
        place = tuple(places[nth].tolist())
        yield place, np.asarray(arr)[place]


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
    return arr[_along(arr, indices, axis)]


def put_along_axis(arr: Any, indices: Any, values: Any, axis: int) -> None:
    arr[_along(arr, indices, axis)] = values


def _along(arr: Any, indices: Any, axis: int) -> tuple[Any, ...]:
    places = [*np.indices(arr.shape, sparse=True)]
    places[axis] = indices
    return tuple(places)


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
    return values[~np.isin(values, ar2)]


def intersection(ar1: Any, ar2: Any) -> Any:
    values = np.unique(ar1).astype(np.result_type(np.ravel(ar1).dtype, np.ravel(ar2).dtype))
    return values[np.isin(values, ar2)]


def union(ar1: Any, ar2: Any) -> Any:
    return np.unique(np.append(ar1, ar2))


def partition(function: Any, a: Any, kth: Any, axis: int = -1) -> Any:
    """NumPy leaves the order within each part open, so a `function` that sorts will do."""
    if np.any((np.asarray(kth) >= np.shape(a)[axis]) | (np.asarray(kth) < -np.shape(a)[axis])):
        raise ValueError("kth is out of bounds")
    return function(a, axis=axis)


def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    """At a computed place, one number or row."""
    array = np.asarray(arr)
    if np.ndim(obj) or np.ndim(values) != array.ndim - 1 or (array.ndim > 1 and axis != 0):
        refuse("inserts several items at a computed place")
    if not -len(array) <= obj <= len(array):
        raise IndexError("the index is out of bounds")
    place, rows = obj + len(array) if obj < 0 else obj, np.arange(len(array) + 1)
    longer = np.concatenate([array, np.asarray(values).astype(array.dtype)[None]])
    return longer[np.where(rows == place, len(array), rows - (rows > place))]


def matrix_power(a: Any, n: int) -> Any:
    """By squaring, for a computed `n`."""
    expect(n >= 0, "raises a matrix to a negative power that is computed")
    square, left = np.array(a), operator.index(n)
    result = np.eye(len(square), dtype=square.dtype)
    while left > 0:
        result, square, left = result @ square if left % 2 else result, square @ square, left // 2
    return result


def block(arrays: Any) -> Any:
    if not isinstance(arrays[0], list):
        return np.concatenate(
            [np.array(x, ndmin=max(1, *map(np.ndim, arrays))) for x in arrays], -1
        )
    return np.concatenate([np.atleast_2d(block(row)) for row in arrays], -2)


def choose(a: Any, choices: Any) -> Any:
    if np.any((np.asarray(a) < 0) | (np.asarray(a) >= len(choices))):
        raise ValueError("invalid entry in choice array")
    return np.select([np.equal(a, nth) for nth in range(len(choices))], list(choices))[()]


def piecewise(x: Any, condlist: Any, funclist: Any) -> Any:
    points = np.asarray(x)
    is_one = np.isscalar(condlist) or (points.ndim > 0 and np.ndim(condlist[0]) == 0)
    conditions = [condlist] if is_one else list(condlist)
    if len(funclist) > len(conditions):
        conditions.append(~np.any(conditions, axis=0))
    result = np.zeros_like(points)
    for holds, piece in zip(conditions, funclist, strict=True):
        if not callable(piece):
            result[...] = np.where(holds, piece, result)
        elif np.any(holds):
            chosen = np.ravel(holds)
            result.reshape(-1)[chosen] = piece(np.ravel(points)[chosen])
    return result


def apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    lines = np.moveaxis(np.asarray(arr), axis, -1)
    each = [func1d(x, *args, **kwargs) for x in lines.reshape(-1, lines.shape[-1])]
    results = np.array(each, _type_of(each[0]))
    if results.ndim > 2:
        refuse("applies a function that gives matrices along an axis", "Write it as a loop.")
    results = results.reshape(lines.shape[:-1] + results.shape[1:])
    return results if results.ndim < lines.ndim else np.moveaxis(results, -1, axis).copy()


def _type_of(number: Any) -> Any:
    """Asking refuses a number that may be an int or a float."""
    return float if isinstance(number, float) else np.asarray(number).dtype


class Vectorized:
    """As ``np.vectorize``, which calls its function once more to learn the type of its results."""

    def __init__(self, pyfunc: Any, otypes: Any = None) -> None:
        self.pyfunc, self.otypes = pyfunc, otypes

    def __call__(self, *args: Any) -> Any:
        shape = np.broadcast_shapes(*map(np.shape, args))
        columns = [np.broadcast_to(arg, shape).ravel() for arg in args]
        kind = self.otypes[0] if self.otypes else _type_of(self.pyfunc(*[x[0] for x in columns]))
        results = [self.pyfunc(*row) for row in zip(*[x.tolist() for x in columns], strict=True)]
        return np.array(results, kind).reshape(shape)


def broadcast_arrays(*args: Any) -> tuple[Any, ...]:
    shape = np.broadcast_shapes(*map(np.shape, args))
    return tuple(np.broadcast_to(x, shape) if np.shape(x) != shape else np.asarray(x) for x in args)


def broadcast_shapes(*shapes: Any) -> tuple[int, ...]:
    given = [shape if isinstance(shape, tuple) else (shape,) for shape in shapes]
    sizes = [1] * max(len(shape) for shape in given)
    for shape in given:
        for axis in range(-len(shape), 0):
            if is_constant(sizes[axis]) and sizes[axis] == 1:
                sizes[axis] = shape[axis]
            elif shape[axis] != 1:
                expect(shape[axis] == sizes[axis], "combines arrays of different lengths")
    return tuple(sizes)
