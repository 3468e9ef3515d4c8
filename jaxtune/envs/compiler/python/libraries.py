"""Calling libraries that only compute. Any other call without source keeps a task in workers."""

import logging
import math
import time
import uuid
from collections.abc import Callable
from types import ModuleType

import jax
import numpy as np

from jaxtune.envs.compiler.data import arrays, counterparts, math_functions, numpy_functions
from jaxtune.envs.compiler.data.operands import as_choice
from jaxtune.envs.compiler.plain import containers
from jaxtune.envs.compiler.plain.iterators import Suspended
from jaxtune.envs.compiler.plain.tables.table import AS_METHODS
from jaxtune.envs.compiler.python.constants import is_table, with_constants
from jaxtune.envs.compiler.python.effects import (
    has_an_effect,
    is_silent_logging,
    is_todays_date,
    library_of,
    only_computes,
)
from jaxtune.envs.compiler.python.table_calls import as_ours, is_ours
from jaxtune.envs.compiler.symbolic import heap, paths
from jaxtune.envs.compiler.symbolic.forms import options_of
from jaxtune.envs.compiler.symbolic.machine import machine, opaque, refusal
from jaxtune.envs.compiler.symbolic.values import Choice, Items, Ref, Value, is_array

_CLOCKS = (time.time, time.perf_counter, time.monotonic, time.process_time, time.time_ns)
_WITH_FUNCTIONS = ("map", "apply", "assign")
_OUTPUTS_IN_SCIPY = ("out", "output", "distances", "indices")
_MOST_CASES = 256
_MENDS = {
    "print": "Remove it, or print only under a flag that is off.",
    "open": "Read files in __init__, and write none in reset or step.",
    "sleep": "Remove it.",
}


def call(function: Callable[..., object], args: list[Value], kwargs: dict[str, Value]) -> Value:
    name = getattr(function, "__name__", type(function).__name__)
    owner = getattr(function, "__self__", None)
    if any(function is clock for clock in _CLOCKS) or is_todays_date(function, args):
        return opaque("reads a clock", "Count steps instead.")
    if any(function is unique for unique in (uuid.uuid4, uuid.uuid1, hash)):
        return opaque(f"uses {name}", "Count in an attribute.")
    if is_silent_logging(function):
        return None
    if isinstance(owner, logging.Logger) and name == "isEnabledFor":
        return with_constants(function, args, kwargs)
    if (
        is_table(owner)
        and name in _WITH_FUNCTIONS
        and any(map(has_an_effect, [*args, *kwargs.values()]))
    ):
        return _call_on_stand_in(owner, name, args, kwargs)
    if not only_computes(function) or kwargs.get("inplace"):
        raise refusal(f"calls {name}", _MENDS.get(name, ""))
    # What a generator expression does is done, even if the call's result is not compiled.
    args = [machine().call(list, x) if _is_an_iterator(x) else x for x in args]
    if any(map(has_an_effect, [*args, *kwargs.values()])):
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
    return state.call(state.attribute(as_ours(table), name), *args, **kwargs)


def _with_named_output(
    function: Callable[..., object], args: list[Value], kwargs: dict[str, Value]
) -> tuple[list[Value], dict[str, Value]]:
    """The same call, with any array that NumPy writes to given as `out`."""
    if (library := library_of(function).partition(".")[0]) not in ("numpy", "scipy"):
        return args, kwargs
    names = numpy_functions.parameters_of(function)
    given = dict(zip(names, args, strict=False)) | kwargs
    if library == "scipy":
        refuse_writes_by_scipy(function, args, kwargs)
    if "out" in names[: len(args)]:
        place = names.index("out")
        return args[:place], dict(zip(names[place:], args[place:], strict=False)) | kwargs
    if function is np.nan_to_num and given.get("copy", True) is not True:
        return args[:1], kwargs | {"copy": True, "out": given["x"]}
    if given.get("overwrite_input"):
        raise refusal("lets NumPy overwrite an array", "Leave overwrite_input out.")
    return args, kwargs


def refuse_writes_by_scipy(
    function: Callable[..., object], args: list[Value], kwargs: dict[str, Value]
) -> None:
    """Its compiled code may write to an array even if that is read-only."""
    given = dict(zip(numpy_functions.parameters_of(function), args, strict=False)) | kwargs
    outputs = [x for name in _OUTPUTS_IN_SCIPY for x in options_of(given.get(name))]
    if any(map(is_array, outputs)):
        raise refusal("has SciPy write to an array", "Assign its result instead.")
    for name, flag in given.items():
        if name.startswith("overwrite_") and flag:
            raise refusal("lets SciPy overwrite an array", f"Leave {name} out.")


def _is_an_iterator(value: Value) -> bool:
    is_kept = isinstance(value, Ref) and value.kind in (containers.Cursor, Suspended)
    return is_kept or isinstance(value, Items)


def _traced(function: Callable[..., object], args: list[Value], kwargs: dict[str, Value]) -> Value:
    owner, library = getattr(function, "__self__", None), library_of(function).partition(".")[0]
    if owner is math:
        return NotImplemented if kwargs else math_functions.call(function, args)
    if isinstance(owner, np.ufunc) and function.__name__ == "accumulate":
        return arrays.accumulate(owner, *args, **kwargs)
    if library == "scipy" and counterparts.in_jax(function):
        return arrays.call(function, args, kwargs)
    if library != "numpy" or not (owner is None or isinstance(owner, ModuleType)):
        return NotImplemented
    if isinstance(function, np.ufunc) or function.__name__ in AS_METHODS:  # which keep labels
        args = [*map(as_ours, args)]
    if any(map(is_ours, jax.tree.leaves([getattr(arg, "options", ()) for arg in args]))):
        return paths.each(lambda *options: call(function, [*options], kwargs), *args)
    if (table := next(filter(is_ours, args), None)) is not None:
        state = machine()
        return state.call(
            state.attribute(table, "through_numpy"), function, tuple(args), heap.new(dict, kwargs)
        )
    return arrays.call(function, args, kwargs)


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
