"""What follows tuning: retraining the leaders, and choosing the agent that the run ships."""

import hashlib
import json
import shutil
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np

from jaxtune.config.schema import Validation
from jaxtune.config.writing import as_data
from jaxtune.core.errors import warn
from jaxtune.core.types import Row
from jaxtune.engine.devices import distributed
from jaxtune.run.best_agent import Stage, hold_play_off
from jaxtune.run.checkpointer import Checkpointer
from jaxtune.run.collapses import collapses_in
from jaxtune.run.display import CHOOSING, Display
from jaxtune.run.leaders import Leader, find_winner, worth_retraining
from jaxtune.run.loop import Loop
from jaxtune.run.progress import Progress
from jaxtune.run.session import Session
from jaxtune.run.state import RunState
from jaxtune.run.validation import race, retraining, rows_of
from jaxtune.store import folder


def what_to_validate(state: RunState) -> str:
    """A digest, which changes with the settings and with any further tuning."""
    study = state.study
    wanted = study.experiment.validation
    settings = [wanted.top, wanted.seeds] if isinstance(wanted, Validation) else as_data(wanted)
    return _digest(settings, study.experiment.total_steps, study.n_members, int(state.steps.sum()))


def _digest(*data: object) -> str:
    return hashlib.sha256(json.dumps(data).encode()).hexdigest()[:12]


def owes_validation(state: RunState) -> bool:
    """A run that stops early is validated only if its experiment says how."""
    if not state.study.retrainings or state.retrained or np.isnan(state.score).all():
        return False
    return not state.has_work_left.any() or state.study.must_validate


class Conclusion:
    """Validates a run that has been tuned, and holds its play-off.

    The run state is saved once both are over. Until then each round of validation has checkpoints
    of its own, so a run that resumes trains none of them again.
    """

    def __init__(
        self,
        tuning: Stage,
        session: Session,
        display: Display,
        out: Path,
        is_late: Callable[[], bool],
    ) -> None:
        self._state, self._study = tuning.state, tuning.state.study
        self._session, self._display, self._out, self._is_late = session, display, out, is_late
        self._stages, self._failures = [tuning], list[Row]()

    def reach(self, validates: bool) -> None:
        state = self._state
        if validates and not self._validate():
            state.record_cut("validation")
            warn(
                "time ran out before the winner was validated. Raise stop.time, and resume the run."
            )
            return
        has_kept = any(self._out.glob(str(folder.round_kept(Path(), "*"))))
        is_late, has_kept = distributed.in_any_process([self._is_late(), has_kept])
        was_over = bool(state.play_off) and not validates
        if validates or not (was_over or is_late):
            self._hold_play_off()
        # Before any round is removed, so that no checkpoint names an agent that is gone.
        if not was_over and (state.play_off or state.retrained or has_kept):
            with state.timers.timing("save"):
                self._stages[0].checkpointer.save(None)
                self._stages[0].checkpointer.wait()
        if distributed.is_lead():
            self._keep_only_the_best_agents_round()

    def _validate(self) -> bool:
        """Returns whether there was time."""
        study, state = self._study, self._state
        leaders = worth_retraining(study, state, study.retrainings[0].top)
        mode = study.experiment.eval.mode
        rows = race(study.retrainings, leaders, mode, self._retrain, study.baseline, state.noise)
        if rows is not None:
            state.record_validation(rows, collapses_in(state, rows), self._failures)
        return rows is not None

    def _retrain(self, leaders: list[Leader], nths: range) -> list[Row] | None:
        def is_late() -> bool:
            # Validation that is asked for in so many words comes on top of the time limit.
            return not self._study.must_validate and self._is_late()

        if distributed.in_any_process([is_late()])[0]:
            return None
        again = retraining(self._study, leaders, nths)
        state = RunState(again)
        streams = again.identities(np.arange(again.n_members)).tolist()
        name = _digest(what_to_validate(self._state), streams)
        place, timers = folder.round_under_way(self._out, name), self._state.timers
        progress = Progress(again, state, self._state, self._display)
        with timers.timing("validate"), closing(Checkpointer(again, state, place)) as checkpointer:
            Loop(state, self._session, checkpointer, progress, is_late).run()
        if state.has_work_left.any():
            return None
        checkpointer.remove_replay()
        self._stages.append(Stage(state, checkpointer, name))
        rows = rows_of(state, leaders)
        for failure in state.failures:
            row = rows[failure["trial"] * len(nths) + failure["seed"]]
            self._failures.append(failure | {"trial": row["trial"], "seed": row["seed"]})
        return rows

    def _hold_play_off(self) -> None:
        study, state = self._study, self._state
        Progress(study, state, state, self._display).show(CHOOSING)
        winner = find_winner(study, state)
        try:
            with state.timers.timing("play_off"):
                play_off = winner and hold_play_off(self._stages, self._session, winner.trial)
        except BaseException:
            state.forget_validation()  # which is not saved, so the tables must not show it
            raise
        state.record_play_off(play_off, what_to_validate(state))

    def _keep_only_the_best_agents_round(self) -> None:
        retrained = (self._state.play_off or {}).get("retraining")
        name = retrained["round"] if retrained else ""
        kept, new = folder.round_kept(self._out, name), folder.round_under_way(self._out, name)
        if retrained and new.exists():
            shutil.rmtree(kept, ignore_errors=True)
            new.rename(kept)
        for pattern in (folder.round_under_way(Path(), "*"), folder.round_kept(Path(), "*")):
            for done in set(self._out.glob(str(pattern))) - {kept}:
                shutil.rmtree(done, ignore_errors=True)
