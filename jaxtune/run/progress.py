"""How far a job has come, for the display."""

import time

import numpy as np

from jaxtune.core.text import counted
from jaxtune.run.display import ENDED, Display, LeaderRow, ProgressReport
from jaxtune.run.state import RunState
from jaxtune.selection.candidates import rank

_LEADERS = 5
_PAUSE_PER_SECOND_SHOWING = 100


class Progress:
    """Shows how far `state` has come, and the leaders of `tuning`. They differ in validation."""

    def __init__(
        self,
        display: Display,
        name: str,
        hardware: str,
        tuning: RunState,
        state: RunState | None = None,
    ) -> None:
        self._display, self._name, self._hardware = display, name, hardware
        self._tuning, self._state = tuning, state or tuning
        self._next_show = 0.0

    def of(self, retraining: RunState) -> "Progress":
        return Progress(self._display, self._name, self._hardware, self._tuning, retraining)

    def show(self, activity: str) -> None:
        state, members, started = self._state, self._state.members, time.monotonic()
        if activity == "training" and started < self._next_show:
            return
        who = counted(len(members), "member" if state is self._tuning else "retraining")
        report = ProgressReport(
            title=f"{self._name}: {who} on {self._hardware}",
            activity=activity,
            steps=state.env_steps,
            steps_left=0 if activity in ENDED else self._steps_left(),
            train_seconds=state.timers.seconds["train"],
            eval_seconds=state.timers.seconds["eval"],
            diverged=int((members.dropped & ~members.failed).sum()),
            failed=int(members.failed.sum()),
            leaders=self._leaders(),
        )
        self._display(report)
        # Ranking a wide run takes a while, and it may have many short calls.
        self._next_show = started + _PAUSE_PER_SECOND_SHOWING * (time.monotonic() - started)

    def _steps_left(self) -> int:
        """Without those of the trials that a scheduler is expected to stop."""
        state, job, members = self._state, self._state.job, self._state.members
        to_the_end = np.maximum(members.total_steps - members.steps, 0)[state.has_work_left]
        counted_steps = np.minimum(members.steps, members.total_steps).sum(dtype=float)
        planned = max(job.planned_steps(state.sizes) - counted_steps, 0)
        return int(min(to_the_end.sum(dtype=float), planned))

    def _leaders(self) -> list[LeaderRow]:
        """By the scores that are shown, and not by the curves."""
        members, job = self._tuning.members, self._tuning.job
        rows = job.candidates.rows(members)
        ranking = rank(members, job.objective.by_last_score(), rows)
        firsts = {int(rows[x, 0]): float(ranking.score[x]) for x in ranking.order[:_LEADERS]}
        return [
            LeaderRow(members.trial_of(row), score, self._tuning.varied_values(row))
            for row, score in firsts.items()
            if not np.isnan(score)
        ]
