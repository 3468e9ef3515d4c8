"""Making pandas' tables of computed values."""

from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain.hooks import attempted, expect, native, unrolled, unsupported
from jaxtune.envs.compiler.plain.tables import cells
from jaxtune.envs.compiler.plain.tables.frames import Frame, frame_of, wrapped
from jaxtune.envs.compiler.plain.tables.rows import ComputedIndex, Grown, Rows
from jaxtune.envs.compiler.plain.tables.series import Record, Series, rows_labelled, values_for
from jaxtune.envs.compiler.plain.tables.table import has_labels


def _is_labelled(value: Any) -> bool:
    return has_labels(value) and not getattr(value, "is_index", False)


def new_series(data: Any, index: Any = None, dtype: Any = None, name: Any = None) -> Any:
    """As ``pd.Series``."""
    if isinstance(data, dict):
        if index is None and dtype is None and not _are_numbers(list(data.values())):
            return Record(dict(data))
        data = new_series(list(data.values()), list(data), dtype)
    if _is_labelled(data):
        series = wrapped(data).copy() if index is None else wrapped(data).reindex(index)
    elif index is None:
        values = cells.cells_of(data if np.ndim(data) else [data])
        series = Series(values, Rows.numbered(len(data) if np.ndim(data) else 1), is_own=True)
    else:
        rows = rows_labelled(index)
        series = Series(values_for(data, rows), rows, is_own=True)
    return series if dtype is None else series.astype(dtype)


def _are_numbers(items: list[Any]) -> bool:
    """Beside numbers, flags would stay flags."""
    kinds = unrolled(lambda x: (cells.is_word(x), isinstance(x, bool | np.bool_)), items)
    return not any(is_word for is_word, _ in kinds) and len({flag for _, flag in kinds}) <= 1


def _rows_of_columns(data: dict[Any, Any]) -> Rows:
    """Those of a Series among them, or else as many as the first list has."""
    columns, rows = list(data.values()), None
    for is_labelled, column in zip(unrolled(_is_labelled, columns), columns, strict=True):
        if is_labelled and rows is None:
            rows = wrapped(column).own_rows.from_zero()
        elif is_labelled and rows is not None:
            rows.check_same(wrapped(column).own_rows)
    if rows is not None:
        return rows
    for column in columns:
        if isinstance(column, list | tuple | range | np.ndarray) or hasattr(column, "to_numpy"):
            return Rows.numbered(len(column))
    return unsupported("makes a DataFrame of dicts or single values, without an index")


def _of_columns(data: dict[Any, Any], index: Any) -> Frame:
    rows = _rows_of_columns(data) if index is None else rows_labelled(index)
    return frame_of(list(data), lambda name: values_for(data[name], rows), rows)


def _of_records(data: Any, rows: Rows, names: Any) -> Frame:
    """From a list of dicts, or of lists."""
    is_named = isinstance(data[0], dict)
    keys = list(data[0]) if is_named else list(range(len(data[0])))
    expect(all(len(record) == len(keys) for record in data), "has rows of different lengths")
    if names is not None and not is_named and len(names) != len(keys):
        raise ValueError("the values and the columns differ in number")
    names = keys if names is None else list(names)

    def column(name: Any) -> Any:
        key = name if is_named else names.index(name)
        return cells.cells_of([record[key] for record in data])

    return frame_of(names, column, rows)


def _of_matrix(matrix: Any, rows: Rows, names: Any) -> Frame:
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    names = list(range(matrix.shape[1]) if names is None else names)
    if matrix.ndim != 2 or len(names) != matrix.shape[1]:
        raise ValueError("the values and the columns differ in number")
    return frame_of(names, lambda name: np.array(matrix[:, names.index(name)]), rows)


def new_frame(data: Any = None, index: Any = None, columns: Any = None, dtype: Any = None) -> Any:
    """As ``pd.DataFrame``."""
    if isinstance(data, dict) and columns is None:
        frame = _of_columns(data, index)
    elif isinstance(data, list | np.ndarray):
        rows = Rows.numbered(len(data)) if index is None else rows_labelled(index)
        if len(rows) != len(data):
            raise ValueError("the values and the index differ in length")
        if isinstance(data, list):
            expect(len(data) > 0, "makes a DataFrame of an empty list")
        if isinstance(data, list) and has_labels(data[0]):
            return unsupported("makes a DataFrame of a list of Series")
        if isinstance(data, list) and isinstance(data[0], dict | list | tuple | np.ndarray):
            frame = _of_records(data, rows, columns)
        else:
            frame = _of_matrix(np.array(data), rows, columns)
    elif index is None or columns is None or isinstance(data, dict | tuple) or has_labels(data):
        return unsupported("makes a DataFrame in that way", "Give it a dict of columns.")
    else:
        rows, value = rows_labelled(index), np.nan if data is None else data
        frame = frame_of(list(columns), lambda name: cells.repeated(value, len(rows)), rows)
    return frame if dtype is None else frame.astype(dtype)


@native
def _joined(indexes: list[Any]) -> Any:
    return indexes[0].append(indexes[1:])


def _stacked_rows(parts: list[Any], ignore_index: bool) -> Rows:
    if ignore_index:
        return Grown(np.concatenate([np.zeros(len(part), bool) for part in parts]))
    if all(part.own_rows.are_known() for part in parts):
        return Rows.of(_joined(unrolled(lambda part: part.index, parts)))
    rows = Rows.numbered(sum(len(part) for part in parts))
    return Rows(0, rows.length, rows.room, ComputedIndex(), 0)


def _stacked(parts: list[Any], column: Any) -> Any:
    joined = column(parts[0])
    for more in unrolled(column, parts[1:]):
        joined = cells.appended(joined, more)
    return joined


def _column_or_gaps(part: Frame, name: Any) -> Any:
    if name not in part:
        expect(part.empty, "stacks tables whose columns differ")
        return cells.no_cells()
    return attempted(lambda: part[name].own_cells())


def _side_by_side(parts: list[Any]) -> Frame:
    if any(part.ndim == 1 for part in parts):
        return unsupported("puts computed Series side by side", "Use pd.DataFrame of a dict.")
    rows, columns = parts[0].own_rows.from_zero(), dict[Any, Any]()
    for part in parts:
        rows.check_same(part.own_rows)
        expect(not any(name in columns for name in part), "has two columns of one name")
        columns = columns | part.as_columns()
    return Frame(None, rows, own_columns=columns)


def concat(objs: Any, *, axis: Any = 0, ignore_index: bool = False, sort: bool = False) -> Any:
    """As ``pd.concat``."""
    is_sideways = axis in (1, "columns")
    if sort or (is_sideways and ignore_index) or (isinstance(objs, dict) and not is_sideways):
        return unsupported("stacks tables in that way")
    if isinstance(objs, dict):
        are_series = all(part.ndim == 1 for part in objs.values())
        return _of_columns(objs, None) if are_series else unsupported("stacks tables in that way")
    parts = unrolled(wrapped, objs)
    if is_sideways:
        return _side_by_side(parts)
    rows = _stacked_rows(parts, ignore_index)
    if all(part.ndim == 1 for part in parts):
        return Series(_stacked(parts, lambda part: part.own_cells()), rows, is_own=True)
    if any(part.ndim == 1 for part in parts):
        return unsupported("stacks a Series and a DataFrame")
    names = list(parts[-1])
    for part in parts:
        expect(not len(part.columns) or list(part) == names, "stacks tables whose columns differ")
    return frame_of(names, lambda x: _stacked(parts, lambda part: _column_or_gaps(part, x)), rows)
