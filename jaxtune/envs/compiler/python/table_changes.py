"""Changing a real pandas table.

A real table is a constant until something writes to it. Tracing then starts again, with a
stand-in wherever that table came from.
"""

from collections.abc import Iterable
from typing import NoReturn

import numpy as np

from jaxtune.envs.compiler.plain.tables import building, cells
from jaxtune.envs.compiler.python import constants
from jaxtune.envs.compiler.refusal import Refusal
from jaxtune.envs.compiler.symbolic import aliasing, heap, paths
from jaxtune.envs.compiler.symbolic.machine import Machine, machine, opaque, refusal
from jaxtune.envs.compiler.symbolic.values import Opaque, Value, is_array

_PROBLEM = "changes a pandas table in a way that is not compiled"
_MEND = "Keep what changes in a NumPy array."
_MOST_RESTARTS = 16
_LENT = -1  # in place of the shape of the array that a view is of


class TableChanged(Refusal):
    """Tracing must start again."""


def machine_after(change: TableChanged, state: Machine) -> Machine:
    """For the next try. Calls must give the same tables as before."""
    if state.restarts == _MOST_RESTARTS:
        raise change
    return Machine(
        state.call,
        state.attribute,
        remembered=state.remembered,
        changed_tables=state.changed_tables,
        restarts=state.restarts + 1,
    )


def start_again_if_real(values: Iterable[Value]) -> None:
    """For values that are about to be written to."""
    tables = [x for x in values if constants.is_table(x)]
    if tables:
        _start_again(tables)


def _start_again(tables: list[Value]) -> NoReturn:
    state = machine()
    made = {id(x[0]) for x in state.remembered.values() if type(x) is tuple and x}
    for table in tables:
        if id(table) in state.changed_tables or not hasattr(table, "iloc"):
            raise refusal(_PROBLEM, _MEND)
    for table in tables:
        stand_in = None if id(table) in made else _stand_in_for(table)
        state.changed_tables[id(table)] = table, stand_in
    raise TableChanged(_PROBLEM, _MEND, state.line)


def _stand_in_for(table: Value) -> object:
    """For one that was there before tracing."""
    columns = [table] if table.ndim == 1 else [column for _, column in table.items()]
    arrays = [x.original for x in machine().refs.values() if isinstance(x.original, np.ndarray)]
    if any(np.may_share_memory(x, column.to_numpy()) for x in arrays for column in columns):
        raise refusal("changes a table whose values are also kept as an array", "Keep a copy.")
    try:
        return building.changeable(table)
    except NotImplementedError as error:
        raise refusal(str(error), _MEND) from error


def attempted(function: Value, *args: Value, **kwargs: Value) -> Value:
    """For a function that changes nothing. If it is refused, only its result is."""
    state, start = machine(), paths.here()
    exits, failures = len(state.flow.exits), len(state.flow.failures)
    try:
        return state.call(function, *args, **kwargs)
    except TableChanged:
        raise
    except Refusal as reason:
        del state.flow.exits[exits:], state.flow.failures[failures:]
        paths.resume(start)
        return Opaque(reason)


def write(table: Value, method: Value, *args: Value) -> None:
    """If the write is refused, only what later reads the table is."""
    machine().call(cells.check_writable)
    if isinstance(result := attempted(method, *args), Opaque):
        recall(None)
        paths.each(lambda x: aliasing.write(x, dict.fromkeys(heap.read(x), result)), table)


def lent(values: Value, room: Value) -> Value:
    """A copy that stands for a table's own memory."""

    def of_option(array: Value) -> Value:
        if not is_array(array):
            return array
        copy = heap.new(np.ndarray, heap.read(array))
        copy.view_of = _LENT, room if isinstance(room, int) else _LENT
        copy.is_read_only = True
        return copy

    return paths.each(of_option, values)


def recall(room: Value) -> None:
    """What was lent may or may not see a write, as pandas may or may not copy first."""
    spoilt = opaque("changes a table whose values were kept, and are read later", "Copy them.")

    def is_lent(view_of: tuple[int, ...] | None) -> bool:
        if not view_of or view_of[0] != _LENT:
            return False
        return not isinstance(room, int) or view_of[1] in (room, _LENT)

    aliasing.spoil_views(is_lent, spoilt)
