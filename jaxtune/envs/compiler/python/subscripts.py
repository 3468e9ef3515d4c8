"""Reading, writing and deleting ``value[key]``."""

import operator
from collections import Counter, deque
from dataclasses import dataclass

import numpy as np

from jaxtune.envs.compiler.data import arrays, dicts, indexing, lists, sequences
from jaxtune.envs.compiler.data.iteration import merged_container
from jaxtune.envs.compiler.data.logic import call_method, family_of, usable
from jaxtune.envs.compiler.data.operands import is_sequence
from jaxtune.envs.compiler.data.places import place_in
from jaxtune.envs.compiler.plain import numerics
from jaxtune.envs.compiler.plain.tables.table import Indexer
from jaxtune.envs.compiler.python import constants, libraries, table_changes
from jaxtune.envs.compiler.python.operators import has_own, like
from jaxtune.envs.compiler.python.table_calls import as_ours, is_ours
from jaxtune.envs.compiler.symbolic import aliasing, bounds, heap, paths
from jaxtune.envs.compiler.symbolic.forms import options_of
from jaxtune.envs.compiler.symbolic.machine import machine, refusal
from jaxtune.envs.compiler.symbolic.values import (
    PYTHON_NUMBERS,
    Choice,
    Opaque,
    Ref,
    Tensor,
    Value,
    is_array,
)


@dataclass(frozen=True, eq=False)
class Locator:
    """A real table's `loc`, `iloc`, `at` or `iat`."""

    table: object
    name: str


def _located(table: object, name: str, key: object) -> object:
    return getattr(table, name)[key]


def get(value: Value, key: Value) -> Value:
    value = merged_container(value)
    if spoilt := [x for x in _parts(key) if isinstance(x, Opaque)]:
        return dicts.get_item(value, spoilt[0]) if dicts.is_dict(value) else spoilt[0]
    if _are_tables(options_of(value)):
        return _from_table(value, key)
    return paths.each(lambda option: _get(option, key), value)


def _as_tuple(key: Value) -> tuple[Value, ...]:
    return key if isinstance(key, tuple) else (key,)


def _parts(key: Value) -> list[Value]:
    parts = _as_tuple(key)
    return [y for x in parts for y in ((x.start, x.stop) if isinstance(x, slice) else [x])]


def _get(value: Value, key: Value) -> Value:
    if is_array(value) and _is_mixed(key):
        return paths.each(lambda key: indexing.get(value, key), key)
    if is_array(value):
        return indexing.get(value, key)
    if _table_behind(value) is not None:
        return table_changes.attempted(machine().attribute(value, "__getitem__"), key)
    if has_own(value, "getitem"):
        return call_method(value, "__getitem__", key)
    if dicts.is_dict(value):
        return dicts.get_item(value, key)
    if isinstance(value, range) and not isinstance(key, slice):
        return bounds.plus(value.start, bounds.times(place_in(key, len(value)), value.step))
    if is_sequence(value) and not isinstance(value, range):
        if isinstance(content := sequences.content_of(value), Opaque):
            return content
        if isinstance(key, slice):
            paths.require(family_of(value) is not deque, TypeError("a deque cannot be sliced"))
            return like(value, sequences.sliced(content, key))
        place = place_in(key, sequences.size_of(content), "list index out of range")
        return sequences.item_at(content, place)
    if _are_tables((value,)):
        return _from_table(value, key)
    if isinstance(value, Tensor | Ref):
        if isinstance(value, Tensor) and (key == () or not value.kinds & PYTHON_NUMBERS):
            return value if key == () else indexing.get(arrays.array(value), key)
        paths.throw(TypeError("it is not subscriptable"))
    if value is np.r_ and not any(isinstance(x, slice | str) for x in _as_tuple(key)):
        return machine().call(numerics.joined, *_as_tuple(key))
    if value is np.c_ and not any(isinstance(x, slice | str) for x in _as_tuple(key)):
        return machine().call(numerics.as_columns, *_as_tuple(key))
    if isinstance(value, str | bytes) and isinstance(key, Tensor):
        return _get(tuple(value), key)
    return libraries.by_cases(operator.getitem, [value, key], {})


def _is_mixed(key: Value) -> bool:
    """A choice of indices that are not all numbers, such as None or a pair."""
    return isinstance(key, Choice) and any(isinstance(x, tuple | slice) for x in key.options)


def _table_behind(value: Value) -> Value:
    """For a stand-in for a table, or for its `loc`. Otherwise None."""
    if getattr(value, "kind", None) is Indexer:
        return machine().attribute(value, "table")
    return value if is_ours(value) else None


def _are_tables(values: tuple[Value, ...]) -> bool:
    """Whether they are real ones, or else the same Locator of each."""
    names = {x.name if isinstance(x, Locator) else None for x in values}
    return len(names) == 1 and (None not in names or all(map(constants.is_table, values)))


def _from_table(value: Value, key: Value) -> Value:
    """From a real one, or from a choice of them."""
    if isinstance(key, Choice) and all(map(constants.is_constant, key.options)):
        return paths.each(lambda option: _from_table(value, option), key)
    first = options_of(value)[0]
    name = first.name if isinstance(first, Locator) else None
    table = paths.each(lambda locator: locator.table, value) if name else value
    if constants.is_constant(key):
        function, args = (_located, [name, key]) if name else (operator.getitem, [key])
        return paths.each(lambda real: constants.with_constants(function, [real, *args], {}), table)
    return get(machine().attribute(as_ours(table), name) if name else as_ours(table), key)


def put(value: Value, key: Value, item: Value) -> None:
    _before_writing(value)

    def in_option(value: Value) -> None:
        if is_array(value):
            spoilt = [x for x in _parts(key) if isinstance(x, Opaque)]
            if spoilt:
                aliasing.write(value, spoilt[0])
            elif _is_mixed(key):
                paths.each(lambda key: indexing.put(value, key, item), key)
            else:
                indexing.put(value, key, item)
        elif (table := _table_behind(value)) is not None:
            table_changes.write(table, machine().attribute(value, "__setitem__"), key, item)
        elif has_own(value, "setitem"):
            call_method(value, "__setitem__", key, item)
        elif dicts.is_dict(value):
            dicts.set_item(value, key, item)
        elif not _is_list(value):
            _refuse_writing(value)
        elif isinstance(key, slice):
            lists.set_slice(value, key, item)
        elif not isinstance(content := heap.read(value), Opaque):
            aliasing.write(value, sequences.with_item(content, key, item))

    paths.each(in_option, usable(value))


def _before_writing(value: Value) -> None:
    owners = [x.table if isinstance(x, Locator) else x for x in options_of(value)]
    table_changes.start_again_if_real(owners)


def delete(value: Value, key: Value) -> None:
    _before_writing(value)

    def in_option(value: Value) -> None:
        if isinstance(value, Ref) and value.kind is Counter:
            dicts.pop(value, key, None)
        elif has_own(value, "delitem"):
            call_method(value, "__delitem__", key)
        elif dicts.is_dict(value):
            dicts.pop(value, key)
        elif not _is_list(value):
            _refuse_writing(value)
        elif isinstance(key, slice):
            lists.set_slice(value, key, ())
        else:
            lists.pop(value, key)

    paths.each(in_option, usable(value))


def _is_list(value: Value) -> bool:
    return isinstance(value, Ref) and is_sequence(value) and value.kind is not tuple


def _refuse_writing(value: Value) -> None:
    if value is None or isinstance(value, tuple | str | Tensor | int | float | np.generic):
        paths.throw(TypeError("it does not support item assignment"))
    raise refusal("writes to a table", "Keep what changes in a NumPy array or a list.")
