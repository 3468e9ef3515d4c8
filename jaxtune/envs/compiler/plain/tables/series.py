"""A pandas Series or Index at a computed place, or of computed values."""

import operator
from collections import deque
from collections.abc import Callable, Iterator
from datetime import date
from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain import times
from jaxtune.envs.compiler.plain.hooks import (
    attempted,
    expect,
    is_constant,
    native,
    recall,
    unsupported,
)
from jaxtune.envs.compiler.plain.tables import cells, moments
from jaxtune.envs.compiler.plain.tables.cases import for_each_form
from jaxtune.envs.compiler.plain.tables.columns import Column
from jaxtune.envs.compiler.plain.tables.growing import is_new, with_one_more
from jaxtune.envs.compiler.plain.tables.indexes import cycle_of, index_of, values_of
from jaxtune.envs.compiler.plain.tables.rows import ComputedIndex, Rows, Scattered
from jaxtune.envs.compiler.plain.tables.table import (
    Table,
    has_labels,
    is_a_number,
    is_by_label,
    is_in_pandas,
)

_EQUALITIES = (operator.eq, operator.ne)
_OF_DURATIONS = ("days", "seconds")


class Series(Column):
    """`own_rows` of `all_values`. If it `is_index`, a plain subscript is a position."""

    ndim = 1
    own_name: Any = None  # None also where it has not been followed
    most_true: int | None = None  # of its flags, which saves room in the rows that they pick
    labelled_rows: Rows | None = None  # for an index, those whose labels it has

    def __init__(
        self, all_values: Any, own_rows: Rows, is_index: bool = False, is_own: bool = False
    ) -> None:
        self.all_values, self.own_rows = all_values, own_rows
        self.is_index, self.is_own = is_index, is_own

    @staticmethod
    @for_each_form
    def wrapped(real: Any) -> Any:
        """A real Series or Index as one of these."""
        if isinstance(real, Table):
            return real
        if hasattr(real, "iloc"):
            return Series(values_of(real), Rows.of(real.index)).rename(real.name)
        index = Series(values_of(real), Rows.numbered(len(real)), is_index=True)
        index.labelled_rows = Rows.of(index_of(real))
        return index

    @property
    def own_values(self) -> Any:
        if not isinstance(self.all_values, np.ndarray):
            return unsupported("takes words or dates from a table at computed places")
        return self.own_rows.of_data(self.all_values)

    def own_cells(self) -> Any:
        return cells.in_rows(self.all_values, self.own_rows)

    def has_flags(self) -> bool:
        return cells.is_numeric(self.all_values) and self.all_values.dtype == bool

    @property
    def index(self) -> Any:
        return labels_of(self.own_rows)

    def keys(self) -> Any:
        return self.index

    @property
    def name(self) -> Any:
        return unsupported("reads a Series' name") if self.own_name is None else self.own_name

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self),)

    @property
    def dt(self) -> "Series":
        return self

    def with_values(self, values: Any) -> "Series":
        return Series(values, self.own_rows.from_zero(), self.is_index, True)

    def with_rows(self, rows: Rows) -> "Series":
        part = Series(
            self.all_values, rows, self.is_index, self.is_own or isinstance(rows, Scattered)
        )
        part.own_name = self.own_name
        return part

    def copy(self, deep: bool = True) -> "Series":
        """In pandas 3 a shallow one is as independent, and in pandas 2 none can be written."""
        copy = self.with_rows(self.own_rows)
        copy.is_own = True
        return copy

    def rename(self, index: Any) -> Any:
        if index is not None and not isinstance(index, str | int):
            return unsupported("changes the labels of a Series")
        copy = self.with_rows(self.own_rows)
        copy.own_name = index
        return copy

    def values_on(self, rows: Rows, must_have_all: bool = False) -> Any:
        """Its cells for the labels of those `rows`. Where it has none, they are NaN."""
        if self.own_rows.are_plainly(rows):
            return self.own_cells()
        places = self.own_rows.positions_of(rows)
        return cells.at_or_missing(self.own_cells(), places, must_have_all)

    def on_rows(self, rows: Rows) -> "Series":
        return Series(self.values_on(rows), rows, is_own=True)

    def reindex(self, index: Any, *, fill_value: Any = np.nan) -> "Series":
        rows = rows_labelled(index)
        if fill_value != fill_value:
            return self.on_rows(rows)
        places = self.own_rows.positions_of(rows)
        found = cells.with_a_spare(self.own_values)[places]
        return Series(cells.replaced(found, places < 0, fill_value), rows, is_own=True)

    def aligned_values(self, other: Any) -> Any:
        """A value for each of its rows, or one for all."""
        if has_labels(other):
            return self.wrapped(other).values_on(self.own_rows, True)
        is_listed = isinstance(other, list | tuple | Table) or hasattr(other, "to_list")
        return np.asarray(other) if is_listed else other

    def united(self, other: Any) -> tuple["Series", "Series"]:
        """Both, with the labels that an operator gives them."""
        rows = self.own_rows.united(other.own_rows)
        if rows is not None:
            return self.on_rows(rows), other.on_rows(rows)
        self.own_rows.check_same(other.own_rows)
        return self, other

    def apply_operator(
        self, function: Callable[[Any, Any], Any], other: Any, is_first: bool
    ) -> Any:
        """Any operator, with this on its left if it `is_first`."""
        if function is operator.matmul and (is_first or not has_labels(other)):
            return self.dot(other) if is_first else np.asarray(other) @ self.own_values
        if not isinstance(other, Table):
            result = self._of_cells(function, other, is_first)
            is_one = is_a_number(other) or isinstance(other, str | date)
            if function is operator.eq and is_one and not self.is_index:
                result.most_true = cells.most_alike(self.all_values)
            return result
        if other.ndim > 1 or (self.is_index and not other.is_index):
            return other.apply_operator(function, self, not is_first)
        ours = self
        if function in moments.COMPARISONS and not other.is_index:
            self.own_rows.check_same(other.own_rows)
        elif not other.is_index:
            ours, other = self.united(other) if is_first else other.united(self)[::-1]
        return ours._of_cells(function, other.own_cells(), is_first)

    def _of_cells(self, function: Callable[[Any, Any], Any], other: Any, is_first: bool) -> Any:
        return self._of_own_cells(self.all_values, function, other, is_first)

    @for_each_form
    def _of_own_cells(self, values: Any, function: Any, other: Any, is_first: bool) -> Any:
        is_compared, is_equal = function in moments.COMPARISONS, function in _EQUALITIES
        if cells.is_numeric(values) and is_equal and cells.is_word(other):
            result = self.with_values(np.full(len(self), function is operator.ne))
        elif cells.is_numeric(values):
            if not isinstance(other, int | float | np.generic | np.ndarray | list | tuple):
                return unsupported(cells.NOT_NUMBERS)
            result = self.combined_with(function, other, is_first)
        elif cells.are_times(values):
            if is_compared and cells.is_word(other) and type(values) is times.Instant:
                other = moments.timestamp(other)
            pair = (self.own_cells(), other)[:: 1 if is_first else -1]
            result = self.with_values(times.operate(function, *pair))
        elif (dates := cells.dates_in(values)) is not None and is_compared:
            numbers = Series(cells.date_field(values, "value"), self.own_rows)
            result = numbers.combined_with(function, moments.value_among(other, dates), is_first)
        elif is_equal and cells.is_word(other):
            result = self.of_each_word(lambda word: function(word, other))
        else:
            return unsupported(cells.NOT_NUMBERS)
        return result.own_values if self.is_index and is_compared else result

    def of_each_word(self, function: Callable[[Any], Any]) -> "Series":
        """For a function that changes nothing, and gives numbers."""
        return Series(cells.of_each_word(function, self.all_values), self.own_rows, is_own=True)

    def operate_in_place(self, function: Callable[[Any, Any], Any], other: Any) -> "Series":
        if self.is_index:
            return function(self, other)
        if has_labels(other):
            other = self.wrapped(other)
            are_known = self.own_rows.are_known() and other.own_rows.are_known()
            other = other if are_known else other.values_on(self.own_rows)
        cells.check_writable()
        self.hold_cells(attempted(self._changed, function, other))
        return self

    def _changed(self, function: Callable[[Any, Any], Any], other: Any) -> Any:
        result = function(self, other)
        return result.values_on(self.own_rows) if has_labels(other) else result.all_values

    def hold_cells(self, values: Any) -> None:
        self.most_true = None
        self.all_values, self.own_rows, self.is_own = values, self.own_rows.from_zero(), True

    def take_place_of(self, other: "Series") -> None:
        """As for ``inplace=True``."""
        cells.check_writable()
        self.hold_cells(other.own_cells())
        recall(self.own_rows.room)
        self.own_rows = other.own_rows.from_zero()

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
        self.hold_cells(self.own_cells())
        if by_label and cells.is_word(key) and key not in self:
            self.all_values = cells.with_one_more(self.all_values, value)
            self.own_rows = Rows.of(index_of([*self.index, key]))
            return
        if by_label and is_new(self.own_rows, key):
            self.all_values = cells.with_one_more(self.all_values, value)
            self.own_rows = with_one_more(self.own_rows, key)
            return
        places, rows = self._places_for(key, by_label)
        if rows is not None and has_labels(value):
            expect(by_label and not isinstance(key, slice), "assigns a Series to places")
            value = self.wrapped(value).values_on(rows)
        self.all_values = cells.written(self.all_values, places, value)
        recall(self.own_rows.room)

    def _one_of(self, rows: Rows, nth: int) -> Any:
        return cells.entry_at(self.all_values, rows.place(nth))

    def __getitem__(self, key: Any) -> Any:
        if self.is_index and isinstance(key, Table):
            key = key.own_values
        return self.located(key, is_by_label(key) if isinstance(key, slice) else not self.is_index)

    def __getattr__(self, name: str) -> Any:
        if _has_label(self.own_rows.index, name):
            return self[name]
        field = "dayofweek" if name == "weekday" else name
        if field in moments.DATE_FIELDS and cells.dates_in(self.all_values) is not None:
            return Series(cells.date_field(self.all_values, field), self.own_rows, self.is_index)
        if not cells.are_times(self.all_values):
            return super().__getattr__(name)
        if field in moments.DATE_FIELDS or name in _OF_DURATIONS:
            values = getattr(self.own_cells(), field)
            is_narrow = name != "days" and not name.startswith("is_")
            return self.with_values(values.astype(np.int32) if is_narrow else values)
        if name in ("total_seconds", "normalize", "floor"):
            return lambda *args: self.with_values(getattr(self.own_cells(), name)(*args))
        if name in ("date", "time"):
            return self.with_values(getattr(self.own_cells(), name)())
        return unsupported(f"uses the {name} of a table's dates at a computed place")

    def __contains__(self, label: Any) -> bool:
        if not self.is_index:
            return label in self.index
        return bool(np.any(self == label))

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401, as this is `get`

    def tolist(self) -> list[Any]:
        if cells.is_numeric(self.all_values):
            return self.own_values.tolist()
        return [self._one_of(self.own_rows, nth) for nth in range(len(self))]

    to_list = as_a_list = tolist

    def items(self) -> Iterator[tuple[Any, Any]]:
        return zip(self.index.tolist(), self.tolist(), strict=True)

    def to_dict(self) -> dict[Any, Any]:
        return dict(self.items())

    def to_frame(self, name: Any = None) -> Any:
        import pandas as pd

        return pd.DataFrame({self.name if name is None else name: self})

    def add_prefix(self, prefix: str) -> "Series":
        labels = [f"{prefix}{label}" for label in self.index]
        return Series(self.own_cells(), rows_labelled(labels), is_own=True)

    def reset_index(self, *, drop: bool = False, name: Any = None) -> Any:
        if drop:
            return self.with_rows(self.own_rows.renumbered())
        return self.to_frame(name).reset_index()


@native
def _has_label(index: Any, name: str) -> bool:
    is_words = index is not None and index.dtype.kind in "OU"
    return is_words and name in index and not is_in_pandas("Series", name)


@for_each_form
def rows_labelled(labels: Any) -> Rows:
    """As for a table whose `index` they are."""
    if is_constant(labels) or (not isinstance(labels, Table) and hasattr(labels, "is_unique")):
        return Rows.of(index_of(labels))
    if not isinstance(labels, Series):
        labels = Series(attempted(cells.cells_of, labels), Rows.numbered(len(labels)))
    elif labels.labelled_rows is not None:
        return labels.labelled_rows.from_zero()
    elif (rows := _known_rows(labels)) is not None:
        return rows
    own = Series(attempted(labels.own_cells), Rows.numbered(len(labels)))
    return Rows.numbered(len(labels), ComputedIndex(own))


def _known_rows(labels: Series) -> Rows | None:
    """For a column of constants."""
    values, rows = labels.all_values, labels.own_rows
    if not isinstance(values, np.ndarray) or not is_constant(values):
        return None
    places = rows.of_data(np.arange(len(values)))
    if is_constant(places):
        return Rows.of(index_of(values[places], labels.own_name))
    if index_of(values).is_unique:
        return Rows.of(index_of(values, labels.own_name)).picked(places).from_zero()
    if values.dtype != object or (cycle := cycle_of(values)) is None:
        return None
    is_cycle = len(rows) == len(cycle) and np.all(places % len(cycle) == np.arange(len(rows)))
    expect(bool(is_cycle), "labels a table by only some of the names in a column")
    return Rows.of(cycle.rename(labels.own_name))


def labels_of(rows: Rows) -> Any:
    if rows.are_known():
        return rows.labels()
    if rows.index is None:
        labels = Series(rows.numbers(), Rows.numbered(len(rows)), is_index=True)
    elif isinstance(rows.index, ComputedIndex):
        labels = Series(rows.index.labels.all_values, rows.in_index(), is_index=True)
    else:
        labels = Series(values_of(rows.index), rows.in_index(), is_index=True)
    labels.labelled_rows = rows
    return labels


@for_each_form
def values_for(value: Any, rows: Rows) -> Any:
    """The cells of a column that is given as that `value`."""
    if isinstance(value, dict | set) or getattr(value, "ndim", 1) > 1:
        return unsupported("makes a table's column of what is no list of values")
    if has_labels(value):
        return Series.wrapped(value).values_on(rows)
    if isinstance(value, Table) or hasattr(value, "is_unique"):
        values = Series.wrapped(value).own_cells()
    elif isinstance(value, list | tuple | deque | range | np.ndarray):
        values = cells.cells_of(value)
    else:
        return cells.repeated(value, len(rows))
    if cells.count_of(values) != len(rows):
        raise ValueError("the values and the index differ in length")
    if cells.is_numeric(values) and is_constant(rows.length):
        return values[np.arange(len(rows))]  # so that its length is known too
    return values
