"""The rows of a table that grows from step to step."""

from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain.hooks import expect, span
from jaxtune.envs.compiler.plain.tables.rows import Rows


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
