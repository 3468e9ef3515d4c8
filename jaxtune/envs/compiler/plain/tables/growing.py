"""The rows of a table that grows from step to step."""

from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain.hooks import (
    examples_in,
    expect,
    is_constant,
    refuse,
    span,
    unrolled,
)
from jaxtune.envs.compiler.plain.tables.rows import Rows, Scattered
from jaxtune.envs.compiler.plain.tables.table import Table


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


def is_new(rows: Rows, label: Any) -> bool:
    """Whether a write adds a row. A table grows only from empty, or from a constant label."""
    is_empty = is_constant(rows.length) and not rows.length
    is_a_count = isinstance(label, int | np.integer) and rows.index is None
    if is_empty and not is_a_count and not isinstance(label, slice | list | np.ndarray | Table):
        refuse("adds rows to a table under labels that are no count")
    if not is_a_count or isinstance(rows, Scattered):
        return False
    may_have_grown = any(unrolled(lambda x: isinstance(x, Grown), examples_in([rows])))
    may_grow = may_have_grown or is_empty or is_constant((label, rows.length))
    return may_grow and not 0 <= label - rows.offset < len(rows)


def with_one_more(rows: Rows, label: int) -> Rows:
    """As when `loc` is given a new label."""
    offset = rows.offset if len(rows) else label
    expect(label == offset + len(rows), "adds a row whose label does not follow the last")
    flags = rows.flags if isinstance(rows, Grown) else np.zeros(len(rows), bool)
    return Grown(np.append(flags, False), offset)
