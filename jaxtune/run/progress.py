"""How far a study has come, for the display."""

import numpy as np

from jaxtune.core.text import counted
from jaxtune.engine import backend
from jaxtune.run.display import Frontrunner, Snapshot
from jaxtune.run.prepare.study import Study
from jaxtune.run.state import RunState

_LEADERS = 5


class Progress:
    """The leaders are those of `tuning`, which is `ledger` too unless that is of retrainings."""

    def __init__(self, study: Study, ledger: RunState, tuning: RunState) -> None:
        self._study, self._ledger, self._tuning = study, ledger, tuning
        self._final_steps, self._budget = study.final_steps(), study.budget()

    def snapshot(self, activity: str) -> Snapshot:
        study, ledger, tuning = self._study, self._ledger, self._tuning
        ranking, leaders = tuning.ranking(), []
        for entry in ranking.order[:_LEADERS].tolist():
            member, score = entry * tuning.ranked_together, float(ranking.score[entry])
            if not np.isnan(score):
                trial = tuning.identity(member)["trial"]
                leaders.append(Frontrunner(trial, score, tuning.in_force(member)))
        is_going, steps = ledger.has_work_left & (activity != "done"), int(ledger.steps.sum())
        left = int(np.maximum(self._final_steps - ledger.steps, 0)[is_going].sum(dtype=float))
        if study.experiment.halving:
            left = min(left, max(self._budget - steps, 0))
        who = counted(study.n_members, "member" if ledger is tuning else "retraining")
        return Snapshot(
            title=f"{study.experiment.name}: {who} on {backend.describe(study.devices)}",
            activity=activity,
            steps=steps,
            steps_left=left,
            train_seconds=ledger.seconds["train"],
            eval_seconds=ledger.seconds["eval"],
            diverged=int((ledger.dropped & ~ledger.failed).sum()),
            failed=int(ledger.failed.sum()),
            leaders=leaders,
        )
