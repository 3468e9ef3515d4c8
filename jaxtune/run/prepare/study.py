"""A study: an experiment that is checked, drawn and planned."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from jaxtune.config.schema import Experiment
from jaxtune.config.space import Config, SearchSpace
from jaxtune.core.arrays import ceil_div
from jaxtune.engine.memory import MemoryLimit
from jaxtune.run.prepare.cohorts import Cohort, structure_of
from jaxtune.run.prepare.hardware import Hardware
from jaxtune.run.prepare.hparam_table import HparamTable
from jaxtune.run.prepare.manifest import Manifest
from jaxtune.search.halving import rungs_of, survivors
from jaxtune.search.waves import waves_of_trials


class Part(NamedTuple):
    """Members of one cohort that train together."""

    cohort: Cohort
    members: np.ndarray


@dataclass
class Study:
    """Member m is seed ``m % seeds`` of trial ``m // seeds``.

    Attributes:
        experiment: with every default filled in.
        configs: of every trial. Past `n_drawn`, they only stand in for what a search will draw.
        stored: the manifest of the run that this one carries on.
        streams: each member's trial and seed in its random stream, where those are not its own.
    """

    experiment: Experiment
    space: SearchSpace
    configs: list[Config]
    n_drawn: int
    hardware: Hardware
    cohorts: list[Cohort]
    stored: Manifest | None = None
    streams: np.ndarray | None = None

    @property
    def n_members(self) -> int:
        return len(self.configs) * self.experiment.seeds

    @property
    def devices(self) -> list[jax.Device]:
        """Those in use, which are fewer than the machine has if members are."""
        return list(self.hardware.devices[: max(cohort.devices.stop for cohort in self.cohorts)])

    @property
    def waves(self) -> list[range]:
        """The trials that are drawn together, one wave of the search after another."""
        included = min(len(self.space.included), len(self.configs))
        return waves_of_trials(self.experiment.search, included, len(self.configs) - included)

    @property
    def rungs(self) -> np.ndarray:
        return rungs_of(self.experiment.halving, self.experiment.total_steps)

    def members_of(self, trials: Sequence[int]) -> np.ndarray:
        seeds = self.experiment.seeds
        return np.add.outer(np.asarray(trials, int) * seeds, np.arange(seeds)).ravel()

    def identities(self, members: np.ndarray) -> np.ndarray:
        """[members, 3]: what each member's random stream follows from."""
        own = np.stack(np.divmod(members, self.experiment.seeds), axis=1)
        streams = own if self.streams is None else self.streams[members]
        return np.column_stack([np.full_like(members, self.experiment.seed), streams])

    def parts_of(self, trials: Sequence[int]) -> list[Part]:
        its_trials: dict[str, list[int]] = {repr(cohort.structure): [] for cohort in self.cohorts}
        for trial in trials:
            its_trials[repr(structure_of(self.space, self.configs[trial]))].append(trial)
        pairs = zip(self.cohorts, its_trials.values(), strict=True)
        return [Part(cohort, self.members_of(its)) for cohort, its in pairs if its]

    def shifts_of(self, trials: Sequence[int]) -> list[list[Part]]:
        """What is on the devices together, one after another, as memory allows."""
        shifts: list[list[Part]] = []
        for cohort, all_members in self.parts_of(trials):
            n_parts = ceil_div(len(all_members), cohort.plan.slots)
            for nth, members in enumerate(np.array_split(all_members, n_parts)):
                part = Part(cohort, members)
                may_join = shifts and nth == 0
                if may_join and self._fit_together([*dict(shifts[-1]), cohort]):
                    shifts[-1].append(part)
                else:
                    shifts.append([part])
        return shifts

    def _fit_together(self, cohorts: Sequence[Cohort]) -> bool:
        room = self.hardware.room
        return memory_of(cohorts, room) <= room.limit and checkpoints_of(cohorts) <= room.on_host

    @property
    def shifts(self) -> list[list[Part]]:
        return [shift for wave in self.waves for shift in self.shifts_of(wave)]

    @property
    def memory(self) -> int:
        return max(memory_of([*dict(shift)], self.hardware.room) for shift in self.shifts)

    def final_steps(self) -> np.ndarray:
        """The steps that each member takes if it trains to the end."""
        total = np.full(len(self.configs), self.experiment.total_steps)
        steps, _ = HparamTable(self.space.declared, self.configs).forecast(0 * total, total)
        return steps.repeat(self.experiment.seeds)

    def budget(self) -> int:
        """The steps of all members, with no overshoot, and with halving's stops."""
        stretches = list(enumerate(np.diff(self.rungs, prepend=0).tolist()))
        return self.experiment.seeds * sum(
            survivors(self.experiment.halving, len(wave), cuts) * steps
            for wave in self.waves
            for cuts, steps in stretches
        )


def memory_of(cohorts: Sequence[Cohort], room: MemoryLimit) -> int:
    """The bytes of a shift that count against the limit.

    All of its members are held at once, but on each device its cohorts take turns.
    """
    resident: Counter[int] = Counter()
    working: Counter[int] = Counter()
    for cohort in cohorts:
        footprint, plan = cohort.footprint, cohort.plan
        for device in cohort.devices:
            resident[device] += footprint.resident(plan) // plan.devices
            working[device] = max(working[device], footprint.working(plan) // plan.devices)
    by_device = (resident + working).values()
    return max(by_device) if room.are_separate else sum(by_device)


def checkpoints_of(cohorts: Sequence[Cohort]) -> int:
    """The bytes that saving or loading a shift takes on the host."""
    return sum(cohort.footprint.checkpoints(cohort.plan) for cohort in cohorts)
