"""Calling NumPy's functions with traced arguments."""

import warnings
from collections.abc import Callable, Sequence
from functools import cache, partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib import stride_tricks
from scipy import special

from jaxtune.core.signatures import signature
from jaxtune.envs.compiler.data import counterparts, indexing, ragged, rounding
from jaxtune.envs.compiler.data.arithmetic import elementwise, same_rows
from jaxtune.envs.compiler.data.operands import as_array, is_numeric, is_sequence, operand, widened
from jaxtune.envs.compiler.data.places import place_in
from jaxtune.envs.compiler.data.ragged_functions import ON_RAGGED, stacked_rows
from jaxtune.envs.compiler.data.ragged_results import MAKING_RAGGED
from jaxtune.envs.compiler.symbolic import bounds, heap, paths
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
    like_tuple,
)

_STACKING = ("concatenate", "stack", "hstack", "vstack", "dstack", "column_stack")
_OF_LISTS = (*_STACKING, "select", "multi_dot", "lexsort")
_SHAPED_FIRST = ("zeros", "ones", "empty", "full")
_SHAPED = ("reshape", "resize", "pad", "tile", "transpose", "broadcast_to", "sliding_window_view")
_CHECKED_PLACES = ("delete", "insert")
_COMPARING = ("searchsorted", "digitize", "isin", "array_equal", "allclose")
_WITH_PLACES = ("delete", "insert", "roll", "repeat")  # in their second argument
_ALONG_AN_AXIS = ("sum", "mean", "std", "max", "min", "norm", "sort", "argsort", "softmax")
_ROW_BY_ROW = {"interp": 0, "digitize": 0, "isin": 0, "polyval": 1, "searchsorted": 1, "outer": 0}
_NOT_KNOWN = (jax.errors.JAXTypeError, jax.errors.JAXIndexError, TypeError, ValueError)


def apply(function: Callable[..., object], args: list[Value], kwargs: dict[str, Value]) -> Content:
    """Its result's content, or NotImplemented."""
    name = function.__name__
    if "out" in kwargs or ("where" in kwargs and isinstance(function, np.ufunc)):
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
    is_a_shape = (name in _SHAPED_FIRST and place == 0) or (name in _SHAPED and place == 1)
    is_a_list = name in _OF_LISTS and place in (0, 1, "arrays", "tup", "condlist", "choicelist")
    is_axes = name == "moveaxis" and place != 0
    if is_a_shape or is_axes or place in ("axis", "axes", "shape", "pad_width", "reps"):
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
    if _is_complex(leaves) and name not in counterparts.ON_COMPLEX:
        return NotImplemented
    if isinstance(function, np.ufunc) and function.signature is None:
        return _ufunc(function, args, kwargs)
    is_listed = any(
        getattr(x, name, None) is function for x in (np, np.linalg, stride_tricks, special)
    )
    if name == "where" and len(args) == 1:
        name = "nonzero"
    if name == "where" and any(arg is None for arg in args):
        paths.throw(TypeError("None is used as a number"))
    varying = [*filter(ragged.is_ragged, leaves)]
    if kwargs.get("keepdims") and varying and len(varying[0].shape) == 1:
        result = _traced(function, args, {x: y for x, y in kwargs.items() if x != "keepdims"})
        return result if result is NotImplemented else Tensor(result.data[..., None], ARRAY)
    tables = [_ELEMENTWISE, MAKING_RAGGED, ON_RAGGED if varying else {}] if is_listed else []
    if name in _STACKING and args and ragged.is_ragged(args[0]):
        tables = [{name: partial(stacked_rows, name)}]
    for own in (table[name] for table in tables if name in table):
        if _takes(own, args, kwargs) and (result := own(*args, **kwargs)) is not NotImplemented:
            return result
    if not counterparts.in_jax(function):
        return NotImplemented
    if len(varying) == 1 and varying[0] is _row_by_row(name, args, kwargs):
        args = [Tensor(x.data, ARRAY) if x is varying[0] else x for x in args]
        rows = _in_jax(function, args, kwargs)
        return rows if rows is NotImplemented else Tensor(rows.data, ARRAY, varying[0].length)
    return _in_jax(function, *jax.tree.map(ragged.full, (args, kwargs)))


def _row_by_row(name: str, args: list[Content], kwargs: dict[str, Content]) -> Content:
    """The argument of which each row has its own row in the result, if there is one."""
    place, axis = _ROW_BY_ROW.get(name, len(args)), kwargs.get("axis")
    if name in _ALONG_AN_AXIS and isinstance(axis, int) and axis % len(args[0].shape):
        return args[0]
    is_flattened = name == "outer" and len(args[0].shape) > 1
    return args[place] if place < len(args) and not is_flattened else None


def _is_complex(values: Sequence[Content]) -> bool:
    return any(is_numeric(x) and data_of(x).dtype.kind == "c" for x in values)


def _takes(
    function: Callable[..., object], args: list[Content], kwargs: dict[str, Content]
) -> bool:
    try:
        signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    return "keepdims" not in kwargs and not isinstance(kwargs.get("axis"), tuple)


def _ufunc(function: np.ufunc, args: list[Content], kwargs: dict[str, Content]) -> Content:
    name = function.__name__
    if (
        {*kwargs} == {"dtype"}
        and np.dtype(kwargs["dtype"]).kind == "f"
        and all(map(is_numeric, args))
    ):
        args, kwargs = [_in_precision(x, np.dtype(kwargs["dtype"])) for x in args], {}
    if kwargs or len(args) != function.nin or function.nout > 1:
        return NotImplemented
    if not all(map(is_numeric, args)):
        natively(function, *map(_example, args))
        return NotImplemented
    if name == "reciprocal" and data_of(args[0]).dtype.kind != "f":
        return NotImplemented
    if getattr(np, name, None) is function and hasattr(jnp, name):
        return elementwise(function, name, *args)
    if not (in_jax := counterparts.in_jax(function)):
        return NotImplemented
    example = natively(function, *map(_example, args))
    operands, length = same_rows(args)
    numbers = [jnp.asarray(data_of(x), float) for x in operands]
    counterparts.check_arguments(name, numbers, length)
    return Tensor(in_jax(*numbers).astype(example.dtype), frozenset({type(example)}), length)


def _in_precision(x: Content, dtype: np.dtype) -> Content:
    if not isinstance(x, Tensor):
        return np.asarray(x, dtype)[()]
    return Tensor(x.data.astype(dtype), ARRAY if x.shape else frozenset({dtype.type}), x.length)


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
    dtype = named.pop("dtype", None)
    if {*named} - {"min", "max"} or (dtype and np.dtype(dtype).kind != "f"):
        return NotImplemented
    limits = {"maximum": named.get("min", a_min), "minimum": named.get("max", a_max)}
    limits = {name: limit for name, limit in limits.items() if limit is not None}
    if not all(map(is_numeric, [a, *limits.values()])):
        natively(np.clip, *map(_example, (a, a_min, a_max)))
    if is_number(a):  # NumPy makes it an array first, so a Python float stays float64
        a = elementwise(np.positive, "positive", a)
    a = reduce(lambda x, name: elementwise(getattr(np, name), name, x, limits[name]), limits, a)
    return _in_precision(a, np.dtype(dtype)) if dtype else a


def _round(a: Content, decimals: int = 0) -> Content:
    if isinstance(decimals, Tensor):
        return NotImplemented

    def in_jax(data: Data) -> Data:
        if decimals < 0:
            return rounding.to_tens(data, 10**-decimals)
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
    if isinstance(minlength, Tensor):
        return NotImplemented
    places = ragged.filled(x, 0)
    size = minlength or bounds.integer(jnp.where(ragged.in_use(x), places, -1).max(initial=-1) + 1)
    fits = (places >= 0) & (places < data_of(size)) | ~ragged.in_use(x)
    paths.limit(fits.all(), "counts values past its minlength")
    counted = ragged.in_use(x) * (np.int64(1) if weights is None else ragged.filled(weights, 0.0))
    counts = jnp.zeros(ragged.room_for(size), np.int64 if weights is None else float)
    return ragged.array_of(counts.at[places.astype(np.int64)].add(counted), size)


def _delete(arr: Content, obj: Content, axis: int | None = None) -> Content:
    """Of rows, where those or their number is computed."""
    dimensions = len(arr.shape) if is_numeric(arr) and not is_number(arr) else 0
    is_computed = is_numeric(obj) and (isinstance(obj, Tensor) or ragged.is_ragged(arr))
    if not is_computed or not dimensions or not (axis == 0 or (axis is None and dimensions == 1)):
        return NotImplemented
    data, rows = jnp.asarray(data_of(arr)), ragged.rows_of(arr)
    if is_number(obj):
        places = np.arange(len(data) - 1)
        kept = places + (places >= data_of(place_in(obj, rows)))
        return ragged.array_of(data[kept], bounds.plus(rows, -1))
    flags = Tensor(jnp.ones(len(data), bool), ARRAY, getattr(arr, "length", None))
    flags = indexing.selection(flags, obj).put(flags, False)
    places, count = ragged.places_of(ragged.filled(flags, False))
    return ragged.array_of(data[places], count)


def _windows(x: Content, window_shape: Content, axis: Content = None) -> Content:
    data = data_of(ragged.full(x))
    places = np.arange(data.size).reshape(data.shape)
    places = natively(stride_tricks.sliding_window_view, places, window_shape, axis)
    return Tensor(jnp.ravel(data)[places], ARRAY)


_ELEMENTWISE: dict[str, Callable[..., Content]] = {
    "where": _where,
    "clip": _clip,
    "round": _round,
    "around": _round,
    "nan_to_num": _nan_to_num,
    "isclose": _isclose,
    "bincount": _bincount,
    "delete": _delete,
    "sliding_window_view": _windows,
}


def _example(value: Content) -> object:
    """Something of its type and shape, with no zeros, and no two rows alike."""
    if not isinstance(value, Tensor):
        return value
    if is_number(value):
        return max(value.kinds, key=lambda kind: np.dtype(kind).num)(value.dtype.kind in "fc")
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
    is_other_quantile = name.endswith("tile") and given.get("method", "linear") != "linear"
    is_relative_rank = name == "matrix_rank" and "rtol" in given  # JAX's is absolute
    if is_other_quantile or is_relative_rank or given.get("sorter") is not None:
        return NotImplemented
    example = _result_for_examples(function, args, kwargs)
    examples = example if isinstance(example, tuple) else (example,)
    if not all(map(is_numeric, examples)):
        return NotImplemented
    dtype = np.asarray(examples[0]).dtype
    kwargs = {key: value for key, value in kwargs.items() if key != "kind"}  # any sort is stable
    args, kwargs = _typed(name, dtype, args, kwargs)
    in_jax = counterparts.in_jax(function)
    assert in_jax
    is_usual = {*given} <= {"a", "axis", "ddof", "keepdims"} and dtype.kind == "f"
    if name in ("mean", "std", "var") and is_usual:
        in_jax = _in_floats(getattr(rounding, name), dtype)
    try:
        datas = jax.tree.leaves(in_jax(*args, **kwargs))
    except _NOT_KNOWN:  # as for a computed axis
        return NotImplemented
    if len(datas) != len(examples) or datas[0].shape != np.shape(examples[0]):
        return NotImplemented
    counterparts.check_values(function, given, datas[0])
    if not isinstance(example, tuple):
        # Whether eigenvalues are real depends on the matrix.
        return _like(example + 0j if name == "eigvals" else example, datas[0])
    unsure, parts = counterparts.UNSURE_PARTS.get(name, ()), map(_like, examples, datas)
    lost = opaque(f"uses the vectors or the residuals that {name} gives for a computed matrix")
    return like_tuple(example, [lost if nth in unsure else x for nth, x in enumerate(parts)])


def _like(example: object, data: Data) -> Tensor:
    kinds = ARRAY if isinstance(example, np.ndarray) else frozenset({type(example)})
    return Tensor(data.astype(np.asarray(example).dtype), kinds)


@cache
def parameters_of(function: Callable[..., object]) -> list[str]:
    """The names of those that can be given by position."""
    if isinstance(function, np.ufunc):
        return [*(f"x{nth}" for nth in range(function.nin)), "out"]
    try:
        parameters = signature(function).parameters.values()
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
        if name in counterparts.SOLVING and example.ndim > 1:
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
        is_place |= value is kwargs.get("where")
        if dtype.kind == "f" and name != "select" and not is_place:
            if data.ndim:
                return data.astype(np.result_type(dtype, data.dtype))
            if data.dtype.kind == "f":
                return data.astype(dtype)
        return data.astype(np.int64) if data.dtype.kind in "iu" else data

    return jax.tree.map(typed, (args, kwargs))


def unknown(function: object) -> Opaque:
    return opaque(f"calls {getattr(function, '__name__', function)} on a computed value")
