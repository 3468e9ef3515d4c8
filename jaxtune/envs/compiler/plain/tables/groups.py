"""pandas' `groupby`, by a column whose possible values are known."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain.hooks import expect, unrolled, unsupported
from jaxtune.envs.compiler.plain.tables import cells
from jaxtune.envs.compiler.plain.tables.rows import Rows

_MOST_PAIRS = 10**6  # of a row and a group
_REDUCTIONS = ("sum", "mean", "median", "min", "max", "std", "var", "prod", "count", "size")
_PROBLEM = "groups a table in a way that is not compiled"


def grouped(table: Any, by: Any) -> Any:
    is_named = table.ndim > 1 and cells.is_word(by)
    if not is_named and not hasattr(by, "iloc"):
        return unsupported(_PROBLEM)
    column = table[by] if is_named else table.wrapped(by)
    if not column.is_index:
        table.own_rows.check_same(column.own_rows)
    codes, keys = column.value_codes()
    if table.own_rows.room * len(keys) > _MOST_PAIRS:
        return unsupported("groups a long table", "Do that in __init__.")
    keys = keys.rename(by if is_named else column.own_name)
    return Groups(table, codes, keys, by if is_named else column.own_name)


class Groups:
    """Each row of the `table` has one of the `codes`, which is the place of its key."""

    def __init__(self, table: Any, codes: Any, keys: Any, left_out: Any = None) -> None:
        self._table, self._codes, self._keys, self._left_out = table, codes, keys, left_out
        self._is_member = codes[:, None] == np.arange(len(keys))

    def __getitem__(self, columns: Any) -> "Groups":
        return Groups(self._table[columns], self._codes, self._keys)

    def __getattr__(self, name: str) -> Any:
        if name in _REDUCTIONS:
            return lambda: self.agg(name)
        if self._table.ndim > 1 and name in self._table and name not in ("first", "last", "rank"):
            return self[name]
        return unsupported(f"uses the {name} of a table's groups", "Compute it in __init__.")

    def __len__(self) -> int:
        return int(self._is_member.any(axis=0).sum())

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        for nth, key in enumerate(self._keys):
            if self._is_member[:, nth].any():
                yield key, self._table.iloc[self._is_member[:, nth]]

    def get_group(self, name: Any) -> Any:
        is_member = self._codes == Rows.of(self._keys).position(name)
        if not is_member.any():
            raise KeyError(name)
        return self._table.iloc[is_member]

    def _reduced(self, column: Any, how: Any) -> Any:
        """A value for each key. That for an empty group means nothing."""
        if how not in _REDUCTIONS:
            return unsupported(_PROBLEM)
        if how in ("size", "count"):
            is_counted = True if how == "size" else column.notna().own_values[:, None]
            return (self._is_member & is_counted).sum(axis=0)
        values = column.own_values
        matrix = np.where(self._is_member, values[:, None].astype(float), np.nan)
        if how == "prod":
            result = np.prod(np.where(np.isnan(matrix), 1.0, matrix), axis=0)
        elif how in ("min", "max"):
            result = getattr(np, f"nan{how}")(np.vstack([matrix, [np.nan] * len(self._keys)]), 0)
        else:
            options = {"ddof": 1} if how in ("std", "var") else {}
            result = getattr(np, f"nan{how}")(matrix, axis=0, **options)
        if values.dtype.kind == "f" or how in ("min", "max"):
            return result.astype(values.dtype)
        return result.astype(int) if how in ("sum", "prod") else result

    def _names(self) -> list[Any]:
        return [name for name in self._table if name != self._left_out]

    def agg(self, func: Any = None, **named: Any) -> Any:
        import pandas as pd

        table, is_there = self._table, self._is_member.any(axis=0)
        if cells.is_word(func) and (table.ndim == 1 or func == "size"):
            return pd.Series(self._reduced(table, func), self._keys).iloc[is_there]
        if isinstance(func, dict) and table.ndim > 1:
            named = {name: (name, how) for name, how in func.items()}
        elif cells.is_word(func):
            named = {name: (name, func) for name in self._names()}
        elif func is not None or table.ndim == 1:
            return unsupported(_PROBLEM)
        columns = unrolled(
            lambda x: (x, self._reduced(table[named[x][0]], named[x][1])), list(named)
        )
        return pd.DataFrame(dict(columns), self._keys).iloc[is_there]

    def transform(self, func: Any) -> Any:
        if self._table.ndim > 1:
            return unsupported(_PROBLEM)
        expect(bool(np.all(self._codes >= 0)), "groups a table by a column that has gaps")
        return self._table.with_values(self._reduced(self._table, func)[self._codes])
