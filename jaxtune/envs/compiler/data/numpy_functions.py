"""Calling NumPy's functions with traced arguments."""

import inspect
import warnings
from collections.abc import Callable
from functools import partial, reduce

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np

from jaxtune.envs.compiler.data import ragged
from jaxtune.envs.compiler.data.arithmetic import elementwise, rounded
from jaxtune.envs.compiler.data.operands import as_array, is_numeric, is_sequence, operand, widened
from jaxtune.envs.compiler.data.ragged_functions import MAKING_RAGGED, ON_RAGGED
from jaxtune.envs.compiler.symbolic import heap, paths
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

AS_IN_JAX = frozenset(
    """all allclose amax amin any append argmax argmin argsort array_equal atleast_1d atleast_2d
    average broadcast_to column_stack concatenate convolve corrcoef count_nonzero cov cross cumprod
    cumsum delete det diag diagonal diff digitize dot dstack einsum expand_dims flip fliplr flipud
    full gradient hstack inner insert interp inv isin kron lexsort linspace matmul max mean median min
    moveaxis nanargmax nanargmin nanmax nanmean nanmedian nanmin nanstd nansum nanvar norm outer pad
    percentile polyfit polyval prod ptp quantile ravel repeat reshape roll rot90 searchsorted select
    solve sort squeeze stack std sum swapaxes tensordot tile trace transpose trapezoid tril triu var
    vdot vstack""".split()
)
"""These give the same in jax.numpy, once their arguments have the right types."""

_OF_LISTS = ("concatenate", "stack", "hstack", "vstack", "dstack", "column_stack", "select")
_SHAPED = ("zeros", "ones", "empty", "full", "reshape", "pad", "tile", "transpose", "broadcast_to")
_CHECKED_PLACES = ("delete", "insert")
_NOT_KNOWN = (jax.errors.JAXTypeError, jax.errors.JAXIndexError, TypeError, ValueError)
_SPECIAL = ("expit", "logit", "erf", "erfc", "erfinv", "ndtr", "ndtri", "gammaln", "gamma")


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
    return (
        [*map(as_array, content)] if is_a_list and isinstance(content, tuple) else as_array(value)
    )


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
    if out is None and where is not True:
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
    if not function.__module__.startswith("numpy"):
        return NotImplemented
    if name == "where" and len(args) == 1:
        name = "nonzero"
    if name == "where" and any(arg is None for arg in args):
        paths.throw(TypeError("None is used as a number"))
    tables = [_ELEMENTWISE, MAKING_RAGGED, *[ON_RAGGED] * any(map(ragged.is_ragged, leaves))]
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
    if getattr(np, name, None) is function and hasattr(jnp, name):
        return elementwise(function, name, *args)
    return (
        _mapped(function, getattr(jax.scipy.special, name), args)
        if name in _SPECIAL
        else NotImplemented
    )


def _mapped(
    function: Callable[..., object], in_jax: Callable[..., Data], args: list[Content]
) -> Content:
    """An elementwise function of its first argument."""
    first, example = args[0], natively(function, *map(_example, args))
    dtype = np.asarray(example).dtype
    working = dtype if dtype.kind == "f" else first.dtype
    data = in_jax(first.data.astype(working), *map(data_of, args[1:])).astype(dtype)
    return Tensor(data, frozenset({type(example)}), first.length)


def _clip(a: Content, a_min: Content = None, a_max: Content = None, **named: Content) -> Content:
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
        whole = Tensor(jnp.rint(rounded(data * scale)), ARRAY)
        return elementwise(np.divide, "divide", whole, scale).data

    return _mapped(np.round, in_jax, [a])


def _nan_to_num(x: Content, **named: Content) -> Content:
    if "copy" in named:
        return NotImplemented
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


_ELEMENTWISE: dict[str, Callable[..., Content]] = {
    "where": lambda condition, x, y: elementwise(np.where, "where", condition, x, y),
    "clip": _clip,
    "round": _round,
    "around": _round,
    "nan_to_num": _nan_to_num,
    "isclose": _isclose,
    "bincount": _bincount,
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
    if name in _CHECKED_PLACES and any(
        isinstance(x, Tensor) for x in [*args[1:2], kwargs.get("obj")]
    ):
        return NotImplemented
    example_args, example_kwargs = jax.tree.map(_example, (args, kwargs))
    example = natively(function, *example_args, **example_kwargs)
    if not is_numeric(example):
        return NotImplemented
    dtype = np.asarray(example).dtype

    def typed(value: Content) -> object:
        """JAX's own rules for mixed types are not NumPy's."""
        if not isinstance(value, Tensor | np.ndarray | np.floating):
            return value
        data = data_of(value)
        if dtype.kind == "f" and (data.dtype.kind == "f" or data.ndim) and name != "select":
            return data.astype(np.result_type(dtype, data.dtype) if data.ndim else dtype)
        return data.astype(np.int64) if data.dtype.kind in "iu" else data

    library = jnp.linalg if "linalg" in function.__module__ else jnp
    kwargs = {key: value for key, value in kwargs.items() if key != "kind"}  # any sort is stable
    args, kwargs = jax.tree.map(typed, (args, kwargs))
    try:
        data = getattr(library, name)(*args, **kwargs)
    except _NOT_KNOWN:  # as for a computed axis
        return NotImplemented
    if data.shape != np.shape(example):
        return NotImplemented
    kinds = ARRAY if isinstance(example, np.ndarray) else frozenset({type(example)})
    return Tensor(data.astype(dtype), kinds)


def unknown(function: object) -> Opaque:
    return opaque(f"calls {getattr(function, '__name__', function)} on a computed value")
