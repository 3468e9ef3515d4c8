"""What follows tuning: retraining the leaders, and choosing the agent that the run ships."""

import hashlib
import json
import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxtune.config.schema import Validation
from jaxtune.config.writing import as_data
from jaxtune.core.errors import warn
from jaxtune.core.parsing import to_seconds
from jaxtune.core.types import JsonObject, Row
from jaxtune.engine.devices import distributed
from jaxtune.run.best_agent import Stage, confirmed, hold_play_off, leading_agents, summary_of
from jaxtune.run.checkpointer import Checkpointer
from jaxtune.run.display import CHOOSING
from jaxtune.run.leaders import find_winner, reserves, worth_retraining
from jaxtune.run.loop import Hooks, Loop
from jaxtune.run.progress import Progress
from jaxtune.run.retraining import collapses_of, retraining, validation_rows
from jaxtune.run.state import RunState
from jaxtune.run.trainer import Trainer
from jaxtune.selection.race import Leader, race
from jaxtune.selection.retrainings import over_tasks
from jaxtune.setup.job import Job
from jaxtune.setup.spec import Spec, ValidationPlan
from jaxtune.store import folder


def open_stage(spec: Spec, trainer: Trainer, job: Job, path: Path) -> Stage:
    """The job's run state, as the newest checkpoint under `path` has it."""
    state, every = RunState(job, trainer.metrics), to_seconds(spec.experiment.run.checkpoint_every)
    checkpointer = Checkpointer(state, path, trainer.notes, every)
    with distributed.together():  # whatever could refuse the run does so before its folder changes
        trainer.check_saved(state, checkpointer)
    checkpointer.make_way()
    return Stage(state, checkpointer)


def what_to_validate(state: RunState) -> str:
    """A digest, which changes with the settings, with any further tuning, and with new scores."""
    wanted, members = state.sizes.validation, state.members
    settings = [wanted.top, wanted.seeds] if isinstance(wanted, Validation) else as_data(wanted)
    tuning = [state.job.total_steps, len(members), int(members.steps.sum())]
    return _digest(settings, *tuning, *["without its twin"] * bool(state.twin_rows))


def _digest(*data: object) -> str:
    return hashlib.sha256(json.dumps(data).encode()).hexdigest()[:12]


def owes_validation(state: RunState, validation: ValidationPlan) -> bool:
    """A run that stops early is validated only if its experiment says how."""
    if not validation.rounds or state.retrained or np.isnan(state.members.score).all():
        return False
    return not state.has_work_left.any() or validation.is_required


class Conclusion:
    """Validates a run that has been tuned, and holds its play-off.

    The run state is saved once both are over. Until then each round of validation has checkpoints
    of its own, so a run that resumes trains none of them again.
    """

    def __init__(
        self,
        spec: Spec,
        trainer: Trainer,
        tuning: Stage,
        progress: Progress,
        hooks: Hooks,
        out: Path,
    ) -> None:
        self._spec, self._trainer, self._state = spec, trainer, tuning.state
        self._progress, self._hooks, self._out = progress, hooks, out
        self._validation = spec.validation(tuning.state.sizes, trainer.costs.cheap_steps)
        self._stages, self._rows, self._failures = [tuning], list[Row](), list[Row]()

    def with_validation(self) -> None:
        state, plan, job = self._state, self._validation, self._state.job
        leaders = worth_retraining(state, plan.rounds[0].top, plan.baseline)
        of_tuning = plan.baseline, state.members.noise, reserves(state) if plan.is_race else ()
        if race(plan.rounds, leaders, job.objective, self._retrain, *of_tuning) is None:
            state.cut_short = "validation"
            warn(
                "time ran out before the winner was validated. Raise stop.time, and resume the run."
            )
            return
        collapses = collapses_of(state, self._rows, plan.baseline)
        state.record_validation(self._rows, collapses, self._failures)
        self._hold_play_off()
        self._save()
        self._keep_only_the_best_agents_rounds()

    def without_validation(self) -> None:
        """It has been done before, or is not due."""
        if not any(self._state.play_offs):
            has_kept = any(self._out.glob(str(folder.round_kept(Path(), "*"))))
            is_late, has_kept = distributed.in_any_process([self._hooks.is_late(), has_kept])
            self._hold_play_off(is_late)
            if any(self._state.play_offs) or self._state.retrained or has_kept:
                self._save()
        self._keep_only_the_best_agents_rounds()

    def _retrain(self, leaders: list[Leader], nths: range) -> list[Row] | None:
        tuning = self._hooks
        hooks = Hooks(tuning.is_late, tuning.check_interrupts, after_training=tuning.after_training)
        if self._validation.is_required:  # it comes on top of the time limit
            hooks = replace(hooks, is_late=lambda: False)
        if distributed.in_any_process([hooks.is_late()])[0]:
            return None
        job = retraining(self._state.job, self._validation, leaders, nths)
        assert job.streams is not None
        streams = [[job.seed, *stream] for stream in job.streams.tolist()]
        name = _digest(what_to_validate(self._state), streams)
        with self._state.timers.timing("validate"):
            place = folder.round_under_way(self._out, name)
            state, checkpointer, _ = open_stage(self._spec, self._trainer, job, place)
            with closing(checkpointer):
                Loop(state, self._trainer, checkpointer, self._progress.of(state), hooks).run()
        if state.has_work_left.any():
            return None
        checkpointer.remove_replay()
        self._stages.append(Stage(state, checkpointer, name))
        for failure in state.failures:
            _, trial, seed = streams[state.members.row_of(failure["trial"], failure["seed"])]
            self._failures.append(failure | {"trial": trial, "seed": seed})
        rows = validation_rows(state, leaders)
        self._rows += rows
        return over_tasks(rows, self._state.members, job.objective)

    def _hold_play_off(self, is_late: bool = False) -> None:
        state = self._state
        if state.job.keeps_agents:
            self._progress.show(CHOOSING)
        winner = find_winner(state, self._validation.baseline)
        try:
            with state.timers.timing("play_off"):
                state.play_offs = [
                    winner and self._best_agent(winner.leader.trial, task, is_late)
                    for task in range(len(state.job.tasks))
                ]
        except BaseException:
            state.forget_validation()  # which is not saved, so the tables must not show it
            raise
        if any(state.play_offs) or not is_late:
            state.retrained_for = what_to_validate(state)

    def _best_agent(self, winner: int, task: int, is_late: bool) -> JsonObject | None:
        """None if the highest last score stands."""
        if not self._state.job.keeps_agents:
            return None
        stages, trainer, episodes = self._stages, self._trainer, self._spec.experiment.eval.episodes
        agents = leading_agents(stages, winner, task)
        chosen = None if is_late else hold_play_off(agents, stages, trainer, episodes)
        chosen = confirmed(chosen, agents, trainer, episodes)
        return summary_of(chosen, stages) if chosen else None

    def _save(self) -> None:
        """Before any round is removed, so that no checkpoint names an agent that is gone."""
        with self._state.timers.timing("save"):
            self._stages[0].checkpointer.save(None)
            self._stages[0].checkpointer.wait()

    def _keep_only_the_best_agents_rounds(self) -> None:
        if not distributed.is_lead():
            return
        retrained = (play_off["retraining"] for play_off in filter(None, self._state.play_offs))
        kept = {x["round"]: folder.round_kept(self._out, x["round"]) for x in retrained if x}
        for name, place in kept.items():
            if (new := folder.round_under_way(self._out, name)).exists():
                shutil.rmtree(place, ignore_errors=True)
                new.rename(place)
        for pattern in (folder.round_under_way(Path(), "*"), folder.round_kept(Path(), "*")):
            for done in set(self._out.glob(str(pattern))) - {*kept.values()}:
                shutil.rmtree(done, ignore_errors=True)
