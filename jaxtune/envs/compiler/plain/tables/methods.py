"""The methods that a Series has, and that a DataFrame applies to each of its columns."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain.hooks import expect, native, unrolled, unsupported
from jaxtune.envs.compiler.plain.tables import cells
from jaxtune.envs.compiler.plain.tables.groups import grouped
from jaxtune.envs.compiler.plain.tables.table import Table, has_labels
from jaxtune.envs.compiler.plain.tables.windows import Expanding, Exponential, Rolling

_ALONG_WHAT = "hands a DataFrame's method one row or column of values"


def _by_column(method: Callable[..., Any]) -> Callable[..., Any]:
    """Each column keeps a type of its own, so only floats are taken as one matrix."""

    def of_table(table: Any, *args: Any, **kwargs: Any) -> Any:
        if table.ndim == 1:
            return method(table, *args, **kwargs)
        if any(unrolled(_is_a_line, [*args, *kwargs.values()])):
            return unsupported(_ALONG_WHAT)
        if table.common_type() == np.float64:
            return method(table, *args, **kwargs)

        def of_column(name: Any) -> Any:
            own = unrolled(lambda x: table.share_of(x, name), args)
            named = unrolled(lambda x: (x, table.share_of(kwargs[x], name)), list(kwargs))
            return method(table[name], *own, **dict(named))

        return table.by_column(of_column)

    return of_table


def _is_a_line(value: Any) -> bool:
    if callable(value):
        return False
    return isinstance(value, list | dict) or getattr(value, "ndim", 0) == 1


@native
def _type_of_numbers(dtype: Any) -> Any:
    import pandas as pd

    found = pd.api.types.pandas_dtype(dtype)
    return found if isinstance(found, np.dtype) and found.kind in "biuf" else None


def _along_rows(flags: Any, values: Any) -> Any:
    return flags if values.ndim == 1 else flags[:, None]


def _nearest_before(values: Any) -> Any:
    """For each value, the row of the latest that is no NaN, or else 0."""
    rows = _along_rows(np.arange(len(values)), values)
    return np.maximum.accumulate(np.where(np.isnan(values), 0, rows), axis=0)


def _in_rows(values: Any, rows: Any) -> Any:
    if values.ndim == 1:
        return values[rows]
    return values[rows, np.zeros_like(rows) + np.arange(values.shape[1])]


def _filled_forward(values: Any) -> Any:
    return _in_rows(values, _nearest_before(values))


class Numbers(Table):
    @_by_column
    def mapped_by(self, function: Callable[[Any], Any]) -> Any:
        """By a function of an array of numbers."""
        return self.with_values(function(self.own_values))

    def __neg__(self) -> Any:
        return self.mapped_by(lambda x: ~x if x.dtype == bool else -x)

    def __invert__(self) -> Any:
        return self.mapped_by(np.invert)

    def __abs__(self) -> Any:
        return self.mapped_by(np.abs)

    abs = __abs__

    def round(self, decimals: int = 0) -> Any:
        return self.mapped_by(lambda x: x if x.dtype == bool else np.round(x, decimals))

    def astype(self, dtype: Any) -> Any:
        if isinstance(dtype, dict):
            return self.by_column(lambda x: self[x].astype(dtype[x]) if x in dtype else self[x])
        if (found := _type_of_numbers(dtype)) is None:
            return unsupported(cells.NOT_NUMBERS)
        if found.kind in "iu" and not np.isfinite(self.own_values).all():
            raise ValueError("cannot convert NaN or infinity to an integer")
        return self.with_values(self.own_values.astype(found))

    @_by_column
    def mask(self, cond: Any, other: Any = np.nan) -> Any:
        if callable(cond):
            return unsupported("masks a table by a function", "Pass its result.")
        return self.with_values(
            cells.replaced(self.own_values, self.aligned_values(cond), self.aligned_values(other))
        )

    def where(self, cond: Any, other: Any = np.nan) -> Any:
        cond = cond(self) if callable(cond) else cond
        return self.mask(~np.array(cond) if isinstance(cond, list) else ~cond, other)

    @_by_column
    def clip(self, lower: Any = None, upper: Any = None) -> Any:
        """A limit that is NaN is none."""
        values, low, high = self.own_values, self.aligned_values(lower), self.aligned_values(upper)
        if low is not None and high is not None:
            expect(not np.any(low > high), "clips a table to limits in the wrong order")
        values = values if low is None else cells.replaced(values, values < low, low)
        return self.with_values(
            values if high is None else cells.replaced(values, values > high, high)
        )

    @_by_column
    def isna(self) -> Any:
        if self.ndim > 1 or cells.is_numeric(self.all_values):
            return self.with_values(np.isnan(self.own_values))
        if cells.are_times(self.all_values):
            return self.with_values(np.zeros(len(self), bool))
        return self.with_values(self.value_codes()[0] < 0)

    def notna(self) -> Any:
        return ~self.isna()

    isnull, notnull = isna, notna

    def fillna(self, value: Any) -> Any:
        if self.ndim > 1 and (isinstance(value, dict) or getattr(value, "ndim", 0) == 1):
            return self.by_column(lambda x: self[x].fillna(value[x]) if x in value else self[x])
        return self._filled(value)

    @_by_column
    def _filled(self, value: Any) -> Any:
        values = self.own_values
        if values.dtype.kind in "biu":
            return self.with_values(values)
        if has_labels(value) and self.ndim == 1:
            value = self.wrapped(value).values_on(self.own_rows)
        return self.with_values(
            cells.replaced(values, np.isnan(values), self.aligned_values(value))
        )

    def replace(self, to_replace: Any, value: Any) -> Any:
        if _is_a_line(value) or isinstance(to_replace, dict):
            return unsupported("replaces each of a table's values by another")
        olds = to_replace if isinstance(to_replace, list | tuple) else [to_replace]
        return self.mask(self.mapped_by(lambda x: is_among(x, olds)), value)

    def ffill(self) -> Any:
        return self.mapped_by(_filled_forward)

    def bfill(self) -> Any:
        return self.mapped_by(lambda x: _filled_forward(x[::-1])[::-1])

    @_by_column
    def interpolate(self) -> Any:
        values = self.own_values
        if values.dtype.kind in "biu":
            return self.with_values(values)
        rows, before = _along_rows(np.arange(len(values)), values), _nearest_before(values)
        after = len(values) - 1 - _nearest_before(values[::-1])[::-1]
        first, last = _in_rows(values, before), _in_rows(values, after)
        between = first + (last - first) / np.maximum(after - before, 1) * (rows - before)
        is_between = np.isnan(values) & ~np.isnan(last)
        return self.with_values(cells.replaced(first, is_between, between.astype(values.dtype)))

    @_by_column
    def shift(self, periods: int = 1, *, fill_value: Any = np.nan) -> Any:
        values = self.own_values
        places = np.arange(len(values)) - periods
        is_missing = _along_rows((places < 0) | (places >= len(values)), values)
        moved = values[np.clip(places, 0, len(values) - 1)]
        return self.with_values(cells.replaced(moved, is_missing, fill_value, periods != 0))

    @_by_column
    def diff(self, periods: int = 1) -> Any:
        if self.own_values.dtype.kind == "u":
            return unsupported("takes differences of a table's unsigned integers")
        return self.with_values(self.own_values - self.shift(periods).own_values)

    @_by_column
    def pct_change(self, periods: int = 1) -> Any:
        table = self.ffill() if cells.is_pandas_2() else self
        return self.with_values(table.own_values / table.shift(periods).own_values - 1)

    def _running(self, function: Callable[..., Any], neutral: float) -> Any:
        """It passes over NaN, and leaves it in its place."""

        def of_values(values: Any) -> Any:
            if values.dtype.kind != "f":
                return function(values, axis=0)
            result = function(np.where(np.isnan(values), neutral, values), axis=0)
            return np.where(np.isnan(values), np.nan, result)

        return self.mapped_by(of_values)

    def cumsum(self) -> Any:
        return self._running(np.cumsum, 0.0)

    def cumprod(self) -> Any:
        return self._running(np.cumprod, 1.0)

    def cummax(self) -> Any:
        return self._running(np.maximum.accumulate, -np.inf)

    def cummin(self) -> Any:
        return self._running(np.minimum.accumulate, np.inf)

    def rolling(self, window: int, min_periods: int | None = None) -> Any:
        if not isinstance(window, int | np.integer):
            return unsupported("has a rolling window of a duration", "Give it a number of rows.")
        return Rolling(self, window, window if min_periods is None else min_periods)

    def expanding(self, min_periods: int = 1) -> Expanding:
        return Expanding(self, min_periods)

    def ewm(self, *args: Any, **kwargs: Any) -> Exponential:
        return Exponential(self, *args, **kwargs)

    def groupby(self, by: Any) -> Any:
        return grouped(self, by)

    def _reduced(self, function: Callable[..., Any], axis: Any = 0, **options: Any) -> Any:
        return function(self.own_values, axis=0, **options)

    def count(self, axis: Any = 0) -> Any:
        return self.notna().sum(axis)

    def sum(self, axis: Any = 0, *, numeric_only: bool = False) -> Any:
        table = self.only_numbers() if numeric_only and self.ndim > 1 else self
        return table._reduced(np.nansum, axis)

    def prod(self, axis: Any = 0) -> Any:
        return self.fillna(1.0)._reduced(np.prod, axis)

    def mean(self, axis: Any = 0, *, numeric_only: bool = False) -> Any:
        table = self.only_numbers() if numeric_only and self.ndim > 1 else self
        return table._reduced(np.nanmean, axis)

    def median(self, axis: Any = 0) -> Any:
        return self._reduced(np.nanmedian, axis)

    def quantile(self, q: float = 0.5) -> Any:
        if np.ndim(q):
            return unsupported("takes several quantiles of a table", "Take them one by one.")
        return self._reduced(np.nanquantile, q=q)

    def std(self, axis: Any = 0, *, ddof: int = 1) -> Any:
        return self._reduced(np.nanstd, axis, ddof=ddof)

    def var(self, axis: Any = 0, *, ddof: int = 1) -> Any:
        return self._reduced(np.nanvar, axis, ddof=ddof)

    def _extreme(self, function: Callable[..., Any], axis: Any) -> Any:
        if self.ndim == 1 and cells.are_times(self.all_values):
            expect(not self.empty, "takes the extremes of no dates")
            return type(self.all_values)(int(function(self.own_cells().micros)))
        if self.ndim == 1 and (not self.own_rows.room or self.empty):
            return np.nan
        expect(not self.empty or axis == 1, "takes the extremes of a table without rows")
        return self._reduced(function, axis)

    def min(self, axis: Any = 0) -> Any:
        return self._extreme(np.nanmin, axis)

    def max(self, axis: Any = 0) -> Any:
        return self._extreme(np.nanmax, axis)

    def any(self, axis: Any = 0) -> Any:
        return self.fillna(0.0)._reduced(np.any, axis)

    def all(self, axis: Any = 0) -> Any:
        return self._reduced(np.all, axis)


def is_among(values: Any, wanted: Any) -> Any:
    """NaN is among NaNs."""
    flags = np.zeros_like(values, bool)
    for value in wanted:
        flags = flags | (values == value) | (np.isnan(values) & np.isnan(value))
    return flags
