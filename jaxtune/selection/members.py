"""The table of a run's members, which a live run keeps and results.csv shows."""

from collections.abc import Mapping, Sequence
from typing import Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from jaxtune.core.types import Row
from jaxtune.selection.tasks import Scale, Tasks

Index = TypeVar("Index", int, np.ndarray)

_BLANK: dict[str, bool | int | float] = {
    **dict.fromkeys(["steps", "scored_at", "set_at", "rung"], 0),
    **dict.fromkeys(["dropped", "failed", "stopped"], False),
    **dict.fromkeys(["score", "win_rate", "curve_last"], np.nan),
    **dict.fromkeys(["curve_sum", "curve_weight", "curve_step"], 0.0),
    **dict.fromkeys(["setback_sum", "setback_count"], 0.0),
    "kept_in": -1,
}
_FORGOTTEN, _ONE_TASK = -1, Tasks()


def rows_of(trials: Sequence[int], size: int) -> np.ndarray:
    """The members of `trials`, of which each has `size`, as their rows in the table."""
    return np.add.outer(np.asarray(trials, int) * size, np.arange(size)).ravel()


class Members:
    """A row for each seed on each task of each trial, in that order. Each column is an array.

    Attributes:
        seeds: the members of each trial on each task.
        size: the members of each trial.
        survivors_first: whether a higher `rung` ranks higher, whatever the score.
        recorded: a column for each recorded metric, from the last evaluation.
    """

    task: np.ndarray  # by its number
    total_steps: np.ndarray  # those of that task
    steps: np.ndarray
    scored_at: np.ndarray  # the steps at its last evaluation, unless that has been forgotten
    set_at: np.ndarray  # the step whose scheduled values its last update used
    rung: np.ndarray  # the scheduler's rounds that it has survived
    dropped: np.ndarray  # it has diverged, or its environment has `failed`
    failed: np.ndarray
    stopped: np.ndarray  # by the scheduler
    score: np.ndarray  # NaN is no score
    win_rate: np.ndarray
    curve_sum: np.ndarray  # of its scores at steps that all share, each weighted by its step
    curve_weight: np.ndarray
    curve_step: np.ndarray  # of the latest evaluation in that curve
    curve_last: np.ndarray
    setback_sum: np.ndarray  # of the squares of what it lost from each evaluation to the next
    setback_count: np.ndarray
    kept_in: np.ndarray  # the checkpoint that holds its state, or -1

    def __init__(
        self,
        trials: int,
        seeds: int,
        survivors_first: bool = False,
        tasks: Tasks = _ONE_TASK,
        record: Sequence[str] = (),
    ) -> None:
        self.seeds, self.tasks, self.size = seeds, tasks, seeds * len(tasks)
        self.survivors_first = survivors_first
        self.recorded: dict[str, np.ndarray] = dict.fromkeys(record, np.empty(0))
        self._stored_noise: float | None = None
        self._scaled: tuple[np.ndarray, Scale] | None = None  # some scores, and the scale of those
        self.restore({}, trials)

    @classmethod
    def from_results(
        cls,
        table: Mapping[str, ArrayLike],
        noise: float | None = None,
        tasks: Tasks = _ONE_TASK,
        record: Sequence[str] = (),
    ) -> Self:
        """From the columns of results.csv, of which it needs `seed`, `status` and `score`."""
        status, seeds = np.asarray(table["status"]), int(np.max(table["seed"])) + 1
        members = cls(len(status) // seeds // len(tasks), seeds, "rung" in table, tasks, record)
        members.failed, members.stopped = status == "failed", status == "stopped"
        members.dropped, members._stored_noise = members.failed | (status == "diverged"), noise
        for name in ("score", "steps", "rung", "win_rate"):
            getattr(members, name)[:] = table.get(name, _BLANK[name])
        for name in record:
            members.recorded[name][:] = table[name]
        members.curve_sum[:], members.curve_weight[:] = table.get("curve_score", np.nan), 1
        return members

    def columns(self) -> dict[str, np.ndarray]:
        """A copy of them all."""
        recorded = {f"recorded_{nth}": x.copy() for nth, x in enumerate(self.recorded.values())}
        return {name: getattr(self, name).copy() for name in _BLANK} | recorded

    def restore(self, columns: Mapping[str, np.ndarray], trials: int) -> None:
        """Take these `columns`, cut to so many `trials`, or filled up with untrained members."""
        n = trials * self.size

        def filled(name: str, blank: float) -> np.ndarray:
            column, given = np.full(n, blank), columns.get(name, ())[:n]
            column[: len(given)] = given
            return column

        for name, blank in _BLANK.items():
            setattr(self, name, filled(name, blank))
        for nth, name in enumerate(self.recorded):
            self.recorded[name] = filled(f"recorded_{nth}", np.nan)
        self.task = np.arange(n) // self.seeds % len(self.tasks)
        self.total_steps = np.array(self.tasks.steps, np.int64)[self.task]

    # Who is who

    def __len__(self) -> int:
        return len(self.steps)

    def row_of(self, trial: Index, seed: Index, task: Index | int = 0) -> Index:
        return trial * self.size + task * self.seeds + seed

    def rows_of(self, trials: Sequence[int]) -> np.ndarray:
        return rows_of(trials, self.size)

    def trial_of(self, row: int) -> int:
        return int(row) // self.size

    def trials_of(self, rows: np.ndarray) -> list[int]:
        """Each one once, in order."""
        return np.unique(rows // self.size).tolist()

    def trial_and_seed(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return rows // self.size, rows % self.seeds

    def identity(self, row: int) -> Row:
        """Its cells in a table."""
        task = {"task": self.tasks.names[self.task[row]]} if self.tasks.names else {}
        return {"trial": self.trial_of(row), **task, "seed": int(row) % self.seeds}

    # Where they stand

    @property
    def scale(self) -> Scale:
        """A task without a range takes that of its members' last scores."""
        if self._scaled is None or not np.array_equal(self._scaled[0], self.score, equal_nan=True):
            by_task = self.score.reshape(-1, len(self.tasks), self.seeds).swapaxes(0, 1)
            self._scaled = self.score.copy(), Scale.of(self.tasks.ranges, list(by_task))
        return self._scaled[1]

    @property
    def noise(self) -> float | None:
        """The deviation of one normalised score, by how far curves fall back, if any could."""
        if not (count := self.setback_count.sum()):
            return self._stored_noise
        low, high, _ = self.scale
        return float(np.sqrt((self.setback_sum / (high - low)[self.task] ** 2).sum() / count))

    @property
    def curve_score(self) -> np.ndarray:
        """It is NaN where the score is, and the last score where there is no curve."""
        curve = self.curve_sum / np.maximum(self.curve_weight, 1)
        lacks_one = np.isnan(self.score) | np.isnan(curve) | (self.curve_weight == 0)
        return np.where(lacks_one, self.score, curve)

    @property
    def rung_to_rank_by(self) -> np.ndarray:
        return self.rung if self.survivors_first else np.zeros_like(self.rung)

    @property
    def is_going(self) -> np.ndarray:
        return ~self.dropped & ~self.stopped

    @property
    def awaits_score(self) -> np.ndarray:
        return (self.steps > self.scored_at) & ~self.dropped

    @property
    def has_lost_its_score(self) -> np.ndarray:
        return (self.scored_at == _FORGOTTEN) & ~self.dropped

    # Changes

    def forget_scores(self) -> None:
        """And the curves. Every member that has trained then awaits a score."""
        scores = ("score", "win_rate", "recorded", "curve", "setback")
        kept = {name: x for name, x in self.columns().items() if not name.startswith(scores)}
        kept["scored_at"] = np.where((self.steps > 0) & ~self.dropped, _FORGOTTEN, self.scored_at)
        self.restore(kept, len(self) // self.size)

    def record_steps(self, rows: np.ndarray, steps: np.ndarray, dropped: np.ndarray) -> None:
        moved = rows[steps > self.steps[rows]]
        self.set_at[moved] = self.steps[moved]
        self.steps[rows], self.dropped[rows] = steps, dropped
        self.failed[rows] &= dropped
        for column in (self.score, self.win_rate, *self.recorded.values()):
            column[rows[dropped]] = np.nan

    def extend_curves(
        self, rows: np.ndarray, goals: np.ndarray, every: np.ndarray | int, sign: float
    ) -> None:
        """Add their scores at the shared steps that they have just passed, by interpolation.

        Those are multiples of `every`, and their `goals`. `sign` is that of a gain.
        """
        step, score, before = self.steps[rows], self.score[rows], self.curve_step[rows]
        has_before = (before > 0) & (before < step) & ~np.isnan(self.curve_last[rows])
        gain = np.where(has_before, score - self.curve_last[rows], 0)
        for shared in (np.minimum(step, goals - 1) // every * every, goals):
            weight = shared * ((before < shared) & (shared <= step) & ~np.isnan(score))
            overshoot = (step - shared) / np.maximum(step - before, 1)
            self.curve_sum[rows] += weight * np.nan_to_num(score - gain * overshoot)
            self.curve_weight[rows] += weight
        self.setback_sum[rows] += np.nan_to_num(np.minimum(sign * gain, 0)) ** 2
        self.setback_count[rows] += has_before
        self.curve_step[rows], self.curve_last[rows] = step, score

    def inherit_scores(self, clone: int, donor: int) -> None:
        curve = self.curve_sum, self.curve_weight, self.curve_last
        for column in (self.score, self.win_rate, *self.recorded.values(), *curve):
            column[clone] = column[donor]
        self.scored_at[clone] = self.curve_step[clone] = self.steps[clone]
