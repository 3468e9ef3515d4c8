"""The values of one column of a table: an array, pandas' own dates, `Taken` or `Words`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain.hooks import (
    attempted,
    expect,
    is_constant,
    native,
    refuse,
    unrolled,
    unsupported,
)
from jaxtune.envs.compiler.plain.tables.moments import Moment, field_of
from jaxtune.envs.compiler.plain.tables.rows import Rows

_MOST_WORDS = 64
_MIXED = "mixes flags and numbers in a table's column"
_NOT_NUMBERS = "computes a table's column of what are not all numbers"


class Taken:
    """Constant words or dates, at computed places."""

    def __init__(self, source: Any, places: Any) -> None:
        self.source, self.places = source, places


class Words:
    """A short column of words that are computed."""

    def __init__(self, items: list[Any]) -> None:
        self.items = items


def is_numeric(cells: Any) -> bool:
    return isinstance(cells, np.ndarray) and cells.dtype.kind in "biuf"


def is_word(value: Any) -> bool:
    return isinstance(value, str)


def dates_in(cells: Any) -> Any:
    """Those that its dates are among, or None."""
    source = cells.source if isinstance(cells, Taken) else cells
    return source if hasattr(source, "tz") else None


def date_field(cells: Any, name: str) -> Any:
    field = field_of(dates_in(cells), name)
    return field[cells.places] if isinstance(cells, Taken) else field


def entry_at(cells: Any, place: int) -> Any:
    if isinstance(cells, Taken):
        return entry_at(cells.source, cells.places[place])
    if isinstance(cells, Words):
        return cells.items[place]
    return cells[place] if isinstance(cells, np.ndarray) else Moment(cells, place)


def in_rows(cells: Any, rows: Rows) -> Any:
    """Just those `rows`, from place 0 on."""
    if isinstance(cells, Taken):
        return Taken(cells.source, np.array(rows.of_data(cells.places)))
    if isinstance(cells, Words):
        if rows.is_all_of(len(cells.items)):
            return cells
        return Words([cells.items[place] for place in rows.of_data(np.arange(len(cells.items)))])
    if is_numeric(cells):
        return np.array(rows.of_data(cells))
    if rows.is_all_of(len(cells)):
        return cells
    return Taken(cells, np.array(rows.of_data(np.arange(len(cells)))))


@native
def _coded(words: Any) -> tuple[Any, tuple[Any, ...]]:
    import pandas as pd

    codes, distinct = pd.factorize(words, use_na_sentinel=False)
    return codes, tuple(distinct)


def of_each_word(function: Callable[[Any], Any], cells: Any) -> Any:
    """It is called once for each distinct word."""
    if isinstance(cells, Taken):
        return of_each_word(function, cells.source)[cells.places]
    if isinstance(cells, Words):
        return np.array([function(word) for word in cells.items])
    codes, distinct = _coded(cells)
    return np.array([function(word) for word in distinct])[codes]


def repeated(value: Any, count: int) -> Any:
    if is_word(value):
        return Taken(np.array([value], object), np.zeros(count, int))
    if not isinstance(value, int | float | np.number | np.bool_):
        return unsupported(_NOT_NUMBERS)
    return np.full(count, value)


def cells_of(data: Any) -> Any:
    """From a list or an array."""
    if isinstance(data, list | tuple) and len(data) and is_word(data[0]):
        return np.array(data, object) if is_constant(data) else Words(list(data))
    values = np.array(data)
    if values.ndim != 1:
        raise ValueError("a column must have one dimension")
    return values if values.dtype.kind in "biufOU" else unsupported(_NOT_NUMBERS)


def _count_of(cells: Any) -> int:
    if isinstance(cells, Taken):
        return len(cells.places)
    return len(cells.items) if isinstance(cells, Words) else len(cells)


def check_count(cells: Any, count: int) -> None:
    if _count_of(cells) != count:
        raise ValueError("the values and the index differ in length")


def _held_in(dtype: Any, value: Any) -> Any:
    """pandas raises rather than lose any of it."""
    given = np.asarray(value)
    if given.dtype.kind not in "biuf":
        return unsupported(_NOT_NUMBERS)
    expect((given.dtype.kind == "b") == (dtype.kind == "b"), _MIXED)
    if given.dtype == dtype or dtype == np.float64:
        return given
    held = given.astype(dtype)
    is_kept = (held == given) | (np.isnan(held) & np.isnan(given))
    expect(bool(np.all(is_kept)), "writes a number that its column's type cannot hold")
    return held


def _with_word(cells: Any, places: Any, word: Any) -> Words:
    count = _count_of(cells)
    if not is_constant(count) or count > _MOST_WORDS or dates_in(cells) is not None:
        return unsupported("writes to a long column of words")
    is_written = np.zeros(count, bool)
    is_written[places] = True

    def entry(place: int) -> Any:
        return word if is_written[place] else entry_at(cells, place)

    return Words(unrolled(entry, range(count)))


def _written(cells: Any, places: Any, value: Any) -> Any:
    if not is_numeric(cells):
        return _with_word(cells, places, value) if is_word(value) else unsupported(_NOT_NUMBERS)
    new = np.array(cells)
    new[places] = _held_in(cells.dtype, value)
    return new


def written(cells: Any, places: Any, value: Any) -> Any:
    """New cells, with the value at one place or at an array of them."""
    return attempted(_written, cells, places, value)


def _appended(cells: Any, more: Any) -> Any:
    if not is_numeric(cells) or not is_numeric(more):
        return unsupported(_NOT_NUMBERS)
    is_mixed = (cells.dtype == bool) != (more.dtype == bool)
    if is_mixed:
        expect(not len(cells) or not len(more), _MIXED)
    return np.concatenate([cells, more])


def appended(cells: Any, more: Any) -> Any:
    return attempted(_appended, cells, more)


def no_cells() -> Any:
    """They take the type of whatever is appended."""
    return np.zeros(0, bool)


@native
def _copies_on_write() -> bool:
    import pandas as pd

    return int(pd.__version__.partition(".")[0]) >= 3


def check_writable() -> None:
    """In older versions, a write may reach other tables."""
    if not _copies_on_write():
        refuse("changes a table of pandas 2", "Install pandas 3, or use a NumPy array.")
