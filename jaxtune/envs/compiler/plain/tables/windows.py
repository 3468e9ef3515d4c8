"""pandas' rolling, expanding and exponential windows, over a table at a computed place."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain.hooks import expect, unsupported


def _finite(table: Any) -> Any:
    """Its values as a window takes them, for which an infinity is missing."""
    values = table.own_values.astype(float)
    return np.where(np.isinf(values), np.nan, values)


class Rolling:
    """Each result needs at least `fewest` numbers."""

    def __init__(self, table: Any, window: int, fewest: int) -> None:
        values = _finite(table)
        places = np.arange(len(values))[:, None] - np.arange(window)
        is_there = places >= 0 if values.ndim == 1 else (places >= 0)[:, :, None]
        self._table, self._fewest = table, fewest
        self._windows = np.where(is_there, values[np.maximum(places, 0)], np.nan)

    def _where_full(self, values: Any, fewest: int = 0) -> Any:
        counts = (~np.isnan(self._windows)).sum(axis=1)
        return self._table.with_values(
            np.where(counts >= max(self._fewest, fewest), values, np.nan)
        )

    def _of(self, function: Callable[..., Any], **options: Any) -> Any:
        return function(self._windows, axis=1, **options)

    def _is_level(self) -> Any:
        """pandas takes care that such a window's mean and variance have no rounding error."""
        return self._of(np.nanmin) == self._of(np.nanmax)

    def mean(self) -> Any:
        means = np.where(self._is_level(), self._of(np.nanmax), self._of(np.nanmean))
        return self._where_full(means)

    def sum(self) -> Any:
        return self._where_full(self._of(np.nansum))

    def min(self) -> Any:
        return self._where_full(self._of(np.nanmin))

    def max(self) -> Any:
        return self._where_full(self._of(np.nanmax))

    def median(self) -> Any:
        return self._where_full(self._of(np.nanmedian))

    def var(self, ddof: int = 1) -> Any:
        variances = np.where(self._is_level(), 0.0, self._of(np.nanvar, ddof=ddof))
        return self._where_full(variances, ddof + 1)

    def std(self, ddof: int = 1) -> Any:
        return np.sqrt(self.var(ddof))

    def __getattr__(self, name: str) -> Any:
        return unsupported(f"uses a rolling {name} at a computed place", "Compute it in __init__.")


class Expanding:
    """Each result is of all the rows so far, and needs at least `fewest` numbers."""

    def __init__(self, table: Any, fewest: int) -> None:
        self._table, self._values = table, _finite(table)
        self._counts = np.cumsum(~np.isnan(self._values), axis=0)
        self._is_full = self._counts >= fewest

    def _running(self, function: Callable[..., Any], neutral: float) -> Any:
        values = function(np.where(np.isnan(self._values), neutral, self._values), axis=0)
        return self._table.with_values(
            np.where(self._is_full & np.isfinite(values), values, np.nan)
        )

    def sum(self) -> Any:
        return self._running(np.cumsum, 0.0)

    def mean(self) -> Any:
        return self.sum() / self._counts

    def min(self) -> Any:
        return self._running(np.minimum.accumulate, np.inf)

    def max(self) -> Any:
        return self._running(np.maximum.accumulate, -np.inf)

    def __getattr__(self, name: str) -> Any:
        return unsupported(f"uses an expanding {name} at a computed place")


class Exponential:
    """As a table's `ewm`."""

    def __init__(
        self,
        table: Any,
        com: Any = None,
        span: Any = None,
        halflife: Any = None,
        alpha: Any = None,
        min_periods: int = 0,
        adjust: bool = True,
    ) -> None:
        if com is not None:
            alpha = 1 / (1 + com)
        elif span is not None:
            alpha = 2 / (span + 1)
        elif halflife is not None:
            alpha = 1 - 0.5 ** (1 / halflife)
        if not 0 < alpha <= 1:
            raise ValueError("the window's decay is out of range")
        self._table, self._alpha = table, alpha
        self._fewest, self._adjusts = max(min_periods, 1), adjust

    def mean(self) -> Any:
        return self._table.with_values(self._moments()[0])

    def var(self) -> Any:
        return self._table.with_values(self._moments()[1])

    def std(self) -> Any:
        return np.sqrt(self.var())

    def _moments(self) -> tuple[Any, Any]:
        """The mean and the unbiased variance at each row."""
        values, decay = _finite(self._table), 1 - self._alpha
        means, variances, shape = np.zeros_like(values), np.zeros_like(values), values.shape[1:]
        mean, spread, weight = np.zeros(shape), np.zeros(shape), np.zeros(shape)
        squares, count = np.zeros(shape), np.zeros(shape, int)  # of the weights, as shares of 1
        new = 1.0 if self._adjusts else self._alpha
        for nth in range(len(values)):
            value, is_there = values[nth], ~np.isnan(values[nth])
            if not self._adjusts:  # versions of pandas weigh a gap differently
                expect(bool(np.all(is_there | (count == 0))), "has a gap in an exponential window")
            weight = weight * decay
            share, step = np.where(is_there, new / (weight + new), 0.0), np.nan_to_num(value - mean)
            mean, spread = mean + share * step, (1 - share) * (spread + share * step**2)
            squares = (1 - share) ** 2 * squares + share**2
            weight = np.where(is_there, weight + new if self._adjusts else 1.0, weight)
            count = count + is_there
            means[nth] = np.where(count >= self._fewest, mean, np.nan)
            variances[nth] = np.where(count >= max(self._fewest, 2), spread / (1 - squares), np.nan)
        return means, variances

    def __getattr__(self, name: str) -> Any:
        problem = f"uses an exponential window's {name} at a computed place"
        return unsupported(problem, "Compute it in __init__.")
