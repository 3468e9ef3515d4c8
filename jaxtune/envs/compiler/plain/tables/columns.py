"""The methods that only a Series or an Index has: searching, sorting, mapping and comparing."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain.hooks import expect, is_constant, unsupported
from jaxtune.envs.compiler.plain.tables import cells
from jaxtune.envs.compiler.plain.tables.methods import Numbers, is_among
from jaxtune.envs.compiler.plain.tables.rows import Rows, key_for
from jaxtune.envs.compiler.plain.tables.table import has_labels

_TIES = "sorts equal values, whose order NumPy leaves open. Pass kind='stable'"
STABLE = ("stable", "mergesort")


class Column(Numbers):
    def value_codes(self) -> tuple[Any, Any]:
        """For each row, its place in a real Index of the values that there may be."""
        codes, keys = cells.coded(self.all_values)
        return self.own_rows.of_data(codes), keys

    def _in_order(self) -> Any:
        """Numbers that are in the order of its values."""
        if cells.is_numeric(self.all_values):
            return self.own_values.astype(float)
        if cells.are_times(self.all_values):
            return self.own_cells().micros
        return np.where(self.value_codes()[0] < 0, np.nan, self.value_codes()[0])

    def item(self) -> Any:
        if len(self) != 1:
            raise ValueError("can only convert an array of size 1 to a Python scalar")
        return self.tolist()[0]

    def dot(self, other: Any) -> Any:
        if np.ndim(other) > 1 and has_labels(other):
            return unsupported("multiplies a Series by a DataFrame", "Use their values.")
        if len(other) != len(self):
            raise ValueError("matrices are not aligned")
        return np.dot(self.own_values, self.aligned_values(other))

    def between(self, left: Any, right: Any, inclusive: str = "both") -> Any:
        above = self >= left if inclusive in ("both", "left") else self > left
        return above & (self <= right if inclusive in ("both", "right") else self < right)

    def isin(self, values: Any) -> Any:
        wanted = list(values)
        if cells.is_numeric(self.all_values):
            flags = is_among(self.own_values, wanted)
        elif cells.are_times(self.all_values):
            flags = is_among(self._in_order(), [key_for(x, self.all_values) for x in wanted])
        elif cells.dates_in(self.all_values) is None:
            flags = self.of_each_word(lambda word: word in wanted).own_values
        else:
            return unsupported("asks which dates are among computed ones")
        return flags if self.is_index else self.with_values(flags)

    def map(self, arg: Any) -> Any:
        import pandas as pd

        if not isinstance(arg, dict) and not has_labels(arg):
            return self.apply(arg)
        if isinstance(arg, dict) and type(arg) is not dict:
            return unsupported("maps a Series by a dict of its own kind")
        mapping = self.wrapped(pd.Series(arg) if isinstance(arg, dict) else arg)
        if not mapping.own_rows.are_known():
            return self.with_values(mapping.reindex(self).own_cells())
        labels = mapping.index
        if cells.is_numeric(self.all_values) and not is_constant(self.all_values):
            is_it = self.own_values[:, None] == labels.to_numpy()
            places = np.where(is_it.any(axis=1), is_it.argmax(axis=1), -1)
        else:
            codes, keys = self.value_codes()
            places = np.append(labels.get_indexer(keys), -1)[codes]
        return self.with_values(cells.at_or_missing(mapping.own_cells(), places))

    def apply(self, func: Callable[[Any], Any]) -> Any:
        return self.with_values(cells.cells_of([func(x) for x in self.tolist()]))

    def dropna(self) -> Any:
        return self[self.notna()]

    def drop(self, labels: Any) -> Any:
        return self.iloc[others_than(self.own_rows, labels)]

    def _is_first(self) -> Any:
        """Whether each is the first row that has its value."""
        values = self._in_order()
        order = np.argsort(values, kind="stable")
        ordered, flags = values[order], np.ones(len(values), bool)
        flags[order[1:]] = (ordered[1:] != ordered[:-1]) & ~np.isnan(ordered[:-1])
        return flags

    def unique(self) -> Any:
        distinct = self.iloc[self._is_first()].reset_index(drop=True)
        distinct.is_index = True
        return distinct.own_values if cells.is_numeric(self.all_values) else distinct

    def nunique(self) -> int:
        return int((self._is_first() & self.notna().own_values).sum())

    def value_counts(self, normalize: bool = False) -> Any:
        """Of equal counts, the value that appears first comes first."""
        import pandas as pd

        codes, keys = self.value_codes()
        if keys.dtype.name == "category":
            return unsupported("counts a table's categories at a computed place")
        is_it = codes[:, None] == np.arange(len(keys))
        counts, earlier = is_it.sum(axis=0), (np.cumsum(is_it, axis=0) == 0).sum(axis=0)
        order = np.argsort(earlier - counts * (len(self) + 1))
        if cells.is_pandas_2():
            ordered = counts[order]
            expect(not np.any((ordered[1:] == ordered[:-1]) & (ordered[1:] > 0)), _TIES)
        result = pd.Series(counts / counts.sum() if normalize else counts, keys)
        return result.iloc[order[counts[order] > 0]]

    def sorted_places(self, ascending: bool, is_stable: bool) -> Any:
        """Its positions by their values, with NaN last."""
        values = self._in_order()
        order = np.argsort(values if ascending else -values, kind="stable")
        if not is_stable:
            ordered = values[order]
            expect(not np.any(ordered[1:] == ordered[:-1]), _TIES)
        return order

    def sort_values(
        self, *, ascending: bool = True, kind: str = "quicksort", ignore_index: bool = False
    ) -> Any:
        result = self.iloc[self.sorted_places(ascending, kind in STABLE)]
        return result.reset_index(drop=True) if ignore_index else result

    def first_places(self, n: int, ascending: bool) -> Any:
        """For `nsmallest` and `nlargest`, in which the first of equal values wins."""
        return self.sorted_places(ascending, True)[: max(n, 0)]

    def nlargest(self, n: int = 5) -> Any:
        return self.iloc[self.first_places(n, False)]

    def nsmallest(self, n: int = 5) -> Any:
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
        return self.with_values(ranks / self.count() if pct else ranks)

    def _with_key(self, label: Any) -> tuple[Any, Any]:
        """Its values and a label, as numbers."""
        if cells.are_times(self.all_values):
            return self.own_cells().micros, key_for(label, self.all_values)
        return self.own_values, label

    def searchsorted(self, value: Any, side: Any = "left") -> Any:
        keys, key = self._with_key(value)
        if is_constant(keys) or np.ndim(key):
            return np.searchsorted(keys, key, side)
        expect(not np.any(keys[1:] < keys[:-1]), "searches a table that is not sorted")
        return (keys < key if side == "left" else keys <= key).sum()

    def get_loc(self, key: Any) -> Any:
        rows = self.labelled_rows
        return unsupported("looks a label up in that way") if rows is None else rows.position(key)

    def get_indexer(self, target: Any, method: str | None = None) -> Any:
        keys = self._with_key(target[0])[0]
        expect(bool(np.all(keys[1:] > keys[:-1])), "searches labels that are not sorted")
        return np.array([self._place_near(label, method) for label in target])

    def _place_near(self, label: Any, method: str | None) -> Any:
        keys, key = self._with_key(label)
        before, after = self.searchsorted(label, "right") - 1, self.searchsorted(label)
        after = -1 if after == len(keys) else after
        if method is None:
            return before if before == after else -1
        if method != "nearest":
            return before if method in ("pad", "ffill") else after
        is_before = after < 0 or (before >= 0 and key - keys[before] < keys[after] - key)
        return before if is_before else after

    def asof(self, where: Any) -> Any:
        if self.is_index or isinstance(where, list | np.ndarray):
            return unsupported("uses pandas' asof in that way")
        count = self.wrapped(self.index).searchsorted(where, "right")
        return self.ffill().iloc[count - 1] if count else np.nan

    def _deviations_with(self, other: Any) -> tuple[Any, Any, Any]:
        """Of both from their means, where both have numbers, and how many those are."""
        ours = self.own_values.astype(float)
        theirs = self.wrapped(other).astype(float).values_on(self.own_rows)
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

    def autocorr(self, lag: int = 1) -> Any:
        return self.corr(self.shift(lag))

    def skew(self) -> Any:
        deviations, _, count = self._deviations_with(self)
        second, third = (deviations**2).sum(), (deviations**3).sum()
        expect(count < 3 or second > 1e-12, "takes the skew of numbers that are nearly equal")
        return (
            count * (count - 1.0) ** 0.5 / (count - 2) * third / second**1.5
            if count > 2
            else np.nan
        )

    def argmax(self) -> Any:
        return np.argmax(self.own_values == _any_of(self.max()))

    def argmin(self) -> Any:
        return np.argmax(self.own_values == _any_of(self.min()))

    def idxmax(self) -> Any:
        return self.index[self.argmax()]

    def idxmin(self) -> Any:
        return self.index[self.argmin()]


def _any_of(extreme: Any) -> Any:
    if extreme != extreme:
        raise ValueError("the Series has no numbers")
    return extreme


def others_than(rows: Rows, labels: Any) -> Any:
    """Flags for the rows that `drop` leaves."""
    is_kept = np.ones(len(rows), bool)
    if getattr(labels, "labelled_rows", None) is not None:
        places = rows.positions_of(labels.labelled_rows)
        if np.any(places < 0):
            raise KeyError("a label is not found in the axis")
        is_kept[places] = False
        return is_kept
    is_listed = isinstance(labels, list | np.ndarray) or hasattr(labels, "to_list")
    for label in labels if is_listed else [labels]:
        is_kept[rows.position(label)] = False
    return is_kept
