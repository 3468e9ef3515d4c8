"""Rows as CSV text."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

Row = dict[str, Any]


def cell(value: Any) -> str:
    """Numbers in full, NaN as nothing, and the rest as an experiment file would have it."""
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else str(value)
    return value if isinstance(value, str) else json.dumps(value)


def csv_text(columns: Sequence[str], rows: Iterable[Row], header: bool = True) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    if header:
        writer.writerow(columns)
    writer.writerows([cell(row.get(name, "")) for name in columns] for row in rows)
    return text.getvalue()
