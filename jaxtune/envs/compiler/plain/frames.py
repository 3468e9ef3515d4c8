"""A pandas DataFrame at computed rows."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain.hooks import expect, native, unsupported
from jaxtune.envs.compiler.plain.series import (
    Rows,
    Series,
    Table,
    entry_at,
    values_of,
    wrapped_series,
)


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
def _as_in_a_row(table: Any, name: Any) -> Any:
    """A column, in the type that all of a row's numbers are given."""
    dtype = table.iloc[:1].to_numpy().dtype
    return values_of(table[name] if dtype.kind == "O" else table[name].astype(dtype))


@native
def _blank(columns: Any) -> Any:
    import pandas as pd

    return pd.DataFrame([range(len(columns))], columns=columns)


class Row(Series):
    """The row at that `place` in a real `table`, whose columns may have any types."""

    def __init__(self, table: Any, place: int, label: Any) -> None:
        self.table, self.place, self.name = table, place, label
        self.rows, self.is_index = Rows.of(table.columns), False

    @property
    def data(self) -> Any:  # type: ignore[override]
        matrix = _matrix_of(self.table)
        if matrix.dtype == object:
            return unsupported("takes a whole row that has words or dates", "Name its columns.")
        return matrix[self.place]

    def located(self, key: Any, by_label: bool) -> Any:
        if isinstance(key, list | slice) or hasattr(key, "__len__") and not isinstance(key, str):
            return Row(_columns_at(self.table, key, by_label), self.place, self.name)
        name = key if by_label else self.table.columns[key]
        return entry_at(_as_in_a_row(self.table, name), self.place)

    def get(self, name: Any, default: Any = None) -> Any:
        return self[name] if name in self else default

    def __contains__(self, name: Any) -> bool:
        return name in self.table.columns

    def drop(self, labels: Any) -> "Row":
        return Row(self.table.drop(columns=labels), self.place, self.name)

    def to_dict(self) -> dict[Any, Any]:
        return {name: self[name] for name in self.table.columns}


class Frame(Table):
    """Those `rows` of a real `table`, or else the `computed` values under its columns."""

    def __init__(self, table: Any, rows: Rows, computed: Any = None) -> None:
        self.table, self.rows, self.computed = table, rows, computed

    @property
    def columns(self) -> Any:
        return self.table.columns

    @property
    def values(self) -> Any:
        return self.rows.of_data(_matrix_of(self.table) if self.computed is None else self.computed)

    def like(self, values: Any) -> "Frame":
        return Frame(_blank(self.columns), self.rows.from_zero(), values)

    def _aligned(self, other: Any) -> Any:
        other = wrapped(other) if hasattr(other, "iloc") else other
        if isinstance(other, Frame):
            self.rows.check_same(other.rows)
            expect(self.columns.equals(other.columns), "combines tables whose columns differ")
        elif isinstance(other, Series):
            Rows.of(self.columns).check_same(other.rows)
        return other.values if isinstance(other, Table) else other

    def _reduced(self, function: Callable[..., Any], axis: int | None = 0, **options: Any) -> Any:
        result = function(self.values, axis=axis, **options)
        if axis is None:
            return result
        return Series(result, self.rows.from_zero() if axis else Rows.of(self.columns))

    def _with_columns(self, key: Any, by_label: bool) -> Any:
        part = _columns_at(self.table, key, by_label)
        if self.computed is None:
            is_one = part.ndim == 1
            return Series(values_of(part), self.rows) if is_one else Frame(part, self.rows)
        values = self.computed[:, part.to_numpy()[0]]  # a blank table holds its columns' places
        return (
            Series(values, self.rows)
            if part.ndim == 1
            else Frame(_blank(part.columns), self.rows, values)
        )

    def located(self, key: Any, by_label: bool) -> Any:
        if isinstance(key, tuple):
            return self._with_columns(key[1], by_label).located(key[0], by_label)
        if not isinstance(key, slice | int | np.integer) and hasattr(key, "__len__"):
            return unsupported("picks rows of a table by a mask or a list")
        key = self.rows.position(key) if by_label else key
        if isinstance(key, slice):
            return Frame(self.table, self.rows.sliced(key), self.computed)
        if self.computed is None:
            return Row(self.table, self.rows.place(key), self.index[key])
        return Series(self.computed[self.rows.place(key)], Rows.of(self.columns))

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice | Table | np.ndarray):
            return self.located(key, False)
        return self._with_columns(key, True)

    def __getattr__(self, name: str) -> Any:
        return self[name] if name in self.columns else super().__getattr__(name)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.columns)

    def __contains__(self, name: Any) -> bool:
        return name in self.columns

    def drop(self, labels: Any = None, *, axis: int = 0, columns: Any = None) -> "Frame":
        expect(columns is not None or axis == 1, "drops rows of a table")
        return self[list(self.columns.drop(labels if columns is None else columns))]

    def reset_index(self, drop: bool = False) -> "Frame":
        return Frame(self.table, self.rows.renumbered(), self.computed) if drop else self.set_index

    def dot(self, other: Any) -> Series:
        return Series(self.values @ self._aligned(other), self.rows.from_zero())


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
    return value.isna() if isinstance(value, Table) else value is None or np.isnan(value)


def is_there(value: Any) -> Any:
    return value.notna() if isinstance(value, Table) else np.logical_not(is_missing(value))
