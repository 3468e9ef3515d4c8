"""A shift: the members that are on the devices together, as a population for each structure."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from jaxtune.engine.population import EncodedHparams, Population
from jaxtune.run.session import Session
from jaxtune.run.state import RunState
from jaxtune.setup.cohorts import Cohort
from jaxtune.setup.study import ShiftMembers, Study
from jaxtune.space.hparam_table import HparamTable

# Devices are balanced by the work of this many evaluation intervals.
_FORECAST_INTERVALS = 12


class Shift:
    """Drives its populations towards the run state's goals, and tells it how far they have got."""

    def __init__(
        self, study: Study, state: RunState, session: Session, members: ShiftMembers
    ) -> None:
        self.members = members
        self._study, self._state, self._session = study, state, session
        self._hparams: dict[Cohort, HparamTable] = {}
        self._next_change: dict[Cohort, np.ndarray] = {}
        self.populations = {cohort: self._start(cohort) for cohort in members}

    def _start(self, cohort: Cohort) -> Population:
        members, session = self.members[cohort], self._session
        self._read_configs(cohort)
        return Population(
            session.programs[cohort],
            session.rollout_for(cohort),
            session.evaluator_for(cohort),
            self._study.identities(members),
            self._current_values(cohort),
            self._study.experiment.total_steps,
            self._forecast(cohort),
            will_load=bool((self._state.kept_in[members] >= 0).all()),
            trained=self._study.first_agent_of(cohort),
        )

    def holds(self, members: ShiftMembers) -> bool:
        return members.keys() == self.members.keys() and all(
            np.array_equal(members[cohort], self.members[cohort]) for cohort in members
        )

    def close(self) -> None:
        for population in self.populations.values():
            population.close()

    def _read_configs(self, cohort: Cohort) -> None:
        configs = [self._state.config_of(member) for member in self.members[cohort].tolist()]
        self._hparams[cohort] = HparamTable(self._study.space.declared, configs)

    def _current_values(self, cohort: Cohort) -> EncodedHparams:
        """The hyperparameters of the next rollouts. It notes when a schedule will change them."""
        steps = self._state.steps[self.members[cohort]]
        self._next_change[cohort] = self._hparams[cohort].next_change(steps)
        return self._hparams[cohort].values_at(steps)

    def last_values(self, cohort: Cohort) -> EncodedHparams:
        """The hyperparameters of the last updates."""
        return self._hparams[cohort].values_at(self._state.set_at[self.members[cohort]])

    def _forecast(self, cohort: Cohort) -> np.ndarray:
        """Updates [members, intervals]. From step 0, so that a resumed run has the same layout."""
        steps, updates = np.zeros_like(self.members[cohort]), []
        for _ in range(1 if cohort.workload.length_of_all else _FORECAST_INTERVALS):
            steps, made = self._hparams[cohort].forecast(steps, self._evaluation_after(steps))
            updates.append(made)
        return np.stack(updates, axis=1)

    def _evaluation_after(self, steps: np.ndarray) -> np.ndarray:
        every = self._study.experiment.eval.every
        assert every is not None
        return (steps // every + 1) * every

    def _targets(self, cohort: Cohort) -> np.ndarray:
        """Each member heads for its own next evaluation, as far as the scheduler's next round.

        So members with long rollouts update in the same interval, where they fill blocks together.
        """
        members, state = self.members[cohort], self._state
        return np.minimum(self._evaluation_after(state.scored_at[members]), state.goals[members])

    def training(self) -> list[Cohort]:
        """Those with a member that has not reached its next evaluation."""
        pairs = self.populations.items()
        return [cohort for cohort, its in pairs if its.is_short_of(self._targets(cohort)).any()]

    def _unscored(self, cohort: Cohort) -> np.ndarray:
        return self._state.awaits_score[self.members[cohort]]

    @property
    def has_work(self) -> bool:
        return bool(self.training()) or any(self._unscored(each).any() for each in self.members)

    def train(self, cohorts: list[Cohort]) -> None:
        """Give each one call, in a thread each, as a call may return only when it is done."""
        try:
            with self._state.timers.timing("train"):
                if len(cohorts) == 1 or self._study.env.on_host:  # workers serve one at a time
                    for cohort in cohorts:
                        self._train(cohort)
                else:
                    with ThreadPoolExecutor(len(cohorts)) as threads:
                        list(threads.map(self._train, cohorts))
        finally:  # on the host, an interrupt may come after some of the updates
            self.report()

    def _train(self, cohort: Cohort) -> None:
        population = self.populations[cohort]
        if (self._next_change[cohort] <= population.steps).any():
            population.set_values(self._current_values(cohort))
        population.train_towards(np.minimum(self._targets(cohort), self._next_change[cohort]))

    def evaluate(self) -> None:
        """Score every member that has trained since its last evaluation."""
        unscored = {cohort: self._unscored(cohort) for cohort in self.members}
        due = {cohort: wanted for cohort, wanted in unscored.items() if wanted.any()}
        # All play before anything is recorded, so that an interrupt leaves no interval half done.
        with self._state.timers.timing("eval"):
            found = {cohort: self.populations[cohort].evaluate(due[cohort]) for cohort in due}
        for cohort, wanted in due.items():
            self.populations[cohort].finish_evaluation(wanted, found[cohort])
        self.report()
        for cohort, wanted in due.items():
            due_at = self._targets(cohort)
            self._state.record_evaluation(self.members[cohort], wanted, found[cohort], due_at)
            if found[cohort].stats.cut[wanted & ~self.populations[cohort].dropped].any():
                self._session.warn_of_cut_episodes()

    def clone(self, donor_of: np.ndarray) -> None:
        """Follow the copies that the run state has recorded. `donor_of` is for all its members."""
        for cohort, members in self.members.items():
            self._read_configs(cohort)
            donors = members.searchsorted(donor_of[members])
            steps, values = self._state.steps[members], self._current_values(cohort)
            self.populations[cohort].clone(donors, steps, values, self._forecast(cohort))
        self.report()

    def report(self) -> None:
        """Tell the run state what has changed on the devices."""
        for cohort, its in self.populations.items():
            failures = its.take_failures()
            self._state.record_progress(self.members[cohort], its.steps, its.dropped, failures)
            seconds = its.rollout.take_seconds(), its.evaluator.take_seconds()
            self._state.timers.add_environments(*seconds)


def on_different_devices(cohorts: list[Cohort]) -> list[list[Cohort]]:
    """Runs of cohorts that can train at the same time."""
    batches: list[list[Cohort]] = []
    for cohort in cohorts:
        if not batches or cohort.first_device < batches[-1][-1].devices.stop:
            batches.append([])
        batches[-1].append(cohort)
    return batches
