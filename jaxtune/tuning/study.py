"""A study: an experiment that is checked, drawn and planned."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from jaxtune.config.schema import Experiment
from jaxtune.config.space import Config, Space
from jaxtune.learners.static import ceil_div
from jaxtune.tuning.cohorts import Cohort, Hardware
from jaxtune.tuning.manifest import Manifest
from jaxtune.tuning.timetable import Timetable


class Part(NamedTuple):
    """Members of one cohort that train together."""

    cohort: Cohort
    members: np.ndarray


@dataclass(frozen=True)
class Study:
    """Member m is seed ``m % seeds`` of trial ``m // seeds``.

    Attributes:
        experiment: with every default filled in.
        waves: what is on the devices together, one wave after another.
        stored: the manifest of the run that this one carries on.
    """

    experiment: Experiment
    space: Space
    configs: list[Config]
    hardware: Hardware
    cohorts: list[Cohort]
    waves: list[list[Part]]
    stored: Manifest | None

    @property
    def n_members(self) -> int:
        return len(self.configs) * self.experiment.seeds

    @property
    def devices(self) -> list[jax.Device]:
        """Those in use, which are fewer than the machine has if members are."""
        return list(self.hardware.devices[: max(cohort.devices.stop for cohort in self.cohorts)])

    @property
    def memory(self) -> int:
        return max(memory_of([*dict(wave)]) for wave in self.waves)

    def timetable(self, members: np.ndarray) -> Timetable:
        trials = members // self.experiment.seeds
        return Timetable(self.space.declared, [self.configs[trial] for trial in trials])

    def final_steps(self) -> np.ndarray:
        """The steps that each member takes if it trains to the end."""
        steps = np.zeros(self.n_members, np.int64)
        for cohort in self.cohorts:
            timetable = self.timetable(cohort.members)
            total = np.full(len(cohort.members), self.experiment.total_steps)
            steps[cohort.members], _ = timetable.forecast(np.zeros_like(total), total)
        return steps


def memory_of(cohorts: Sequence[Cohort]) -> int:
    """All of a wave's members are held at once, but on each device its cohorts take turns."""
    working: dict[int, int] = defaultdict(int)
    for cohort in cohorts:
        for device in cohort.devices:
            share = cohort.footprint.working(cohort.plan) // cohort.plan.devices
            working[device] = max(working[device], share)
    return sum(cohort.footprint.resident(cohort.plan) for cohort in cohorts) + sum(working.values())


def waves_of(cohorts: list[Cohort], limit: int) -> list[list[Part]]:
    waves: list[list[Part]] = []
    for cohort in cohorts:
        n_parts = ceil_div(len(cohort.members), cohort.plan.slots)
        for nth, members in enumerate(np.array_split(cohort.members, n_parts)):
            part = Part(cohort, members)
            if waves and nth == 0 and memory_of([*dict(waves[-1]), cohort]) <= limit:
                waves[-1].append(part)
            else:
                waves.append([part])
    return waves
