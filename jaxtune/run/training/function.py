"""Training by a whole training function: a batch of members in each call."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxtune.core.types import JsonObject
from jaxtune.engine.devices import backend
from jaxtune.run.checkpointer import Checkpointer, SavedShift
from jaxtune.run.state import RunState
from jaxtune.run.trainer import Agent, Evaluated, Play, Shift, Trainer
from jaxtune.setup.function.outputs import RETURN
from jaxtune.setup.function.plan import Batches, FunctionPlan, Refused

_SECTION = "part0"


class FunctionTrainer(Trainer):
    def __init__(self, plan: FunctionPlan) -> None:
        self._plan, self._compiled = plan, set[Batches | Refused]()
        self.metrics, self.notes = [*plan.columns.values()], {}
        self.costs, self.hardware = plan.costs, backend.describe(plan.devices)

    def running(self, check_interrupts: Callable[[], None]) -> AbstractContextManager[None]:
        return nullcontext()

    def shifts(self, state: RunState, trials: Sequence[int]) -> list[np.ndarray]:
        groups = self._plan.by_program(trials, state.draws.configs, state.job.seeds)
        shifts = []
        for batches, rows in groups.items():
            size = batches.program.slots if isinstance(batches, Batches) else len(rows)
            shifts += np.split(rows, range(size, len(rows), size))
        return shifts

    def is_compiled(self, state: RunState, rows: np.ndarray) -> bool:
        return self._plan.program_of(state.config_of(rows[0])) in self._compiled

    def compile(self, state: RunState, rows: np.ndarray) -> None:
        if isinstance(batches := self._plan.program_of(state.config_of(rows[0])), Batches):
            batches.program.compiled  # noqa: B018
        self._compiled.add(batches)

    def start(self, state: RunState, rows: np.ndarray, saved: Checkpointer | None) -> Shift:
        if isinstance(batches := self._plan.program_of(state.config_of(rows[0])), Refused):
            return _Failing(state, rows, batches.error.problem)
        return _Batch(batches, self._plan.columns, state, rows, saved)

    def check_saved(self, state: RunState, saved: Checkpointer) -> None:
        """Whatever cannot be loaded is computed again."""

    def playing(self, agents: Sequence[Agent]) -> AbstractContextManager[Play]:
        raise NotImplementedError("its members leave no agents")

    def confirm(self, agents: Sequence[Agent]) -> None:
        """It has no twins."""

    def summary(self, state: RunState) -> JsonObject:
        plan = self._plan
        return {
            "train": {"counts_steps": plan.spec.counts_steps},
            "env_on_host": False,
            "env_limit": None,
            "programs": len(plan.programs),
            **plan.hardware.summary(plan.devices),
            "layout": [
                {"structure": plan.python_values(x.variant), "members": x.members}
                | {"devices": len(x.program.devices), "per_device": x.program.width}
                for x in plan.programs.values()
            ],
            "shifts": sum(len(self.shifts(state, wave)) for wave in state.drawn_waves),
        }


class _Point(NamedTuple):
    """One point of some members' curves, as if each were an episode. Arrays are [members, 1]."""

    returns: np.ndarray
    lengths: np.ndarray
    info: Mapping[str, np.ndarray]


class _Members(Shift):
    """They hold nothing on the devices, and only curves that await recording are worth saving."""

    def evaluate(self) -> Iterator[Evaluated]:
        return iter(())

    def clone(self, donor_of: np.ndarray) -> None:
        raise NotImplementedError("no scheduler runs beside a training function")

    def save(self, replay_folder: Path) -> SavedShift:
        return SavedShift({}, {"structures": {}})

    def close(self) -> None:
        return


class _Failing(_Members):
    def __init__(self, state: RunState, rows: np.ndarray, reason: str) -> None:
        self._state, self.rows, self._reason = state, rows, reason

    def train(self) -> None:
        n, steps = len(self.rows), self._state.members.steps[self.rows]
        reasons = dict.fromkeys(range(n), f"{self._reason}\n")
        self._state.record_progress(self.rows, steps, np.ones(n, bool), reasons)


class _Batch(_Members):
    """One call trains all its members to the end. Their curves are then recorded point by point."""

    def __init__(
        self,
        batches: Batches,
        columns: Mapping[str, str],
        state: RunState,
        rows: np.ndarray,
        saved: Checkpointer | None,
    ) -> None:
        self._batches, self._columns, self._state, self.rows = batches, columns, state, rows
        self._metrics = batches.variant.metrics
        self._curves = np.full((len(rows), len(self._metrics), len(batches.steps)), np.nan)
        self._has_curves = np.zeros(len(rows), bool)
        awaiting = np.flatnonzero(state.members.awaits_score[rows])
        for which, arrays, places in saved.sections_with(rows[awaiting]) if saved else ():
            if arrays["curves"].shape[1:] == self._curves.shape[1:]:
                self._curves[awaiting[which]] = arrays["curves"][places]
                self._has_curves[awaiting[which]] = True

    def train(self) -> None:
        rows = self.rows[self._state.has_work_left[self.rows]]
        self._compute()
        self._state.record_progress(
            rows, self._state.members.total_steps[rows], np.zeros(len(rows), bool), {}
        )

    def _compute(self) -> None:
        state, program = self._state, self._batches.program
        if not (wanted := state.has_work_left[self.rows] & ~self._has_curves).any():
            return
        configs = [*map(state.config_of, self.rows[wanted].tolist())]
        values = {name: np.array([x[name] for x in configs], float) for name in program.names}
        found = program.run(state.identities(self.rows[wanted]), values)
        self._curves[wanted] = np.stack([found[name] for name in self._metrics], axis=1)
        self._has_curves |= wanted

    def evaluate(self) -> Iterator[Evaluated]:
        """A point without a score is passed over. If the last has none, the member has diverged."""
        self._compute()
        state, steps = self._state, self._batches.steps
        awaits = state.members.awaits_score[self.rows]
        rows = self.rows[awaits]
        curves = dict(zip(self._metrics, self._curves[awaits].swapaxes(0, 1), strict=True))
        has_score = np.isfinite(curves[state.job.objective.metric])
        for nth in np.flatnonzero(has_score.any(axis=0)).tolist():
            scored = rows[has_score[:, nth]]
            state.record_progress(
                scored, np.full(len(scored), steps[nth]), np.zeros(len(scored), bool), {}
            )
            yield self._evaluated(scored, {x: y[has_score[:, nth], nth] for x, y in curves.items()})
        # It has diverged at the point after its last score.
        ends = (has_score * np.arange(1, len(steps) + 1)).max(axis=1)
        has_diverged = ~has_score[:, -1]
        lost = rows[has_diverged]
        state.record_progress(lost, steps[ends[has_diverged]], np.ones(len(lost), bool), {})

    def _evaluated(self, rows: np.ndarray, values: Mapping[str, np.ndarray]) -> Evaluated:
        nothing = np.full(len(rows), np.nan)
        info = {x.removeprefix("info."): y[:, None] for x, y in values.items() if x != RETURN}
        point = _Point(values.get(RETURN, nothing)[:, None], nothing[:, None], info)
        metrics = {
            column: values.get(x, nothing).astype("f4") for x, column in self._columns.items()
        }
        return Evaluated(rows, point, metrics)

    def save(self, replay_folder: Path) -> SavedShift:
        if not (kept := self._has_curves & self._state.members.awaits_score[self.rows]).any():
            return super().save(replay_folder)
        arrays = {"members": self.rows[kept], "curves": self._curves[kept]}
        return SavedShift({_SECTION: arrays}, {"structures": {_SECTION: {}}})
