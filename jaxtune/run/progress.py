"""How far a study has come, for the display."""

import time

import numpy as np

from jaxtune.core.text import counted
from jaxtune.engine.devices import backend
from jaxtune.run.display import ENDED, Display, LeaderRow, Snapshot
from jaxtune.run.state import RunState
from jaxtune.selection.ranking import rank_members
from jaxtune.setup.study import Study

_LEADERS = 5
_PAUSE_PER_SECOND_SHOWING = 100


class Progress:
    """Shows how far `state` has come, and the leaders of `tuning`. They differ in validation."""

    def __init__(self, study: Study, state: RunState, tuning: RunState, display: Display) -> None:
        self._study, self._state, self._tuning, self._display = study, state, tuning, display
        self._budget = study.planned_steps()
        self._next_show = 0.0

    def show(self, activity: str) -> None:
        study, state, started = self._study, self._state, time.monotonic()
        if activity == "training" and started < self._next_show:
            return
        steps_left = np.maximum(study.final_steps - state.steps, 0)[state.has_work_left]
        left = 0 if activity in ENDED else int(steps_left.sum(dtype=float))
        if study.scheduler.stops:
            left = min(left, max(self._budget - state.env_steps, 0))
        who = counted(study.n_members, "member" if state is self._tuning else "retraining")
        snapshot = Snapshot(
            title=f"{study.experiment.name}: {who} on {backend.describe(study.devices)}",
            activity=activity,
            steps=state.env_steps,
            steps_left=left,
            train_seconds=state.timers.seconds["train"],
            eval_seconds=state.timers.seconds["eval"],
            diverged=int((state.dropped & ~state.failed).sum()),
            failed=int(state.failed.sum()),
            leaders=self._leaders(),
        )
        self._display(snapshot)
        # Ranking a wide run takes a while, and it may have many short calls.
        self._next_show = started + _PAUSE_PER_SECOND_SHOWING * (time.monotonic() - started)

    def _leaders(self) -> list[LeaderRow]:
        tuning, ranking, leaders = self._tuning, self._tuning.ranking(), []
        members_each = len(tuning.steps) // len(ranking.order)
        # By the scores that are shown, and not by the curves.
        rung = tuning.rung_to_rank_by.reshape(len(ranking.order), -1).max(axis=1)
        order = rank_members(ranking.score, tuning.study.experiment.eval.mode, rung)
        for entry in order[:_LEADERS].tolist():
            member, score = entry * members_each, float(ranking.score[entry])
            if not np.isnan(score):
                trial = tuning.identity(member)["trial"]
                leaders.append(LeaderRow(trial, score, tuning.varied_values(member)))
        return leaders
