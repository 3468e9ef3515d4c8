"""Calling NumPy's functions with traced arguments."""

import inspect
import warnings
from collections.abc import Callable
from functools import cache, partial, reduce

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np

from jaxtune.envs.compiler.data import ragged, rounding
from jaxtune.envs.compiler.data.arithmetic import elementwise
from jaxtune.envs.compiler.data.operands import as_array, is_numeric, is_sequence, operand, widened
from jaxtune.envs.compiler.data.places import place_in
from jaxtune.envs.compiler.data.ragged_functions import MAKING_RAGGED, ON_RAGGED
from jaxtune.envs.compiler.symbolic import bounds, heap, paths
from jaxtune.envs.compiler.symbolic.conditions import every
from jaxtune.envs.compiler.symbolic.machine import opaque
from jaxtune.envs.compiler.symbolic.values import (
    ARRAY,
    Content,
    Data,
    Opaque,
    Padded,
    Ref,
    Tensor,
    Value,
    data_of,
    is_number,
)

_AS_IN_JAX_NAMES = """
    all allclose amax amin any append argmax argmin argsort array_equal atleast_1d atleast_2d
    average broadcast_to column_stack concatenate convolve corrcoef count_nonzero cov cross
    cumprod cumsum delete det diag diagonal diff digitize dot dstack einsum expand_dims flip
    fliplr flipud full gradient hstack inner insert interp inv isin kron lexsort linspace matmul
    max mean median min moveaxis nanargmax nanargmin nanmax nanmean nanmedian nanmin nanstd
    nansum nanvar norm outer pad percentile polyfit polyval prod ptp quantile ravel repeat
    reshape roll rot90 searchsorted select solve sort squeeze stack std sum swapaxes tensordot
    tile trace transpose trapezoid tril triu var vdot vstack
    correlate matrix_power
"""
AS_IN_JAX = frozenset(_AS_IN_JAX_NAMES.split())
"""These give the same in jax.numpy, once their arguments have the right types."""

_OF_LISTS = ("concatenate", "stack", "hstack", "vstack", "dstack", "column_stack", "select")
_SHAPED = ("zeros", "ones", "empty", "full", "reshape", "pad", "tile", "transpose", "broadcast_to")
_CHECKED_PLACES = ("delete", "insert")
_COMPARING = ("searchsorted", "digitize", "isin", "array_equal", "allclose")
_WITH_PLACES = ("delete", "insert", "roll", "repeat")  # in their second argument
_SORTED_ARGUMENT = {"searchsorted": "a", "digitize": "bins", "interp": "xp"}
_SOLVING = ("inv", "solve")
_NOT_KNOWN = (jax.errors.JAXTypeError, jax.errors.JAXIndexError, TypeError, ValueError)
_SPECIAL = ("expit", "logit", "erf", "erfc", "erfinv", "ndtr", "ndtri", "gammaln", "gamma")
_SPECIAL_OF_TWO = ("gammainc", "gammaincc", "xlogy")


def apply(function: Callable[..., object], args: list[Value], kwargs: dict[str, Value]) -> Content:
    """Its result's content, or NotImplemented."""
    name = function.__name__
    if "out" in kwargs or "where" in kwargs:
        return _with_where(function, args, kwargs)
    places = [*range(len(args)), *kwargs]
    values = [
        _argument(name, at, x) for at, x in zip(places, [*args, *kwargs.values()], strict=True)
    ]
    leaves, structure = jax.tree.flatten(values, is_leaf=lambda x: x is None)

    def with_options(*leaves: Content) -> Content:
        values = jax.tree.unflatten(structure, leaves)
        named = dict(zip(kwargs, values[len(args) :], strict=True))
        if not any(isinstance(leaf, Tensor) for leaf in leaves):
            return natively(function, *values[: len(args)], **named)
        return _traced(function, values[: len(args)], named)

    if len(leaves) > 3:  # or there would be too many cases
        leaves = [x if isinstance(wide := widened(x), Opaque) else wide for x in leaves]
    return paths.each(with_options, *leaves)


def natively(function: Callable[..., object], *args: object, **kwargs: object) -> Content:
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        return paths.natively(function, *args, **kwargs)


def _argument(name: str, place: int | str, value: Value) -> Content:
    is_a_shape = name in _SHAPED and place == (0 if name in _SHAPED[:4] else 1)
    is_a_list = name in _OF_LISTS and place in (0, 1, "arrays", "tup", "condlist", "choicelist")
    if is_a_shape or place in ("axis", "axes", "shape", "pad_width", "reps"):
        return settled(value)
    content = heap.read(value) if isinstance(value, Ref) and is_sequence(value) else value
    if is_a_list and isinstance(content, Padded) and isinstance(content.length, int):
        return [*map(ragged.array_of, data_of(as_array(value)))]
    if is_a_list and isinstance(content, tuple):
        return [*map(as_array, content)]
    return as_array(value)


def settled(value: Value) -> Content:
    """An argument such as a shape, with tuples for its lists."""
    content = heap.read(value) if isinstance(value, Ref) and is_sequence(value) else value
    return tuple(map(settled, content)) if isinstance(content, tuple) else operand(value)


def _with_where(
    function: Callable[..., object], args: list[Value], kwargs: dict[str, Value]
) -> Content:
    """What ``function(*args, out=out, where=where)`` leaves in `out`."""
    kwargs = dict(kwargs)
    out, where = kwargs.pop("out", None), kwargs.pop("where", True)
    if where is not True and (out is None or not isinstance(function, np.ufunc)):
        return NotImplemented
    result = apply(function, args, kwargs)
    if where is True or result is NotImplemented:
        return result
    return apply(np.where, [where, result, out], {})


def _traced(
    function: Callable[..., object], args: list[Content], kwargs: dict[str, Content]
) -> Content:
    name, leaves = function.__name__, jax.tree.leaves([args, kwargs])
    if any(isinstance(leaf, Ref) for leaf in leaves):
        return NotImplemented
    if isinstance(function, np.ufunc) and function.signature is None:
        return _ufunc(function, args, kwargs)
    if not any(getattr(module, name, None) is function for module in (np, np.linalg)):
        return NotImplemented  # such as np.polynomial's polyval, which takes another order
    if name == "where" and len(args) == 1:
        name = "nonzero"
    if name == "where" and any(arg is None for arg in args):
        paths.throw(TypeError("None is used as a number"))
    tables = [_ELEMENTWISE, MAKING_RAGGED]
    if any(map(ragged.is_ragged, leaves)):
        tables.append(ON_RAGGED)
    for own in (table[name] for table in tables if name in table):
        if _takes(own, args, kwargs) and (result := own(*args, **kwargs)) is not NotImplemented:
            return result
    if name not in AS_IN_JAX:
        return NotImplemented
    return _in_jax(function, *jax.tree.map(ragged.full, (args, kwargs)))


def _takes(
    function: Callable[..., object], args: list[Content], kwargs: dict[str, Content]
) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    return "keepdims" not in kwargs and not isinstance(kwargs.get("axis"), tuple)


def _ufunc(function: np.ufunc, args: list[Content], kwargs: dict[str, Content]) -> Content:
    name = function.__name__
    if kwargs or len(args) != function.nin or function.nout > 1:
        return NotImplemented
    if not all(map(is_numeric, args)):
        natively(function, *map(_example, args))
        return NotImplemented
    if name == "reciprocal" and data_of(args[0]).dtype.kind != "f":
        return NotImplemented
    if getattr(np, name, None) is function and hasattr(jnp, name):
        return elementwise(function, name, *args)
    if name in _SPECIAL:
        return _mapped(function, getattr(jax.scipy.special, name), args)
    if name in _SPECIAL_OF_TWO:
        example = natively(function, *map(_example, args))
        numbers = [data_of(ragged.full(arg)).astype(float) for arg in args]
        data = getattr(jax.scipy.special, name)(*numbers).astype(np.asarray(example).dtype)
        return Tensor(data, frozenset({type(example)}))
    return NotImplemented


def _mapped(
    function: Callable[..., object], in_jax: Callable[..., Data], args: list[Content]
) -> Content:
    """An elementwise function of its first argument."""
    first, example = args[0], natively(function, *map(_example, args))
    dtype = np.asarray(example).dtype
    working = dtype if dtype.kind == "f" else first.dtype
    data = in_jax(first.data.astype(working), *map(data_of, args[1:])).astype(dtype)
    return Tensor(data, frozenset({type(example)}), first.length)


def _where(condition: Content, x: Content, y: Content) -> Content:
    if not all(map(is_numeric, (condition, x, y))):
        return NotImplemented
    return elementwise(np.where, "where", condition, x, y)


def _clip(a: Content, a_min: Content = None, a_max: Content = None, **named: Content) -> Content:
    if {*named} - {"min", "max"}:
        return NotImplemented
    limits = {"maximum": named.get("min", a_min), "minimum": named.get("max", a_max)}
    limits = {name: limit for name, limit in limits.items() if limit is not None}
    if not all(map(is_numeric, [a, *limits.values()])):
        natively(np.clip, *map(_example, (a, a_min, a_max)))
    if is_number(a):  # NumPy makes it an array first, so a Python float stays float64
        a = elementwise(np.positive, "positive", a)
    return reduce(lambda x, name: elementwise(getattr(np, name), name, x, limits[name]), limits, a)


def _round(a: Content, decimals: int = 0) -> Content:
    if isinstance(decimals, Tensor) or decimals < 0:
        return NotImplemented

    def in_jax(data: Data) -> Data:
        if data.dtype.kind != "f" or not decimals:
            return jnp.round(data)
        scale = data.dtype.type(10**decimals)
        return rounding.divide(jnp.rint(rounding.rounded(data * scale)), scale)

    return _mapped(np.round, in_jax, [a])


def _nan_to_num(x: Content, **named: Content) -> Content:
    named.pop("copy", None)  # `arrays.call` writes the result back
    return _mapped(np.nan_to_num, partial(jnp.nan_to_num, **jax.tree.map(data_of, named)), [x])


def _isclose(a: Content, b: Content, rtol: Content = 1e-5, atol: Content = 1e-8) -> Content:
    return elementwise(np.isclose, "isclose", a, b, rtol, atol)


def _bincount(x: Content, weights: Content = None, minlength: int = 0) -> Content:
    if not minlength or isinstance(minlength, Tensor):
        return NotImplemented
    places = ragged.filled(x, 0)
    paths.limit(((places >= 0) & (places < minlength)).all(), "counts values past its minlength")
    counted = ragged.in_use(x) * (np.int64(1) if weights is None else ragged.filled(weights, 0.0))
    counts = jnp.zeros(minlength, np.int64 if weights is None else float)
    return Tensor(counts.at[places].add(counted), ARRAY)


def _delete(arr: Content, obj: Content, axis: int | None = None) -> Content:
    """Of one row, at a computed place."""
    is_one = isinstance(obj, Tensor) and is_number(obj) and obj.dtype.kind in "iu"
    dimensions = len(arr.shape) if is_numeric(arr) and not is_number(arr) else 0
    if not is_one or not dimensions or not (axis == 0 or (axis is None and dimensions == 1)):
        return NotImplemented
    rows, places = ragged.rows_of(arr), np.arange(arr.shape[0] - 1)
    kept = places + (places >= data_of(place_in(obj, rows)))
    return ragged.array_of(jnp.asarray(data_of(arr))[kept], bounds.plus(rows, -1))


_ELEMENTWISE: dict[str, Callable[..., Content]] = {
    "where": _where,
    "clip": _clip,
    "round": _round,
    "around": _round,
    "nan_to_num": _nan_to_num,
    "isclose": _isclose,
    "bincount": _bincount,
    "delete": _delete,
}


def _example(value: Content) -> object:
    """Something of its type and shape, with no zeros, and no two rows alike."""
    if not isinstance(value, Tensor):
        return value
    if is_number(value):
        return max(value.kinds, key=lambda kind: np.dtype(kind).num)(value.dtype.kind == "f")
    if value.dtype.kind != "f":
        return np.ones(value.shape, value.dtype)
    return np.asarray(np.random.default_rng(0).uniform(0.5, 1, value.shape), value.dtype)


def _in_jax(
    function: Callable[..., object], args: list[Content], kwargs: dict[str, Content]
) -> Content:
    name = function.__name__
    given = dict(zip(parameters_of(function), args, strict=False)) | kwargs
    if name in _CHECKED_PLACES and isinstance(given.get("obj"), Tensor):
        return NotImplemented  # as JAX would not check them
    if given.get("method", "linear") != "linear" or given.get("sorter") is not None:
        return NotImplemented
    example = _result_for_examples(function, args, kwargs)
    if not is_numeric(example):
        return NotImplemented
    dtype = np.asarray(example).dtype
    kwargs = {key: value for key, value in kwargs.items() if key != "kind"}  # any sort is stable
    args, kwargs = _typed(name, dtype, args, kwargs)
    in_jax = getattr(jnp.linalg if "linalg" in function.__module__ else jnp, name)
    if name in ("mean", "std", "var") and {*given} <= {"a", "axis", "ddof", "keepdims"}:
        in_jax = _in_floats(getattr(rounding, name), dtype)
    try:
        data = in_jax(*args, **kwargs)
    except _NOT_KNOWN:  # as for a computed axis
        return NotImplemented
    if data.shape != np.shape(example):
        return NotImplemented
    _check_values(name, given, data)
    kinds = ARRAY if isinstance(example, np.ndarray) else frozenset({type(example)})
    return Tensor(data.astype(dtype), kinds)


@cache
def parameters_of(function: Callable[..., object]) -> list[str]:
    """The names of those that can be given by position."""
    if isinstance(function, np.ufunc):
        return [*(f"x{nth}" for nth in range(function.nin)), "out"]
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # it is written in C
        return ["a", "b", "out"] if function is np.dot else []
    return [x.name for x in parameters if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]


def _in_floats(function: Callable[..., Data], dtype: np.dtype) -> Callable[..., Data]:
    return lambda a, *args, **kwargs: function(a.astype(dtype), *args, **kwargs)


def _result_for_examples(
    function: Callable[..., object], args: list[Content], kwargs: dict[str, Content]
) -> Content:
    """It has the true result's type and shape. No example is one that the function refuses."""
    name = function.__name__

    def example_of(value: Content) -> object:
        example = _example(value)
        if not isinstance(value, Tensor) or not isinstance(example, np.ndarray):
            return example
        if name in _SOLVING and example.ndim > 1:
            return example * np.eye(*example.shape[-2:], dtype=example.dtype)
        return np.sort(example) if name == "digitize" and example.ndim else example

    example_args, example_kwargs = jax.tree.map(example_of, (args, kwargs))
    return natively(function, *example_args, **example_kwargs)


def _typed(
    name: str, dtype: np.dtype, args: list[Content], kwargs: dict[str, Content]
) -> tuple[list[Content], dict[str, Content]]:
    """The arguments in types for which JAX computes as NumPy does, for a result of that `dtype`."""
    compared = [data_of(x) for x in jax.tree.leaves([args, kwargs]) if is_numeric(x)]
    compares_floats = name in _COMPARING and any(x.dtype.kind == "f" for x in compared)
    places = args[1] if name in _WITH_PLACES and args[1:] else None

    def typed(value: Content) -> object:
        if not isinstance(value, Tensor | np.ndarray | np.floating):
            return value
        data = data_of(value)
        if compares_floats:
            return data.astype(np.float64)
        is_place = value is places or any(value is kwargs.get(x) for x in ("obj", "shift"))
        if dtype.kind == "f" and name != "select" and not is_place:
            if data.ndim:
                return data.astype(np.result_type(dtype, data.dtype))
            if data.dtype.kind == "f":
                return data.astype(dtype)
        return data.astype(np.int64) if data.dtype.kind in "iu" else data

    return jax.tree.map(typed, (args, kwargs))


def _check_values(name: str, given: dict[str, Content], result: Data) -> None:
    """NumPy raises at some values, or gives what only its way of searching explains."""
    if name in _SOLVING:
        is_finite = every(jnp.isfinite(data_of(x)).all() for x in given.values())
        is_solved = jnp.isfinite(result).all() | ~jnp.asarray(is_finite)
        paths.require(is_solved, np.linalg.LinAlgError("Singular matrix"))
    if name in ("nanargmax", "nanargmin"):
        paths.require((result >= 0).all(), ValueError("All-NaN slice encountered"))
    if name in _SORTED_ARGUMENT and given.get("period") is None:
        edges = data_of(given[_SORTED_ARGUMENT[name]])
        is_sorted = (edges[:-1] <= edges[1:]).all()
        if name == "digitize":
            is_sorted = is_sorted | (edges[:-1] >= edges[1:]).all()
        paths.limit(is_sorted, f"calls {name} with an array that is not sorted")


def unknown(function: object) -> Opaque:
    return opaque(f"calls {getattr(function, '__name__', function)} on a computed value")
