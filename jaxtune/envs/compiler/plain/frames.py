"""A pandas DataFrame at computed rows."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain.hooks import expect, native, unsupported
from jaxtune.envs.compiler.plain.moments import entry_at, values_of
from jaxtune.envs.compiler.plain.rows import Rows
from jaxtune.envs.compiler.plain.series import Series, is_by_label, labels_of, wrapped_series
from jaxtune.envs.compiler.plain.tables import Table, has_labels
from jaxtune.envs.compiler.plain.times import Instant


@native
def _columns_at(table: Any, key: Any, by_label: bool) -> Any:
    return table.loc[:, key] if by_label else table.iloc[:, key]


@native
def _matrix_of(table: Any) -> Any:
    """Numbers and flags beside one another would be objects, which a program then converts."""
    are_numbers = all(dtype.kind in "biuf" for dtype in table.dtypes)
    matrix = table.to_numpy()
    return matrix.astype(float) if are_numbers and matrix.dtype == object else matrix


@native
def _as_rows(table: Any) -> Any:
    """In the type that all of a row's numbers are given."""
    dtype = table.iloc[:1].to_numpy().dtype
    return table.astype(dtype) if dtype.kind in "iuf" and len({*table.dtypes}) > 1 else table


@native
def _is_a_column(table: Any, name: str) -> bool:
    return name in table.columns and not hasattr(type(table), name)


@native
def _blank(columns: Any) -> Any:
    import pandas as pd

    return pd.DataFrame([range(len(columns))], columns=columns)


class Row(Series):
    """That one of the `outer_rows` of a `real_table`, whose columns may have any types."""

    def __init__(self, real_table: Any, outer_rows: Rows, row_position: int) -> None:
        self.real_table, self.outer_rows, self.row_position = real_table, outer_rows, row_position
        self.row_place = outer_rows.place(row_position)
        self.own_rows, self.is_index = Rows.of(real_table.columns), False

    @property
    def name(self) -> Any:
        return labels_of(self.outer_rows)[self.row_position]

    @property
    def all_values(self) -> Any:
        matrix = _matrix_of(self.real_table)
        if matrix.dtype == object:
            return unsupported("takes a whole row that has words or dates", "Name its columns.")
        return matrix[self.row_place]

    def __getattr__(self, name: str) -> Any:
        if _is_a_column(self.real_table, name):
            return self[name]
        return Table.__getattr__(self, name)

    def located(self, key: Any, by_label: bool) -> Any:
        if isinstance(key, Table):
            return super().located(key, by_label)
        part = _columns_at(self.real_table, key, by_label)
        if part.ndim > 1:
            return Row(part, self.outer_rows, self.row_position)
        return entry_at(values_of(part), self.row_place)

    def get(self, name: Any, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401, as this is `get`

    def __contains__(self, name: Any) -> bool:
        return name in self.real_table.columns

    def drop(self, labels: Any) -> "Row":
        return Row(self.real_table.drop(columns=labels), self.outer_rows, self.row_position)

    def to_dict(self) -> dict[Any, Any]:
        entries = {name: self[name] for name in self.real_table.columns}
        return {name: x.item() if isinstance(x, np.generic) else x for name, x in entries.items()}


class Frame(Table):
    """`own_rows` of a `real_table`, or else of the `computed_values` under its columns."""

    ndim = 2

    def __init__(self, real_table: Any, own_rows: Rows, computed_values: Any = None) -> None:
        self.real_table, self.own_rows = real_table, own_rows
        self.computed_values = computed_values

    @property
    def columns(self) -> Any:
        return self.real_table.columns

    @property
    def index(self) -> Series:
        return labels_of(self.own_rows)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), len(self.columns)

    @property
    def values(self) -> Any:
        computed = self.computed_values
        return self.own_rows.of_data(_matrix_of(self.real_table) if computed is None else computed)

    def like(self, values: Any) -> "Frame":
        return Frame(_blank(self.columns), self.own_rows.from_zero(), values)

    def _aligned(self, other: Any) -> Any:
        other = wrapped(other) if has_labels(other) else other
        if isinstance(other, Frame):
            self.own_rows.check_same(other.own_rows)
            expect(self.columns.equals(other.columns), "combines tables whose columns differ")
        elif isinstance(other, Series):
            Rows.of(self.columns).check_same(other.own_rows)
        return other.values if isinstance(other, Table) else other

    def _reduced(self, function: Callable[..., Any], axis: int | None = 0, **options: Any) -> Any:
        result = function(self.values, axis=axis, **options)
        if axis is None:
            return result
        return Series(result, self.own_rows.from_zero() if axis else Rows.of(self.columns))

    def _with_columns(self, key: Any, by_label: bool) -> Any:
        part, rows = _columns_at(self.real_table, key, by_label), self.own_rows
        if self.computed_values is None:
            return Series(values_of(part), rows) if part.ndim == 1 else Frame(part, rows)
        values = self.computed_values[:, part.to_numpy()[0]]  # a blank holds its columns' places
        return Series(values, rows) if part.ndim == 1 else Frame(_blank(part.columns), rows, values)

    def located(self, key: Any, by_label: bool) -> Any:
        if isinstance(key, tuple) and not isinstance(key, Instant):
            if self.own_rows.index is not None and self.own_rows.index.nlevels > 1 and by_label:
                return unsupported("looks rows up by labels with several levels")
            return self._with_columns(key[1], by_label).located(key[0], by_label)
        return super().located(key, by_label)

    def _with_rows(self, rows: Rows) -> "Frame":
        return Frame(self.real_table, rows, self.computed_values)

    def _one_of(self, rows: Rows, nth: int) -> Series:
        if self.computed_values is None:
            return Row(_as_rows(self.real_table), rows, nth)
        return Series(self.computed_values[rows.place(nth)], Rows.of(self.columns))

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return self.located(key, is_by_label(key))
        if isinstance(key, Table | np.ndarray) and np.asarray(key).dtype == bool:
            expect(key.ndim == 1, "masks a DataFrame by another")
            return self.located(key, True)
        return self._with_columns(key, True)

    def __getattr__(self, name: str) -> Any:
        return self[name] if _is_a_column(self.real_table, name) else super().__getattr__(name)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.columns)

    def __contains__(self, name: Any) -> bool:
        return name in self.columns

    def drop(self, labels: Any = None, *, axis: int = 0, columns: Any = None) -> "Frame":
        expect(columns is not None or axis == 1, "drops rows of a table")
        return self[list(self.columns.drop(labels if columns is None else columns))]

    def dropna(self) -> "Frame":
        return self[self.notna().all(axis=1)]

    def reset_index(self, drop: bool = False) -> "Frame":
        if not drop:
            return unsupported("makes a column of a table's labels", "Pass drop=True.")
        return Frame(self.real_table, self.own_rows.renumbered(), self.computed_values)

    def dot(self, other: Any) -> Series:
        if np.ndim(other) > 1:
            return unsupported("multiplies a table by a matrix", "Use its values.")
        return Series(self.values @ self._aligned(other), self.own_rows.from_zero())


def wrapped(real: Any) -> Any:
    """A real DataFrame, Series or Index as one of these."""
    if isinstance(real, Table) or real.ndim == 1:
        return wrapped_series(real)
    return Frame(real, Rows.of(real.index))


def located(real: Any, by_label: bool, key: Any) -> Any:
    return wrapped(real).located(key, by_label)


def new_frame(*args: Any, **kwargs: Any) -> Any:
    return unsupported("makes a DataFrame of computed values", "Keep them in NumPy arrays.")


def is_missing(value: Any) -> Any:
    """As ``pd.isna``."""
    if isinstance(value, Table):
        return value.isna()
    if value is None or isinstance(value, str):
        return value is None
    return np.isnan(value) if np.ndim(value) else bool(np.isnan(value))


def is_there(value: Any) -> Any:
    """As ``pd.notna``."""
    missing = is_missing(value)
    return not missing if isinstance(missing, bool) else ~missing
