"""The methods that only a DataFrame has, and that leave it as it is."""

from collections import namedtuple
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain.containers import Cursor
from jaxtune.envs.compiler.plain.hooks import (
    attempted,
    expect,
    is_constant,
    native,
    refuse,
    unrolled,
    unsupported,
)
from jaxtune.envs.compiler.plain.tables import cells
from jaxtune.envs.compiler.plain.tables.columns import STABLE, others_than
from jaxtune.envs.compiler.plain.tables.methods import Numbers
from jaxtune.envs.compiler.plain.tables.rows import ComputedIndex, Rows
from jaxtune.envs.compiler.plain.tables.series import Series, rows_labelled, values_for
from jaxtune.envs.compiler.plain.tables.table import as_python


@native
def _tuple_for(name: str, fields: list[Any]) -> Any:
    return namedtuple(name, fields, rename=True)


def equals_in_a_query(a: Any, b: Any) -> Any:
    """There, a column equals a list wherever the list has its value."""
    if isinstance(a, list):
        a, b = b, a
    return a.isin(b) if isinstance(b, list) else a == b


class Reshaped(Numbers):
    @property
    def T(self) -> Any:
        count = len(self)
        if not is_constant(count):
            count = self.own_rows.room
            expect(len(self) == count, "transposes a table whose number of rows varies")
        values, rows = self.own_values[np.arange(count)].T.copy(), Rows.of(self.columns)
        if self.own_rows.are_known():
            return self.of_matrix(values, rows, self.index)
        return _Transposed(values)

    def transpose(self) -> Any:
        return self.T

    def assign(self, **columns: Any) -> Any:
        result = self.by_column(lambda name: self[name])

        def add(name: str) -> None:
            given = columns[name](result) if callable(columns[name]) else columns[name]
            column = attempted(values_for, given, result.own_rows)
            result.own_columns = result.own_columns | {name: column}

        unrolled(add, list(columns))
        return result

    def rename(self, *, columns: dict[Any, Any]) -> Any:
        olds, news = list(self), [columns.get(name, name) for name in self]
        return self.of_cells(
            news, lambda x: self[olds[news.index(x)]].own_cells(), self.own_rows.from_zero()
        )

    def set_index(self, keys: Any, *, drop: bool = True) -> Any:
        if not cells.is_word(keys):
            return unsupported("labels a table by what is not one of its columns")
        rows, kept = rows_labelled(self[keys]), self.drop(columns=keys) if drop else self

        def column(name: Any) -> Any:
            return values_for(Series(self[name].all_values, self.own_rows, is_index=True), rows)

        return self.of_cells(list(kept), column, rows)

    def reset_index(self, *, drop: bool = False) -> Any:
        result, index = self.with_rows(self.own_rows.renumbered()), self.own_rows.index
        if drop:
            return result
        if isinstance(index, ComputedIndex) or getattr(index, "nlevels", 1) > 1:
            return unsupported("makes a column of a table's labels", "Pass drop=True.")
        name = "index" if index is None or index.name is None else index.name
        return result.assign(**{name: self.index})[[name, *self]]

    def reindex(self, index: Any = None, *, columns: Any = None) -> Any:
        table = self if columns is None else self[list(columns)]
        return table.copy() if index is None else table.on_rows(rows_labelled(index))

    def drop(
        self, labels: Any = None, *, axis: Any = 0, index: Any = None, columns: Any = None
    ) -> Any:
        if labels is not None:
            index, columns = (None, labels) if axis in (1, "columns") else (labels, None)
        table = self if columns is None else self[list(self.columns.drop(columns))]
        return table if index is None else table.iloc[others_than(self.own_rows, index)]

    def dropna(self, *, subset: Any = None) -> Any:
        names = list(self) if subset is None else [subset] if cells.is_word(subset) else subset
        return self.iloc[self[names].notna().own_values.all(axis=1)]

    def sort_values(
        self, by: Any, *, ascending: Any = True, kind: str = "quicksort", ignore_index: bool = False
    ) -> Any:
        names = by if isinstance(by, list) else [by]
        directions = ascending if isinstance(ascending, list) else [ascending] * len(names)
        result, is_stable = self, len(names) > 1 or kind in STABLE
        for name, is_ascending in list(zip(names, directions, strict=True))[::-1]:
            result = result.iloc[result[name].sorted_places(is_ascending, is_stable)]
        return result.reset_index(drop=True) if ignore_index else result

    def nlargest(self, n: int, columns: Any) -> Any:
        return self.iloc[self[columns].first_places(n, False)]

    def nsmallest(self, n: int, columns: Any) -> Any:
        return self.iloc[self[columns].first_places(n, True)]

    def _moments(self, is_scaled: bool) -> Any:
        values = self.own_values.astype(float)
        expect(not np.isnan(values).any(), "takes covariances of a table that has gaps")
        deviations = values - values.mean(axis=0)
        products = (deviations[:, :, None] * deviations[:, None, :]).sum(axis=0)
        if is_scaled:
            squares = (deviations * deviations).sum(axis=0)
            matrix = np.clip(products / np.sqrt(np.outer(squares, squares)), -1.0, 1.0)
        else:
            matrix = products / np.float64(max(len(self) - 1, 0))
        return self.of_matrix(matrix, Rows.of(self.columns), self.columns)

    def cov(self) -> Any:
        return self._moments(False)

    def corr(self) -> Any:
        return self._moments(True)

    def iterrows(self) -> Iterator[Any]:
        return Cursor(_Pairs(self.copy()))

    def itertuples(self, index: bool = True, name: str | None = "Pandas") -> Iterator[Any]:
        return Cursor(_Tuples(self.copy(), index, name))

    def apply(self, func: Callable[[Series], Any], axis: Any = 0) -> Any:
        if axis in (1, "columns"):
            expect(len(self) > 0, "applies a function to each row of an empty table")
            results, rows = [func(row) for _, row in self.iterrows()], self.own_rows.from_zero()
        else:
            results, rows = unrolled(lambda x: func(self[x]), list(self)), Rows.of(self.columns)
        return Series(cells.cells_of(results), rows, is_own=True)

    def to_dict(self, orient: str = "dict") -> Any:
        if orient == "records":
            return [dict(zip(self, row, strict=True)) for row in self.itertuples(False, None)]
        if orient not in ("dict", "list"):
            return unsupported(f"makes a dict of a table's {orient}")
        convert = Series.to_dict if orient == "dict" else Series.tolist
        return dict(unrolled(lambda x: (x, attempted(convert, self[x])), list(self)))

    def query(self, *args: Any, **kwargs: Any) -> Any:
        """The interpreter reads a plain query itself, as that names the caller's variables."""
        return refuse("has a query that is not compiled", "Select the rows by a mask.")


class _Transposed(Numbers):
    """A table whose columns have computed names, so that only its values are compiled."""

    ndim = 2

    def __init__(self, values: Any) -> None:
        self.computed_values = values

    @property
    def own_values(self) -> Any:
        return self.computed_values

    def __getattr__(self, name: str) -> Any:
        return refuse("transposes a table whose labels are computed", "Use its values.")

    def __getitem__(self, key: Any) -> Any:
        return self.columns


class _Pairs(Sequence[Any]):
    """The label and the row at each position of a `table`."""

    def __init__(self, table: Any) -> None:
        self.table = table

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, nth: Any) -> Any:
        return self.table.index[nth], self.table.iloc[nth]


class _Tuples(_Pairs):
    """Each row as a tuple of that `name`, which starts with its label if it `has_label`."""

    def __init__(self, table: Any, has_label: bool, name: str | None) -> None:
        self.table, self.has_label, self.name = table, has_label, name

    def __getitem__(self, nth: Any) -> Any:
        table, names = self.table, list(self.table)
        items = unrolled(lambda x: attempted(lambda: as_python(table[x].iloc[nth])), names)
        if self.has_label:
            names, items = ["Index", *names], [as_python(table.index[nth]), *items]
        return tuple(items) if self.name is None else _tuple_for(self.name, names)(*items)
