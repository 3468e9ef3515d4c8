"""Values and tables as text."""

import json
import math
from collections.abc import Iterable, Sequence

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text


def cell(value: object) -> str:
    """A value as a table's cell: numbers in full, NaN as nothing, the rest as in an experiment."""
    if isinstance(value, float | np.floating) or type(value) is int:
        return str(value) if value == value else ""
    return value if isinstance(value, str) else json.dumps(value)


def printable(text: str) -> str:
    """Replace control characters, so that no escape sequence in `text` reaches the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else "?" for c in text)


def brief(value: object) -> str:
    if not isinstance(value, float):
        return printable(cell(value)).replace("\n", "?")
    if math.isnan(value):
        return "-"
    if abs(value) >= 1000:
        return f"{value:.0f}"
    # Near 1, as gamma is, the distance from 1 is what matters.
    return f"{value:.6g}" if 0.99 < value < 1 else f"{value:.4g}"


def with_interval(mean: float, low: float | None, high: float | None) -> str:
    # An interval of no width would pass for certainty.
    if brief(low) == brief(high):
        return brief(mean)
    return f"{brief(mean)} (95% interval {brief(low)} to {brief(high)})"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    hours, minutes = divmod(int(seconds) // 60, 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {int(seconds) % 60} s"


def counted(n: int, noun: str) -> str:
    return f"1 {noun}" if n == 1 else f"{n:,} {noun}s"


def table(columns: Sequence[str], rows: Iterable[Iterable[object]]) -> Table:
    drawn = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for name in columns:
        drawn.add_column(Text(brief(name)), justify="right", no_wrap=True)
    for row in rows:
        drawn.add_row(*(Text(brief(value)) for value in row))
    return drawn


def plain(drawn: Table) -> str:
    """Render a table as text, at its full width: a cut number is worse than a long line."""
    console = Console(width=10_000, color_system=None, force_jupyter=False)
    with console.capture() as capture:
        console.print(drawn)
    return "\n".join(line.rstrip() for line in capture.get().splitlines())
