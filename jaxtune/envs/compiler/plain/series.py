"""A pandas Series at a computed place, or of computed values."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain.hooks import expect, native, span, unsupported

_FIELDS = "year month day hour minute second dayofweek day_of_week dayofyear day_of_year quarter"
_DATE_FIELDS = (*_FIELDS.split(), "days_in_month", "is_month_start", "is_month_end")
_DATE_METHODS = ("strftime", "isoformat", "date", "time", "to_pydatetime", "day_name", "normalize")
_AS_IN_NUMPY = ("sum", "mean", "std", "var", "min", "max", "amin", "amax", "prod", "cumsum")
_OVER_ALL = ("mean", "min", "max", "amin", "amax")
UNKNOWN = "unknown"
"""The index of what is left after rows have been picked out."""


@native
def values_of(column: Any) -> Any:
    """Dates stay with pandas, which knows their fields."""
    import pandas as pd

    return pd.DatetimeIndex(column) if column.dtype.kind == "M" else column.to_numpy()


@native
def _field_of(dates: Any, name: str) -> Any:
    return dates.as_unit("ns").asi8 if name == "value" else np.asarray(getattr(dates, name))


@native
def _first_label(index: Any) -> int | None:
    """If its labels are the integers from that one on."""
    is_counting = index.dtype.kind == "i" and len(index) and (np.diff(index) == 1).all()
    return int(index[0]) if is_counting else None


@native
def _place_of(index: Any, label: Any) -> int | None:
    place = index.get_loc(label)
    return place if isinstance(place, int) else None


@native
def _are_equal(index: Any, other: Any) -> bool:
    return index is other or (hasattr(index, "equals") and index.equals(other))


class Moment:
    """The Timestamp at that `place` in some `dates`."""

    def __init__(self, dates: Any, place: int) -> None:
        self.dates, self.place = dates, place

    def __getattr__(self, name: str) -> Any:
        if name in _DATE_FIELDS or name == "value":
            return _field_of(self.dates, name)[self.place].item()
        if name in _DATE_METHODS:
            return lambda *args: unsupported(f"uses a date's {name}")
        return unsupported(f"uses a date's {name}")

    def weekday(self) -> int:
        return self.dayofweek

    def __eq__(self, other: Any) -> bool:
        return hasattr(other, "value") and self.value == other.value

    def __lt__(self, other: Any) -> bool:
        return self.value < other.value

    def __le__(self, other: Any) -> bool:
        return self.value <= other.value

    def __gt__(self, other: Any) -> bool:
        return self.value > other.value

    def __ge__(self, other: Any) -> bool:
        return self.value >= other.value


def entry_at(values: Any, place: int) -> Any:
    return values[place] if isinstance(values, np.ndarray) else Moment(values, place)


class Rows:
    """`length` rows from `start` on, and never more than `room`.

    Their labels are those of `index` from its place `offset` on. With no index, they are just the
    integers from `offset` on.
    """

    def __init__(self, start: int, length: int, room: int, index: Any, offset: int) -> None:
        self.start, self.length, self.room = start, length, room
        self.index, self.offset = index, offset

    @staticmethod
    def of(index: Any) -> "Rows":
        first = _first_label(index)
        return Rows(0, len(index), len(index), index if first is None else None, first or 0)

    def __len__(self) -> int:
        return min(self.length, self.room)

    def of_data(self, data: Any) -> Any:
        return data[self.start : self.start + len(self)]

    def from_zero(self) -> "Rows":
        """For data that has been computed from these."""
        return Rows(0, self.length, self.room, self.index, self.offset)

    def renumbered(self) -> "Rows":
        return Rows(self.start, self.length, self.room, None, 0)

    def place(self, nth: int) -> int:
        if not -self.length <= nth < self.length:
            raise IndexError("single positional indexer is out-of-bounds")
        return self.start + (nth + self.length if nth < 0 else nth)

    def sliced(self, rows: slice) -> "Rows":
        expect(rows.step is None, "takes rows of a table with a step")
        start, length, room = span(rows, len(self))
        return Rows(self.start + start, length, room, self.index, self.offset + start)

    def position(self, label: Any) -> Any:
        """What `iloc` takes for that which `loc` does."""
        if isinstance(label, slice):
            start = None if label.start is None else max(self._position(label.start), 0)
            stop = None if label.stop is None else self._position(label.stop) + 1
            expect(stop is None or stop >= 0, "takes rows of a table that end before it begins")
            return slice(start, stop, label.step)
        if not 0 <= (nth := self._position(label)) < self.length:
            raise KeyError(label)
        return nth

    def _position(self, label: Any) -> int:
        if self.index is None:
            return label - self.offset
        if self.index is UNKNOWN:
            return unsupported("looks a row up by its label, after rows were picked out")
        if isinstance(label, Moment) and _are_equal(self.index, label.dates):
            expect(self.index.is_unique, "looks up a date that its table has twice")
            return label.place - self.offset
        place = _place_of(self.index, label)
        expect(place is not None, "looks up a label that its table has twice")
        return place - self.offset

    def labels(self) -> "Series":
        if self.index is None:
            return series_of(self.offset + np.arange(len(self)))
        return Series(
            values_of(self.index), Rows(self.offset, self.length, self.room, None, 0), True
        )

    def check_same(self, other: "Rows") -> None:
        """pandas would match the rows of two tables by their labels."""
        is_same = self.index is not UNKNOWN and _are_equal(self.index, other.index)
        is_same = self is other or (is_same and self.offset == other.offset)
        expect(is_same and self.length == other.length, "combines tables whose labels differ")


class Indexer:
    """A table's `loc` and `at`, or if it is not `by_label`, its `iloc` and `iat`."""

    def __init__(self, table: Any, by_label: bool) -> None:
        self.table, self.by_label = table, by_label

    def __getitem__(self, key: Any) -> Any:
        return self.table.located(key, self.by_label)


class Table:
    """What a Series and a DataFrame have in common. Each has `values`, and makes one `like` it."""

    rows: Rows

    @property
    def loc(self) -> Indexer:
        return Indexer(self, True)

    @property
    def iloc(self) -> Indexer:
        return Indexer(self, False)

    at, iat = loc, iloc

    @property
    def index(self) -> "Series":
        return self.rows.labels()

    @property
    def empty(self) -> bool:
        return not self.rows.length

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __len__(self) -> int:
        return len(self.rows)

    def __bool__(self) -> bool:
        raise ValueError("the truth value of a table is ambiguous")

    def __array__(self) -> Any:
        return self.values

    def __getattr__(self, name: str) -> Any:
        return unsupported(f"uses pandas' {name} at a computed place", "Compute it in __init__.")

    def through_numpy(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: Any
    ) -> Any:
        """NumPy hands some functions to pandas' methods, and keeps the labels in others."""
        name = function.__name__
        if name in _AS_IN_NUMPY and args[0] is self and len(args) == 1:
            own = {"ddof": 0} if name in ("std", "var") else {}
            own |= {} if len(self.shape) == 1 else {"axis": None if name in _OVER_ALL else 0}
            return getattr(self, name.removeprefix("a"))(**own | kwargs)
        result = function(*[self._aligned(arg) for arg in args], **kwargs)
        keeps_labels = isinstance(function, np.ufunc) or name in ("clip", "round")
        return self.like(result) if keeps_labels and name != "matmul" else result

    def _aligned(self, other: Any) -> Any:
        return other

    def _with(self, function: Callable[[Any, Any], Any], other: Any) -> Any:
        return self.like(function(self.values, self._aligned(other)))

    def operate(self, function: Callable[[Any, Any], Any], other: Any, is_first: bool) -> Any:
        """Any operator, with this table on its left if it `is_first`."""
        if function is operator.matmul:
            return (
                function(self.values, np.asarray(other))
                if is_first
                else np.asarray(other) @ self.values
            )
        return self._with(function if is_first else lambda a, b: function(b, a), other)

    def __neg__(self) -> Any:
        return self.like(-self.values)

    def __invert__(self) -> Any:
        return self.like(~self.values)

    def __abs__(self) -> Any:
        return self.like(np.abs(self.values))

    abs = __abs__

    def to_numpy(self, dtype: Any = None, copy: bool = False) -> Any:
        return np.array(self.values, dtype) if copy else np.asarray(self.values, dtype)

    def copy(self) -> Any:
        return self

    def astype(self, dtype: Any) -> Any:
        return self.like(self.values.astype(dtype))

    def round(self, decimals: int = 0) -> Any:
        return self.like(np.round(self.values, decimals))

    def clip(self, lower: Any = None, upper: Any = None) -> Any:
        return self.like(np.clip(self.values, lower, upper))

    def isna(self) -> Any:
        return self.like(np.isnan(self.values))

    def notna(self) -> Any:
        return ~self.isna()

    def fillna(self, value: float) -> Any:
        values = self.values
        return (
            self.like(np.where(np.isnan(values), value, values))
            if values.dtype.kind == "f"
            else self
        )

    def head(self, n: int = 5) -> Any:
        return self.iloc[:n]

    def tail(self, n: int = 5) -> Any:
        return self.iloc[-n:] if n else self.iloc[:0]

    def shift(self, periods: int = 1) -> Any:
        values, places = self.values, np.arange(len(self)) - periods
        is_there = (places >= 0) & (places < len(self))
        is_there = is_there if values.ndim == 1 else is_there[:, None]
        return self.like(np.where(is_there, values[np.clip(places, 0, len(self) - 1)], np.nan))

    def diff(self, periods: int = 1) -> Any:
        return self.like(self.values - self.shift(periods).values)

    def pct_change(self, periods: int = 1) -> Any:
        return self.like(self.values / self.shift(periods).values - 1)

    def _running(self, function: Callable[..., Any], neutral: float) -> Any:
        """It passes over NaN, and leaves it in its place."""
        values = self.values
        if values.dtype.kind != "f":
            return self.like(function(values, axis=0))
        result = function(np.where(np.isnan(values), neutral, values), axis=0)
        return self.like(np.where(np.isnan(values), np.nan, result))

    def cumsum(self) -> Any:
        return self._running(np.cumsum, 0.0)

    def cumprod(self) -> Any:
        return self._running(np.cumprod, 1.0)

    def cummax(self) -> Any:
        return self._running(np.maximum.accumulate, -np.inf)

    def cummin(self) -> Any:
        return self._running(np.minimum.accumulate, np.inf)

    def _reduced(self, function: Callable[..., Any], axis: int | None = 0, **options: Any) -> Any:
        return function(self.values, axis=0, **options)

    def sum(self, axis: int | None = 0) -> Any:
        return self._reduced(np.nansum, axis)

    def prod(self, axis: int | None = 0) -> Any:
        return self.fillna(1.0)._reduced(np.prod, axis)

    def mean(self, axis: int | None = 0) -> Any:
        return self._reduced(np.nanmean, axis)

    def median(self, axis: int | None = 0) -> Any:
        return self._reduced(np.nanmedian, axis)

    def quantile(self, q: float = 0.5) -> Any:
        return self._reduced(np.nanquantile, q=q)

    def std(self, axis: int | None = 0, ddof: int = 1) -> Any:
        return self._reduced(np.nanstd, axis, ddof=ddof)

    def var(self, axis: int | None = 0, ddof: int = 1) -> Any:
        return self._reduced(np.nanvar, axis, ddof=ddof)

    def min(self, axis: int | None = 0) -> Any:
        return self._reduced(np.nanmin, axis) if self.rows.length else np.nan

    def max(self, axis: int | None = 0) -> Any:
        return self._reduced(np.nanmax, axis) if self.rows.length else np.nan

    def any(self, axis: int | None = 0) -> Any:
        return self._reduced(np.any, axis)

    def all(self, axis: int | None = 0) -> Any:
        return self._reduced(np.all, axis)


class Series(Table):
    """Those `rows` of `data`. If it `is_index`, a plain subscript is a position."""

    def __init__(self, data: Any, rows: Rows, is_index: bool = False) -> None:
        self.data, self.rows, self.is_index = data, rows, is_index

    @property
    def values(self) -> Any:
        if not isinstance(self.data, np.ndarray):
            return unsupported("takes dates from a table at computed places")
        return self.rows.of_data(self.data)

    @property
    def size(self) -> int:
        return len(self)

    def like(self, values: Any) -> "Series":
        return Series(values, self.rows.from_zero())

    def _aligned(self, other: Any) -> Any:
        other = wrapped_series(other) if hasattr(other, "iloc") else other
        if not isinstance(other, Series):
            return other
        self.rows.check_same(other.rows)
        return other.values

    def located(self, key: Any, by_label: bool) -> Any:
        if isinstance(key, Series) or (isinstance(key, np.ndarray) and key.dtype == bool):
            return series_of(self.values[self._aligned(key)], UNKNOWN)
        if isinstance(key, list | np.ndarray):
            places = [self.rows.position(label) for label in key] if by_label else key
            labels = _index_of(key) if by_label and isinstance(key[0], str) else UNKNOWN
            return series_of(self.values[places], labels)
        key = self.rows.position(key) if by_label else key
        if isinstance(key, slice):
            return Series(self.data, self.rows.sliced(key), self.is_index)
        return entry_at(self.data, self.rows.place(key))

    def __getitem__(self, key: Any) -> Any:
        return self.located(key, not (self.is_index or isinstance(key, slice)))

    def __getattr__(self, name: str) -> Any:
        index = self.rows.index
        if index is not None and index is not UNKNOWN and name in index:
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
        return Series(self.data, self.rows.renumbered()) if drop else self.to_frame

    def argmax(self) -> Any:
        return np.argmax(self.fillna(-np.inf).values)

    def argmin(self) -> Any:
        return np.argmin(self.fillna(np.inf).values)

    def rolling(self, window: int, min_periods: int | None = None) -> "Rolling":
        return Rolling(self, window, window if min_periods is None else min_periods)


class Rolling:
    def __init__(self, series: Series, window: int, fewest: int) -> None:
        self.series, self.fewest = series, fewest
        self.windows = np.column_stack([series.shift(nth).values for nth in range(window)])

    def _reduced(self, function: Callable[..., Any], **options: Any) -> Series:
        is_full = (~np.isnan(self.windows)).sum(axis=1) >= self.fewest
        return self.series.like(
            np.where(is_full, function(self.windows, axis=1, **options), np.nan)
        )

    def mean(self) -> Series:
        return self._reduced(np.nanmean)

    def sum(self) -> Series:
        return self._reduced(np.nansum)

    def min(self) -> Series:
        return self._reduced(np.nanmin)

    def max(self) -> Series:
        return self._reduced(np.nanmax)

    def std(self, ddof: int = 1) -> Series:
        return self._reduced(np.nanstd, ddof=ddof)

    def __getattr__(self, name: str) -> Any:
        return unsupported(f"uses a rolling {name} at a computed place", "Compute it in __init__.")


@native
def _index_of(labels: Any) -> Any:
    import pandas as pd

    return pd.Index(labels)


def series_of(values: Any, index: Any = None) -> Series:
    _, length, room = span(slice(None), len(values))
    return Series(values, Rows(0, length, room, index, 0))


def new_series(data: Any, index: Any = None, dtype: Any = None) -> Series:
    """As ``pd.Series``."""
    if isinstance(data, dict):
        data, index = list(data.values()), list(data)
    values = np.array(data, dtype)
    return series_of(values) if index is None else Series(values, Rows.of(_index_of(index)))


def wrapped_series(real: Any) -> Any:
    """A real Series or Index as one of these."""
    if isinstance(real, Table):
        return real
    if hasattr(real, "iloc"):
        return Series(values_of(real), Rows.of(real.index))
    return Series(values_of(real), Rows(0, len(real), len(real), None, 0), is_index=True)
