"""Why an environment is not compiled, and why a twin stops."""

from pathlib import Path
from typing import NamedTuple


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f"{Path(self.file).name}:{self.number}"


class Refusal(Exception):
    """The environment cannot be compiled. `problem` goes on from its `line`, as ``calls open``."""

    def __init__(self, problem: str, mend: str = "", line: Line | None = None) -> None:
        super().__init__(problem)
        self.problem, self.mend, self.line = problem, mend, line

    def __str__(self) -> str:
        return f"{self.line or 'it'} {self.problem}. {self.mend}".rstrip()


class Fault(NamedTuple):
    """Where Python would raise, or where a twin could no longer follow it."""

    line: Line | None
    problem: str

    def __str__(self) -> str:
        return f"{self.line or 'it'} {self.problem}"
