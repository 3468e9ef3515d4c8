"""Writing and reading the CSV files of a run folder."""

import codecs
import csv
import io
import itertools
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxtune.core.text import cell
from jaxtune.core.types import Row

if TYPE_CHECKING:
    import pandas as pd

FIXED_COLUMNS = {
    *("trial", "seed", "status", "step", "steps", "rung", "seeds", "diverged", "failed"),
    *("score", "score_std", "score_min", "score_max", "curve_score", "validated"),
    *("win_rate", "train_return", "cut_episodes"),
}
"""The columns of the files and of a Result's tables, other than hyperparameters and losses."""

_NEEDS_A_GUARD = ("=", "+", "-", "@", "\t", "\r", "\n", " ", "'")
_MISSING = ("", "null")
_SWITCHES = {"true": True, "false": False}


def _guarded(value: object) -> str:
    """A cell. Text has an apostrophe in front if it would be taken for a formula or a value."""
    if not isinstance(value, str):
        return cell(value)
    is_plain = not value.startswith(_NEEDS_A_GUARD) and isinstance(_value_of(value), str)
    return value if is_plain else f"'{value}"


def _value_of(text: str) -> object:
    """Undoes `_guarded`."""
    if text.startswith("'"):
        return text[1:]
    if text in _MISSING:
        return np.nan
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return _SWITCHES.get(text.lower(), text)


def fingerprint(content: bytes) -> dict[str, int]:
    """What tells, later, whether a table is still as it was written."""
    return {"rows": content.count(b"\n") - 1, "crc32": zlib.crc32(content)}


def with_plain_lines(content: bytes) -> bytes:
    """Without the byte order mark and the line endings that an editor or git may give a file."""
    return content.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def read_csv(content: bytes) -> "pd.DataFrame":
    """Each cell as the value that was written. Null is NaN, and a list or a mapping is its JSON."""
    import pandas as pd  # slow to import

    options: dict[str, Any] = {"na_values": _MISSING, "keep_default_na": False, "low_memory": False}
    if tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1):
        options["float_precision"] = "round_trip"  # or floats are not read exactly
    frame = pd.read_csv(io.BytesIO(content), **options)
    for name in frame.columns:
        if frame[name].dtype.kind == "O":
            frame[name] = _typed(frame[name])
    return frame.rename(columns=lambda name: name.removeprefix("'"))


def _typed(column: "pd.Series") -> "pd.Series":
    """pandas leaves all of a column as text if any of it is."""
    values = {x: _value_of(x) for x in column.unique() if isinstance(x, str)}
    return column.map(lambda x: values.get(x, x))


def cells_of(values: Iterable[object]) -> list[str]:
    return [_guarded(value) for value in values]


def csv_lines(rows: Iterable[Iterable[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def csv_text(columns: Sequence[str], rows: Iterable[Row]) -> str:
    cells = (cells_of(row.get(name, "") for name in columns) for row in rows)
    return csv_lines(itertools.chain([cells_of(columns)], cells))


def lines_of(columns: Sequence[np.ndarray], endings: Iterable[list[str]]) -> str:
    """Rows without a header, from `columns` of numbers or objects, and each row's further cells."""
    cells = [
        cells_of(x) if x.dtype == object else np.where(np.isnan(x), "", x.astype(str)).tolist()
        for x in columns
    ]
    return csv_lines([*first, *last] for *first, last in zip(*cells, endings, strict=True))


def rows_of(frame: "pd.DataFrame") -> list[Row]:
    return frame.to_dict("records")  # type: ignore[return-value]
