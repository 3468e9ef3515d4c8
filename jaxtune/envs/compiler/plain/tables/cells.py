"""The values of one column of a table.

They are an array, an `Instant` or a `Duration` of an array, pandas' own dates or categories,
`Taken` or `Words`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain import times
from jaxtune.envs.compiler.plain.hooks import (
    attempted,
    examples_in,
    expect,
    is_constant,
    native,
    refuse,
    unrolled,
    unsupported,
)
from jaxtune.envs.compiler.plain.tables.cases import for_each_form
from jaxtune.envs.compiler.plain.tables.indexes import index_of, values_of
from jaxtune.envs.compiler.plain.tables.moments import field_of, moment_at
from jaxtune.envs.compiler.plain.tables.rows import LABELS_DIFFER, Rows

_MOST_WORDS = 128
_MIXED = "mixes flags and numbers in a table's column"
NOT_NUMBERS = "computes with a table's column of what are not all numbers"


class Taken:
    """Constant words or dates, at computed places."""

    def __init__(self, source: Any, places: Any) -> None:
        self.source, self.places = source, places


class Words:
    """A column of words that are computed."""

    def __init__(self, items: list[Any]) -> None:
        self.items = items


def is_numeric(cells: Any) -> bool:
    return isinstance(cells, np.ndarray) and cells.dtype.kind in "biuf"


def is_word(value: Any) -> bool:
    return isinstance(value, str)


def are_times(cells: Any) -> bool:
    return isinstance(cells, times.Instant | times.Duration)


def dates_in(cells: Any) -> Any:
    """The real dates or periods that its own are among, or None."""
    source = cells.source if isinstance(cells, Taken) else cells
    return source if hasattr(source, "asi8") else None


def date_field(cells: Any, name: str) -> Any:
    field = field_of(dates_in(cells), name)
    return field[cells.places] if isinstance(cells, Taken) else field


def count_of(cells: Any) -> int:
    if isinstance(cells, Taken):
        return len(cells.places)
    if are_times(cells):
        return len(cells.micros)
    return len(cells.items) if isinstance(cells, Words) else len(cells)


@native
def _as_objects(words: Any) -> Any:
    return np.asarray(words, object)


@for_each_form
def entry_at(cells: Any, place: int) -> Any:
    if is_blank(cells):
        raise IndexError("the table has no rows")
    if isinstance(cells, np.ndarray):
        return cells[place]
    if isinstance(cells, Taken):
        return entry_at(cells.source, cells.places[place])
    if isinstance(cells, Words):
        return cells.items[place]
    if are_times(cells):
        return type(cells)(int(cells.micros[place]))
    return moment_at(cells, place) if hasattr(cells, "asi8") else _as_objects(cells)[place]


@for_each_form
def _taken(cells: Any, take: Callable[[Any], Any]) -> Any:
    """`take` makes a new array of some entries of another."""
    if is_numeric(cells):
        return take(cells)
    if are_times(cells):
        return type(cells)(take(cells.micros))
    if isinstance(cells, Taken):
        return Taken(cells.source, take(cells.places))
    places = take(np.arange(count_of(cells)))
    if isinstance(cells, Words):
        return Words([cells.items[place] for place in places])
    return Taken(cells, places)


def in_rows(cells: Any, rows: Rows) -> Any:
    """Just those `rows`, from place 0 on."""
    if not is_numeric(cells) and rows.is_all_of(count_of(cells)):
        return cells
    return _taken(cells, lambda data: np.array(rows.of_data(data)))


def with_a_spare(values: Any) -> Any:
    """So that the place -1 is there even if it is empty."""
    return np.append(values, False)


def at_or_missing(cells: Any, places: Any, must_have_all: bool = False) -> Any:
    """Where a place is -1, NaN."""
    is_there = places >= 0
    if must_have_all or not is_numeric(cells) or cells.dtype == bool:
        expect(bool(is_there.all()), LABELS_DIFFER)
        return _taken(cells, lambda data: data[places])
    return replaced(with_a_spare(cells)[places], ~is_there, np.nan)


@native
def _coded(values: Any, kind: type | None = None) -> Any:
    import pandas as pd

    if kind is not None:
        values = pd.DatetimeIndex(values.astype("datetime64[us]"))
        values = values.date if kind is times.Day else values
        values = values.tz_localize("UTC") if kind is times.InUtc else values
    codes, keys = pd.factorize(values, sort=True)
    return codes, pd.Index(keys)


@for_each_form
def coded(cells: Any) -> Any:
    """A real Index of the values that it may have, in order, and each cell's place in that.

    NaN has the place -1.
    """
    if isinstance(cells, Taken):
        codes, keys = coded(cells.source)
        return codes[cells.places], keys
    if isinstance(cells, Words):
        words = sorted(set(examples_in(cells.items)))
        places = dict(zip(words, range(len(words)), strict=True))
        return np.array([places[word] for word in cells.items], int), index_of(words)
    if type(cells) in (times.Instant, times.InUtc, times.Day) and is_constant(cells.micros):
        return _coded(cells.micros, type(cells))
    if isinstance(cells, np.ndarray) and cells.dtype == bool:
        return cells.astype(int), index_of([False, True])
    if is_constant(cells):
        return _coded(cells)
    return unsupported("tells a table's rows apart by values that are computed")


@native
def _most_alike(values: Any) -> int:
    import pandas as pd

    return int(pd.Series(values).value_counts().to_numpy().max(initial=0))


@for_each_form
def most_alike(cells: Any) -> int | None:
    """How many of a long column of constants can equal one value."""
    values = cells.micros if are_times(cells) else cells
    is_long = isinstance(values, np.ndarray) and is_constant(values) and len(values) > 16
    return _most_alike(values) if is_long else None


@native
def _distinct(words: Any) -> tuple[Any, tuple[Any, ...]]:
    import pandas as pd

    codes, distinct = pd.factorize(words, use_na_sentinel=False)
    return codes, tuple(distinct)


@for_each_form
def of_each_word(function: Callable[[Any], Any], cells: Any) -> Any:
    """It gives numbers, and is called once for each distinct word."""
    if isinstance(cells, Taken):
        return of_each_word(function, cells.source)[cells.places]
    if isinstance(cells, Words):
        return np.array([function(word) for word in cells.items])
    codes, distinct = _distinct(cells)
    return np.array([function(word) for word in distinct])[codes]


def repeated(value: Any, count: int) -> Any:
    value = times.as_ours(value)
    if is_word(value):
        return Taken(_as_objects([value]), np.zeros(count, int))
    if are_times(value):
        return type(value)(np.full(count, value.micros))
    if not isinstance(value, int | float | np.number | np.bool_):
        return unsupported(NOT_NUMBERS)
    return np.full(count, value)


def cells_of(data: Any) -> Any:
    """From a list or an array."""
    if is_constant(data) and np.ndim(data) == 1 and np.asarray(data).dtype.kind not in "biuf":
        return values_of(index_of(data))
    examples = () if isinstance(data, np.ndarray | range) else examples_in(data)
    if examples and all(unrolled(is_word, examples)):
        return Words(list(data))
    if examples and are_times(first := times.as_ours(examples[0])):
        if not all(unrolled(lambda x: type(times.as_ours(x)) is type(first), examples)):
            return unsupported(NOT_NUMBERS)
        return type(first)(np.array([times.as_ours(x).micros for x in data], int))
    values = np.array(data)
    return values if values.ndim == 1 and is_numeric(values) else unsupported(NOT_NUMBERS)


def _can_hold(dtype: Any, value: Any) -> bool:
    """Whether pandas sees no loss. It takes Python's floats to fit any type of float."""
    if dtype == np.float64 or (dtype.kind == "f" and type(value) in (int, float)):
        return True
    given = np.asarray(value)
    if given.dtype == dtype:
        return True
    held = given.astype(dtype)
    return bool(np.all((held == given) | (np.isnan(held) & np.isnan(given))))


def _check_kind(dtype: Any, value: Any) -> None:
    if not isinstance(value, int | float | np.generic | np.ndarray | list | tuple):
        refuse(NOT_NUMBERS)
    if (np.asarray(value).dtype == bool) != (dtype.kind == "b"):
        refuse(_MIXED)


@for_each_form
def replaced(values: Any, is_replaced: Any, other: Any, is_sure: bool = False) -> Any:
    """It keeps its type, unless some are replaced by what that cannot hold."""
    _check_kind(values.dtype, other)
    if _can_hold(values.dtype, other) or not (is_sure or np.any(is_replaced)):
        return np.where(is_replaced, np.asarray(other).astype(values.dtype), values)
    return np.where(is_replaced, other, values)


def _with_word(cells: Any, places: Any, word: Any) -> Any:
    count = count_of(cells)
    if not isinstance(cells, Words) and Rows.numbered(count).room > _MOST_WORDS:
        return unsupported("writes to a long column of words")
    items = list(_listed(cells))
    for place in places if np.ndim(places) else [places]:
        items[place] = word
    return Words(items)


@for_each_form
def _written(cells: Any, places: Any, value: Any) -> Any:
    if is_blank(cells):
        return cells if np.ndim(places) else entry_at(cells, places)
    if are_times(cells) and type(times.as_ours(value)) is type(cells):
        return type(cells)(_written(cells.micros, places, times.as_ours(value).micros))
    if not is_numeric(cells):
        is_plain = is_word(value) and not are_times(cells) and dates_in(cells) is None
        return _with_word(cells, places, value) if is_plain else unsupported(NOT_NUMBERS)
    _check_kind(cells.dtype, value)
    expect(_can_hold(cells.dtype, value), "writes a number that its column's type cannot hold")
    is_whole = (
        is_constant(places) and is_constant(len(cells)) and np.unique(places).size == len(cells)
    )
    new = np.zeros_like(cells) if is_whole else np.array(cells)  # it then depends on no old value
    new[places] = np.asarray(value).astype(cells.dtype)
    return new


def written(cells: Any, places: Any, value: Any) -> Any:
    """New cells, with the value at one place or at an array of them."""
    return attempted(_written, cells, places, value)


def is_blank(cells: Any) -> bool:
    """Whether it is the column of a table without rows, which takes any type."""
    return is_numeric(cells) and cells.dtype == bool and not Rows.numbered(len(cells)).room


def _listed(cells: Any) -> list[Any]:
    if isinstance(cells, Words):
        return cells.items
    return [entry_at(cells, place) for place in range(count_of(cells))]


@for_each_form
def _appended(cells: Any, more: Any) -> Any:
    if is_blank(cells) or is_blank(more):
        return more if is_blank(cells) else cells
    if is_numeric(cells) and is_numeric(more):
        _check_kind(cells.dtype, more)
        return np.concatenate([cells, more])
    if are_times(cells) and type(cells) is type(more):
        return type(cells)(np.concatenate([cells.micros, more.micros]))
    if any(is_numeric(x) or are_times(x) or dates_in(x) is not None for x in (cells, more)):
        return unsupported(NOT_NUMBERS)
    return Words(_listed(cells) + _listed(more))


def appended(cells: Any, more: Any) -> Any:
    return attempted(_appended, cells, more)


@for_each_form
def with_one_more(cells: Any, value: Any) -> Any:
    """As by `loc` with a new label, which keeps their type if that can hold the value."""
    more: Any = Words([value]) if is_word(value) else repeated(value, 1)
    if is_numeric(cells) and is_numeric(more) and bool not in (cells.dtype, more.dtype):
        more = more.astype(cells.dtype) if _can_hold(cells.dtype, value) else more
    return appended(cells, more)


@native
def is_pandas_2() -> bool:
    import pandas as pd

    return pd.__version__.startswith("2.")


def check_writable() -> None:
    """Before pandas 3, a write may reach other tables."""
    if is_pandas_2():
        refuse("changes a table of pandas 2", "Install pandas 3, or use a NumPy array.")
