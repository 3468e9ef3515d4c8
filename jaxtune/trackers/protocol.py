"""What an experiment tracker is given, and what it must do with it."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from jaxtune.core.types import JsonObject


class Point(NamedTuple):
    """One evaluation of one member."""

    step: int
    values: dict[str, float]


class TrackedRun(NamedTuple):
    """One of the tracker's runs: a trial, or the parent that stands for the whole sweep.

    Attributes:
        trial: None for the parent.
        status: running, finished, interrupted or failed.
        config: it never changes.
        points: later versions of the run only add to them.
        summary: it may change. None clears a value that was sent before.
    """

    trial: int | None
    status: str
    config: JsonObject
    points: Sequence[Point]
    summary: JsonObject
    files: Sequence[Path] = ()

    @property
    def name(self) -> str:
        return "sweep" if self.trial is None else f"trial-{self.trial}"


class Group(NamedTuple):
    """All the runs of one run folder."""

    id: str
    name: str


class Tracker(Protocol):
    """A library's client, configured by that library's own environment variables.

    Attributes:
        destination: tells it from other servers and projects, which have not had the same rows.
        place: where its runs are, for people. It holds no password.
        most_at_once: how many threads may call `send`.
    """

    destination: str
    place: str
    most_at_once: int

    def send(self, group: Group, run: TrackedRun, points_sent: int) -> None:
        """Make or update that run. The parent is sent before any trial.

        The tracker has the first `points_sent` points. After a kill or an error it may have more.
        """
