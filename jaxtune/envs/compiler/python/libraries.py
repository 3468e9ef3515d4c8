"""Calling libraries that only compute. Any other call without source keeps a task in workers."""

import datetime
import inspect
import itertools
import logging
import math
import pickle
import time
import uuid
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType, ModuleType

import jax
import numpy as np

from jaxtune.envs.compiler.data import arrays, math_functions, numpy_functions
from jaxtune.envs.compiler.data.iteration import items_of
from jaxtune.envs.compiler.data.operands import as_choice
from jaxtune.envs.compiler.plain import containers, frames, tables
from jaxtune.envs.compiler.plain.iterators import Suspended
from jaxtune.envs.compiler.symbolic import heap, paths
from jaxtune.envs.compiler.symbolic.machine import machine, opaque, refusal
from jaxtune.envs.compiler.symbolic.values import Bound, Choice, Closure, Items, Ref, Value, View

_COMPUTING = ("numpy", "math", "pandas", "datetime", "itertools", "statistics", "bisect")
_NEVER_READ = ("builtins", "scipy", "logging", "jax", "torch", "sklearn", "uuid")
_OF_SCIPY = ("scipy.special", "scipy.linalg", "scipy.spatial.distance")
_BUILT_IN = ("str", "repr", "format", "chr", "ord", "bin", "hex", "issubclass", "complex", "bytes")
_WITH_AN_EFFECT_NAMES = """
    save savez savez_compressed savetxt load loadtxt genfromtxt fromfile tofile memmap dump
    seterr set_printoptions put putmask put_along_axis place copyto fill_diagonal at setflags
    insort insort_left insort_right nditer count cycle repeat sample plot hist info set_option
    eval query update pop insert samples kde_random boxplot isetitem fromregex seterrcall
    setbufsize setfield partition resize byteswap as_strided show_config show_runtime
    show_versions style online tee vectorize frompyfunc
"""
_WITH_AN_EFFECT = frozenset(_WITH_AN_EFFECT_NAMES.split())
_MODULES_WITH_AN_EFFECT = (
    *("numpy.random", "numpy.matlib", "numpy.testing", "numpy.ctypeslib", "numpy.f2py"),
    *("numpy.lib.format", "numpy.lib._format", "numpy.lib.npyio", "numpy.lib._npyio"),
    *("pandas.io", "pandas.plotting", "pandas._config", "pandas.util", "pandas._testing"),
)
_ONLY_WITHOUT = {
    "numpy": ("count", "repeat", "insert", "partition", "resize"),
    "pandas": ("count", "repeat", "partition"),
}
_CONVERSIONS: tuple[str, ...] = (
    "to_numpy",
    "to_list",
    "to_dict",
    "to_frame",
    "to_series",
    "to_datetime",
)
_CONVERSIONS += ("to_numeric", "to_timedelta", "to_pydatetime", "to_period", "to_timestamp")
_CLOCKS = (time.time, time.perf_counter, time.monotonic, time.process_time, time.time_ns)
_WITH_FUNCTIONS = ("map", "apply", "assign")
_MOST_CASES = 256
_MOST_ITEMS = 10**6
_MENDS = {
    "print": "Remove it, or print only under a flag that is off.",
    "open": "Read files in __init__, and write none in reset or step.",
    "sleep": "Remove it.",
}


def is_table(value: Value) -> bool:
    """A real DataFrame, Series or Index."""
    is_pandas = type(value).__module__.startswith("pandas")
    return is_pandas and hasattr(value, "to_numpy") and hasattr(value, "ndim")


def is_ours(value: Value) -> bool:
    """A table at a computed place."""
    return isinstance(value, Ref) and issubclass(value.kind, tables.Table)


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
    library, owner = module.partition(".")[0], getattr(function, "__self__", None)
    if isinstance(owner, Iterator) or isinstance(function, np.vectorize):
        return False
    if _calls_python(function) or _calls_python(owner):
        return False
    if library == "builtins":
        return name in _BUILT_IN or isinstance(owner, str | bytes | int | float | range | slice)
    if module.startswith(_MODULES_WITH_AN_EFFECT) or name.startswith(("read_", "_")):
        return False
    if name.startswith("to_") and name not in _CONVERSIONS:
        return False
    if name in _WITH_AN_EFFECT and name not in _ONLY_WITHOUT.get(library, ()):
        return False
    return library in _COMPUTING or module.startswith(_OF_SCIPY)


def _calls_python(function: object) -> bool:
    """As what ``np.frompyfunc`` makes does."""
    return isinstance(function, np.ufunc) and function.__name__.endswith("(vectorized)")


def is_read(function: object) -> bool:
    """Whether it is Python that is interpreted, and no library that is called."""
    library = _library_of(function).partition(".")[0]
    is_library = library in (*_COMPUTING, *_NEVER_READ)
    return isinstance(function, FunctionType | MethodType | type) and not is_library


def call(function: Callable[..., object], args: list[Value], kwargs: dict[str, Value]) -> Value:
    name = getattr(function, "__name__", type(function).__name__)
    owner = getattr(function, "__self__", None)
    if any(function is clock for clock in _CLOCKS) or _is_todays_date(function, args):
        return opaque("reads a clock", "Count steps instead.")
    if any(function is unique for unique in (uuid.uuid4, uuid.uuid1, id, hash)):
        return opaque(f"uses {name}", "Count in an attribute.")
    if _is_silent_logging(function):
        return None
    if (
        is_table(owner)
        and name in _WITH_FUNCTIONS
        and any(map(_has_an_effect, [*args, *kwargs.values()]))
    ):
        return _call_on_stand_in(owner, name, args, kwargs)
    if not only_computes(function) or kwargs.get("inplace"):
        raise refusal(f"calls {name}", _MENDS.get(name, ""))
    # What a generator expression does is done, even if the call's result is not compiled.
    args = [machine().call(list, x) if _is_an_iterator(x) else x for x in args]
    if any(map(_has_an_effect, [*args, *kwargs.values()])):
        raise refusal(f"hands {name} a function or an iterator", "Write it as a loop.")
    args, kwargs = _with_named_output(function, args, kwargs)
    if function is np.empty or function is np.empty_like:  # or a constant would be by chance
        function = np.zeros if function is np.empty else np.zeros_like
    if kwargs.get("out") is None and name not in arrays.GIVING_VIEWS:
        try:
            return with_constants(function, args, kwargs)
        except heap.NotKnown:
            pass
    if kwargs.get("out") is not None and (isinstance(owner, np.ufunc) or any(map(is_ours, args))):
        raise refusal(f"has {name} write to an array", "Assign its result instead.")
    if is_table(owner):
        return _call_on_stand_in(owner, name, args, kwargs)
    result = _traced(function, args, kwargs)
    return by_cases(function, args, kwargs) if result is NotImplemented else result


def _call_on_stand_in(
    table: Value, name: str, args: list[Value], kwargs: dict[str, Value]
) -> Value:
    state = machine()
    return state.call(state.attribute(state.call(frames.wrapped, table), name), *args, **kwargs)


def _with_named_output(
    function: Callable[..., object], args: list[Value], kwargs: dict[str, Value]
) -> tuple[list[Value], dict[str, Value]]:
    """The same call, with any array that NumPy writes to given as `out`."""
    if _library_of(function).partition(".")[0] != "numpy":
        return args, kwargs
    names = numpy_functions.parameters_of(function)
    if "out" in names[: len(args)]:
        place = names.index("out")
        return args[:place], dict(zip(names[place:], args[place:], strict=False)) | kwargs
    given = dict(zip(names, args, strict=False)) | kwargs
    if function is np.nan_to_num and given.get("copy", True) is not True:
        return args[:1], kwargs | {"copy": True, "out": given["x"]}
    if given.get("overwrite_input"):
        raise refusal("lets NumPy overwrite an array", "Leave overwrite_input out.")
    return args, kwargs


def _is_todays_date(function: object, args: list[Value]) -> bool:
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if any(isinstance(arg, str) and arg in ("now", "today") for arg in args[:2]):
        return name in ("datetime64", "Timestamp", "Period", "to_datetime", "date_range")
    is_a_class = isinstance(owner, type) and _library_of(function).startswith(_COMPUTING)
    is_date = isinstance(owner, type) and issubclass(owner, datetime.date)
    return (is_a_class or is_date) and name in ("now", "utcnow", "today")


def _is_silent_logging(function: object) -> bool:
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    logger = logging.root if function in (logging.debug, logging.info) else owner
    level = logging.getLevelNamesMapping().get(name.upper())
    return (
        isinstance(logger, logging.Logger) and bool(level) and not logger.isEnabledFor(level or 0)
    )


def _is_an_iterator(value: Value) -> bool:
    is_kept = isinstance(value, Ref) and value.kind in (containers.Cursor, Suspended)
    return is_kept or isinstance(value, Items)


def _has_an_effect(value: Value, depth: int = 2) -> bool:
    """Whether a library would call it, or use it up, behind the interpreter's back."""
    if isinstance(value, Closure | Bound | Items | Iterator):
        return True
    if isinstance(value, Ref) and issubclass(value.kind, (*heap.SEQUENCES, dict)):
        value = heap.read(value)
    elif isinstance(value, Ref):
        return inspect.isfunction(value.kind.__call__)
    if isinstance(value, Choice):
        value = value.options
    if isinstance(value, tuple | dict):
        parts = value.values() if isinstance(value, dict) else value
        return depth > 0 and any(_has_an_effect(part, depth - 1) for part in parts)
    return callable(value) and not isinstance(value, type) and not only_computes(value)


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
        if isinstance(result, Iterator):
            result = _Listed(itertools.islice(result, _MOST_ITEMS))
            if len(result) == _MOST_ITEMS:
                raise refusal("makes an iterator with too many items")
        elif isinstance(result, np.ndarray) and any(map(is_table, [owner, *args])):
            # Before pandas 3, a write to it may change the table.
            again = numpy_functions.natively(function, *real_args, **real_kwargs)
            if np.may_share_memory(result, again):
                result = result.view()
                result.flags.writeable = False
        return result

    owner = getattr(function, "__self__", None)
    if remembers or _library_of(function).startswith("pandas") or any(map(is_table, args)):
        result = remembered(
            run, getattr(function, "__func__", function), owner, real_args, real_kwargs
        )
    else:
        result = run()
    changed = machine().changed_tables.get(id(result))
    if changed and changed[1] is None:  # each call makes another
        return machine().call(frames.changeable, result)
    value = heap.made(tuple(result) if isinstance(result, _Listed) else result, given)
    _mark_views(value, result, [*given.values()])
    return items_of(value) if isinstance(result, _Listed) else value


def if_traced(real: Callable[..., object], plain: Value) -> Callable[..., Value]:
    """A model that calls the `real` function on constants, and interprets `plain` otherwise."""

    def model(*args: Value, **kwargs: Value) -> Value:
        try:
            if not any(map(_has_an_effect, [*args, *kwargs.values()])):
                return with_constants(real, [*args], kwargs)
        except heap.NotKnown:
            pass
        return machine().call(plain, *args, **kwargs)

    return model


class _Listed(list[object]):
    """An iterator's items."""


def _mark_views(value: Value, result: object, arguments: list[Ref | View]) -> None:
    """What a library makes of an array that it may only read is a view, if it is read-only too."""
    if isinstance(result, list | tuple) and not any(value is x for x in arguments):
        parts = heap.read(value) if isinstance(value, Ref) else value
        for part, real in zip(parts, result, strict=True):
            if isinstance(real, np.ndarray):
                _mark_views(part, real, arguments)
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
