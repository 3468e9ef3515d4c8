"""Progress on stderr: a live display on a terminal or in a notebook, and plain lines elsewhere."""

import importlib
import io
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple, TextIO

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from jaxtune.core.text import brief, duration, printable, table

_SECONDS_BETWEEN_LINES, _SECONDS_BETWEEN_UPDATES = 10.0, 0.5
_SECONDS_FOR_A_RATE = 1.0  # the first calls are tiny, and so look slow
ENDED = ("done", "finished before")
CHOOSING = "choosing the best agent in a play-off"


def say(line: str, stream: TextIO | None = None) -> None:
    """Print, by default to stderr. A closed pipe or a full log must not end a run, or fail it."""
    stream = stream or sys.stderr
    try:
        print(printable(line), file=stream, flush=True)
    except OSError:
        # Python would try what is left in the buffer again at exit, and change the exit status.
        with suppress(OSError, ValueError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class LeaderRow(NamedTuple):
    trial: int
    score: float
    hparams: dict[str, object]


@dataclass(frozen=True)
class ProgressReport:
    title: str
    activity: str  # compiling, training, CHOOSING, or one of ENDED
    steps: int
    steps_left: int
    train_seconds: float
    eval_seconds: float
    diverged: int
    failed: int
    leaders: list[LeaderRow]

    @property
    def share_done(self) -> float:
        return self.steps / max(self.steps + self.steps_left, 1)

    @property
    def status(self) -> str:
        if self.activity == "finished before":
            return "nothing to train, as this folder's run had finished"
        if self.activity in ("compiling", CHOOSING) or not self.steps:
            return self.activity
        parts = [f"{self.share_done:.0%}"]
        is_known = self.train_seconds >= _SECONDS_FOR_A_RATE or not self.steps_left
        if is_known:
            parts.append(f"{self.steps / self.train_seconds:,.0f} steps/s")
        if is_known and self.steps_left:
            left = self.steps_left * (self.train_seconds + self.eval_seconds) / self.steps
            parts.append(f"{duration(left)} left")
        lost = {"diverged": self.diverged, "failed": self.failed}
        parts += [f"{n:,} {how}" for how, n in lost.items() if n]
        return ", ".join(parts)


Display = Callable[[ProgressReport], None]


class Lines:
    def __init__(self) -> None:
        self._title = self._activity = ""
        self._shown_at = 0.0

    def __call__(self, report: ProgressReport) -> None:
        now = time.monotonic()
        if report.title != self._title and report.activity not in (*ENDED, CHOOSING):
            self._title = report.title
            say(report.title)
        has_changed = report.activity != self._activity and report.activity != "training"
        self._activity = report.activity
        if has_changed or now - self._shown_at >= _SECONDS_BETWEEN_LINES:
            self._shown_at = now
            leaders = ", ".join(f"trial {x.trial} ({brief(x.score)})" for x in report.leaders[:3])
            say(f"{report.status}; leading: {leaders}" if leaders else report.status)


def _dashboard(report: ProgressReport) -> Group:
    bar = ProgressBar(1, report.share_done, width=50, pulse=report.activity == "compiling")
    group = Group(Text(printable(report.title), "bold"), bar, Text(f" {report.status}"))
    if leaders := report.leaders:
        rows = ([x.trial, x.score, *x.hparams.values()] for x in leaders)
        group.renderables.extend([Text(), table(["trial", "score", *leaders[0].hparams], rows)])
    return group


class Notebook:
    """Shows progress by rewriting one notebook output. Rich's Live would need ipywidgets."""

    def __init__(self) -> None:
        self._output = importlib.import_module("IPython.display").DisplayHandle()
        self._output.display({"text/plain": ""}, raw=True)
        self._next_update = 0.0

    def __call__(self, report: ProgressReport) -> None:
        if report.activity == "training" and time.monotonic() < self._next_update:
            return
        self._next_update = time.monotonic() + _SECONDS_BETWEEN_UPDATES
        console = Console(
            record=True, file=io.StringIO(), width=160, force_jupyter=False, force_terminal=True
        )
        console.print(_dashboard(report))
        text = console.export_text(clear=False)
        html = console.export_html(inline_styles=True, code_format="<pre>{code}</pre>")
        self._output.update({"text/plain": text, "text/html": html}, raw=True)


@contextmanager
def open_display(quiet: bool) -> Iterator[Display]:
    console = Console(stderr=True)
    if quiet:
        yield lambda report: None
    elif console.is_jupyter:
        yield Notebook()
    elif console.is_terminal and not console.is_dumb_terminal:
        with Live(console=console, transient=True, redirect_stdout=False) as live:
            yield lambda report: live.update(_dashboard(report))
    else:
        yield Lines()
