"""Arrays as objects: making them, their attributes and methods, and functions that give views."""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.envs.compiler.data import indexing, numpy_functions, ragged, rounding
from jaxtune.envs.compiler.data.arithmetic import check_fits, converted
from jaxtune.envs.compiler.data.operands import (
    as_array,
    is_numeric,
    is_sequence,
    may_be_all_integers,
    operand,
    result_of,
    widened,
)
from jaxtune.envs.compiler.symbolic import aliasing, bounds, heap, paths
from jaxtune.envs.compiler.symbolic.forms import dtype_for
from jaxtune.envs.compiler.symbolic.layouts import Numbers
from jaxtune.envs.compiler.symbolic.machine import machine, opaque, refusal
from jaxtune.envs.compiler.symbolic.values import (
    ARRAY,
    BOOL,
    COMPLEX,
    FLOAT,
    INT,
    PYTHON_NUMBERS,
    Builtin,
    Choice,
    Content,
    Data,
    Opaque,
    Padded,
    Ref,
    Tensor,
    Value,
    View,
    data_of,
    is_array,
    is_number,
    is_numeric_content,
    kinds_of,
    like_tuple,
)

_GIVING_VIEWS_NAMES = """
    reshape ravel transpose squeeze expand_dims flip fliplr flipud rot90 swapaxes moveaxis
    atleast_1d atleast_2d
"""
GIVING_VIEWS = frozenset(_GIVING_VIEWS_NAMES.split())
_GIVING_FIXED_VIEWS = (
    "broadcast_to",
    "diag",
    "diagonal",
    "einsum",
    "real",
    "imag",
    "sliding_window_view",
)
_AS_FUNCTIONS_NAMES = """
    all any argmax argmin argsort clip cumprod cumsum dot max mean min nonzero prod ravel repeat
    round squeeze std sum swapaxes trace var diagonal searchsorted take conj conjugate put
    argpartition
"""
_AS_FUNCTIONS = frozenset(_AS_FUNCTIONS_NAMES.split())
_RUNNING: dict[object, Callable[..., Data]] = {
    **dict.fromkeys((np.maximum, np.logical_or), jax.lax.cummax),
    **dict.fromkeys((np.minimum, np.logical_and), jax.lax.cummin),
    np.add: jax.lax.cumsum,
    np.multiply: jax.lax.cumprod,
}
_PYTHON_KINDS = {"b": BOOL, "i": INT, "u": INT, "f": FLOAT, "c": COMPLEX}


def call(function: Callable[..., object], args: list[Value], kwargs: dict[str, Value]) -> Value:
    """One of NumPy's functions. NotImplemented if it cannot be compiled with these arguments."""
    name, out = function.__name__, kwargs.get("out")
    first: Value = args[0] if args else None
    if name in GIVING_VIEWS and any(map(is_array, getattr(first, "options", ()))):
        return paths.each(lambda array: call(function, [array, *args[1:]], kwargs), first)
    content = numpy_functions.apply(function, args, kwargs)
    if any(x is NotImplemented for x in getattr(content, "options", [content])):
        if out is not None:
            raise refusal(f"has {name} write to an array", "Assign its result instead.")
        return NotImplemented
    if out is not None:
        paths.each(lambda array: indexing.put(array, ..., content), out)
        return out
    if not is_numeric_content(content) and name not in GIVING_VIEWS:
        return _results(content)
    if name in _GIVING_FIXED_VIEWS:
        arrays = [*filter(is_array, args)]
        is_new = len(arrays) != 1 or (name == "diag" and len(content.shape) > 1)
        return _results(content) if is_new else _kept_view(arrays[0], content)
    if name not in GIVING_VIEWS or not is_array(first) or isinstance(content, Opaque | tuple):
        return _results(content)
    if isinstance(content, Choice) or any(map(ragged.is_ragged, (heap.read(first), content))):
        return paths.each(partial(_kept_view, first), content)
    rest = [numpy_functions.settled(arg) for arg in args[1:]]
    kwargs = {key: numpy_functions.settled(value) for key, value in kwargs.items()}

    def get(whole: Content) -> Content:
        return numpy_functions.apply(function, [whole, *rest], kwargs)

    if name in ("ravel", "reshape") and not _gives_a_view(get, first):
        return result_of(content)
    return _view(first, get)


def _in_memory(array: Ref | View) -> np.ndarray:
    """A real array whose elements lie as this one's do. What was computed is in C's order."""
    if isinstance(array, indexing.Part):
        return array.selection.example(_in_memory(array.base))
    if isinstance(array, View):
        return array.get(_in_memory(array.base))
    content = heap.read(array)
    if isinstance(content, np.ndarray):
        return content
    if isinstance(array.original, np.ndarray):
        return array.original
    return np.empty(content.shape, bool)


def _gives_a_view(get: Callable[[Content], Content], array: Ref | View) -> bool:
    """NumPy copies what it cannot reach in even strides."""
    example = _in_memory(array)
    return np.may_share_memory(get(example), example)


def contiguous(a: Value, dtype: Value = None) -> Value:
    """As ``np.ascontiguousarray``."""

    def of_option(value: Value) -> Value:
        is_one = is_array(value) and is_numeric_content(heap.read(value))
        if is_one and _in_memory(value).flags.c_contiguous and heap.read(value).shape:
            return array(value, dtype, copy=None)
        return array(value, dtype, ndmin=1)

    return paths.each(of_option, a)


def _results(content: Content) -> Value:
    if isinstance(content, Opaque):
        return content
    return paths.each(
        lambda x: like_tuple(x, map(_results, x)) if isinstance(x, tuple) else result_of(x), content
    )


def _view(array: Ref | View, get: Callable[[Content], Content]) -> View:
    def put(whole: Content, part: Content) -> Content:
        places = data_of(get(np.arange(math.prod(whole.shape)).reshape(whole.shape)))
        if isinstance(whole, Tensor) or isinstance(part, Tensor):
            return Tensor(indexing.scattered(data_of(whole), places, data_of(part)), ARRAY)
        whole = whole.copy()
        whole.flat[places.ravel()] = part.ravel()
        return whole

    return View(array, get, put)


def _kept_view(array: Ref | View, content: Content) -> Ref:
    """A copy that stands for a view, so neither may be written and the other then read."""
    root, copy = array.root if isinstance(array, View) else array, heap.new(np.ndarray, content)
    root.is_viewed, copy.view_of = True, root.view_of or getattr(heap.read(root), "shape", ())
    return copy


def array(object: Value, dtype: Value = None, *, copy: bool | None = True, ndmin: int = 0) -> Value:
    """As ``np.array``."""

    def of_option(value: Value) -> Value:
        if value is None and isinstance(object, Choice) and dtype is None:
            paths.limit(False, "makes an array of None")
            raise paths.Left
        if is_array(value) and not copy and not ndmin:
            content = heap.read(value)
            if isinstance(content, Opaque) or dtype is None or content.dtype == np.dtype(dtype):
                return value
        return paths.each(partial(of_content, value), as_array(value))

    def of_content(value: Value, content: Content) -> Value:
        if not isinstance(content, Tensor):
            source = _real_or(value, content)
            return heap.made(numpy_functions.natively(np.array, source, dtype, ndmin=ndmin))
        if np.dtype(dtype or content.dtype).kind not in "biufc":
            return opaque("makes an array of computed objects")
        content = ragged.full(content) if ndmin > len(content.shape) else content
        if dtype and _has_python_numbers(value):
            check_fits(ragged.filled(content, 0), np.dtype(dtype))
        data = cast(content, np.dtype(dtype or content.dtype)).data
        is_bounded = _stays_an_integer(content, data) and not ndmin
        known = bounds.bounds_of(content) if is_bounded else None
        result = heap.new(
            np.ndarray, Tensor(jnp.array(data, ndmin=ndmin), ARRAY, content.length, known)
        )
        result.is_read_only = not dtype and data.dtype.kind == "f" and may_be_all_integers(value)
        return result

    return paths.each(of_option, operand(object) if copy else object)


def _has_python_numbers(value: Value) -> bool:
    if is_number(value):
        return bool(kinds_of(value) & PYTHON_NUMBERS)
    content = heap.read(value) if isinstance(value, Ref) and is_sequence(value) else value
    if isinstance(content, Padded):
        return bool(getattr(content.layout, "kinds", ARRAY) & PYTHON_NUMBERS)
    return isinstance(content, tuple) and any(map(_has_python_numbers, content))


def _stays_an_integer(content: Tensor, data: Data) -> bool:
    return not content.shape and content.dtype == data.dtype == np.int64


def _real_or(value: Value, content: Content) -> object:
    try:
        return heap.real(value)
    except heap.NotKnown:
        if isinstance(content, Ref):
            raise opaque("makes an array of objects").reason from None
        return content


def cast(content: Tensor, dtype: np.dtype) -> Tensor:
    if dtype.kind in "iu" and content.dtype.kind == "f":
        return Tensor(rounding.as_integers(content.data, dtype), ARRAY, content.length)
    return Tensor(content.data.astype(dtype), ARRAY, content.length)


def number_of(kind: type, value: Value = 0) -> Value:
    """As ``kind(value)``, for Python's and NumPy's types of number."""

    def of_content(content: Content) -> Value:
        if not isinstance(content, Tensor):
            return heap.made(numpy_functions.natively(kind, _real_or(content, content)))
        if content.shape and kind not in PYTHON_NUMBERS:
            return result_of(cast(content, np.dtype(kind)))
        numpy_functions.natively(kind, np.ones(content.shape))  # which may refuse an array
        return converted(_only_number(content), kind)

    shape = getattr(heap.read(value), "shape", ()) if is_array(value) else ()
    if shape and kind not in PYTHON_NUMBERS:
        return array(value, kind, copy=None)
    content = operand(value) if kind in PYTHON_NUMBERS else as_array(value)
    is_plain = all(map(is_numeric, getattr(content, "options", ())))
    return paths.each(of_content, widened(content) if is_plain and kind is not int else content)


def _only_number(content: Tensor) -> Tensor:
    if is_number(content):
        return content
    data = ragged.with_rows(content, 1, ValueError("the array has more than one number")).data
    paths.require(data.size == 1, ValueError("the array has more than one number"))
    return Tensor(data.reshape(()), frozenset({content.dtype.type}))


def shape_of(content: Content) -> tuple[Value, ...]:
    shape = np.shape(data_of(content))
    return (content.length, *shape[1:]) if ragged.is_ragged(content) else shape


def attribute(value: Value, name: str, otherwise: paths.Run) -> Value:
    """Of an array, or of a traced number."""
    content = operand(value)
    if isinstance(content, Opaque):
        return Builtin(partial(_fill, value)) if name == "fill" else content
    kinds = content.kinds if is_number(content) else ARRAY
    if not any(hasattr(kind, name) for kind in kinds):
        return otherwise()
    shape = shape_of(content)
    match name:
        case "shape":
            return shape
        case "ndim":
            return len(shape)
        case "size":
            return bounds.times(shape[0], math.prod(shape[1:])) if shape else 1
        case "dtype" if len(kinds) == 1:
            return content.dtype
        case "T":
            return call(np.transpose, [value], {})
        case "conj" | "conjugate" if is_array(value) and content.dtype.kind != "c":
            return Builtin(lambda: value)  # NumPy makes no copy
        case "real" | "imag":
            return call(getattr(np, name), [value], {})
        case "flat" if is_array(value) and not ragged.is_ragged(content):
            return _view(value, lambda whole: numpy_functions.apply(np.ravel, [whole], {}))
    if name in _METHODS:
        return Builtin(partial(_METHODS[name], value))
    if name in _AS_FUNCTIONS:
        return Builtin(
            lambda *args, **kwargs: machine().call(getattr(np, name), value, *args, **kwargs)
        )
    return opaque(f"uses an array's {name}")


def _shaped(function: Callable[..., object], value: Value, *sizes: Value) -> Value:
    return machine().call(function, value, *([sizes] if len(sizes) > 1 else sizes))


def _astype(value: Value, dtype: Value, copy: bool = True) -> Value:
    if is_number(value):
        return number_of(np.dtype(dtype).type, value)
    return array(value, dtype, copy=copy)


def _item(value: Value) -> Value:
    content = operand(value)
    if not isinstance(content, Tensor):
        return paths.natively(content.item)
    number = _only_number(content)
    return converted(number, min(_PYTHON_KINDS[dtype_for(number.kinds).kind], key=str))


def _tolist(value: Value) -> Value:
    content = operand(value)
    if not isinstance(content, Tensor):
        return heap.made(content.tolist())
    if not content.shape:
        return _item(value)
    if len(content.shape) > 1:
        rows = ragged.full(content).data
        return heap.new(list, tuple(_tolist(Tensor(row, ARRAY)) for row in rows))
    kinds = _PYTHON_KINDS[content.dtype.kind]
    layout, data = Numbers(kinds, dtype_for(kinds)), content.data.astype(dtype_for(kinds))
    return heap.new(list, Padded(layout, (data,), ragged.rows_of(content), len(data)))


def _fill(value: Ref | View, number: Value) -> None:
    indexing.put(value, ..., number)


def _sort(value: Ref | View, axis: int = -1, kind: str | None = None) -> None:
    aliasing.write(value, operand(machine().call(np.sort, value, axis)))


def accumulate(function: np.ufunc, value: Value, axis: int = 0) -> Value:
    """As ``np.maximum.accumulate``, and the like."""

    def of_content(content: Content) -> Value:
        if not isinstance(content, Tensor):
            return heap.made(numpy_functions.natively(function.accumulate, content, axis))
        if function not in _RUNNING:
            return numpy_functions.unknown(function.accumulate)
        dtype = function.accumulate(np.ones(1, content.dtype)).dtype
        data = content.data.astype(dtype).astype(np.uint8 if dtype.kind == "b" else dtype)
        data = _RUNNING[function](data, axis % len(content.shape)).astype(dtype)
        return result_of(Tensor(data, ARRAY, content.length))

    return paths.each(of_content, as_array(value))


_METHODS: dict[str, Callable[..., Value]] = {
    "astype": _astype,
    "copy": lambda value: value if is_number(value) else array(value),
    "flatten": lambda value: array(machine().call(np.ravel, value)),
    "reshape": partial(_shaped, np.reshape),
    "transpose": partial(_shaped, np.transpose),
    "item": _item,
    "is_integer": lambda value: Tensor(value.data % 1 == 0, BOOL),
    "bit_count": lambda value: bounds.integer(jnp.bitwise_count(value.data), 0, 64),
    "bit_length": lambda value: bounds.integer(64 - jax.lax.clz(abs(value.data)), 0, 64),
    "tolist": _tolist,
    "fill": _fill,
    "sort": _sort,
}
