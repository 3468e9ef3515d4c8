"""Writing and reading the CSV files of a run folder."""

import csv
import io
import itertools
import zlib
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxtune.core.text import cell

if TYPE_CHECKING:
    import pandas as pd

Row = dict[str, Any]

FIXED_COLUMNS = {
    *("trial", "seed", "status", "step", "steps", "rung", "seeds", "diverged", "failed"),
    *("score", "score_std", "score_min", "score_max", "curve_score", "validated"),
    *("win_rate", "train_return", "cut_episodes"),
}
"""The columns of the files and of a Result's tables, other than hyperparameters and losses."""

_NEEDS_A_GUARD = ("=", "+", "-", "@", "\t", "\r", "\n", " ", "'")


def _guarded(value: object) -> str:
    """A cell's text, with an apostrophe in front if a spreadsheet would run it as a formula."""
    is_risky = isinstance(value, str) and value.startswith(_NEEDS_A_GUARD)
    return f"'{value}" if is_risky else cell(value)


def fingerprint(content: bytes) -> dict[str, int]:
    """What tells, later, whether a table is still as it was written."""
    return {"rows": content.count(b"\n") - 1, "crc32": zlib.crc32(content)}


def read_csv(content: bytes) -> "pd.DataFrame":
    import pandas as pd  # slow to import

    # Before 3.1, pandas reads floats exactly only when asked.
    is_old = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
    exact: dict[str, Any] = {"float_precision": "round_trip"} if is_old else {}
    frame = pd.read_csv(io.BytesIO(content), **exact).rename(columns=_unguarded)
    if b"'" in content:
        for name in frame.columns:
            frame[name] = frame[name].map(_unguarded)
    return frame


def _unguarded(value: Hashable) -> Hashable:
    return value.removeprefix("'") if isinstance(value, str) else value


def cells_of(values: Iterable[object]) -> list[str]:
    return [_guarded(value) for value in values]


def _lines(rows: Iterable[Iterable[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def csv_text(columns: Sequence[str], rows: Iterable[Row]) -> str:
    cells = (cells_of(row.get(name, "") for name in columns) for row in rows)
    return _lines(itertools.chain([cells_of(columns)], cells))


def lines_of(numbers: Sequence[np.ndarray], endings: Iterable[list[str]]) -> str:
    """Rows without a header, from columns of `numbers` and each row's further cells."""
    columns = [np.where(np.isnan(column), "", column.astype(str)).tolist() for column in numbers]
    return _lines([*first, *last] for *first, last in zip(*columns, endings, strict=True))


def rows_of(frame: "pd.DataFrame") -> list[Row]:
    return frame.to_dict("records")  # type: ignore[return-value]
