"""One row of a DataFrame, whose entries may be of any kinds."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain.hooks import (
    attempted,
    is_constant,
    native,
    refuse,
    unrolled,
    unsupported,
)
from jaxtune.envs.compiler.plain.tables import cells
from jaxtune.envs.compiler.plain.tables.indexes import index_of, values_of
from jaxtune.envs.compiler.plain.tables.rows import Rows
from jaxtune.envs.compiler.plain.tables.series import Series, labels_of
from jaxtune.envs.compiler.plain.tables.table import (
    Table,
    are_numbers,
    as_python,
    is_a_number,
    is_in_pandas,
)

_TAKEN = "writes to a row that was taken from a table", "Call its copy() first."


@native
def columns_at(table: Any, key: Any, by_label: bool) -> Any:
    return table.loc[:, key] if by_label else table.iloc[:, key]


@native
def matrix_of(table: Any) -> Any:
    """Numbers and flags beside one another would be objects, which a program then converts."""
    are_numbers = all(dtype.kind in "biuf" for dtype in table.dtypes)
    matrix = table.to_numpy()
    return matrix.astype(float) if are_numbers and matrix.dtype == object else matrix


class Record(Series):
    """It has `own_entries` by their labels. An entry that is not compiled spoils no other."""

    def __init__(self, own_entries: dict[Any, Any], own_name: Any = None) -> None:
        self.own_entries, self.own_name = own_entries, own_name

    @property
    def own_rows(self) -> Rows:  # type: ignore[override]
        return Rows.of(index_of(list(self.own_entries)))

    @property
    def all_values(self) -> Any:
        entries = list(self.own_entries.values())
        if not all(unrolled(is_a_number, entries)):
            return unsupported("takes a whole row that has words or dates", "Name its columns.")
        return np.array(entries)

    def copy(self, deep: bool = True) -> "Record":
        return Record(self.own_entries, self.own_name)

    def located(self, key: Any, by_label: bool) -> Any:
        if by_label and cells.is_word(key):
            return self.own_entries[key]
        if by_label and isinstance(key, list) and len(key) and cells.is_word(key[0]):
            entries = unrolled(lambda name: (name, self.own_entries[name]), key)
            return Record(dict(entries), self.own_name)
        return super().located(key, by_label)

    def set_located(self, key: Any, by_label: bool, value: Any) -> None:
        cells.check_writable()
        if not by_label or not cells.is_word(key) or isinstance(value, list | np.ndarray | Table):
            refuse("writes to several entries of a row")
        if are_numbers(list(self.own_entries.values())):
            value = cells.written(self.all_values, 0, value)[0]
        self.own_entries = self.own_entries | {key: value}

    def operate_in_place(self, function: Callable[[Any, Any], Any], other: Any) -> Series:
        self.take_place_of(self.with_values(self.own_values).operate_in_place(function, other))
        return self

    def take_place_of(self, other: Series) -> None:
        cells.check_writable()
        self.own_entries = dict(zip(other.index, other.own_values, strict=True))

    def to_dict(self) -> dict[Any, Any]:
        entries = self.own_entries
        return dict(unrolled(lambda x: (x, attempted(as_python, entries[x])), list(entries)))


class Row(Series):
    """That one of the `outer_rows` of a `real_table`."""

    def __init__(self, real_table: Any, outer_rows: Rows, row_position: int) -> None:
        self.real_table, self.outer_rows, self.row_position = real_table, outer_rows, row_position
        self.row_place, self.own_rows = outer_rows.place(row_position), Rows.of(real_table.columns)

    @property
    def name(self) -> Any:
        return labels_of(self.outer_rows)[self.row_position]

    @property
    def all_values(self) -> Any:
        matrix = matrix_of(self.real_table)
        if matrix.dtype.kind not in "biuf":
            return unsupported("takes a whole row that has words or dates", "Name its columns.")
        return matrix[self.row_place]

    def __getattr__(self, name: str) -> Any:
        if name in self and not is_in_pandas("Series", name):
            return self[name]
        return Table.__getattr__(self, name)

    def located(self, key: Any, by_label: bool) -> Any:
        if isinstance(key, Table) or not (is_constant(key) or cells.is_word(key)):
            return super().located(key, by_label)
        part = columns_at(self.real_table, key, by_label)
        if part.ndim > 1:
            return Row(part, self.outer_rows, self.row_position)
        return cells.entry_at(values_of(part), self.row_place)

    def copy(self, deep: bool = True) -> Record:
        return Record(dict(unrolled(lambda x: (x, self[x]), self.real_table.columns)), self.name)

    def set_located(self, key: Any, by_label: bool, value: Any) -> None:
        refuse(*_TAKEN)

    def hold_cells(self, values: Any) -> None:
        refuse(*_TAKEN)

    def drop(self, labels: Any) -> "Row":
        return Row(self.real_table.drop(columns=labels), self.outer_rows, self.row_position)

    def to_dict(self) -> dict[Any, Any]:
        return self.copy().to_dict()
