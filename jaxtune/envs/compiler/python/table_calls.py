"""Calling the methods of pandas' tables, so that one which only feeds a log does no harm."""

import ast
import inspect
from datetime import datetime
from functools import cache

import numpy as np

from jaxtune.envs.compiler.data.logic import call_method
from jaxtune.envs.compiler.plain import times
from jaxtune.envs.compiler.plain.tables import building
from jaxtune.envs.compiler.plain.tables.groups import Groups
from jaxtune.envs.compiler.plain.tables.moments import Moment
from jaxtune.envs.compiler.plain.tables.table import Table
from jaxtune.envs.compiler.python import effects, table_changes
from jaxtune.envs.compiler.python.constants import is_constant, is_table, with_constants
from jaxtune.envs.compiler.symbolic import bounds, paths
from jaxtune.envs.compiler.symbolic.forms import options_of
from jaxtune.envs.compiler.symbolic.machine import machine, opaque
from jaxtune.envs.compiler.symbolic.values import Choice, Closure, Opaque, Ref, Value

_ALSO_CHANGING = ("pipe", "add", "append", "sort", "subtract", "truncate")  # in other classes


def is_ours(value: Value) -> bool:
    """A stand-in for a table."""
    return isinstance(value, Ref) and issubclass(value.kind, Table)


def as_ours(value: Value) -> Value:
    """A stand-in for a real table, or one for a choice of them. Anything else stays as it is.

    It is only for reading.
    """
    state, options = machine(), options_of(value)
    if not all(map(is_table, options)):
        return value
    if isinstance(value, Choice):
        nth = bounds.integer(value.tag.astype(np.int64), 0, len(options) - 1)
        if (one := state.call(building.one_among, options, nth)) is not None:
            return one
    return paths.each(lambda table: state.call(building.wrapped, table), value)


def owner_of(method: Value) -> Value:
    return getattr(method, "owner", getattr(method, "__self__", None))


def call(name: str, method: Value, args: tuple[Value, ...], kwargs: dict[str, Value]) -> Value:
    """Any attribute of that `name`, which may be a table's method."""
    state, owners = machine(), [*map(owner_of, options_of(method))]
    are_real, is_inplace = all(map(is_table, owners)), kwargs.get("inplace")
    if is_inplace is True and (are_real or all(map(is_ours, owners))):
        table_changes.start_again_if_real(owners)
        result = state.call(method, *args, **{x: y for x, y in kwargs.items() if x != "inplace"})
        call_method(paths.each(owner_of, method), "take_place_of", result)
        return opaque("uses the result of a call with inplace=True")
    if are_real and name == "sample" and type(kwargs.get("random_state")) is int:
        if is_constant((args, *kwargs.values())):
            return paths.each(lambda option: with_constants(option, [*args], kwargs), method)
    elif are_real and name == "sample":
        return state.call(
            state.attribute(as_ours(paths.each(owner_of, method)), name), *args, **kwargs
        )
    if name == "get_group" and not kwargs and _is_of_pandas(owners[0]) and not is_constant(args):
        return paths.each(lambda x: state.call(building.group_of, owner_of(x), *args), method)
    spoilt = [option for option in options_of(method) if isinstance(option, Opaque)]
    is_a_table = are_real or all(map(_stands_in, owners))
    if not (spoilt or is_a_table) or is_inplace or not _only_computes(name, args, kwargs):
        return state.call(method, *args, **kwargs)
    if spoilt:
        return state.call(method) if _may_be_the_users(name) else spoilt[0]
    is_copied = name == "copy" and isinstance(method, Choice)  # so it will be written to
    if are_real and (is_copied or not is_constant((args, *kwargs.values()))):
        method = state.attribute(as_ours(paths.each(owner_of, method)), name)
    return table_changes.attempted(method, *args, **kwargs)


def _is_of_pandas(value: Value) -> bool:
    return type(value).__module__.startswith("pandas")


def _stands_in(value: Value) -> bool:
    return is_ours(value) or getattr(value, "kind", None) is Groups or times.is_time(value)


def _only_computes(name: str, args: tuple[Value, ...], kwargs: dict[str, Value]) -> bool:
    given = [x for x in (*args, *kwargs.values()) if not _is_a_formula(x)]
    return (
        name in _computing_names()
        and "out" not in kwargs
        and not any(map(effects.has_an_effect, given))
    )


def _is_a_formula(value: Value) -> bool:
    """Whether it is a lambda that calls only such methods."""
    if not isinstance(value, Closure) or not isinstance(value.node, ast.Lambda):
        return False
    called = [x.func for x in ast.walk(value.node) if isinstance(x, ast.Call)]
    names = [getattr(function, "attr", "") for function in called]
    return all(x in _computing_names() and not _may_be_the_users(x) for x in names)


@cache
def _computing_names() -> frozenset[str]:
    """Those of pandas' methods that change nothing."""
    import pandas as pd

    table = pd.DataFrame({"a": pd.to_datetime([0])})
    examples = table, table.a, table.a.dt, table.index, table.a[0], table.groupby("a")
    names = {x for example in (*examples, pd.Timedelta(0), "") for x in dir(type(example))}
    changing = effects.WITH_AN_EFFECT - {"count"} | {*_ALSO_CHANGING}
    is_written = {x for x in names if x.startswith("to_")} - {*effects.CONVERSIONS}
    return frozenset(x for x in names - changing - is_written if not x.startswith("_"))


def _may_be_the_users(name: str) -> bool:
    """Whether a value that is not compiled could have a method of that name with an effect."""
    state = machine()
    refs = [*state.refs.values(), *state.flow.heap]
    layouts = [getattr(content, "layout", None) for content in state.flow.heap.values()]
    kinds = {x.kind for x in refs} | {box.kind for x in layouts if x for box in x.boxes()}
    others = (kind for kind in kinds if not kind.__module__.startswith(building.__package__))
    return any(inspect.isfunction(getattr(kind, name, None)) for kind in others)


def real_kind_of(value: Value) -> type | None:
    """The class that it stands in for, if any."""
    if is_ours(value):
        import pandas as pd

        return getattr(pd, machine().attribute(value, "kind_in_pandas"))
    return (
        datetime if getattr(value, "kind", None) is Moment else times.STANDING_FOR.get(type(value))
    )
