"""Which rows of its data a table has, and their labels."""

from typing import Any, NamedTuple

import numpy as np

from jaxtune.envs.compiler.plain.hooks import expect, is_constant, native, refuse, span, unsupported
from jaxtune.envs.compiler.plain.tables.moments import Moment, nanoseconds_of

_LABELS_DIFFER = "combines tables whose labels differ"
_MOST_SHARED = 1000


class _Runs(NamedTuple):
    """A sorted index has each of `keys` from that one of its `starts` up to the next.

    If the keys are evenly spaced, `spacing` says how far. If all runs are as long, `length` does.
    """

    keys: Any
    starts: Any
    spacing: int | None
    length: int | None
    longest: int


@native
def _runs_of(index: Any) -> _Runs | None:
    """For sorted integers or dates."""
    is_plain = isinstance(index.dtype, np.dtype) and index.dtype.kind == "i"
    if not (is_plain or index.dtype.kind == "M") or not len(index):
        return None
    if not index.is_monotonic_increasing:
        return None
    labels = index.to_numpy(np.int64) if is_plain else index.as_unit("ns").asi8
    keys, starts, lengths = np.unique(labels, return_index=True, return_counts=True)
    spacing, length = _common(np.diff(keys)), _common(lengths)
    return _Runs(keys, np.append(starts, len(index)), spacing, length, int(lengths.max()))


def _common(numbers: Any) -> int | None:
    return int(numbers[0]) if len(set(numbers.tolist())) == 1 else None


@native
def _first_label(index: Any) -> int | None:
    """If its labels are the integers from that one on."""
    if not len(index):
        return 0
    is_counting = index.dtype.kind == "i" and (np.diff(index) == 1).all()
    return int(index[0]) if is_counting else None


@native
def _words_in(index: Any) -> tuple[tuple[str, ...], Any] | None:
    """Its labels and its name, if it is a short one of words."""
    is_short = 0 < len(index) <= _MOST_SHARED and index.dtype.name != "category"
    return (tuple(index), index.name) if is_short and index.inferred_type == "string" else None


@native
def index_of(labels: Any, name: Any = None) -> Any:
    import pandas as pd

    return pd.Index(labels, name=name)


@native
def _part_of(index: Any, offset: int, length: int) -> Any:
    import pandas as pd

    return pd.RangeIndex(offset, offset + length) if index is None else index[offset:][:length]


@native
def _place_of(index: Any, label: Any) -> int | None:
    place = index.get_loc(label)
    return int(place) if isinstance(place, int | np.integer) else None


@native
def _ends_of(index: Any, start: Any, stop: Any) -> tuple[int, int]:
    first, end = index.slice_locs(start, stop)
    return int(first), int(end)


@native
def _have_equal_labels(index: Any, other: Any) -> bool:
    return index is not None and index.equals(other)


def _are_equal(index: Any, other: Any) -> bool:
    if isinstance(index, ComputedIndex) or isinstance(other, ComputedIndex):
        return index is other
    return index is other or _have_equal_labels(index, other)


def _keys_below(runs: _Runs, key: int) -> int:
    if runs.spacing is None:
        return int(np.searchsorted(runs.keys, key))
    return min(max(-((int(runs.keys[0]) - key) // runs.spacing), 0), len(runs.keys))


def _start_of(runs: _Runs, nth: int) -> int:
    return int(runs.starts[nth]) if runs.length is None else nth * runs.length


class Rows:
    """`length` rows from `start` on, and never more than `room`.

    Their labels are those of `index` from its place `offset` on. With no index, they are just the
    integers from `offset` on. If it `is_full`, the length is sure to be the room.
    """

    def __init__(
        self, start: int, length: int, room: int, index: Any, offset: int, is_full: bool = False
    ) -> None:
        self.start, self.length, self.room = start, length, room
        self.index, self.offset, self.is_full = index, offset, is_full

    @staticmethod
    def of(index: Any) -> "Rows":
        first, words = _first_label(index), _words_in(index)
        if words is not None:  # equal indexes become one object, which a state need not tell apart
            index = index_of(*words)
        return Rows(0, len(index), len(index), index if first is None else None, first or 0)

    @staticmethod
    def numbered(count: int) -> "Rows":
        _, length, room = span(slice(None), count)
        return Rows(0, length, room, None, 0)

    def __len__(self) -> int:
        return min(self.length, self.room)

    def are_known(self) -> bool:
        """Whether their labels are constants."""
        return is_constant((self.index, self.offset, self.length))

    def labels(self) -> Any:
        """As a real Index, if they `are_known`."""
        if self.index is not None and self.offset == 0 and self.length == len(self.index):
            return self.index
        return _part_of(self.index, self.offset, self.length)

    def is_all_of(self, count: int) -> bool:
        is_known = is_constant((self.start, self.length, count))
        return is_known and self.start == 0 and self.length == count

    def of_data(self, data: Any) -> Any:
        if self.is_full:
            return data[self.start + np.arange(self.room)]
        return data[self.start : self.start + len(self)]

    def from_zero(self) -> "Rows":
        """For data that has been computed from these."""
        return Rows(0, self.length, self.room, self.index, self.offset)

    def renumbered(self) -> "Rows":
        return Rows(self.start, self.length, self.room, None, 0, self.is_full)

    def in_index(self) -> "Rows":
        """Those of `index` that label these."""
        return Rows(self.offset, self.length, self.room, None, 0, self.is_full)

    def numbers(self) -> Any:
        """Its labels, if it has no index."""
        return self.offset + np.arange(len(self))

    def place(self, nth: int) -> int:
        if not -self.length <= nth < self.length:
            raise IndexError("single positional indexer is out-of-bounds")
        return self.start + (nth + self.length if nth < 0 else nth)

    def sliced(self, rows: slice) -> "Rows":
        if rows.step is not None:
            return self.picked(np.arange(len(self))[rows])
        start, length, room = span(rows, len(self))
        return Rows(self.start + start, length, room, self.index, self.offset + start)

    def picked(self, key: Any) -> "Rows":
        """By flags or by positions."""
        nths = np.arange(len(self))[key]
        return Picked(self.start + nths, self, nths)

    def labelled(self, label: Any) -> Any:
        """What `loc` takes: the position of one row, or else Rows."""
        if isinstance(self.index, ComputedIndex):
            return refuse("looks a row up among labels that are computed", "Use iloc.")
        if isinstance(label, slice):
            return self._between(label)
        if isinstance(label, list):
            return self.picked([self._only_position(each) for each in label])
        runs = None if self.index is None or isinstance(label, str) else _runs_of(self.index)
        if runs is None:
            return self._only_position(label)
        if runs.longest == 1 and isinstance(label, Moment) and _are_equal(self.index, label.dates):
            return self._checked(label.place - self.offset, label)
        key = self._key_of(label)
        nth = _keys_below(runs, key)
        if nth == len(runs.keys) or runs.keys[min(nth, len(runs.keys) - 1)] != key:
            raise KeyError(label)
        first = _start_of(runs, nth) - self.offset
        count = runs.length or int(runs.starts[nth + 1] - runs.starts[nth])
        if runs.length == 1:
            return self._checked(first, label)
        is_within = first >= 0 and first + count <= self.length
        expect(is_within, "looks up a repeated label at the edge of a table's slice")
        is_full = runs.length is not None
        return Run(
            self.start + first, count, runs.longest, self.index, self.offset + first, is_full
        )

    def _checked(self, nth: int, label: Any) -> int:
        if not 0 <= nth < self.length:
            raise KeyError(label)
        return nth

    def _key_of(self, label: Any) -> int:
        return nanoseconds_of(label, self.index) if self.index.dtype.kind == "M" else int_in(label)

    def _only_position(self, label: Any) -> int:
        if self.index is None:
            return self._checked(int_in(label) - self.offset, label)
        place = _place_of(self.index, label)
        if place is None:
            return unsupported("looks up a label that stands for several rows")
        return self._checked(place - self.offset, label)

    def _between(self, labels: slice) -> "Rows":
        """The last label is among them."""
        expect(labels.step is None, "takes rows of a table by their labels with a step")
        low, high = labels.start, labels.stop
        if self.index is None:
            first = None if low is None else int_in(low) - self.offset
            end = None if high is None else int_in(high) + 1 - self.offset
            expect(end is None or end >= 0, "takes rows of a table that end before it begins")
            return self.sliced(slice(None if first is None else max(first, 0), end))
        runs = _runs_of(self.index)
        if runs is None or isinstance(low, str) or isinstance(high, str):
            is_whole = self.length == len(self.index)
            expect(is_whole or runs is not None, "slices by labels that are not sorted, twice")
            first, end = _ends_of(self.index, low, high)
        else:
            first = 0 if low is None else _start_of(runs, _keys_below(runs, self._key_of(low)))
            end = len(self.index)
            if high is not None:
                end = _start_of(runs, _keys_below(runs, self._key_of(high) + 1))
        return self.sliced(slice(max(first - self.offset, 0), max(end - self.offset, 0)))

    def check_same(self, other: "Rows") -> None:
        """pandas would match the rows of two tables by their labels."""
        is_same = not isinstance(other, Picked) and _are_equal(self.index, other.index)
        is_same = is_same and self.offset == other.offset and self.length == other.length
        expect(is_same, _LABELS_DIFFER)


class Run(Rows):
    """Those that have one label. If there is only one, pandas gives it as a row."""


class Grown(Rows):
    """One for each of the `flags`, an array that gets more room as the table grows."""

    start, index, is_full = 0, None, False

    def __init__(self, flags: Any, offset: int = 0) -> None:
        self.flags, self.offset = flags, offset

    @property
    def length(self) -> int:  # type: ignore[override]
        return len(self.flags)

    @property
    def room(self) -> int:  # type: ignore[override]
        return span(slice(None), len(self.flags))[2]

    def from_zero(self) -> Rows:
        return self

    def renumbered(self) -> Rows:
        return Grown(self.flags)


def with_one_more(rows: Rows, label: int) -> Rows:
    """As when `loc` is given a new label."""
    offset = rows.offset if len(rows) else label
    expect(label == offset + len(rows), "adds a row whose label does not follow the last")
    flags = rows.flags if isinstance(rows, Grown) else np.zeros(len(rows), bool)
    return Grown(np.append(flags, False), offset)


class ComputedIndex:
    """Stands for labels that are computed. Nothing can be looked up by them."""


def int_in(label: Any) -> int:
    expect(int(label) == label, "looks a fraction up among integer labels")
    return int(label)


class Picked(Rows):
    """The rows at these `places` of the data. They have the labels of those `nths` of `origin`."""

    def __init__(self, places: Any, origin: Rows, nths: Any) -> None:
        _, length, room = span(slice(None), len(places))
        super().__init__(0, length, room, origin.index, 0)
        self.places, self.origin, self.nths = places, origin, nths

    def are_known(self) -> bool:
        return False

    def is_all_of(self, count: int) -> bool:
        return False

    def of_data(self, data: Any) -> Any:
        return data[self.places]

    def from_zero(self) -> Rows:
        return Picked(np.arange(len(self.places)), self.origin, self.nths)

    def renumbered(self) -> Rows:
        return Picked(self.places, Rows.numbered(len(self)), np.arange(len(self)))

    def in_index(self) -> Rows:
        return Picked(self.numbers(), Rows.numbered(len(self)), np.arange(len(self)))

    def numbers(self) -> Any:
        return self.origin.offset + self.nths

    def place(self, nth: int) -> int:
        return self.places[nth]

    def sliced(self, rows: slice) -> Rows:
        return self.picked(rows)

    def picked(self, key: Any) -> Rows:
        return Picked(self.places[key], self.origin, self.nths[key])

    def labelled(self, label: Any) -> Any:
        nth = None if isinstance(label, slice | list) else self.origin.labelled(label)
        if nth is None or isinstance(nth, Rows):
            return unsupported("looks several rows up by their labels, after rows were picked out")
        is_it = self.nths == nth
        if not is_it.any():
            raise KeyError(label)
        expect(is_it.sum() == 1, "looks up a row that was picked out twice")
        return int(is_it.argmax())

    def check_same(self, other: Rows) -> None:
        is_same = isinstance(other, Picked) and _are_equal(self.index, other.index)
        is_same = is_same and len(self) == len(other)
        expect(is_same and bool(np.all(self.numbers() == other.numbers())), _LABELS_DIFFER)
