"""What a pandas Series and a DataFrame have in common, at a computed place.

A column can be read as an attribute, so their own attributes have names that no column has.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain.hooks import expect, lent, native, refuse, unsupported
from jaxtune.envs.compiler.plain.tables.moments import Moment
from jaxtune.envs.compiler.plain.tables.rows import Rows, Run
from jaxtune.envs.compiler.plain.tables.windows import Exponential, Rolling, shifted
from jaxtune.envs.compiler.plain.times import Duration, Instant

OWN_ATTRIBUTES = (
    *("own_rows", "all_values", "is_index", "real_table", "computed_values", "own_columns"),
    *(
        "outer_rows",
        "row_position",
        "row_place",
        "own_entries",
        "own_label",
        "labelled_rows",
        "has_just_its_rows",
        "is_own",
    ),
)
_REDUCING = ("sum", "mean", "std", "var", "min", "max", "amin", "amax", "prod", "any", "all")
_AS_METHODS = ("cumsum", "cumprod", "argmax", "argmin", "clip", "round")
_KEEPING_LABELS = ("argsort", "squeeze", "transpose", "repeat", "around", "flip", "real", "fix")


@native
def _axis_in_numpy(function: Callable[..., Any]) -> int | None:
    """That over which it reduces a DataFrame, which depends on the version of pandas."""
    import warnings

    import pandas as pd

    with warnings.catch_warnings(action="ignore"):
        return 0 if np.ndim(function(pd.DataFrame(np.eye(2)))) else None


@native
def _fills_before_a_change() -> bool:
    import pandas as pd

    return pd.__version__.startswith("2.")


def has_labels(value: Any) -> bool:
    """Whether it is a Series or a DataFrame, real or not."""
    return not isinstance(value, Moment | Instant | Duration) and hasattr(value, "iloc")


def equals_in_a_query(a: Any, b: Any) -> Any:
    """There, a column equals a list wherever the list has its value."""
    if isinstance(a, list):
        a, b = b, a
    return a.isin(b) if isinstance(b, list) else a == b


class Indexer:
    """A table's `loc` and `at`, or if it is not `by_label`, its `iloc` and `iat`."""

    def __init__(self, table: Any, by_label: bool) -> None:
        self.table, self.by_label = table, by_label

    def __getitem__(self, key: Any) -> Any:
        return self.table.located(key, self.by_label)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.table.set_located(key, self.by_label, value)


class Table:
    """Each kind has `own_values`, and makes one `like` it of other values.

    A write never changes an array, but replaces it. So tables may share arrays, and yet be as
    independent as those of pandas 3.
    """

    own_rows: Rows
    is_own = False  # whether pandas may write to its memory

    @property
    def values(self) -> Any:
        return lent(self.own_values, self.own_rows.room) if self.is_own else self.own_values

    @property
    def loc(self) -> Indexer:
        return Indexer(self, True)

    @property
    def iloc(self) -> Indexer:
        return Indexer(self, False)

    at, iat = loc, iloc

    @property
    def empty(self) -> bool:
        return not self.own_rows.length

    @property
    def size(self) -> int:
        return self.own_values.size

    def __len__(self) -> int:
        return len(self.own_rows)

    def __bool__(self) -> bool:
        raise ValueError("the truth value of a table is ambiguous")

    def __array__(self) -> Any:
        return self.own_values

    def __getattr__(self, name: str) -> Any:
        return unsupported(f"uses pandas' {name} at a computed place", "Compute it in __init__.")

    def set_attribute(self, name: str, value: Any) -> None:
        refuse(f"sets a table's {name}")

    def located(self, key: Any, by_label: bool) -> Any:
        """As `loc`, or else as `iloc`."""
        found = self._rows_for(key, by_label)
        if not isinstance(found, Rows):
            return self._one_of(self.own_rows, found)
        if isinstance(found, Run) and found.length == 1:
            return self._one_of(found, 0)
        return self._with_rows(found)

    def _rows_for(self, key: Any, by_label: bool) -> Any:
        """The position of one row, or else Rows."""
        rows = self.own_rows
        if has_labels(key):
            if np.asarray(key).dtype == bool:
                rows.check_same(key.own_rows if isinstance(key, Table) else Rows.of(key.index))
            key = np.asarray(key)
        if isinstance(key, list | np.ndarray) and np.ndim(key):
            if not by_label or np.asarray(key).dtype == bool:
                return rows.picked(key)
            return rows.labelled(key if isinstance(key, list) else key.tolist())
        if by_label:
            return rows.labelled(key)
        return rows.sliced(key) if isinstance(key, slice) else key

    def through_numpy(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: Any
    ) -> Any:
        """NumPy hands some functions to pandas' methods, and keeps the labels in others."""
        name = function.__name__
        if args[0] is self and name in _REDUCING:
            axis = _axis_in_numpy(function) if self.ndim > 1 else 0
            own: dict[str, Any] = {"axis": args[1] if args[1:] else axis}
            if name in ("std", "var"):
                own["ddof"] = 0
            return getattr(self, name[1:] if name in ("amin", "amax") else name)(**own | kwargs)
        if args[0] is self and name in _AS_METHODS:
            return getattr(self, name)(*args[1:], **kwargs)
        if name == "matmul":
            return args[0] @ args[1]
        if isinstance(function, np.ufunc):
            return self.like(function(*[self._aligned(arg) for arg in args], **kwargs))
        if name in _KEEPING_LABELS:
            return unsupported(f"calls np.{name} on a table", "Call it on its values.")
        return function(*[x.own_values if isinstance(x, Table) else x for x in args], **kwargs)

    def _places_for(self, key: Any, by_label: bool) -> tuple[Any, Rows | None]:
        """Where a write goes: one place, or an array of them with their Rows."""
        found = self._rows_for(key, by_label)
        if not isinstance(found, Rows):
            return self.own_rows.place(found), None
        return found.of_data(np.arange(len(self))), found

    def _aligned(self, other: Any) -> Any:
        """The values of `other`, which must have the same labels if it has any."""
        return other

    def operate(self, function: Callable[[Any, Any], Any], other: Any, is_first: bool) -> Any:
        """Any operator, with this table on its left if it `is_first`."""
        if has_labels(other) and other.ndim > self.ndim and function is not operator.matmul:
            if not isinstance(other, Table):
                return unsupported("combines a computed Series with a whole DataFrame")
            return other.operate(function, self, not is_first)
        if function is operator.matmul:
            if is_first:
                return self.dot(other)
            if self.ndim > 1 or has_labels(other):
                return unsupported("multiplies by a table as a matrix", "Use its values.")
            return np.asarray(other) @ self.own_values
        a, b = (self.own_values, self._aligned(other))[:: 1 if is_first else -1]
        result = function(a, b)
        if function in (operator.floordiv, operator.mod) and result.dtype.kind != "f":
            expect(bool(np.all(b != 0)), "divides a table's integers by zero")
        return self.like(result)

    def _filled(self, function: Callable[[Any, Any], Any], other: Any, fill_value: Any) -> Any:
        if fill_value is None:
            return function(self, other)
        theirs = self._aligned(other)
        if not np.ndim(theirs):
            return function(self.fillna(fill_value), other)
        ours, is_missing = self.own_values, np.isnan(theirs)
        if np.asarray(theirs).dtype.kind == "f":
            theirs = np.where(is_missing & ~np.isnan(ours), fill_value, theirs)
        if ours.dtype.kind == "f":
            ours = np.where(np.isnan(ours) & ~is_missing, fill_value, ours)
        return function(self.like(ours), theirs)

    def _by_name(self, function: Any, other: Any, axis: Any = None, fill_value: Any = None) -> Any:
        if self.ndim > 1 and axis in (0, "index") and np.ndim(other) == 1:
            column = other.values_on(self.own_rows, True) if isinstance(other, Table) else other
            if has_labels(column):
                self.own_rows.check_same(Rows.of(column.index))
            other = np.asarray(column)[:, None]
        return self._filled(function, other, fill_value)

    def add(self, other: Any, **options: Any) -> Any:
        return self._by_name(operator.add, other, **options)

    def sub(self, other: Any, **options: Any) -> Any:
        return self._by_name(operator.sub, other, **options)

    def mul(self, other: Any, **options: Any) -> Any:
        return self._by_name(operator.mul, other, **options)

    def div(self, other: Any, **options: Any) -> Any:
        return self._by_name(operator.truediv, other, **options)

    subtract, multiply, divide, truediv = sub, mul, div, div

    def pow(self, other: Any) -> Any:
        return self**other

    def eq(self, other: Any) -> Any:
        return self == other

    def ne(self, other: Any) -> Any:
        return self != other

    def lt(self, other: Any) -> Any:
        return self < other

    def le(self, other: Any) -> Any:
        return self <= other

    def gt(self, other: Any) -> Any:
        return self > other

    def ge(self, other: Any) -> Any:
        return self >= other

    def __neg__(self) -> Any:
        return self.like(~self.own_values if self.own_values.dtype == bool else -self.own_values)

    def __invert__(self) -> Any:
        return self.like(~self.own_values)

    def __abs__(self) -> Any:
        return self.like(np.abs(self.own_values))

    abs = __abs__

    def to_numpy(self, dtype: Any = None, copy: bool = False) -> Any:
        return np.array(self.own_values, dtype) if copy else np.asarray(self.values, dtype)

    def astype(self, dtype: Any) -> Any:
        if np.dtype(dtype).kind in "iu" and not np.isfinite(self.own_values).all():
            raise ValueError("cannot convert NaN or infinity to an integer")
        return self.like(self.own_values.astype(dtype))

    def round(self, decimals: int = 0) -> Any:
        return self.like(np.round(self.own_values, decimals))

    def clip(self, lower: Any = None, upper: Any = None) -> Any:
        """A limit that is NaN is none."""
        values, low, high = self.own_values, self._aligned(lower), self._aligned(upper)
        if low is not None and high is not None:
            expect(not np.any(low > high), "clips a table to limits in the wrong order")
        values = values if low is None else np.where(values < low, low, values)
        return self.like(values if high is None else np.where(values > high, high, values))

    def where(self, cond: Any, other: Any = np.nan) -> Any:
        return self.like(np.where(self._aligned(cond), self.own_values, self._aligned(other)))

    def mask(self, cond: Any, other: Any = np.nan) -> Any:
        return self.where(~cond, other)

    def isna(self) -> Any:
        return self.like(np.isnan(self.own_values))

    def notna(self) -> Any:
        return ~self.isna()

    isnull, notnull = isna, notna

    def fillna(self, value: Any) -> Any:
        if self.own_values.dtype.kind not in "biu":
            return self.where(self.notna(), value)
        return self.like(self.own_values)

    def replace(self, to_replace: Any, value: Any) -> Any:
        if np.ndim(value) or isinstance(to_replace, dict):
            return unsupported("replaces each of a table's values by another")
        values, is_replaced = self.own_values, np.zeros_like(self.own_values, bool)
        for old in to_replace if isinstance(to_replace, list | tuple) else [to_replace]:
            is_replaced = is_replaced | (np.isnan(values) if old != old else values == old)
        return self.like(np.where(is_replaced, value, values))

    def ffill(self) -> Any:
        values, places = self.own_values, np.arange(len(self))
        places = places if self.ndim == 1 else places[:, None]
        latest = np.maximum.accumulate(np.where(np.isnan(values), 0, places), axis=0)
        if self.ndim == 1:
            return self.like(values[latest])
        columns = np.zeros_like(latest) + np.arange(values.shape[1])
        return self.like(values[latest, columns])

    def head(self, n: int = 5) -> Any:
        return self.iloc[:n]

    def tail(self, n: int = 5) -> Any:
        return self.iloc[-n:] if n else self.iloc[:0]

    def shift(self, periods: int = 1, *, fill_value: Any = np.nan) -> Any:
        expect(self.own_values.dtype != bool, "shifts a table of flags")
        return self.like(shifted(self.own_values, periods, fill_value))

    def diff(self, periods: int = 1) -> Any:
        expect(
            self.own_values.dtype.kind != "u", "takes differences of a table's unsigned integers"
        )
        return self.like(self.own_values - self.shift(periods).own_values)

    def pct_change(self, periods: int = 1) -> Any:
        table = self.ffill() if _fills_before_a_change() else self
        return self.like(table.own_values / table.shift(periods).own_values - 1)

    def rolling(self, window: int, min_periods: int | None = None) -> Rolling:
        return Rolling(self, window, window if min_periods is None else min_periods)

    def ewm(self, *args: Any, **kwargs: Any) -> Exponential:
        return Exponential(self, *args, **kwargs)

    def _running(self, function: Callable[..., Any], neutral: float) -> Any:
        """It passes over NaN, and leaves it in its place."""
        values = self.own_values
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
        return function(self.own_values, axis=0, **options)

    def count(self, axis: int | None = 0) -> Any:
        return self.notna().sum(axis)

    def sum(self, axis: int | None = 0) -> Any:
        return self._reduced(np.nansum, axis)

    def prod(self, axis: int | None = 0) -> Any:
        return self.fillna(1.0)._reduced(np.prod, axis)

    def mean(self, axis: int | None = 0) -> Any:
        return self._reduced(np.nanmean, axis)

    def median(self, axis: int | None = 0) -> Any:
        return self._reduced(np.nanmedian, axis)

    def quantile(self, q: float = 0.5) -> Any:
        if np.ndim(q):
            return unsupported("takes several quantiles of a table", "Take them one by one.")
        return self._reduced(np.nanquantile, q=q)

    def std(self, axis: int | None = 0, ddof: int = 1) -> Any:
        return self._reduced(np.nanstd, axis, ddof=ddof)

    def var(self, axis: int | None = 0, ddof: int = 1) -> Any:
        return self._reduced(np.nanvar, axis, ddof=ddof)

    def _extreme(self, function: Callable[..., Any], axis: int | None) -> Any:
        if self.ndim == 1 and self.empty:
            return np.nan
        expect(not self.empty or axis == 1, "takes the extremes of a table without rows")
        return self._reduced(function, axis)

    def min(self, axis: int | None = 0) -> Any:
        return self._extreme(np.nanmin, axis)

    def max(self, axis: int | None = 0) -> Any:
        return self._extreme(np.nanmax, axis)

    def any(self, axis: int | None = 0) -> Any:
        return self.fillna(0.0)._reduced(np.any, axis)

    def all(self, axis: int | None = 0) -> Any:
        return self._reduced(np.all, axis)
