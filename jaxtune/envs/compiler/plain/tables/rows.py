"""Which rows of its data a table has, and their labels."""

from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain import times
from jaxtune.envs.compiler.plain.hooks import (
    expect,
    is_constant,
    is_same,
    refuse,
    span,
    unsupported,
)
from jaxtune.envs.compiler.plain.tables import indexes
from jaxtune.envs.compiler.plain.tables.cases import for_each_form
from jaxtune.envs.compiler.plain.tables.moments import value_among

LABELS_DIFFER = "combines tables whose labels differ"


class ComputedIndex:
    """Stands for an index whose `labels` are computed, and are kept as a stand-in for one."""

    is_unique = False  # for all that is known

    def __init__(self, labels: Any) -> None:
        self.labels = labels


def key_for(label: Any, cells: Any) -> Any:
    """The integer that stands for it among the `cells` of integers or dates."""
    if hasattr(cells, "asi8"):
        return value_among(label, cells)
    if isinstance(cells, times.Instant | times.Duration):
        label = times.as_ours(label)
        is_alike = type(label) is type(cells)
        return label.micros if is_alike else unsupported("looks up another kind of date")
    expect(int(label) == label, "looks a fraction up among integer labels")
    return int(label)


def _only(is_it: Any, label: Any) -> int:
    if not is_it.any():
        raise KeyError(label)
    expect(is_it.sum() == 1, "looks up a label that stands for several rows")
    return int(is_it.argmax())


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
        first, words = indexes.first_label(index), indexes.words_in(index)
        if words is not None:  # equal indexes become one object, which a state need not tell apart
            index = indexes.index_of(*words)
        return Rows(0, len(index), len(index), index if first is None else None, first or 0)

    @staticmethod
    def numbered(count: int, index: Any = None) -> "Rows":
        _, length, room = span(slice(None), count)
        return Rows(0, length, room, index, 0)

    def __len__(self) -> int:
        return min(self.length, self.room)

    def positions(self) -> Any:
        """From 0 on. A computed number alone would get too little room for a long table."""
        return np.arange(self.room)[: len(self)] if is_constant(self.room) else np.arange(len(self))

    def are_known(self) -> bool:
        """Whether their labels are constants."""
        return is_constant((self.index, self.offset, self.length))

    def labels(self) -> Any:
        """As a real Index, if they `are_known`."""
        if self.index is not None and self.offset == 0 and self.length == len(self.index):
            return self.index
        return indexes.part_of(self.index, self.offset, self.length)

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
        """The places of their labels in the index, or with none, the labels themselves."""
        return self.offset + self.positions()

    def place(self, nth: int) -> int:
        if not -self.length <= nth < self.length:
            raise IndexError("single positional indexer is out-of-bounds")
        return self.start + (nth + self.length if nth < 0 else nth)

    def sliced(self, rows: slice) -> "Rows":
        if rows.step is not None:
            return self.picked(self.positions()[rows])
        start, length, room = span(rows, len(self))
        return Rows(self.start + start, length, room, self.index, self.offset + start)

    def picked(self, key: Any) -> "Rows":
        """By flags or by positions."""
        nths = self.positions()[key]
        return Picked(self.start + nths, self, nths)

    def labelled(self, label: Any) -> Any:
        """What `loc` takes: the position of one row, or else Rows."""
        if isinstance(label, slice):
            return self._between(label)
        if isinstance(label, list):
            return self.picked(np.array([self.position(each) for each in label], int))
        if self.index is None:
            return self._checked(key_for(label, None) - self.offset, label)
        if isinstance(self.index, ComputedIndex):
            return _only(self.in_index().of_data((self.index.labels == label).own_values), label)
        if self.index.nlevels == 2:
            return self._by_levels(label)
        if isinstance(label, str) or indexes.keys_of(self.index) is None:
            place = indexes.place_of(self.index, label)
            if place is None:
                return unsupported("looks up a label that stands for several rows")
            return self._checked(place - self.offset, label)
        runs, key = indexes.runs_of(self.index), key_for(label, indexes.values_of(self.index))
        if runs is None:
            return _only(self.in_index().of_data(indexes.keys_of(self.index)) == key, label)
        return self._run_of(runs, key, label)

    def _by_levels(self, label: Any) -> Any:
        """For labels that are pairs, and are sorted by their first parts."""
        outer, inner = self.index.get_level_values(0), self.index.get_level_values(1)
        runs = indexes.runs_of(outer)
        if runs is None or runs.length == 1:
            return unsupported("looks rows up by labels with several levels")
        first = label[0] if isinstance(label, tuple) else label
        run = Rows(self.start, self.length, self.room, outer, self.offset).labelled(first)
        rows, cycle = (
            Rows(run.start, run.length, run.room, inner, run.offset),
            indexes.cycle_of(inner),
        )
        if cycle is not None and len(cycle) == runs.length:
            known = Rows.of(cycle.rename(inner.name))
            rows = Rows(run.start, run.room, run.room, known.index, known.offset, True)
        return (
            rows.place(rows.position(label[1])) - self.start if isinstance(label, tuple) else rows
        )

    def position(self, label: Any) -> int:
        found = self.labelled(label)
        return (
            refuse("looks up a label that stands for several rows")
            if isinstance(found, Rows)
            else found
        )

    def _run_of(self, runs: indexes.Runs, key: int, label: Any) -> Any:
        nth = runs.keys_below(key)
        if nth == len(runs.keys) or runs.keys[min(nth, len(runs.keys) - 1)] != key:
            raise KeyError(label)
        first = runs.start_of(nth) - self.offset
        count = runs.length or int(runs.starts[nth + 1] - runs.starts[nth])
        if runs.length == 1:
            return self._checked(first, label)
        is_within = first >= 0 and first + count <= self.length
        expect(is_within, "looks up a repeated label at the edge of a table's slice")
        start, offset = self.start + first, self.offset + first
        return Run(start, count, runs.longest, self.index, offset, runs.length is not None)

    def _checked(self, nth: int, label: Any) -> int:
        if not 0 <= nth < self.length:
            raise KeyError(label)
        return nth

    def _between(self, labels: slice) -> Any:
        """The last label is among them."""
        low, high = labels.start, labels.stop
        if labels.step is not None or isinstance(self.index, ComputedIndex):
            return unsupported("slices a table by labels that are computed, or with a step")
        if self.index is None:
            first = None if low is None else key_for(low, None) - self.offset
            end = None if high is None else key_for(high, None) + 1 - self.offset
            expect(end is None or end >= 0, "takes rows of a table that end before it begins")
            return self.sliced(slice(None if first is None else max(first, 0), end))
        if indexes.runs_of(self.index) is None:
            expect(self.length == len(self.index), "slices by labels that are not sorted, twice")
            first, end = indexes.ends_of(self.index, low, high)
        else:
            first, end = self._rows_before(low, 0), self._rows_before(high, 1)
        return self.sliced(slice(max(first - self.offset, 0), max(end - self.offset, 0)))

    def _rows_before(self, label: Any, side: int) -> int:
        """Of a sorted index. On `side` 1, those that have the label count too."""
        runs = indexes.runs_of(self.index)
        if runs is None or label is None or isinstance(label, str):
            return indexes.ends_of(self.index, label, label)[side]
        return runs.start_of(runs.keys_below(key_for(label, indexes.values_of(self.index)) + side))

    def _numbers_by_search(self, index: Any) -> Any:
        """For computed dates or integers, among sorted ones."""
        labels: Any = self.index.labels.with_rows(self.in_index()).own_cells()
        cells: Any = None if index is None else indexes.values_of(index)
        if isinstance(labels, np.ndarray) and labels.dtype.kind == "i" and index is None:
            return labels
        runs = None if index is None else indexes.runs_of(index)
        if runs is None or runs.longest > 1 or type(labels) is not type(cells):
            return unsupported(LABELS_DIFFER)
        keys = labels if isinstance(labels, np.ndarray) else labels.micros
        places = np.minimum(np.searchsorted(runs.keys, keys), len(index) - 1)
        return np.where(runs.keys[places] == keys, places, -1)

    def numbers_in(self, index: Any) -> Any:
        """The `numbers` that rows of that index have for these labels, or else -1."""
        if isinstance(index, ComputedIndex):
            return self.numbers() if is_same(index, self.index) else unsupported(LABELS_DIFFER)
        if isinstance(self.index, ComputedIndex):
            return self._numbers_by_search(index)
        if indexes.are_equal(self.index, index):
            return self.numbers()
        if index is None and self.index.dtype.kind == "i":
            return indexes.keys_of(self.index)[self.numbers()]
        if index is None or not index.is_unique or (self.index is None and not self.are_known()):
            return unsupported(LABELS_DIFFER)
        if self.index is None:
            return index.get_indexer(self.labels())
        return index.get_indexer(self.index)[self.numbers()]

    @for_each_form
    def are_plainly(self, other: "Rows") -> bool:
        """Whether it shows while tracing that they have the same labels."""
        if (
            isinstance(self, Picked)
            and isinstance(other, Picked)
            and is_same(self.nths, other.nths)
        ):
            return True
        return self.are_known() and other.are_known() and self.labels().equals(other.labels())

    @for_each_form
    def check_same(self, other: "Rows") -> None:
        """pandas would match the rows of two tables by their labels."""
        if self.are_plainly(other):
            return
        if isinstance(self.index, ComputedIndex) and isinstance(other.index, ComputedIndex):
            if not is_same(self.index, other.index):
                ours = self.index.labels.with_rows(self.in_index())
                theirs = other.index.labels.with_rows(other.in_index())
                expect(len(self) == len(other) and (ours == theirs).all(), LABELS_DIFFER)
                return
        elif self.are_known() and other.are_known():
            refuse(LABELS_DIFFER)
        elif (
            not isinstance(self, Picked)
            and not isinstance(other, Picked)
            and is_same(self.index, other.index)
        ):
            expect(
                self.length == other.length and (self.offset == other.offset or not self.length),
                LABELS_DIFFER,
            )
            return
        numbers = other.numbers_in(self.index)
        expect(len(self) == len(other) and bool(np.all(self.numbers() == numbers)), LABELS_DIFFER)

    @for_each_form
    def positions_of(self, other: "Rows") -> Any:
        """For each of the `other`, that of the row with its label, or else -1."""
        if self.are_known() and other.are_known() and self.labels().is_unique:
            return self.labels().get_indexer(other.labels())
        if self.index is not None and not self.index.is_unique:
            self.check_same(other)
            return other.positions()
        return self._positions_by_number(other)

    def _positions_by_number(self, other: "Rows") -> Any:
        nths = other.numbers_in(self.index) - self.offset
        return np.where((nths >= 0) & (nths < self.length), nths, -1)

    @for_each_form
    def united(self, other: "Rows") -> "Rows | None":
        """Those that an operator gives two tables. None if they must have the same already."""
        if self.are_known() and other.are_known():
            ours, theirs = self.labels(), other.labels()
            return None if ours.equals(theirs) else Rows.of(indexes.union_of(ours, theirs))
        whole, part = (other, self) if isinstance(self, Picked) else (self, other)
        if isinstance(whole, Picked) or not isinstance(part, Picked):
            return None
        index = whole.index
        if index is not None and not (index.is_unique and index.is_monotonic_increasing):
            return None
        expect(bool(np.all(whole.positions_of(part) >= 0)), LABELS_DIFFER)
        return whole.from_zero()


class Run(Rows):
    """Those that have one label. If there is only one, pandas gives it as a row."""


class Scattered(Rows):
    """The rows at these `places` of the data, with the labels from 0 on."""

    def __init__(self, places: Any, index: Any = None) -> None:
        _, length, room = span(slice(None), len(places))
        super().__init__(0, length, room, index, 0)
        self.places = places

    def is_all_of(self, count: int) -> bool:
        return False

    def of_data(self, data: Any) -> Any:
        return data[self.places]

    def renumbered(self) -> Rows:
        return Scattered(self.places)

    def place(self, nth: int) -> int:
        return self.places[nth]

    def sliced(self, rows: slice) -> Rows:
        return self.picked(rows)

    def picked(self, key: Any) -> Rows:
        return Picked(self.places[key], self.from_zero(), self.positions()[key])


class Picked(Scattered):
    """They have the labels of those `nths` of `origin`."""

    def __init__(self, places: Any, origin: Rows, nths: Any) -> None:
        super().__init__(places, origin.index)
        self.origin, self.nths = origin, nths

    def are_known(self) -> bool:
        return is_constant(self.nths) and self.origin.are_known()

    def labels(self) -> Any:
        return self.origin.labels()[self.nths]

    def from_zero(self) -> Rows:
        if self.are_known():
            return Rows.of(self.labels())
        return Picked(self.positions(), self.origin, self.nths)

    def in_index(self) -> Rows:
        return Scattered(self.numbers())

    def numbers(self) -> Any:
        return self.origin.offset + self.nths

    def picked(self, key: Any) -> Rows:
        return Picked(self.places[key], self.origin, self.nths[key])

    def labelled(self, label: Any) -> Any:
        if isinstance(label, list):
            return super().labelled(label)
        nth = None if isinstance(label, slice) else self.origin.labelled(label)
        if nth is None or isinstance(nth, Rows):
            return unsupported("looks several rows up by their labels, after rows were picked out")
        return _only(self.nths == nth, label)

    def _positions_by_number(self, other: Rows) -> Any:
        positions, own = np.full(self.origin.room + 1, -1), self.positions()
        positions[self.nths] = own
        expect(bool(np.all(positions[self.nths] == own)), "looks up a row that was picked twice")
        return positions[self.origin.positions_of(other)]
