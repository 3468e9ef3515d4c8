"""What there is to know about a real Index. None in its place stands for a count of integers."""

from datetime import UTC
from typing import Any, NamedTuple

import numpy as np

from jaxtune.envs.compiler.plain.hooks import native
from jaxtune.envs.compiler.plain.tables.moments import field_of
from jaxtune.envs.compiler.plain.times import Day, Duration, Instant, InUtc

_MOST_SHARED = 1000


@native
def values_of(column: Any) -> Any:
    """The cells of a real Series or Index."""
    import pandas as pd

    if isinstance(column.dtype, pd.CategoricalDtype):  # its order is that of its categories
        kinds = column.dtype.categories
        if kinds.dtype.kind not in "iuf" or not kinds.is_monotonic_increasing:
            return column.array
    if column.dtype == object and all(isinstance(x, float) and x != x for x in column):
        return np.full(len(column), np.nan) if len(column) else np.zeros(0, bool)  # it is blank
    labels = pd.Index(column, tupleize_cols=False) if column.dtype.kind in "OMm" else None
    if labels is None:
        return column.to_numpy()
    if labels.inferred_type == "date" and not labels.hasnans:
        return Day(pd.DatetimeIndex(labels).as_unit("us").asi8)
    zone = getattr(labels, "tz", None)
    if labels.dtype.kind in "Mm" and zone in (None, UTC):
        micros = labels.as_unit("us")
        if (micros == labels).all():
            return (InUtc if zone else Instant if labels.dtype.kind == "M" else Duration)(
                micros.asi8
            )
    return labels if isinstance(labels, pd.DatetimeIndex | pd.PeriodIndex) else column.to_numpy()


class Runs(NamedTuple):
    """A sorted index has each of `keys` from that one of its `starts` up to the next.

    If the keys are evenly spaced, `spacing` says how far. If all runs are as long, `length` does.
    """

    keys: Any
    starts: Any
    spacing: int | None
    length: int | None
    longest: int

    def keys_below(self, key: int) -> int:
        if self.spacing is None:
            return int(np.searchsorted(self.keys, key))
        return min(max(-((int(self.keys[0]) - key) // self.spacing), 0), len(self.keys))

    def start_of(self, nth: int) -> int:
        return int(self.starts[nth]) if self.length is None else nth * self.length


@native
def keys_of(index: Any) -> Any:
    """An integer for each label, if they are integers or dates. Otherwise None."""
    cells = values_of(index)
    if isinstance(cells, Instant | Duration):
        return cells.micros
    if hasattr(cells, "asi8"):
        return field_of(cells, "value")
    return cells.astype(np.int64) if cells.dtype.kind == "i" else None


@native
def runs_of(index: Any) -> Runs | None:
    """For sorted integers or dates."""
    labels = keys_of(index)
    if labels is None or not len(index) or not index.is_monotonic_increasing:
        return None
    keys, starts, lengths = np.unique(labels, return_index=True, return_counts=True)
    spacing, length = _common(np.diff(keys)), _common(lengths)
    return Runs(keys, np.append(starts, len(index)), spacing, length, int(lengths.max()))


def _common(numbers: Any) -> int | None:
    return int(numbers[0]) if len(set(numbers.tolist())) == 1 else None


@native
def first_label(index: Any) -> int | None:
    """If it has no name, and its labels are the integers from that one on."""
    if not len(index):
        return 0
    is_counting = index.dtype.kind == "i" and (np.diff(index) == 1).all()
    return int(index[0]) if is_counting and index.name is None else None


@native
def words_in(index: Any) -> tuple[tuple[str, ...], Any] | None:
    """Its labels and its name, if it is a short one of words."""
    is_short = 0 < len(index) <= _MOST_SHARED and index.dtype.name != "category"
    return (tuple(index), index.name) if is_short and index.inferred_type == "string" else None


@native
def index_of(labels: Any, name: Any = None) -> Any:
    import pandas as pd

    return pd.Index(labels, name=name)


@native
def part_of(index: Any, offset: int, length: int) -> Any:
    import pandas as pd

    return pd.RangeIndex(offset, offset + length) if index is None else index[offset:][:length]


@native
def place_of(index: Any, label: Any) -> int | None:
    place = index.get_loc(label)
    return int(place) if isinstance(place, int | np.integer) else None


@native
def ends_of(index: Any, start: Any, stop: Any) -> tuple[int, int]:
    first, end = index.slice_locs(start, stop)
    return int(first), int(end)


@native
def are_equal(index: Any, other: Any) -> bool:
    return index is other or (index is not None and other is not None and index.equals(other))


@native
def union_of(index: Any, other: Any) -> Any:
    """The labels that an operator gives."""
    return index.join(other, how="outer")


@native
def cycle_of(words: Any) -> Any:
    """The labels that it repeats over and over, as in a table with rows by day and name."""
    import pandas as pd

    words = np.asarray(words)
    first = pd.unique(words)
    repeats = len(words) > len(first) and (np.resize(first, len(words)) == words).all()
    return pd.Index(first) if repeats else None
