"""Cohorts: the members that share a structure, and so one compiled program."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from jaxtune.engine.blueprint import Blueprint
from jaxtune.engine.layout import Layout
from jaxtune.engine.memory import Footprint, MemoryLimit
from jaxtune.engine.population import EncodedHparams
from jaxtune.engine.shapes import Shapes
from jaxtune.engine.workload import Workload
from jaxtune.envs.varied import TASK_INDEX
from jaxtune.space.search_space import Config


@dataclass(frozen=True, eq=False)
class Cohort:
    """The members of one structure, on the `tasks` of one group.

    Attributes:
        size: the most that train in one wave. Fewer slots than that mean shifts.
        learner_sizes: the arguments of its constructor, where they are not the structure's.
    """

    structure: Config
    tasks: tuple[int, ...]
    size: int
    learner_sizes: Config
    blueprint: Blueprint
    layout: Layout
    first_device: int = 0

    def with_task_index(self, values: EncodedHparams, tasks: np.ndarray) -> EncodedHparams:
        """The `values` of members on those `tasks`, as its program takes them."""
        return {**values, TASK_INDEX: np.searchsorted(self.tasks, tasks)}

    @property
    def workload(self) -> Workload:
        return self.blueprint.steps.workload

    @property
    def shapes(self) -> Shapes:
        return self.blueprint.steps.shapes

    @property
    def footprint(self) -> Footprint:
        return self.blueprint.footprint

    @property
    def devices(self) -> range:
        return range(self.first_device, self.first_device + self.layout.devices)


def resident_bytes(cohorts: Collection[Cohort]) -> Counter[int]:
    """What the members of a shift hold on each device."""
    resident: Counter[int] = Counter()
    for cohort in cohorts:
        each = cohort.footprint.resident(cohort.layout) // cohort.layout.devices
        resident.update(dict.fromkeys(cohort.devices, each))
    return resident


def memory_of(cohorts: Collection[Cohort], room: MemoryLimit) -> int:
    """The bytes of a shift that count against the limit.

    All of its members are held at once, but on each device its cohorts take turns.
    """
    working: Counter[int] = Counter()
    for cohort in cohorts:
        each = cohort.footprint.working(cohort.layout) // cohort.layout.devices
        working |= Counter(dict.fromkeys(cohort.devices, each))
    by_device = (resident_bytes(cohorts) + working).values()
    return max(by_device) if room.are_separate else sum(by_device)


def checkpoints_of(cohorts: Collection[Cohort]) -> int:
    """The bytes that saving or loading a shift takes on the host."""
    return sum(cohort.footprint.checkpoints(cohort.layout) for cohort in cohorts)
