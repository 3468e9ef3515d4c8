"""A pandas Series at a computed place, or of computed values."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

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
from jaxtune.envs.compiler.plain.tables.moments import DATE_FIELDS, nanoseconds_of, values_of
from jaxtune.envs.compiler.plain.tables.rows import ComputedIndex, Picked, Rows, index_of
from jaxtune.envs.compiler.plain.tables.table import Table, has_labels

_COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
_TIES = "sorts equal values, whose order NumPy leaves open. Pass kind='stable'"


class Series(Table):
    """`own_rows` of `all_values`. If it `is_index`, a plain subscript is a position."""

    ndim = 1
    labelled_rows: Rows | None = None  # for an index, those whose labels it has

    def __init__(
        self, all_values: Any, own_rows: Rows, is_index: bool = False, is_own: bool = False
    ) -> None:
        self.all_values, self.own_rows = all_values, own_rows
        self.is_index, self.is_own = is_index, is_own

    @property
    def own_values(self) -> Any:
        if not isinstance(self.all_values, np.ndarray):
            return unsupported("takes words or dates from a table at computed places")
        return self.own_rows.of_data(self.all_values)

    def own_cells(self) -> Any:
        return cells.in_rows(self.all_values, self.own_rows)

    @property
    def index(self) -> Any:
        return labels_of(self.own_rows)

    def keys(self) -> Any:
        return self.index

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self),)

    @property
    def dt(self) -> "Series":
        return self

    def like(self, values: Any) -> "Series":
        return Series(values, self.own_rows.from_zero(), self.is_index, True)

    def copy(self, deep: bool = True) -> "Series":
        return Series(self.all_values, self.own_rows, self.is_index, True)

    def values_on(self, rows: Rows, must_have_all: bool = False) -> Any:
        """Its cells for the labels of those `rows`. Where it has none, they are NaN."""
        own = self.own_rows
        if isinstance(rows, Picked) and not isinstance(own, Picked):
            whole = self.values_on(rows.origin, must_have_all)
            return cells.in_rows(whole, Picked(rows.nths, rows.origin, rows.nths))
        if isinstance(own, Picked) and not isinstance(rows, Picked):
            own.origin.check_same(rows)
            return _spread(self.own_values, own.nths, len(rows), must_have_all)
        if own.are_known() and rows.are_known():
            places = _places_among(own.labels(), rows.labels())
            if places is not None:
                is_there = places >= 0
                nths = np.flatnonzero(is_there)
                return _spread(self.own_values[places[is_there]], nths, len(rows), must_have_all)
        rows.check_same(own)
        return self.own_cells()

    def reindex(self, index: Any, *, fill_value: Any = None) -> "Series":
        rows = rows_labelled(index)
        result = Series(self.values_on(rows), rows, is_own=True)
        if fill_value is None:
            return result
        is_there = ~np.isnan(self.like(np.zeros(len(self))).values_on(rows))
        dtype = np.result_type(self.own_values.dtype, np.asarray(fill_value).dtype)
        return result.like(np.where(is_there, result.own_values, fill_value).astype(dtype))

    def operate(self, function: Callable[[Any, Any], Any], other: Any, is_first: bool) -> Any:
        if cells.is_numeric(self.all_values):
            return super().operate(function, other, is_first)
        dates = cells.dates_in(self.all_values)
        if function not in _COMPARISONS or (dates is None and not cells.is_word(other)):
            return unsupported("computes with a table's words or dates at computed places")
        if dates is None:
            return self._of_each(lambda x: function(x, other) if is_first else function(other, x))
        times = Series(cells.date_field(self.all_values, "value"), self.own_rows, self.is_index)
        return times.operate(function, nanoseconds_of(other, dates), is_first)

    def _of_each(self, function: Callable[[Any], Any]) -> "Series":
        """For a function that changes nothing, of words."""
        values = cells.of_each_word(function, self.all_values)
        return Series(values, self.own_rows, self.is_index, True)

    def operate_in_place(self, function: Callable[[Any, Any], Any], other: Any) -> "Series":
        if self.is_index:
            return function(self, other)
        cells.check_writable()
        if has_labels(other) and not getattr(other, "is_index", False):
            other = wrapped_series(other).values_on(self.own_rows)
        self._become(attempted(lambda: function(self, other).own_values))
        return self

    def _become(self, values: Any) -> None:
        self.all_values, self.own_rows, self.is_own = values, self.own_rows.from_zero(), True

    def __setitem__(self, key: Any, value: Any) -> None:
        self.set_located(key, is_by_label(key) if isinstance(key, slice) else True, value)

    def set_attribute(self, name: str, value: Any) -> None:
        if _has_label(self.own_rows.index, name):
            self[name] = value
        else:
            super().set_attribute(name, value)

    def set_located(self, key: Any, by_label: bool, value: Any) -> None:
        cells.check_writable()
        if self.is_index:
            raise TypeError("an Index cannot be changed")
        self._become(self.own_cells())
        if by_label and cells.is_word(key) and key not in self:
            self.all_values = cells.appended(self.all_values, cells.repeated(value, 1))
            self.own_rows = Rows.of(index_of([*self.index, key]))
            return
        places, rows = self._places_for(key, by_label)
        if rows is not None and has_labels(value):
            expect(by_label and not isinstance(key, slice), "assigns a Series to places")
            value = wrapped_series(value).values_on(rows)
        recall(self.own_rows.room)
        self.all_values = cells.written(self.all_values, places, value)

    def _aligned(self, other: Any) -> Any:
        if has_labels(other) and other.ndim > 1:
            return unsupported("combines a Series with a DataFrame in that way")
        other = wrapped_series(other) if has_labels(other) else other
        if not isinstance(other, Series):
            return other
        if not (self.is_index or other.is_index):
            self.own_rows.check_same(other.own_rows)
        return other.own_values

    def _with_rows(self, rows: Rows) -> "Series":
        return Series(self.all_values, rows, self.is_index, self.is_own or isinstance(rows, Picked))

    def _one_of(self, rows: Rows, nth: int) -> Any:
        return cells.entry_at(self.all_values, rows.place(nth))

    def __getitem__(self, key: Any) -> Any:
        return self.located(key, is_by_label(key) if isinstance(key, slice) else not self.is_index)

    def __getattr__(self, name: str) -> Any:
        if name in DATE_FIELDS and cells.dates_in(self.all_values) is not None:
            return Series(cells.date_field(self.all_values, name), self.own_rows, self.is_index)
        if _has_label(self.own_rows.index, name):
            return self[name]
        return super().__getattr__(name)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tolist())

    def __contains__(self, label: Any) -> bool:
        if self.is_index:
            return bool((self == label).any())
        if not self.own_rows.are_known():
            return unsupported("asks whether a Series has a label, among computed ones")
        return label in self.index.tolist()

    def get(self, label: Any, default: Any = None) -> Any:
        return self[label] if label in self else default  # noqa: SIM401, as this is `get`

    def tolist(self) -> list[Any]:
        if cells.is_numeric(self.all_values):
            return self.own_values.tolist()
        return [self._one_of(self.own_rows, nth) for nth in range(len(self))]

    def items(self) -> Iterator[tuple[Any, Any]]:
        return zip(self.index.tolist(), self.tolist(), strict=True)

    to_list = tolist

    def to_dict(self) -> dict[Any, Any]:
        return dict(zip(self.index.tolist(), self.tolist(), strict=True))

    def item(self) -> Any:
        return self.own_values.item()

    def dot(self, other: Any) -> Any:
        return np.dot(self.own_values, self._aligned(other))

    def between(self, left: Any, right: Any, inclusive: str = "both") -> "Series":
        above = self >= left if inclusive in ("both", "left") else self > left
        return above & (self <= right if inclusive in ("both", "right") else self < right)

    def isin(self, values: Any) -> "Series":
        if not cells.is_numeric(self.all_values):
            if cells.dates_in(self.all_values) is not None:
                return unsupported("asks which dates are among computed ones")
            words = list(values)
            return self._of_each(lambda word: word in words)
        is_among = np.zeros(len(self), bool)
        for value in values:
            own = self.own_values
            is_among = is_among | (own == value) | (np.isnan(own) & np.isnan(value))
        return self.like(is_among)

    def map(self, arg: Any) -> "Series":
        if isinstance(arg, dict) and type(arg) is not dict:
            return refuse("maps a Series by a dict of its own kind")
        if not isinstance(arg, dict) and not has_labels(arg):
            return self.apply(arg)
        if cells.is_numeric(self.all_values) or cells.dates_in(self.all_values) is not None:
            return self.apply(lambda x: arg.get(x, np.nan))
        return self._of_each(lambda word: arg.get(word, np.nan))

    def apply(self, func: Callable[[Any], Any]) -> "Series":
        return self.like(cells.cells_of([func(x) for x in self.tolist()]))

    def order(self, ascending: bool, is_stable: bool) -> Any:
        """Its positions by their values, with NaN last."""
        values = self.own_values.astype(float)
        order = np.argsort(values if ascending else -values, kind="stable")
        if not is_stable:
            ordered = values[order]
            expect(not np.any(ordered[1:] == ordered[:-1]), _TIES)
        return order

    def sort_values(
        self, *, ascending: bool = True, kind: str = "quicksort", ignore_index: bool = False
    ) -> "Series":
        result = self.iloc[self.order(ascending, kind in ("stable", "mergesort"))]
        return result.reset_index(drop=True) if ignore_index else result

    def first_places(self, n: int, ascending: bool) -> Any:
        """For `nsmallest` and `nlargest`, in which the first of equal values wins."""
        return self.order(ascending, True)[: max(n, 0)]

    def nlargest(self, n: int = 5) -> "Series":
        return self.iloc[self.first_places(n, False)]

    def nsmallest(self, n: int = 5) -> "Series":
        return self.iloc[self.first_places(n, True)]

    def rank(self, *, method: str = "average", ascending: bool = True, pct: bool = False) -> Any:
        values = self.own_values.astype(float) * (1 if ascending else -1)
        ordered = np.sort(values)
        if method not in ("average", "min", "max", "first"):
            return unsupported(f"takes a {method} rank at a computed place")
        ordered = np.where(np.isnan(ordered), np.inf, ordered)
        low = np.searchsorted(ordered, values, side="left") + 1.0
        high = np.minimum(np.searchsorted(ordered, values, side="right"), self.count()) + 0.0
        first = np.argsort(np.argsort(values, kind="stable")) + 1.0
        ranks = {"average": (low + high) / 2, "min": low, "max": high, "first": first}[method]
        ranks = np.where(np.isnan(values), np.nan, ranks)
        return self.like(ranks / self.count() if pct else ranks)

    def _deviations_with(self, other: Any) -> tuple[Any, Any, Any]:
        """Of both from their means, where both have numbers, and how many those are."""
        ours, theirs = self.own_values.astype(float), self._aligned(other).astype(float)
        has_both = ~np.isnan(ours) & ~np.isnan(theirs)
        count = has_both.sum()
        ours, theirs = np.where(has_both, ours, 0.0), np.where(has_both, theirs, 0.0)
        ours = np.where(has_both, ours - ours.sum() / count, 0.0)
        return ours, np.where(has_both, theirs - theirs.sum() / count, 0.0), count

    def cov(self, other: Any) -> Any:
        ours, theirs, count = self._deviations_with(other)
        return (ours * theirs).sum() / (count - 1) if count > 1 else np.nan

    def corr(self, other: Any) -> Any:
        ours, theirs, _ = self._deviations_with(other)
        scale = np.sqrt((ours * ours).sum() * (theirs * theirs).sum())
        return np.clip((ours * theirs).sum() / scale, -1.0, 1.0)

    def add_prefix(self, prefix: str) -> "Series":
        labels = [f"{prefix}{label}" for label in self.index]
        return Series(self.own_cells(), rows_labelled(labels), is_own=True)

    def dropna(self) -> "Series":
        return self[self.notna()]

    def reset_index(self, drop: bool = False) -> "Series":
        if not drop:
            return unsupported("makes a DataFrame of a Series at a computed place")
        return Series(self.all_values, self.own_rows.renumbered(), is_own=self.is_own)

    def argmax(self) -> Any:
        return np.argmax(self.own_values == self._any_of(self.max()))

    def argmin(self) -> Any:
        return np.argmax(self.own_values == self._any_of(self.min()))

    def _any_of(self, extreme: Any) -> Any:
        if extreme != extreme:
            raise ValueError("the Series has no numbers")
        return extreme

    def idxmax(self) -> Any:
        return self.index[self.argmax()]

    def idxmin(self) -> Any:
        return self.index[self.argmin()]


class Record(Series):
    """A row that has `own_entries` of any kinds, by their labels."""

    def __init__(self, own_entries: dict[Any, Any], own_label: Any = None) -> None:
        self.own_entries, self.own_label = own_entries, own_label
        self.is_index = self.is_own = False

    @property
    def name(self) -> Any:
        return self.own_label

    @property
    def own_rows(self) -> Rows:  # type: ignore[override]
        return Rows.of(index_of(list(self.own_entries)))

    @property
    def all_values(self) -> Any:
        return np.array(list(self.own_entries.values()))

    def copy(self, deep: bool = True) -> "Record":
        return Record(self.own_entries, self.own_label)

    def located(self, key: Any, by_label: bool) -> Any:
        if by_label and cells.is_word(key):
            return self.own_entries[key]
        if by_label and isinstance(key, list) and len(key) and cells.is_word(key[0]):
            entries = unrolled(lambda name: (name, self.own_entries[name]), key)
            return Record(dict(entries), self.own_label)
        return super().located(key, by_label)

    def set_located(self, key: Any, by_label: bool, value: Any) -> None:
        cells.check_writable()
        if not by_label or not cells.is_word(key) or np.ndim(value):
            refuse("writes to several entries of a row")
        if all(unrolled(_is_a_float, list(self.own_entries.values()))):
            value = cells.written(np.zeros(1), 0, value)[0]
        self.own_entries = self.own_entries | {key: value}

    def operate_in_place(self, function: Callable[[Any, Any], Any], other: Any) -> Series:
        cells.check_writable()
        result = self.like(self.own_values).operate_in_place(function, other)
        self.own_entries = dict(zip(self.own_entries, result.own_values, strict=True))
        return self

    def to_dict(self) -> dict[Any, Any]:
        return dict(unrolled(lambda x: (x[0], as_python(x[1])), list(self.own_entries.items())))


def _is_a_float(value: Any) -> bool:
    return isinstance(value, float)


def as_python(value: Any) -> Any:
    return attempted(lambda: value.item() if isinstance(value, np.generic) else value)


def is_by_label(rows: slice) -> bool:
    """In a plain subscript."""
    return not all(x is None or isinstance(x, int | np.integer) for x in (rows.start, rows.stop))


@native
def _has_label(index: Any, name: str) -> bool:
    import pandas as pd

    is_words = index is not None and index.dtype.kind in "OU"
    return is_words and name in index and not hasattr(pd.Series, name)


@native
def _places_among(index: Any, labels: Any) -> Any:
    """-1 for any label that it lacks. None if they are the same."""
    return None if index.equals(labels) else index.get_indexer(labels)


def _spread(values: Any, places: Any, count: int, must_have_all: bool) -> Any:
    """So many cells, of which those at other `places` are NaN."""
    if len(places) == count:
        spread = np.zeros(count, values.dtype)
    else:
        expect(not must_have_all and values.dtype != bool, "combines tables whose labels differ")
        spread = np.full(count, np.nan, values.dtype if values.dtype.kind == "f" else float)
    spread[places] = values
    return spread


@native
def _cycle_of(words: Any) -> Any:
    """The labels that it repeats over and over, as in a table with rows by day and name."""
    import pandas as pd

    first = pd.unique(words)
    repeats = len(words) > len(first) and (np.resize(first, len(words)) == words).all()
    return pd.Index(first) if repeats else None


def rows_labelled(labels: Any) -> Rows:
    """As for a table whose `index` they are."""
    if is_constant(labels):
        return Rows.of(index_of(labels))
    if isinstance(labels, Series):
        if labels.labelled_rows is not None:
            return labels.labelled_rows.from_zero()
        values, rows = labels.all_values, labels.own_rows
        if isinstance(values, np.ndarray) and values.dtype == object:
            if rows.is_all_of(len(values)):
                return Rows.of(index_of(values))
            if (cycle := _cycle_of(values)) is not None:
                places, count = rows.of_data(np.arange(len(values))), len(cycle)
                is_cycle = len(rows) == count and np.all(places % count == np.arange(len(rows)))
                expect(bool(is_cycle), "labels a table by only some of the names in a column")
                return Rows.of(cycle)
        if cells.is_numeric(values) and is_constant(values) and rows.is_all_of(len(values)):
            return Rows.of(index_of(values))
    rows = Rows.numbered(len(labels))
    return Rows(0, rows.length, rows.room, ComputedIndex(), 0)


def labels_of(rows: Rows) -> Any:
    if rows.are_known():
        return rows.labels()
    if rows.index is None:
        labels = Series(rows.numbers(), Rows.numbered(len(rows)), is_index=True)
    else:
        labels = Series(values_of(rows.index), rows.in_index(), is_index=True)
    labels.labelled_rows = rows
    return labels


def values_for(value: Any, rows: Rows) -> Any:
    """The cells of a column that is given as that `value`."""
    if isinstance(value, dict | set):
        return unsupported("makes a table's column of a dict or a set")
    if isinstance(value, Table) or (hasattr(value, "to_numpy") and hasattr(value, "ndim")):
        if value.ndim > 1:
            return unsupported("makes one column of a DataFrame")
        series = wrapped_series(value)
        if not series.is_index:
            return series.values_on(rows)
        values = series.own_cells()
    elif isinstance(value, list | tuple | range) or np.ndim(value):
        values = cells.cells_of(value)
    else:
        return cells.repeated(value, len(rows))
    cells.check_count(values, len(rows))
    if cells.is_numeric(values) and is_constant(rows.length):
        return values[np.arange(len(rows))]  # so that its length is known too
    return values


def wrapped_series(real: Any) -> Any:
    """A real Series or Index as one of these."""
    if isinstance(real, Table):
        return real
    if hasattr(real, "iloc"):
        return Series(values_of(real), Rows.of(real.index))
    return Series(values_of(real), Rows.numbered(len(real)), is_index=True)
