"""A squad: part of a cohort while it is on the devices."""

from typing import Any

import numpy as np

from jaxtune.engine.host_population import HostPopulation
from jaxtune.engine.population import Population
from jaxtune.engine.program import Program
from jaxtune.envs.host.workers import Workers
from jaxtune.run.prepare.hparam_table import HparamTable
from jaxtune.run.prepare.study import Part, Study
from jaxtune.run.state import RunState

# Devices are balanced by the work of this many stretches between evaluations.
_FORECAST_STRETCHES = 12


class Squad:
    """Arrays have a row for each of `members`. The squad keeps their ledger entries up to date."""

    def __init__(
        self, study: Study, ledger: RunState, program: Program, part: Part, workers: Workers
    ) -> None:
        self.cohort, self.members = part
        self._study, self._ledger = study, ledger
        self.scheduler_state: Any = None
        self.timetable = self._new_timetable()
        experiment = study.experiment
        identities = study.identities(self.members)
        self._values_at = ledger.steps[self.members]
        values = self.timetable.values_at(self._values_at)
        kind = HostPopulation if self.cohort.workload.env.on_host else Population
        self.population = kind(
            program,
            identities,
            values,
            experiment.total_steps,
            self._forecast(),
            workers,
            will_load=bool((ledger.kept_in[self.members] >= 0).all()),
        )
        self._seconds_on_host = np.zeros(2)
        self.env_seconds_per_step = 0.0  # of compiled environments

    def _new_timetable(self) -> HparamTable:
        configs = [self._ledger.config_of(member) for member in self.members.tolist()]
        return HparamTable(self._study.space.declared, configs)

    def _forecast(self) -> np.ndarray:
        """Updates [members, stretches]. From step 0, so that a resumed run has the same layout."""
        steps, updates = np.zeros_like(self.members), []
        for _ in range(1 if "n_steps" in self.cohort.workload.constants else _FORECAST_STRETCHES):
            steps, made = self.timetable.forecast(steps, self._mark_after(steps))
            updates.append(made)
        return np.stack(updates, axis=1)

    def _mark_after(self, steps: np.ndarray) -> np.ndarray:
        every = self._study.experiment.eval.every
        assert every is not None
        return (steps // every + 1) * every

    @property
    def targets(self) -> np.ndarray:
        """Each member heads for its own next evaluation, as far as the point where all must meet.

        So members with long rollouts update in the same stretch, where they fill blocks together.
        """
        marks = self._mark_after(self._ledger.scored_at[self.members])
        return np.minimum(marks, self._ledger.goals[self.members])

    @property
    def is_training(self) -> bool:
        return bool(self.population.is_short_of(self.targets).any())

    @property
    def unscored(self) -> np.ndarray:
        population = self.population
        return (population.steps > self._ledger.scored_at[self.members]) & ~population.dropped

    def train(self) -> None:
        """For a moment. It may run beside other squads, so `note_progress` is left to follow."""
        population, before = self.population, self.population.steps
        if (self.timetable.next_change(self._values_at) <= before).any():
            self._values_at = before
            population.set_values(self.timetable.values_at(before))
        try:
            population.train_towards(np.minimum(self.targets, self.timetable.next_change(before)))
        finally:  # on the host, an interrupt may come after some of the updates
            moved = population.steps > before
            self._ledger.set_at[self.members[moved]] = before[moved]

    def clone(self, donors: np.ndarray) -> None:
        """Follow the copies that the ledger has just recorded."""
        self.timetable, self._values_at = self._new_timetable(), self.population.steps
        self.population.clone(donors, self.timetable.values_at(self._values_at), self._forecast())
        self.note_progress()

    def note_progress(self) -> None:
        population, ledger = self.population, self._ledger
        if self.env_seconds_per_step:
            trained = population.steps.sum() - ledger.steps[self.members].sum()
            estimate = ledger.seconds["env"] + self.env_seconds_per_step * int(trained)
            # The machine may have been busier when the environments were timed.
            ledger.seconds["env"] = min(
                estimate, ledger.seconds["train"] - ledger.seconds["schedule"]
            )
        ledger.note(self.members, population.steps, population.dropped)
        while population.failures:
            row, reason = population.failures.pop(0)
            ledger.add_failure(int(self.members[row]), reason)
        before, self._seconds_on_host = self._seconds_on_host, np.array(population.seconds_on_host)
        training, evaluating = (self._seconds_on_host - before).tolist()
        ledger.seconds["env"] += training
        ledger.seconds["eval_env"] += evaluating
