"""A shift: the members that are on the devices together, as a population for each structure."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import jax
import numpy as np

from jaxtune.config.writing import as_data
from jaxtune.core import keys
from jaxtune.core.types import JsonObject
from jaxtune.engine.devices import distributed
from jaxtune.engine.member import Member
from jaxtune.engine.population import EncodedHparams, Evaluation, Population
from jaxtune.run.checkpointer import Checkpointer, SavedShift
from jaxtune.run.snapshots import CopyAgents
from jaxtune.run.state import RunState
from jaxtune.run.trainer import Evaluated, Shift
from jaxtune.run.training.programs import Programs
from jaxtune.setup.cohorts import Cohort
from jaxtune.setup.plan import ByCohort, Plan
from jaxtune.space.hparam_table import HparamTable
from jaxtune.store import replay_files
from jaxtune.store.agent_copies import SNAPSHOT, AgentCopy
from jaxtune.store.checkpoints import Arrays, named, shaped_like, shard_checksums

# Devices are balanced by the work of this many evaluation intervals.
_FORECAST_INTERVALS = 12


class EngineShift(Shift):
    def __init__(
        self,
        plan: Plan,
        programs: Programs,
        state: RunState,
        members: ByCohort,
        saved: Checkpointer | None,
    ) -> None:
        self.rows, self._members = np.concatenate([*members.values()]), members
        self._plan, self._programs, self._state = plan, programs, state
        self._hparams: dict[Cohort, HparamTable] = {}
        self._next_change: dict[Cohort, np.ndarray] = {}
        with state.timers.timing("train", "init"):
            self.populations = {cohort: self._start(cohort) for cohort in members}
        for cohort, population in self.populations.items():
            if saved:
                self._restore(cohort, saved)
            population.rollout.measure(population)
        self._report()

    def _start(self, cohort: Cohort) -> Population:
        rows, programs, agent = (
            self._members[cohort],
            self._programs,
            self._plan.spec.pretrained_agent,
        )
        self._read_configs(cohort)
        return Population(
            programs.of(cohort),
            programs.rollout_for(cohort),
            programs.evaluator_for(cohort),
            self._state.identities(rows),
            self._current_values(cohort),
            int(self._state.members.total_steps[rows[0]]),
            self._forecast(cohort),
            will_load=bool((self._state.members.kept_in[rows] >= 0).all()),
            trained=agent.for_cohort(cohort) if agent else None,
        )

    def close(self) -> None:
        for population in self.populations.values():
            population.close()
        self.populations.clear()  # which frees the devices, whoever still holds this shift

    def _read_configs(self, cohort: Cohort) -> None:
        configs = [self._state.config_of(row) for row in self._members[cohort].tolist()]
        self._hparams[cohort] = HparamTable(self._state.job.space.declared, configs)

    def _current_values(self, cohort: Cohort) -> EncodedHparams:
        """The hyperparameters of the next rollouts. It notes when a schedule will change them."""
        members, rows, table = self._state.members, self._members[cohort], self._hparams[cohort]
        self._next_change[cohort] = table.next_change(members.steps[rows])
        return cohort.with_task_index(table.values_at(members.steps[rows]), members.task[rows])

    def _forecast(self, cohort: Cohort) -> np.ndarray:
        """Updates [members, intervals]. From step 0, so that a resumed run has the same layout."""
        steps, updates = np.zeros_like(self._members[cohort]), []
        tasks = self._state.members.task[self._members[cohort]]
        for _ in range(1 if cohort.workload.length_of_all else _FORECAST_INTERVALS):
            targets = self._state.job.next_evaluation(steps, tasks)
            steps, made = self._hparams[cohort].forecast(steps, targets)
            updates.append(made)
        return np.stack(updates, axis=1)

    def train(self) -> None:
        """Give each population one call, in a thread each, as a call may block until it ends."""
        is_short, train = self._state.is_short_of_target, partial(self._train, self._state.targets)
        behind = [cohort for cohort, rows in self._members.items() if is_short[rows].any()]
        for cohorts in _on_different_devices(behind):
            try:
                if (threads := min(len(cohorts), cohorts[0].blueprint.driver.most_threads)) == 1:
                    for cohort in cohorts:
                        train(cohort)
                else:
                    with ThreadPoolExecutor(threads) as pool:
                        list(pool.map(train, cohorts))
            finally:  # on the host, an interrupt may come after some of the updates
                self._report()
            if cohorts[-1] is not behind[-1]:
                self._programs.check_interrupts()

    def _train(self, targets: np.ndarray, cohort: Cohort) -> None:
        population, targets = self.populations[cohort], targets[self._members[cohort]]
        if (self._next_change[cohort] <= population.steps).any():
            population.set_values(self._current_values(cohort))
        population.train_towards(np.minimum(targets, self._next_change[cohort]))

    def evaluate(self) -> list[Evaluated]:
        awaits = self._state.members.awaits_score
        due = {cohort: awaits[rows] for cohort, rows in self._members.items() if awaits[rows].any()}
        common = {cohort: self._state.common_episodes(self._members[cohort]) for cohort in due}
        # All play before anything changes, so that an interrupt leaves no interval half done.
        found = {x: self.populations[x].evaluate(due[x], common[x]) for x in due}
        for cohort, wanted in due.items():
            self.populations[cohort].finish_evaluation(wanted, found[cohort])
            if found[cohort].stats.cut[wanted & ~self.populations[cohort].dropped].any():
                self._programs.warn_of_cut_episodes(cohort)
        self._report()
        return [
            _evaluated(self._members[x], due[x], found[x], partial(self._copy_agents, x))
            for x in due
        ]

    def _copy_agents(self, cohort: Cohort, rows: np.ndarray) -> list[AgentCopy]:
        """Each as a checkpoint with that one member."""
        values, copies = self._last_values(cohort), []
        for nth in self._members[cohort].searchsorted(rows).tolist():
            agent = self.populations[cohort].agent_of(nth)
            its_values = {name: column[[nth]] for name, column in values.items()}
            arrays = named({"values": its_values, "state": {"agent": agent}})
            copies.append(AgentCopy(self._notes_on({SNAPSHOT: cohort}), arrays))
        return copies

    def _last_values(self, cohort: Cohort) -> EncodedHparams:
        return self._hparams[cohort].values_at(self._state.members.set_at[self._members[cohort]])

    def _notes_on(self, sections: dict[str, Cohort]) -> JsonObject:
        """What a checkpoint says of its sections of members, by their names."""
        first = self._plan.cohorts[0].tasks  # whose environment is in the trainer's notes
        return {
            "structures": {name: as_data(x.structure) for name, x in sections.items()},
            "sizes": {name: x.learner_sizes for name, x in sections.items()},
            "envs": {n: x.workload.env.as_data() for n, x in sections.items() if x.tasks != first},
        }

    def clone(self, donor_of: np.ndarray) -> None:
        for cohort, rows in self._members.items():
            self._read_configs(cohort)
            donors = rows.searchsorted(donor_of[rows])
            steps, values = self._state.members.steps[rows], self._current_values(cohort)
            self.populations[cohort].clone(donors, steps, values, self._forecast(cohort))
        self._report()

    def _report(self) -> None:
        """Tell the run state what has changed on the devices."""
        for cohort, its in self.populations.items():
            failures = its.take_failures()
            self._state.record_progress(self._members[cohort], its.steps, its.dropped, failures)
            seconds = its.rollout.take_seconds(), its.evaluator.take_seconds()
            self._state.timers.add_environments(*seconds)

    def save(self, replay_folder: Path) -> SavedShift:
        cohorts = {f"part{nth}": cohort for nth, cohort in enumerate(self._members)}
        sections, seconds = {}, 0.0
        for name, cohort in cohorts.items():
            rows, population = self._members[cohort], self.populations[cohort]
            started = time.monotonic()
            population.save_replay(rows, partial(replay_files.write, replay_folder, name))
            seconds += time.monotonic() - started
            sections[name] = named({"members": rows, "values": self._last_values(cohort)})
            sections[name] |= _arrays_of(population)
        return SavedShift(sections, self._notes_on(cohorts), seconds)

    def _restore(self, cohort: Cohort, saved: Checkpointer) -> None:
        """Put back the members that have trained before."""
        rows, population = self._members[cohort], self.populations[cohort]
        for which, state in saved_members(saved, cohort, rows):
            population.load(which, state)
        kept_in = self._state.members.kept_in

        def read_replay(leaves: list[np.ndarray], wanted: np.ndarray) -> None:
            numbers = np.where(wanted >= 0, kept_in[wanted], -1)
            for number in np.unique(numbers[numbers >= 0]).tolist():
                its = np.where(numbers == number, wanted, -1)
                replay_files.read(saved.replay_folder(number), leaves, its)

        if (kept_in[rows] >= 0).any():
            population.load_replay(rows, read_replay)


def saved_members(
    saved: Checkpointer, cohort: Cohort, rows: np.ndarray
) -> Iterator[tuple[np.ndarray, Member]]:
    """For each saved population with some of those members: which of them, and their state."""
    for which, arrays, places in saved.sections_with(rows):
        like = {"state": jax.eval_shape(keys.unwrapped, cohort.shapes.member)}
        yield which, shaped_like(like, arrays, places)["state"]


def _arrays_of(population: Population) -> Arrays:
    """Its members' state. With many processes, each writes the slots that it holds."""
    if distributed.size() == 1:
        return named({"state": population.dump()})
    arrays = named({"state": keys.unwrapped(population.members)})
    by_process = distributed.all_gather(shard_checksums(arrays))
    checksums = sorted(pair for own in by_process for pair in own)
    return arrays | {"slots": population.slots.of_member, "shards": np.array(checksums, np.int64)}


def _evaluated(
    rows: np.ndarray, wanted: np.ndarray, evaluation: Evaluation, copy_agents: CopyAgents
) -> Evaluated:
    stats, (reward_sum, episodes) = evaluation.stats, evaluation.tally
    mean_return = reward_sum / np.maximum(episodes, 1).astype(np.float32)
    metrics = {"train_return": np.where(episodes, mean_return, np.nan), **evaluation.losses}
    metrics["cut_episodes"] = np.sum(stats.cut, axis=1)
    if stats.won is not None:
        metrics["win_rate"] = np.mean(stats.won, axis=1)
    rows, stats, metrics = jax.tree.map(lambda column: column[wanted], (rows, stats, metrics))
    return Evaluated(rows, stats, metrics, copy_agents)


def _on_different_devices(cohorts: list[Cohort]) -> list[list[Cohort]]:
    """Runs of cohorts that can train at the same time."""
    batches: list[list[Cohort]] = []
    for cohort in cohorts:
        if not batches or cohort.first_device < batches[-1][-1].devices.stop:
            batches.append([])
        batches[-1].append(cohort)
    return batches
