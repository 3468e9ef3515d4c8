"""A squad: part of a cohort while it is on the devices, with its timetable."""

import numpy as np

from jaxtune.engine.population import Population
from jaxtune.engine.program import Program
from jaxtune.tuning.study import Study

# Devices are balanced by the work of this many stretches between evaluations.
_FORECAST_STRETCHES = 20


class Squad:
    """Arrays have a row for each of `members`.

    Attributes:
        scored_at: each member's steps at its last evaluation.
        set_at: the step whose values its last update used.
    """

    def __init__(self, study: Study, program: Program, members: np.ndarray) -> None:
        self.members = members
        self._experiment = experiment = study.experiment
        self.timetable = study.timetable(members)
        self.scored_at = np.zeros(len(members), np.int64)
        self.set_at = self.scored_at.copy()

        steps, updates = self.scored_at, []
        for _ in range(_FORECAST_STRETCHES):
            steps, made = self.timetable.forecast(steps, self._mark_after(steps))
            updates.append(made)
        trial, seed = np.divmod(members, experiment.seeds)
        identities = np.stack([np.full_like(trial, experiment.seed), trial, seed], axis=1)
        values = self.timetable.values_at(self.set_at)
        self.population = Population(
            program, identities, values, experiment.total_steps, np.stack(updates, axis=1)
        )

    def _mark_after(self, steps: np.ndarray) -> np.ndarray:
        every = self._experiment.eval.every
        assert every is not None
        return np.minimum((steps // every + 1) * every, self._experiment.total_steps)

    @property
    def targets(self) -> np.ndarray:
        """Each member heads for its own next evaluation.

        So members with long rollouts update in the same stretch, where they fill blocks together.
        """
        return self._mark_after(self.scored_at)

    @property
    def is_training(self) -> bool:
        return bool(self.population.is_short_of(self.targets).any())

    @property
    def unscored(self) -> np.ndarray:
        return (self.population.steps > self.scored_at) & ~self.population.diverged

    def train_a_moment(self) -> None:
        population, targets = self.population, self.targets
        before = population.steps
        if (self.timetable.next_change(self.set_at) <= before).any():
            population.set_values(self.timetable.values_at(before))
        population.train_towards(np.minimum(targets, self.timetable.next_change(before)))
        self.set_at = np.where(population.steps > before, before, self.set_at)
