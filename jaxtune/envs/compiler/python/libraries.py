"""Calling libraries that only compute. Any other call that has no source keeps a task in workers."""

import datetime
import itertools
import logging
import math
import pickle
import time
import uuid
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType

import jax
import numpy as np

from jaxtune.envs.compiler.data import arrays, math_functions, numpy_functions
from jaxtune.envs.compiler.data.operands import as_choice
from jaxtune.envs.compiler.plain import frames, series
from jaxtune.envs.compiler.symbolic import heap, paths
from jaxtune.envs.compiler.symbolic.machine import machine, opaque, refusal
from jaxtune.envs.compiler.symbolic.values import Bound, Choice, Closure, Ref, Value, View

_COMPUTING = ("numpy", "math", "pandas", "datetime", "itertools", "statistics", "bisect")
_NEVER_READ = ("builtins", "scipy", "logging", "jax", "torch", "sklearn", "uuid")
_OF_SCIPY = ("scipy.special", "scipy.linalg", "scipy.spatial.distance")
_BUILT_IN = ("str", "repr", "format", "chr", "ord", "bin", "hex", "issubclass", "complex", "bytes")
_WITH_AN_EFFECT = frozenset(
    """save savez savez_compressed savetxt load loadtxt genfromtxt fromfile tofile memmap dump seterr
    set_printoptions put putmask put_along_axis place copyto fill_diagonal at setflags insort
    insort_left insort_right nditer count cycle repeat sample plot hist info set_option eval query
    update pop insert""".split()
)
_ONLY_WITHOUT = {"numpy": ("count", "repeat", "insert"), "pandas": ("count", "repeat")}
_CONVERSIONS = ("to_numpy", "to_list", "to_dict", "to_frame", "to_series", "to_datetime")
_CLOCKS = (time.time, time.perf_counter, time.monotonic, time.process_time, time.time_ns)
_MOST_CASES = 256
_MENDS = {
    "print": "Remove it, or print only under a flag that is off.",
    "open": "Read files in __init__, and write none in reset or step.",
    "sleep": "Remove it.",
}


def is_table(value: Value) -> bool:
    """A real DataFrame, Series or Index."""
    return (
        type(value).__module__.startswith("pandas")
        and hasattr(value, "to_numpy")
        and (hasattr(value, "ndim"))
    )


def is_ours(value: Value) -> bool:
    """A table at a computed place."""
    return isinstance(value, Ref) and issubclass(value.kind, series.Table)


def _library_of(function: object) -> str:
    owner = getattr(function, "__self__", None)
    if isinstance(function, np.ufunc):
        return "numpy"
    if owner is not None and not isinstance(owner, ModuleType):
        return (owner if isinstance(owner, type) else type(owner)).__module__
    module = getattr(function, "__module__", None)
    return module or getattr(function, "__objclass__", type(function)).__module__


def only_computes(function: object) -> bool:
    module, name = _library_of(function).lstrip("_"), getattr(function, "__name__", "")
    library = module.partition(".")[0]
    if library == "builtins":
        owner = getattr(function, "__self__", None)
        return name in _BUILT_IN or isinstance(owner, str | bytes | int | float | range | slice)
    if module.startswith("numpy.random") or name.startswith("read_"):
        return False
    if name.startswith("to_") and name not in _CONVERSIONS:
        return False
    if name in _WITH_AN_EFFECT and name not in _ONLY_WITHOUT.get(library, ()):
        return False
    return library in _COMPUTING or module.startswith(_OF_SCIPY)


def is_read(function: object) -> bool:
    """Whether it is Python that is interpreted, and no library that is called."""
    library = _library_of(function).partition(".")[0]
    is_library = library in (*_COMPUTING, *_NEVER_READ)
    return isinstance(function, FunctionType | MethodType | type) and not is_library


def call(function: Callable[..., object], args: list[Value], kwargs: dict[str, Value]) -> Value:
    name, owner = (
        getattr(function, "__name__", type(function).__name__),
        getattr(function, "__self__", None),
    )
    if any(function is clock for clock in _CLOCKS) or _is_todays_date(function):
        return opaque("reads a clock", "Count steps instead.")
    if any(function is unique for unique in (uuid.uuid4, uuid.uuid1, id, hash)):
        return opaque(f"uses {name}", "Count in an attribute.")
    if _is_silent_logging(function):
        return None
    if (
        not only_computes(function)
        or kwargs.get("inplace")
        or any(map(_is_code, [*args, *kwargs.values()]))
    ):
        raise refusal(f"calls {name}", _MENDS.get(name, ""))
    if "out" not in kwargs and name not in arrays.GIVING_VIEWS:
        try:
            return with_constants(function, args, kwargs)
        except heap.NotKnown:
            pass
    if is_table(owner):
        state = machine()
        return state.call(state.attribute(state.call(frames.wrapped, owner), name), *args, **kwargs)
    result = _traced(function, args, kwargs)
    return by_cases(function, args, kwargs) if result is NotImplemented else result


def _is_todays_date(function: object) -> bool:
    owner = getattr(function, "__self__", None)
    is_date = isinstance(owner, type) and issubclass(owner, datetime.date)
    return is_date and function.__name__ in ("now", "utcnow", "today")  # type: ignore[attr-defined]


def _is_silent_logging(function: object) -> bool:
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    logger = logging.root if function in (logging.debug, logging.info) else owner
    level = logging.getLevelNamesMapping().get(name.upper())
    return (
        isinstance(logger, logging.Logger) and bool(level) and not logger.isEnabledFor(level or 0)
    )


def _is_code(value: Value) -> bool:
    """A library would call it behind the interpreter's back."""
    is_function = isinstance(value, FunctionType | MethodType | BuiltinFunctionType)
    return isinstance(value, Closure | Bound) or (is_function and not only_computes(value))


def _traced(function: Callable[..., object], args: list[Value], kwargs: dict[str, Value]) -> Value:
    owner, library = getattr(function, "__self__", None), _library_of(function).partition(".")[0]
    if owner is math:
        return NotImplemented if kwargs else math_functions.call(function, args)
    if isinstance(owner, np.ufunc) and function.__name__ == "accumulate":
        return arrays.accumulate(owner, *args, **kwargs)
    if library != "numpy" or not (owner is None or isinstance(owner, ModuleType)):
        return NotImplemented
    if any(map(is_ours, jax.tree.leaves([getattr(arg, "options", ()) for arg in args]))):
        return paths.each(lambda *options: call(function, [*options], kwargs), *args)
    if (table := next(filter(is_ours, args), None)) is not None:
        state = machine()
        return state.call(
            state.attribute(table, "through_numpy"), function, tuple(args), heap.new(dict, kwargs)
        )
    return arrays.call(function, args, kwargs)


def with_constants(
    function: Callable[..., object],
    args: list[Value],
    kwargs: dict[str, Value],
    remembers: bool = False,
) -> Value:
    """Let Python call it. Raises NotKnown if an argument is traced."""
    given: dict[int, Ref | View] = {}
    real_args = [heap.real(arg, given) for arg in args]
    real_kwargs = {name: heap.real(value, given) for name, value in kwargs.items()}

    def run() -> object:
        result = numpy_functions.natively(function, *real_args, **real_kwargs)
        return _Listed(itertools.islice(result, 10**6)) if isinstance(result, Iterator) else result

    owner = getattr(function, "__self__", None)
    if remembers or _library_of(function).startswith("pandas") or any(map(is_table, args)):
        result = remembered(
            run, getattr(function, "__func__", function), owner, real_args, real_kwargs
        )
    else:
        result = run()
    value = heap.made(tuple(result) if isinstance(result, _Listed) else result, given)
    _mark_views(value, result, [*given.values()])
    return value


class _Listed(list[object]):
    """An iterator's items."""


def _mark_views(value: Value, result: object, arguments: list[Ref | View]) -> None:
    """What a library makes of an array that it may only read is a view, if it is read-only too."""
    if not isinstance(result, np.ndarray) or result.flags.writeable or value in arguments:
        return
    value.view_of = ()
    for root in (x.root if isinstance(x, View) else x for x in arguments):
        if root.kind is np.ndarray and np.may_share_memory(heap.read(root), result):
            root.is_viewed, value.view_of = True, heap.read(root).shape


def remembered(run: Callable[[], object], *parts: object) -> object:
    """The same object for the same call, so that a table stays a constant from pass to pass."""
    leaves, structure = jax.tree.flatten(parts)
    key = structure, tuple(map(_key_of, leaves))
    known = machine().remembered
    if key not in known:
        known[key] = run(), parts  # which keeps their ids in use
    return known[key][0]


def _key_of(part: object) -> object:
    is_kept = is_table(part) or callable(part) or isinstance(part, ModuleType)
    return id(part) if is_kept else pickle.dumps(part)


def by_cases(
    function: Callable[..., object],
    args: list[Value],
    kwargs: dict[str, Value],
    remembers: bool = False,
) -> Value:
    """Let Python call it for each value that its arguments can have, if those are few."""
    values = [*map(as_choice, [*args, *kwargs.values()])]
    if math.prod(len(x.options) for x in values if isinstance(x, Choice)) > _MOST_CASES:
        return numpy_functions.unknown(function)

    def with_options(*options: Value) -> Value:
        own, named = [*options[: len(args)]], dict(zip(kwargs, options[len(args) :], strict=True))
        try:
            return with_constants(function, own, named, remembers)
        except heap.NotKnown:
            is_narrower = any(isinstance(value, Choice) for value in values)
            result = _traced(function, own, named) if is_narrower else NotImplemented
            return numpy_functions.unknown(function) if result is NotImplemented else result

    return paths.each(with_options, *values)
