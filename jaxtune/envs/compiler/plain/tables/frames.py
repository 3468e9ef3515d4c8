"""A pandas DataFrame at computed rows, or of computed values."""

import operator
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
from jaxtune.envs.compiler.plain.tables.cases import for_each_form
from jaxtune.envs.compiler.plain.tables.indexes import index_of, values_of
from jaxtune.envs.compiler.plain.tables.moments import COMPARISONS
from jaxtune.envs.compiler.plain.tables.records import Record, Row, columns_at, matrix_of
from jaxtune.envs.compiler.plain.tables.reshaping import Reshaped
from jaxtune.envs.compiler.plain.tables.rows import Rows
from jaxtune.envs.compiler.plain.tables.series import Series, labels_of
from jaxtune.envs.compiler.plain.tables.table import Table, is_a_mask, is_by_label, is_in_pandas
from jaxtune.envs.compiler.plain.tables.writing import Written, names_at

_COLUMNS_DIFFER = "combines tables whose columns differ"
_AS_OPERATORS = (np.add, np.subtract, np.multiply, np.divide, np.power, np.floor_divide, np.mod)


@native
def _as_rows(table: Any) -> Any:
    """In the type that all of a row's numbers are given."""
    dtype = table.iloc[:1].to_numpy().dtype
    return table.astype(dtype) if dtype.kind in "iuf" and len({*table.dtypes}) > 1 else table


@native
def _row_type(*dtypes: Any) -> Any:
    """That which a row's numbers are all given. None if each keeps its own."""
    are_numbers = all(dtype is not None and dtype.kind in "iuf" for dtype in dtypes)
    return np.result_type(*dtypes) if are_numbers and dtypes else None


@native
def _only_type(table: Any) -> Any:
    dtypes = {*table.dtypes}
    is_one = len(dtypes) == 1 and all(isinstance(x, np.dtype) and x.kind in "biuf" for x in dtypes)
    return dtypes.pop() if is_one else None


@native
def _blank(columns: Any) -> Any:
    """A table with those columns, whose one row has their places."""
    import pandas as pd

    return pd.DataFrame([range(len(columns))], columns=columns)


def _type_of(column: Any) -> Any:
    return column.dtype if cells.is_numeric(column) else None


class Frame(Reshaped, Written):
    """`own_rows` of a `real_table`, of `computed_values` under its columns, or of `own_columns`.

    `computed_values` are a matrix of one type. `own_columns` are cells by their names.
    """

    ndim = 2

    def __init__(
        self, real_table: Any, own_rows: Rows, computed_values: Any = None, own_columns: Any = None
    ) -> None:
        self.real_table, self.own_rows = real_table, own_rows
        self.computed_values, self.own_columns = computed_values, own_columns
        self.is_own = computed_values is not None or own_columns is not None
        self.has_just_its_rows = False  # in `own_columns`, as once it has been written to

    @staticmethod
    @for_each_form
    def wrapped(real: Any) -> Any:
        """A real DataFrame, Series or Index as one of these."""
        if isinstance(real, Table) or real.ndim == 1:
            return Series.wrapped(real)
        return Frame(real, Rows.of(real.index))

    @staticmethod
    def of_cells(names: list[Any], column: Callable[[Any], Any], rows: Rows) -> "Frame":
        """If the cells for some name are not compiled, the others still are."""
        pairs = unrolled(lambda name: (name, attempted(column, name)), names)
        columns = dict(pairs)
        if len(columns) < len(pairs):
            refuse("has two columns of one name")
        return Frame(None, rows, own_columns=columns)

    @staticmethod
    def of_matrix(values: Any, rows: Rows, columns: Any) -> "Frame":
        return Frame(_blank(columns), rows, values)

    @property
    def columns(self) -> Any:
        if self.own_columns is None:
            return self.real_table.columns
        return index_of(list(self.own_columns))

    @property
    def index(self) -> Any:
        return labels_of(self.own_rows)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), len(self.columns)

    @property
    def own_values(self) -> Any:
        if self.own_columns is not None:
            columns = unrolled(lambda name: self[name].own_values, list(self))
            return np.column_stack(columns) if columns else np.zeros((len(self), 0))
        computed = self.computed_values
        return self.own_rows.of_data(matrix_of(self.real_table) if computed is None else computed)

    @property
    def values(self) -> Any:
        """Only columns of one type can share their memory with it."""
        return np.array(self.own_values) if self.common_type() is None else super().values

    def common_type(self) -> Any:
        """That of all its columns, or None."""
        if self.computed_values is not None:
            return self.computed_values.dtype
        if self.own_columns is None:
            return _only_type(self.real_table)
        dtypes = unrolled(_type_of, list(self.own_columns.values()))
        return dtypes[0] if dtypes and len(set(map(str, dtypes))) == 1 else None

    def only_numbers(self) -> "Frame":
        return self[[name for name in self if cells.is_numeric(self[name].all_values)]]

    def with_values(self, values: Any) -> "Frame":
        return Frame.of_matrix(values, self.own_rows.from_zero(), self.columns)

    def with_rows(self, rows: Rows) -> "Frame":
        return Frame(self.real_table, rows, self.computed_values, self.own_columns)

    def copy(self, deep: bool = True) -> "Frame":
        copy = self.with_rows(self.own_rows)
        copy.is_own = True
        return copy

    def by_column(self, column: Callable[[Any], Any]) -> "Frame":
        """Of a Series with its rows, for each of its names."""
        rows = self.own_rows.from_zero()

        def cells_for(name: Any) -> Any:
            series = column(name)
            rows.check_same(series.own_rows)
            return series.own_cells()

        return Frame.of_cells(list(self), cells_for, rows)

    def share_of(self, value: Any, name: Any) -> Any:
        """What that column gets of a `value` that is for them all."""
        if callable(value) or getattr(value, "ndim", 0) < 2:
            return value
        return value[:, list(self).index(name)] if isinstance(value, np.ndarray) else value[name]

    def on_rows(self, rows: Rows) -> "Frame":
        return Frame.of_cells(list(self), lambda name: self[name].values_on(rows), rows)

    def aligned_values(self, other: Any) -> Any:
        if not hasattr(other, "iloc"):
            return other
        return self.united(self.wrapped(other))[1].own_values

    def united(self, other: Any) -> tuple["Frame", Any]:
        """Both, which must have the same labels."""
        if other.ndim == 1 or not self.columns.equals(other.columns):
            refuse(_COLUMNS_DIFFER)
        self.own_rows.check_same(other.own_rows)
        return self, other

    def apply_operator(
        self, function: Callable[[Any, Any], Any], other: Any, is_first: bool
    ) -> Any:
        """Any operator, with this on its left if it `is_first`."""
        if function is operator.matmul:
            return self.dot(other) if is_first else unsupported("multiplies by a DataFrame")
        if isinstance(other, Frame):
            if self.united(other)[1].common_type() is None or self.common_type() is None:
                return self.by_column(
                    lambda x: self[x].apply_operator(function, other[x], is_first)
                )
            return self.combined_with(function, other.own_values, is_first)
        if isinstance(other, Table) and not other.is_index:
            names = Rows.of(self.columns)
            united = None if function in COMPARISONS else names.united(other.own_rows)
            if united is not None and len(united) == len(names):
                table = self[list(united.labels())]
                return table.apply_operator(function, other.values_on(united), is_first)
            names.check_same(other.own_rows)
        if isinstance(other, Table | list | tuple):
            other = np.array(other)
        is_a_matrix = isinstance(function, np.ufunc) and function not in _AS_OPERATORS
        if is_a_matrix or self.common_type() is not None:
            return self.combined_with(function, other, is_first)
        if isinstance(other, np.ndarray):
            other = other * np.ones((len(self), len(self.columns)), bool)
        return self.by_column(
            lambda x: self[x].apply_operator(function, self.share_of(other, x), is_first)
        )

    def dot(self, other: Any) -> Any:
        if np.ndim(other) > 1:
            return unsupported("multiplies a table by a matrix", "Use its values.")
        if len(other) != len(self.columns):
            raise ValueError("matrices are not aligned")
        if hasattr(other, "iloc"):
            other = self.wrapped(other).values_on(Rows.of(self.columns), True)
        return Series(self.own_values @ np.asarray(other), self.own_rows.from_zero())

    def _reduced(self, function: Callable[..., Any], axis: Any = 0, **options: Any) -> Any:
        axis = {"index": 0, "columns": 1}.get(axis, axis)
        result = function(self.own_values, axis=axis, **options)
        if axis is None:
            return result
        return Series(
            result, self.own_rows.from_zero() if axis else Rows.of(self.columns), is_own=True
        )

    def _with_columns(self, key: Any, by_label: bool) -> Any:
        rows = self.own_rows
        if self.own_columns is not None:
            is_one = by_label and cells.is_word(key)
            found = key if is_one else names_at(self.columns, key, by_label)
            if isinstance(found, list):
                return Frame.of_cells(found, lambda name: self.own_columns[name], rows)
            return _column(self.own_columns[found], rows, found, True)
        is_computed = isinstance(key, int | np.integer) and not is_constant(key)
        if is_computed and not by_label and self.common_type() is not None:
            computed = self.computed_values
            matrix = matrix_of(self.real_table) if computed is None else computed
            return Series(matrix[:, key], rows, is_own=self.is_own)
        part = columns_at(self.real_table, key, by_label)
        if self.computed_values is None:
            if part.ndim > 1:
                return Frame(part, rows)
            return _column(values_of(part), rows, part.name, self.is_own)
        values = self.computed_values[:, part.to_numpy()[0]]
        if part.ndim > 1:
            return Frame.of_matrix(values, rows, part.columns)
        return _column(values, rows, part.name, True)

    def located(self, key: Any, by_label: bool) -> Any:
        if not isinstance(key, tuple):
            return super().located(key, by_label)
        index = self.own_rows.index
        if by_label and getattr(index, "nlevels", 1) > 1 and not isinstance(key[0], tuple):
            is_word, is_several = cells.is_word(key[1]), isinstance(key[1], list | slice)
            if key[1] in index.levels[1] if is_word else not is_several:  # it is no column's
                return super().located(key, by_label)
        return self._with_columns(key[1], by_label).located(key[0], by_label)

    def _one_of(self, rows: Rows, nth: int) -> Series:
        if self.own_columns is None and self.computed_values is None:
            return Row(_as_rows(self.real_table), rows, nth)
        place, label = rows.place(nth), attempted(lambda: labels_of(rows)[nth])
        if self.own_columns is None:
            return _column(self.computed_values[place], Rows.of(self.columns), label, True)
        columns = self.own_columns
        dtype = _row_type(*unrolled(lambda x: attempted(_type_of, x), list(columns.values())))

        def entry(name: Any) -> Any:
            value = cells.entry_at(columns[name], place)
            return value if dtype is None else dtype.type(value)

        return Record(dict(unrolled(lambda x: (x, attempted(entry, x)), list(columns))), label)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return self.located(key, is_by_label(key))
        if cells.is_word(key) or not is_a_mask(key):
            return self._with_columns(key, True)
        return self.where(key) if np.ndim(key) > 1 else self.located(key, True)

    def __getattr__(self, name: str) -> Any:
        is_a_column = not is_in_pandas("DataFrame", name) and name in self
        return self[name] if is_a_column else super().__getattr__(name)

    def as_a_list(self) -> list[Any]:
        return list(self.columns if self.own_columns is None else self.own_columns)

    def __contains__(self, name: Any) -> bool:
        return name in (self.columns if self.own_columns is None else self.own_columns)


def _column(values: Any, rows: Rows, name: Any, is_own: bool) -> Series:
    series = Series(values, rows, is_own=is_own)
    series.own_name = name
    return series
