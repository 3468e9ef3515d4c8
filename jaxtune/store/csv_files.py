"""Rows as CSV text."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from jaxtune.core.text import cell

if TYPE_CHECKING:
    import pandas as pd

Row = dict[str, Any]

FIXED_COLUMNS = {
    *("trial", "seed", "status", "step", "steps", "rung", "seeds", "diverged", "failed"),
    *("score", "score_std", "score_min", "score_max", "validated"),
    *("win_rate", "train_return", "cut_episodes"),
}
"""Those that hyperparameters and losses stand beside, in the files or in a Result's tables."""

_NEEDS_A_GUARD = ("=", "+", "-", "@", "\t", "\r", "\n", " ", "'")


def _guarded(value: Any) -> str:
    """Behind an apostrophe, a spreadsheet shows text that it would otherwise run as a formula."""
    is_risky = isinstance(value, str) and value.startswith(_NEEDS_A_GUARD)
    return f"'{value}" if is_risky else cell(value)


def read_csv(content: bytes) -> "pd.DataFrame":
    import pandas as pd  # slow to import

    # Before 3.1, pandas reads floats exactly only when asked.
    is_old = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
    exact: dict[str, Any] = {"float_precision": "round_trip"} if is_old else {}
    frame = pd.read_csv(io.BytesIO(content), **exact).rename(columns=_unguarded)
    for name in frame.columns if b"'" in content else ():
        frame[name] = frame[name].map(_unguarded)
    return frame


def _unguarded(value: Any) -> Any:
    return value.removeprefix("'") if isinstance(value, str) else value


def csv_text(columns: Sequence[str], rows: Iterable[Row], header: bool = True) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    if header:
        writer.writerow(map(_guarded, columns))
    writer.writerows([_guarded(row.get(name, "")) for name in columns] for row in rows)
    return text.getvalue()
