"""A pandas Series at a computed place, or of computed values."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain.hooks import is_constant, native, unsupported
from jaxtune.envs.compiler.plain.moments import DATE_FIELDS, entry_at, field_of, values_of
from jaxtune.envs.compiler.plain.rows import ComputedIndex, Rows
from jaxtune.envs.compiler.plain.tables import Table, has_labels


class Series(Table):
    """`own_rows` of `all_values`. If it `is_index`, a plain subscript is a position."""

    ndim = 1

    def __init__(self, all_values: Any, own_rows: Rows, is_index: bool = False) -> None:
        self.all_values, self.own_rows, self.is_index = all_values, own_rows, is_index

    @property
    def values(self) -> Any:
        if not isinstance(self.all_values, np.ndarray):
            return unsupported("takes dates from a table at computed places")
        return self.own_rows.of_data(self.all_values)

    @property
    def index(self) -> "Series":
        return labels_of(self.own_rows)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self),)

    @property
    def dt(self) -> "Series":
        return self

    def like(self, values: Any) -> "Series":
        return Series(values, self.own_rows.from_zero(), self.is_index)

    def _aligned(self, other: Any) -> Any:
        if has_labels(other) and other.ndim > 1:
            return unsupported("combines a Series with a DataFrame in that way")
        other = wrapped_series(other) if has_labels(other) else other
        if not isinstance(other, Series):
            return other
        if not (self.is_index or other.is_index):
            self.own_rows.check_same(other.own_rows)
        return other.values

    def _with_rows(self, rows: Rows) -> "Series":
        return Series(self.all_values, rows, self.is_index)

    def _one_of(self, rows: Rows, nth: int) -> Any:
        return entry_at(self.all_values, rows.place(nth))

    def __getitem__(self, key: Any) -> Any:
        return self.located(key, is_by_label(key) if isinstance(key, slice) else not self.is_index)

    def __getattr__(self, name: str) -> Any:
        if name in DATE_FIELDS and hasattr(self.all_values, "tz"):
            return Series(field_of(self.all_values, name), self.own_rows, self.is_index)
        if _has_label(self.own_rows.index, name):
            return self[name]
        return super().__getattr__(name)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tolist())

    def __contains__(self, label: Any) -> bool:
        return unsupported("asks whether a Series has a label")

    def tolist(self) -> list[Any]:
        return self.values.tolist()

    to_list = tolist

    def to_dict(self) -> dict[Any, Any]:
        return dict(zip(self.index.tolist(), self.tolist(), strict=True))

    def item(self) -> Any:
        return self.values.item()

    def dot(self, other: Any) -> Any:
        return np.dot(self.values, self._aligned(other))

    def dropna(self) -> "Series":
        return self[self.notna()]

    def reset_index(self, drop: bool = False) -> "Series":
        if not drop:
            return unsupported("makes a DataFrame of a Series at a computed place")
        return Series(self.all_values, self.own_rows.renumbered())

    def argmax(self) -> Any:
        return np.argmax(self.values == self._any_of(self.max()))

    def argmin(self) -> Any:
        return np.argmax(self.values == self._any_of(self.min()))

    def _any_of(self, extreme: Any) -> Any:
        if extreme != extreme:
            raise ValueError("the Series has no numbers")
        return extreme

    def idxmax(self) -> Any:
        return self.index[self.argmax()]

    def idxmin(self) -> Any:
        return self.index[self.argmin()]


def is_by_label(rows: slice) -> bool:
    """In a plain subscript."""
    return not all(x is None or isinstance(x, int | np.integer) for x in (rows.start, rows.stop))


@native
def _has_label(index: Any, name: str) -> bool:
    import pandas as pd

    is_words = index is not None and index.dtype.kind in "OU"
    return is_words and name in index and not hasattr(pd.Series, name)


@native
def _index_of(labels: Any) -> Any:
    import pandas as pd

    return pd.Index(labels)


def labels_of(rows: Rows) -> Series:
    if rows.index is None:
        return Series(rows.numbers(), Rows.numbered(len(rows)), is_index=True)
    return Series(values_of(rows.index), rows.in_index(), is_index=True)


def new_series(data: Any, index: Any = None, dtype: Any = None, name: Any = None) -> Series:
    """As ``pd.Series``."""
    if has_labels(data) or (isinstance(data, dict) and index is not None):
        return unsupported("makes a Series of what has labels of its own")
    if isinstance(data, dict):
        data, index = list(data.values()), list(data)
    values = np.array(data, dtype)
    rows = Rows.numbered(len(values))
    if not is_constant(index):
        rows = Rows(0, rows.length, rows.room, ComputedIndex(), 0)
    elif index is not None:
        rows = Rows.of(_index_of(index))
    if len(rows) != len(values):
        raise ValueError("the values and the index differ in length")
    return Series(values, rows)


def wrapped_series(real: Any) -> Any:
    """A real Series or Index as one of these."""
    if isinstance(real, Table):
        return real
    if hasattr(real, "iloc"):
        return Series(values_of(real), Rows.of(real.index))
    return Series(values_of(real), Rows.numbered(len(real)), is_index=True)
