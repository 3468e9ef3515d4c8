"""Changing a DataFrame in place. From the first write on, it has `own_columns`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain.hooks import (
    expect,
    is_constant,
    native,
    recall,
    refuse,
)
from jaxtune.envs.compiler.plain.tables import cells
from jaxtune.envs.compiler.plain.tables.growing import is_new, with_one_more
from jaxtune.envs.compiler.plain.tables.rows import Rows
from jaxtune.envs.compiler.plain.tables.series import rows_labelled, values_for
from jaxtune.envs.compiler.plain.tables.table import (
    Table,
    are_numbers,
    has_labels,
    is_a_mask,
    is_by_label,
    is_in_pandas,
)

_MISFIT = "assigns values of another shape to a table"


@native
def names_at(columns: Any, key: Any, by_label: bool) -> Any:
    """One name, or a list of them."""
    import pandas as pd

    names = pd.Series(list(columns), columns, object)
    found = names.loc[key] if by_label else names.iloc[key]
    return list(found) if isinstance(found, pd.Series) else found


def _share(value: Any, names: list[Any], name: Any) -> Any:
    """What one of the columns gets of a `value` that is assigned to them all."""
    if isinstance(value, dict) or has_labels(value):
        expect(name in value, "assigns a row that lacks one of its table's columns")
        return value[name]
    is_listed = isinstance(value, list | tuple)
    if is_listed and not isinstance(value[0], list | tuple | np.ndarray):
        expect(len(value) == len(names), _MISFIT)
        return value[names.index(name)]
    if not is_listed and not isinstance(value, np.ndarray):
        return value
    matrix = np.asarray(value)
    expect(matrix.ndim > 0 and matrix.shape[-1] == len(names), _MISFIT)
    return matrix[names.index(name)] if matrix.ndim == 1 else matrix[:, names.index(name)]


class Written(Table):
    own_columns: Any
    real_table: Any
    computed_values: Any
    has_just_its_rows: bool

    def as_columns(self) -> dict[Any, Any]:
        """Its cells, from place 0 on."""
        return self.of_cells(
            list(self), lambda name: self[name].own_cells(), self.own_rows
        ).own_columns

    def take_place_of(self, other: Any) -> None:
        """As for ``inplace=True``."""
        recall(self.own_rows.room)
        self.hold_cells(other)

    def hold_cells(self, other: Any) -> None:
        cells.check_writable()
        self.own_columns, self.own_rows = other.as_columns(), other.own_rows.from_zero()
        self.real_table = self.computed_values = None
        self.is_own = self.has_just_its_rows = True

    def _take_over(self) -> None:
        if not self.has_just_its_rows:
            self.hold_cells(self)

    def _set_columns(self, names: list[Any], column: Callable[[Any], Any]) -> None:
        self.own_columns = (
            self.own_columns | self.of_cells(names, column, self.own_rows).own_columns
        )

    def operate_in_place(self, function: Callable[[Any, Any], Any], other: Any) -> Table:
        self.hold_cells(function(self, other)[list(self)])
        return self

    def set_attribute(self, name: str, value: Any) -> None:
        if name == "columns":
            self.hold_cells(self.rename(columns=dict(zip(self, value, strict=True))))
        elif name in self and not is_in_pandas("DataFrame", name):
            self[name] = value
        else:
            super().set_attribute(name, value)

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(key, slice) or (not cells.is_word(key) and is_a_mask(key)):
            if getattr(key, "ndim", 1) > 1:
                return self.take_place_of(self.mask(key, value))
            return self.set_located(key, not isinstance(key, slice) or is_by_label(key), value)
        self._take_over()
        is_many = has_labels(value) or isinstance(value, list | np.ndarray | range)
        if is_many and not self.own_columns and is_constant(len(self)) and not len(self):
            index = value.index if has_labels(value) else None
            self.own_rows = Rows.numbered(len(value)) if index is None else rows_labelled(index)
        elif is_many:
            expect(len(self) > 0 or len(value) == 0, "gives a table without rows a column")
        if isinstance(key, str | int | np.integer):
            return self._set_columns([key], lambda _: values_for(value, self.own_rows))
        names = list(key)
        if has_labels(value):
            expect(value.ndim == 2 and value.shape[1] == len(names), _MISFIT)
            value = dict(zip(names, [value[name] for name in value], strict=True))
        return self._set_columns(
            names, lambda x: values_for(_share(value, names, x), self.own_rows)
        )

    def __delitem__(self, name: Any) -> None:
        self.hold_cells(self.drop(columns=name))

    def _add_row(self, label: int, names: list[Any], value: Any) -> None:
        is_first = is_constant(len(self)) and not len(self)
        if is_first and isinstance(value, list | tuple) and are_numbers(value):
            value = np.array(value)

        def longer(name: Any) -> Any:
            entry = _share(value, names, name) if name in names else np.nan
            return cells.with_one_more(self.own_columns[name], entry)

        self._set_columns(list(self), longer)
        self.own_rows = with_one_more(self.own_rows, label)

    def set_located(self, key: Any, by_label: bool, value: Any) -> None:
        self._take_over()
        if by_label and getattr(self.own_rows.index, "nlevels", 1) > 1:
            refuse("writes to a table by labels with several levels")
        row_key, column_key = key if isinstance(key, tuple) else (key, slice(None))
        is_one = by_label and cells.is_word(column_key)
        found = column_key if is_one else names_at(self.columns, column_key, by_label)
        names = found if isinstance(found, list) else [found]
        if is_one and found not in self:
            if isinstance(row_key, slice) and row_key.start is None and row_key.stop is None:
                self[found] = value
                return
            self[found] = np.nan
        if by_label and is_new(self.own_rows, row_key):
            self._add_row(row_key, names, value)
            return
        places, rows = self._places_for(row_key, by_label)
        if has_labels(value):
            is_whole_row = rows is None and not isinstance(key, tuple)
            if not by_label and not is_whole_row:
                refuse("assigns a table to places", "Assign its values.")
            expect(value.ndim == (rows is not None) + isinstance(found, list), _MISFIT)
            value = value if by_label else np.asarray(value)

        def column(name: Any) -> Any:
            given = _share(value, names, name) if isinstance(found, list) else value
            if rows is not None and has_labels(given):
                given = self.wrapped(given).values_on(rows)
            return cells.written(self.own_columns[name], places, given)

        self._set_columns(names, column)
        recall(self.own_rows.room)
