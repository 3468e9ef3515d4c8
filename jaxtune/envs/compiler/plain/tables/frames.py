"""A pandas DataFrame at computed rows, or of computed values."""

from collections import namedtuple
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain.containers import Cursor
from jaxtune.envs.compiler.plain.hooks import (
    attempted,
    expect,
    is_constant,
    native,
    recall,
    refuse,
    unrolled,
    unsupported,
)
from jaxtune.envs.compiler.plain.tables import cells
from jaxtune.envs.compiler.plain.tables.moments import values_of
from jaxtune.envs.compiler.plain.tables.rows import Grown, Picked, Rows, index_of, with_one_more
from jaxtune.envs.compiler.plain.tables.series import (
    Record,
    Series,
    as_python,
    is_by_label,
    labels_of,
    rows_labelled,
    values_for,
    wrapped_series,
)
from jaxtune.envs.compiler.plain.tables.table import Table, has_labels
from jaxtune.envs.compiler.plain.times import Instant

_MISFIT = "assigns values of another shape to a table"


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
def _is_free(name: str) -> bool:
    """Whether a column of that name can be read as an attribute."""
    import pandas as pd

    return not hasattr(pd.DataFrame, name)


@native
def _names_at(columns: Any, key: Any, by_label: bool) -> Any:
    """One name, or a list of them."""
    import pandas as pd

    names = pd.Series(list(columns), columns, object)
    found = names.loc[key] if by_label else names.iloc[key]
    return list(found) if isinstance(found, pd.Series) else found


@native
def _tuple_for(names: list[Any]) -> Any:
    return namedtuple("Pandas", names, rename=True)


@native
def _row_type(*dtypes: Any) -> Any:
    """That which a row's numbers are all given. None if each keeps its own."""
    are_numbers = all(dtype is not None and dtype.kind in "iuf" for dtype in dtypes)
    return np.result_type(*dtypes) if are_numbers else None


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
        if name in self and _is_free(name):
            return self[name]
        return Table.__getattr__(self, name)

    def located(self, key: Any, by_label: bool) -> Any:
        if isinstance(key, Table):
            return super().located(key, by_label)
        part = _columns_at(self.real_table, key, by_label)
        if part.ndim > 1:
            return Row(part, self.outer_rows, self.row_position)
        return cells.entry_at(values_of(part), self.row_place)

    def copy(self, deep: bool = True) -> Record:
        return Record(dict(unrolled(lambda x: (x, self[x]), self.real_table.columns)), self.name)

    def set_located(self, key: Any, by_label: bool, value: Any) -> None:
        refuse("writes to a row that was taken from a table", "Call its copy() first.")

    def operate_in_place(self, function: Callable[[Any, Any], Any], other: Any) -> Series:
        return refuse("writes to a row that was taken from a table", "Call its copy() first.")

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
    """`own_rows` of a `real_table`, of `computed_values` under its columns, or of `own_columns`.

    A frame that has been written to has `own_columns`, which are cells by their names.
    """

    ndim = 2

    def __init__(
        self, real_table: Any, own_rows: Rows, computed_values: Any = None, own_columns: Any = None
    ) -> None:
        self.real_table, self.own_rows = real_table, own_rows
        self.computed_values, self.own_columns = computed_values, own_columns
        self.is_own = computed_values is not None or own_columns is not None
        self.has_just_its_rows = False  # in `own_columns`, as once it has been written to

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
            return np.column_stack(unrolled(lambda name: self[name].own_values, list(self)))
        computed = self.computed_values
        return self.own_rows.of_data(_matrix_of(self.real_table) if computed is None else computed)

    @property
    def T(self) -> "Frame":
        if not self.own_rows.are_known():
            return unsupported("transposes a table whose labels are computed", "Use its values.")
        values = self.own_values[np.arange(len(self))]
        return Frame(_blank(self.index), Rows.of(self.columns), values.T.copy())

    def transpose(self) -> "Frame":
        return self.T

    def like(self, values: Any) -> "Frame":
        return Frame(_blank(self.columns), self.own_rows.from_zero(), values)

    def copy(self, deep: bool = True) -> "Frame":
        copy = self._with_rows(self.own_rows)
        copy.is_own = True
        return copy

    def _by_column(self, function: Callable[[Series], Any]) -> "Frame":
        rows = self.own_rows.from_zero()
        return frame_of(list(self), lambda name: function(self[name]).own_cells(), rows)

    def as_columns(self) -> dict[Any, Any]:
        """Its cells, from place 0 on."""
        if self.own_columns is None:
            expect(self.columns.is_unique, "changes a table that has two columns of one name")
        return self._by_column(lambda column: column).own_columns

    def operate(self, function: Callable[[Any, Any], Any], other: Any, is_first: bool) -> Any:
        if self.own_columns is None or has_labels(other) or np.ndim(other):
            return super().operate(function, other, is_first)
        return self._by_column(lambda column: column.operate(function, other, is_first))

    def astype(self, dtype: Any) -> Any:
        if not isinstance(dtype, dict):
            return super().astype(dtype)
        return self.assign(**{name: self[name].astype(dtype[name]) for name in dtype})

    def _take_over(self) -> None:
        """Before a write."""
        cells.check_writable()
        if not self.has_just_its_rows:
            self.own_columns = self.as_columns()
            self.own_rows, self.has_just_its_rows = self.own_rows.from_zero(), True
        self.real_table, self.computed_values, self.is_own = None, None, True

    def _set_columns(self, names: list[Any], column: Callable[[Any], Any]) -> None:
        self.own_columns = self.own_columns | frame_of(names, column, self.own_rows).own_columns

    def operate_in_place(self, function: Callable[[Any, Any], Any], other: Any) -> "Frame":
        result = function(self, other)
        self._take_over()
        self.own_columns = result.as_columns()
        return self

    def set_attribute(self, name: str, value: Any) -> None:
        if name in self and _is_free(name):
            self[name] = value
        else:
            super().set_attribute(name, value)

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(key, slice) or _is_a_mask(key):
            self.set_located(key, not isinstance(key, slice) or is_by_label(key), value)
            return
        self._take_over()
        expect(not self.empty or len(self.own_columns) > 0, "gives a table without rows a column")
        if isinstance(key, str | int | np.integer):
            column = attempted(values_for, value, self.own_rows)
            self.own_columns = self.own_columns | {key: column}
            return
        names = list(key)
        if has_labels(value):
            expect(value.ndim == 2 and value.shape[1] == len(names), _MISFIT)
            given = dict(zip(names, value.columns, strict=True))
            self._set_columns(names, lambda x: values_for(value[given[x]], self.own_rows))
        else:
            self._set_columns(names, lambda x: values_for(_share(value, names, x), self.own_rows))

    def __delitem__(self, name: Any) -> None:
        self._take_over()
        columns = dict(self.own_columns)
        del columns[name]
        self.own_columns = columns

    def _is_new_row(self, label: Any) -> bool:
        """A table grows only if it began by a constant label, or had no rows."""
        rows = self.own_rows
        if not isinstance(label, int | np.integer) or isinstance(rows, Picked):
            return False
        is_known = is_constant((label, rows.length)) or (is_constant(rows.length) and self.empty)
        if rows.index is not None or not (is_known or isinstance(rows, Grown)):
            return False
        return not 0 <= label - rows.offset < len(rows)

    def _add_row(self, label: int, names: list[Any], value: Any) -> None:
        def longer(name: Any) -> Any:
            entry = _share(value, names, name) if name in names else np.nan
            return cells.appended(self.own_columns[name], cells.repeated(entry, 1))

        self._set_columns(list(self), longer)
        self.own_rows = with_one_more(self.own_rows, label)

    def set_located(self, key: Any, by_label: bool, value: Any) -> None:
        self._take_over()
        is_pair = isinstance(key, tuple) and not isinstance(key, Instant)
        row_key, column_key = key if is_pair else (key, slice(None))
        is_one = by_label and cells.is_word(column_key)
        found = column_key if is_one else _names_at(self.columns, column_key, by_label)
        names = found if isinstance(found, list) else [found]
        if is_one and found not in self:
            expect(not cells.is_word(value), "starts a column with a word in some rows")
            self[found] = np.nan
        if by_label and self._is_new_row(row_key):
            self._add_row(row_key, names, value)
            return
        places, rows = self._places_for(row_key, by_label)
        if has_labels(value):
            expect(by_label, "assigns a table to places")
            expect(value.ndim == (rows is not None) + isinstance(found, list), _MISFIT)

        def column(name: Any) -> Any:
            given = _share(value, names, name) if isinstance(found, list) else value
            if rows is not None and has_labels(given):
                given = wrapped_series(given).values_on(rows)
            return cells.written(self.own_columns[name], places, given)

        recall(self.own_rows.room)
        self._set_columns(names, column)

    def assign(self, **columns: Any) -> "Frame":
        result = Frame(None, self.own_rows.from_zero(), own_columns=self.as_columns())

        def add(name: str) -> None:
            given = columns[name](result) if callable(columns[name]) else columns[name]
            column = attempted(values_for, given, result.own_rows)
            result.own_columns = result.own_columns | {name: column}

        unrolled(add, list(columns))
        return result

    def set_index(self, keys: Any, *, drop: bool = True) -> "Frame":
        if not cells.is_word(keys):
            return unsupported("labels a table by what is not one of its columns")
        rows, kept = rows_labelled(self[keys]), self.drop(columns=keys) if drop else self
        return frame_of(list(kept), lambda x: values_for(_unlabelled(self[x]), rows), rows)

    def reindex(self, index: Any = None, *, columns: Any = None) -> "Frame":
        table = self if columns is None else self[list(columns)]
        if index is None:
            return table.copy()
        rows = rows_labelled(index)
        return frame_of(list(table), lambda name: table[name].values_on(rows), rows)

    def sort_values(
        self, by: Any, *, ascending: Any = True, kind: str = "quicksort", ignore_index: bool = False
    ) -> "Frame":
        names = by if isinstance(by, list) else [by]
        directions = ascending if isinstance(ascending, list) else [ascending] * len(names)
        result, is_stable = self, len(names) > 1 or kind in ("stable", "mergesort")
        for name, is_ascending in list(zip(names, directions, strict=True))[::-1]:
            result = result.iloc[result[name].order(is_ascending, is_stable)]
        return result.reset_index(drop=True) if ignore_index else result

    def nlargest(self, n: int, columns: Any) -> "Frame":
        return self.iloc[self[columns].first_places(n, False)]

    def nsmallest(self, n: int, columns: Any) -> "Frame":
        return self.iloc[self[columns].first_places(n, True)]

    def _moments(self, is_scaled: bool) -> "Frame":
        values = self.own_values.astype(float)
        expect(not np.isnan(values).any(), "takes covariances of a table that has gaps")
        deviations = values - values.mean(axis=0)
        products = (deviations[:, :, None] * deviations[:, None, :]).sum(axis=0)
        if is_scaled:
            squares = (deviations * deviations).sum(axis=0)
            matrix = np.clip(products / np.sqrt(np.outer(squares, squares)), -1.0, 1.0)
        else:
            matrix = products / np.float64(max(len(self) - 1, 0))
        return Frame(_blank(self.columns), Rows.of(self.columns), matrix)

    def cov(self) -> "Frame":
        return self._moments(False)

    def corr(self) -> "Frame":
        return self._moments(True)

    def iterrows(self) -> Iterator[tuple[Any, Series]]:
        return Cursor(_Pairs(self.copy()))

    def itertuples(self, index: bool = True, name: Any = "Pandas") -> Iterator[Any]:
        return Cursor(_Tuples(self.copy(), index))

    def apply(self, func: Callable[[Series], Any], axis: Any = 0) -> Series:
        if axis in (1, "columns"):
            results, rows = [func(row) for _, row in self.iterrows()], self.own_rows.from_zero()
        else:
            results, rows = unrolled(lambda x: func(self[x]), list(self)), Rows.of(self.columns)
        return Series(cells.cells_of(results), rows, is_own=True)

    def to_dict(self) -> dict[Any, Any]:
        return dict(unrolled(lambda x: (x, attempted(lambda: self[x].to_dict())), list(self)))

    def query(self, *args: Any, **kwargs: Any) -> Any:
        """The interpreter reads a plain query itself, as that names the caller's variables."""
        return refuse("has a query that is not compiled", "Select the rows by a mask.")

    def _aligned(self, other: Any) -> Any:
        other = wrapped(other) if has_labels(other) else other
        if isinstance(other, Frame):
            self.own_rows.check_same(other.own_rows)
            expect(self.columns.equals(other.columns), "combines tables whose columns differ")
        elif isinstance(other, Series):
            Rows.of(self.columns).check_same(other.own_rows)
        return other.own_values if isinstance(other, Table) else other

    def _reduced(self, function: Callable[..., Any], axis: int | None = 0, **options: Any) -> Any:
        result = function(self.own_values, axis=axis, **options)
        if axis is None:
            return result
        return Series(result, self.own_rows.from_zero() if axis else Rows.of(self.columns))

    def _with_columns(self, key: Any, by_label: bool) -> Any:
        if self.own_columns is not None:
            return self._with_own_columns(key, by_label)
        part, rows = _columns_at(self.real_table, key, by_label), self.own_rows
        if self.computed_values is None and part.ndim == 1:
            return Series(values_of(part), rows, is_own=self.is_own)
        if self.computed_values is None:
            return Frame(part, rows)
        values = self.computed_values[:, part.to_numpy()[0]]  # a blank holds its columns' places
        if part.ndim == 1:
            return Series(values, rows, is_own=True)
        return Frame(_blank(part.columns), rows, values)

    def _with_own_columns(self, key: Any, by_label: bool) -> Any:
        found = key if by_label and cells.is_word(key) else _names_at(self.columns, key, by_label)
        if not isinstance(found, list):
            return Series(self.own_columns[found], self.own_rows, is_own=True)
        return frame_of(found, lambda name: self.own_columns[name], self.own_rows)

    def located(self, key: Any, by_label: bool) -> Any:
        if isinstance(key, tuple) and not isinstance(key, Instant):
            if self.own_rows.index is not None and self.own_rows.index.nlevels > 1 and by_label:
                return unsupported("looks rows up by labels with several levels")
            return self._with_columns(key[1], by_label).located(key[0], by_label)
        return super().located(key, by_label)

    def _with_rows(self, rows: Rows) -> "Frame":
        return Frame(self.real_table, rows, self.computed_values, self.own_columns)

    def _record(self, rows: Rows, nth: int) -> Record:
        columns, place = self.own_columns, rows.place(nth)
        dtype = _row_type(*unrolled(lambda x: attempted(_type_of, x), list(columns.values())))

        def entry(name: Any) -> Any:
            value = cells.entry_at(columns[name], place)
            return value if dtype is None else dtype.type(value)

        entries = unrolled(lambda name: (name, attempted(entry, name)), list(columns))
        return Record(dict(entries), attempted(lambda: labels_of(rows)[nth]))

    def _one_of(self, rows: Rows, nth: int) -> Series:
        if self.own_columns is not None:
            return self._record(rows, nth)
        if self.computed_values is None:
            return Row(_as_rows(self.real_table), rows, nth)
        return Series(self.computed_values[rows.place(nth)], Rows.of(self.columns))

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return self.located(key, is_by_label(key))
        if _is_a_mask(key):
            expect(key.ndim == 1, "masks a DataFrame by another")
            return self.located(key, True)
        return self._with_columns(key, True)

    def __getattr__(self, name: str) -> Any:
        return self[name] if _is_free(name) and name in self else super().__getattr__(name)

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self.columns if self.own_columns is None else self.own_columns))

    def __contains__(self, name: Any) -> bool:
        return name in (self.columns if self.own_columns is None else self.own_columns)

    def drop(self, labels: Any = None, *, axis: int = 0, columns: Any = None) -> "Frame":
        expect(columns is not None or axis == 1, "drops rows of a table")
        return self[list(self.columns.drop(labels if columns is None else columns))]

    def dropna(self) -> "Frame":
        return self[self.notna().all(axis=1)]

    def reset_index(self, drop: bool = False) -> "Frame":
        if not drop:
            return unsupported("makes a column of a table's labels", "Pass drop=True.")
        return self._with_rows(self.own_rows.renumbered())

    def dot(self, other: Any) -> Series:
        if np.ndim(other) > 1:
            return unsupported("multiplies a table by a matrix", "Use its values.")
        return Series(self.own_values @ self._aligned(other), self.own_rows.from_zero())


class _Pairs:
    """The label and the row at each position of a `table`."""

    def __init__(self, table: Frame) -> None:
        self.table = table

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, nth: int) -> Any:
        return self.table.index[nth], self.table.iloc[nth]


class _Tuples(_Pairs):
    """Each row as a named tuple, which starts with its label if it `has_label`."""

    def __init__(self, table: Frame, has_label: bool) -> None:
        self.table, self.has_label = table, has_label

    def __getitem__(self, nth: int) -> Any:
        table, names = self.table, list(self.table)
        items = unrolled(lambda x: attempted(lambda: as_python(table[x].iloc[nth])), names)
        if self.has_label:
            return _tuple_for(["Index", *names])(table.index[nth], *items)
        return _tuple_for(names)(*items)


def frame_of(names: list[Any], column: Callable[[Any], Any], rows: Rows) -> Frame:
    """If the `column` for some name is not compiled, the others still are."""
    pairs = unrolled(lambda name: (name, attempted(column, name)), names)
    columns = dict(pairs)
    expect(len(columns) == len(pairs), "has two columns of one name")
    return Frame(None, rows, own_columns=columns)


def _type_of(column: Any) -> Any:
    return column.dtype if cells.is_numeric(column) else None


def _is_a_mask(key: Any) -> bool:
    return (has_labels(key) or isinstance(key, np.ndarray)) and np.asarray(key).dtype == bool


def _unlabelled(column: Series) -> Series:
    return Series(column.all_values, column.own_rows, is_index=True)


def _share(value: Any, names: list[Any], name: Any) -> Any:
    """What one of the columns gets of a `value` that is assigned to them all."""
    if isinstance(value, dict) or has_labels(value):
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


def changeable(real: Any) -> Any:
    """A stand-in for a real table that will be written to."""
    table = wrapped(real).copy()
    if table.ndim == 1:
        table.all_values = table.own_cells()
        return table
    return Frame(None, table.own_rows, own_columns=table.as_columns())


def wrapped(real: Any) -> Any:
    """A real DataFrame, Series or Index as one of these."""
    if isinstance(real, Table) or real.ndim == 1:
        return wrapped_series(real)
    return Frame(real, Rows.of(real.index))


def located(real: Any, by_label: bool, key: Any) -> Any:
    return wrapped(real).located(key, by_label)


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
