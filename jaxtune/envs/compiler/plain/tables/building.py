"""pandas' functions that make tables of computed values."""

from collections import deque
from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain import times
from jaxtune.envs.compiler.plain.hooks import (
    attempted,
    expect,
    is_constant,
    native,
    unrolled,
    unsupported,
)
from jaxtune.envs.compiler.plain.tables import cells, moments
from jaxtune.envs.compiler.plain.tables.cases import for_each_form
from jaxtune.envs.compiler.plain.tables.frames import Frame
from jaxtune.envs.compiler.plain.tables.growing import Grown
from jaxtune.envs.compiler.plain.tables.indexes import first_label, index_of
from jaxtune.envs.compiler.plain.tables.records import Record
from jaxtune.envs.compiler.plain.tables.rows import ComputedIndex, Rows
from jaxtune.envs.compiler.plain.tables.series import Series, rows_labelled, values_for
from jaxtune.envs.compiler.plain.tables.table import Table, are_numbers, has_labels

wrapped = Frame.wrapped


def changeable(real: Any) -> Any:
    """A stand-in for a real table that will be written to."""
    cells.check_writable()
    table = wrapped(real).copy()
    table.hold_cells(table if table.ndim > 1 else table.own_cells())
    return table


def _is_listed(value: Any) -> bool:
    return isinstance(value, list | tuple | deque | range | np.ndarray) or hasattr(value, "to_list")


def new_series(data: Any, index: Any = None, dtype: Any = None, name: Any = None) -> Any:
    """As ``pd.Series``."""
    if isinstance(data, dict):
        values = list(data.values())
        if index is None and dtype is None and is_constant(list(data)) and not are_numbers(values):
            return Record(dict(data), name)
        data = new_series(values, list(data), dtype)
    if has_labels(data):
        series = wrapped(data).copy() if index is None else wrapped(data).reindex(index)
    else:
        count = len(data) if _is_listed(data) else 1
        rows = Rows.numbered(count) if index is None else rows_labelled(index)
        series = Series(values_for(data, rows), rows, is_own=True)
        if cells.is_pandas_2() and isinstance(data, np.ndarray):  # it shares the array's memory
            series.all_values = data
    series = series if dtype is None else series.astype(dtype)
    return series if name is None else series.rename(name)


def _rows_of_columns(data: dict[Any, Any]) -> Rows:
    """Those of the Series among them, or else as many as the first list has."""
    rows = None
    for column in unrolled(lambda x: wrapped(x).own_rows if has_labels(x) else None, data.values()):
        if rows is None:
            rows = None if column is None else column.from_zero()
        elif column is not None and (united := rows.united(column)) is not None:
            rows = united
        elif column is not None:
            rows.check_same(column)
    if rows is not None:
        return rows
    for column in data.values():
        if _is_listed(column):
            return Rows.numbered(len(column))
    return unsupported("makes a DataFrame of dicts or single values, without an index")


def _of_columns(data: dict[Any, Any], index: Any) -> Frame:
    rows = _rows_of_columns(data) if index is None else rows_labelled(index)
    return Frame.of_cells(list(data), lambda name: values_for(data[name], rows), rows)


def _or_nan(value: Any) -> Any:
    return np.nan if value is None else value


def _of_records(data: Any, rows: Rows, names: Any) -> Frame:
    """From a list of dicts, or of lists."""
    first = data[0]
    is_named = isinstance(first, dict)
    keys = list(first if is_named else getattr(first, "_fields", range(len(first))))
    expect(all(len(record) == len(keys) for record in data), "has rows of different lengths")
    if names is not None and not is_named and len(names) != len(keys):
        raise ValueError("the values and the columns differ in number")
    names = keys if names is None else list(names)

    def column(name: Any) -> Any:
        key = name if is_named else names.index(name)
        return cells.cells_of([_or_nan(record[key]) for record in data])

    return Frame.of_cells(names, column, rows)


def _of_matrix(matrix: Any, rows: Rows, names: Any) -> Frame:
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    names = index_of(range(matrix.shape[1]) if names is None else names)
    if matrix.ndim != 2 or len(names) != matrix.shape[1]:
        raise ValueError("the values and the columns differ in number")
    return Frame.of_matrix(matrix, rows, names)


def _of_rows(data: Any, rows: Rows, names: Any) -> Any:
    if len(rows) != len(data):
        raise ValueError("the values and the index differ in length")
    if isinstance(data, np.ndarray):  # before pandas 3, it shares the array's memory
        return _of_matrix(data if cells.is_pandas_2() else np.array(data), rows, names)
    if not len(data):
        return Frame.of_cells(list(() if names is None else names), _no_cells, Rows.numbered(0))
    if has_labels(data[0]):
        return unsupported("makes a DataFrame of a list of Series")
    if isinstance(data[0], dict | list | tuple | np.ndarray):
        return _of_records(data, rows, names)
    return _of_matrix(np.array(data), rows, names)


def _no_cells(name: Any) -> Any:
    return np.zeros(0, bool)


def new_frame(data: Any = None, index: Any = None, columns: Any = None, dtype: Any = None) -> Any:
    """As ``pd.DataFrame``."""
    if isinstance(data, dict) and columns is None:
        frame = _of_columns(data, index)
    elif isinstance(data, list | deque | np.ndarray):
        rows = Rows.numbered(len(data)) if index is None else rows_labelled(index)
        frame = _of_rows(list(data) if isinstance(data, deque) else data, rows, columns)
    elif index is None or isinstance(data, dict | tuple) or has_labels(data):
        return unsupported("makes a DataFrame in that way", "Give it a dict of columns.")
    else:
        rows, names = rows_labelled(index), list(() if columns is None else columns)
        frame = Frame.of_cells(names, lambda name: cells.repeated(_or_nan(data), len(rows)), rows)
    return frame if dtype is None else frame.astype(dtype)


@native
def _joined(indexes: list[Any]) -> Any:
    return indexes[0].append(indexes[1:])


def _stacked(parts: list[Any], column: Any) -> Any:
    joined = column(parts[0])
    for more in unrolled(column, parts[1:]):
        joined = cells.appended(joined, more)
    return joined


def _stacked_rows(parts: list[Any], ignore_index: bool) -> Rows:
    if ignore_index:
        return Grown(np.concatenate(unrolled(lambda part: np.zeros(len(part), bool), parts)))
    if all(part.own_rows.are_known() for part in parts):
        return Rows.of(_joined(unrolled(lambda part: part.index, parts)))
    rows = Rows.numbered(sum(len(part) for part in parts))
    labels = attempted(_stacked, parts, lambda part: wrapped(part.index).own_cells())
    return Rows.numbered(len(rows), ComputedIndex(Series(labels, rows)))


def _side_by_side(parts: list[Any]) -> Frame:
    columns = [
        x for part in parts for x in ([part] if part.ndim == 1 else map(part.__getitem__, part))
    ]
    named = dict(unrolled(lambda column: (column.name, column), columns))
    if len(named) < len(columns) or not all(
        parts[0].own_rows.united(x.own_rows) is None for x in parts
    ):
        return unsupported("puts tables side by side whose labels differ, or whose names do not")
    return _of_columns(named, None)


def concat(objs: Any, *, axis: Any = 0, ignore_index: bool = False) -> Any:
    """As ``pd.concat``."""
    is_sideways, is_named = axis in (1, "columns"), isinstance(objs, dict)
    if is_named and is_sideways and all(part.ndim == 1 for part in objs.values()):
        return _side_by_side(unrolled(lambda x: wrapped(objs[x]).rename(x), list(objs)))
    if is_named or (is_sideways and ignore_index):
        return unsupported("stacks tables in that way")
    parts = unrolled(wrapped, objs)
    return _side_by_side(parts) if is_sideways else _one_below_another(ignore_index, *parts)


@for_each_form
def _one_below_another(ignore_index: bool, *tables: Any) -> Any:
    parts, are_blank = list(tables), unrolled(lambda x: x.ndim > 1 and not len(x.columns), tables)
    for nth in range(len(parts) - 1, -1, -1):
        if are_blank[nth] and len(parts) > 1:
            expect(not len(parts.pop(nth)), "stacks tables whose columns differ")
    rows = _stacked_rows(parts, ignore_index)
    if all(part.ndim == 1 for part in parts):
        return Series(_stacked(parts, lambda part: part.own_cells()), rows, is_own=True)
    if any(part.ndim == 1 for part in parts):
        return unsupported("stacks a Series and a DataFrame")
    names = list(parts[0])
    if not all(sorted(part) == sorted(names) for part in parts):
        return unsupported("stacks tables whose columns differ")
    return Frame.of_cells(names, lambda x: _stacked(parts, lambda part: part[x].own_cells()), rows)


def date_range(start: Any = None, end: Any = None, periods: Any = None, freq: Any = "D") -> Any:
    """As ``pd.date_range``, with a number of `periods`."""
    step = times.micros_in_a_step(freq)
    if step is None or periods is None or (start is None) == (end is None):
        return unsupported("makes a range of computed dates in that way", "Give it periods.")
    steps = np.arange(periods) - (periods - 1 if start is None else 0)
    given = moments.timestamp(end if start is None else start)
    return Series(type(given)(given.micros + step * steps), Rows.numbered(periods), is_index=True)


def cut(x: Any, bins: Any, right: bool = True, labels: Any = None) -> Any:
    """As ``pd.cut``, for the numbers of the bins."""
    if labels is not False or not np.ndim(bins):
        return unsupported("cuts computed values into categories", "Pass edges, and labels=False.")
    edges, values = np.asarray(bins, float), np.asarray(x, float)
    places = np.searchsorted(edges, values, "left" if right else "right") - 1
    codes = cells.replaced(places, (places < 0) | (places >= len(edges) - 1), np.nan)
    return wrapped(x).with_values(codes) if has_labels(x) else codes


def is_missing(value: Any) -> Any:
    """As ``pd.isna``."""
    if isinstance(value, Table):
        return value.isna()
    if value is None or isinstance(value, str | times.Instant | times.Duration):
        return value is None
    return np.isnan(value) if np.ndim(value) else bool(np.isnan(value))


def is_there(value: Any) -> Any:
    """As ``pd.notna``."""
    missing = is_missing(value)
    return not missing if isinstance(missing, bool) else ~missing


@native
def _as_one(*tables: Any) -> Any:
    """Real tables of one form, stacked, with the start of each and what their labels count from."""
    import pandas as pd

    def form_of(table: Any) -> Any:
        return str(table.dtypes.to_dict() if table.ndim > 1 else (table.name, table.dtype))

    if not all(hasattr(x, "iloc") for x in tables) or len({*map(form_of, tables)}) > 1:
        return None
    whole, lengths = pd.concat(tables), np.array([*map(len, tables)])
    firsts = [first_label(table.index) for table in tables]
    if None in firsts and not whole.index.is_unique:
        return None
    starts = np.cumsum(lengths) - lengths
    return whole, starts, lengths, None if None in firsts else np.array(firsts)


def one_among(tables: tuple[Any, ...], nth: int) -> Any:
    """A stand-in for that one of some real tables. None unless they are alike."""
    if (found := _as_one(*tables)) is None:
        return None
    whole, starts, lengths, firsts = found
    start, room = int(starts[nth]), int(lengths.max())
    is_full = bool(lengths.min() == room)
    index, offset = (whole.index, start) if firsts is None else (None, _entry(firsts, nth))
    return wrapped(whole).with_rows(Rows(start, _entry(lengths, nth), room, index, offset, is_full))


@native
def _groups_in(groups: Any) -> dict[Any, Any]:
    return dict(list(groups))


def group_of(groups: Any, key: Any) -> Any:
    """As the `get_group` of real ones."""
    return _groups_in(groups)[key]


def _entry(numbers: Any, nth: int) -> int:
    """It is a constant if they are all the same."""
    return int(numbers[0] if numbers.min() == numbers.max() else numbers[nth])
