"""A plan: how a spec's members are sorted into compiled programs, and placed on the devices."""

import itertools
import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import jax
import numpy as np

from jaxtune.core.arrays import ceil_div
from jaxtune.core.errors import ConfigError, under, warn
from jaxtune.engine.blueprint import driver_for
from jaxtune.engine.memory import cannot_stay_together, too_large_to_save
from jaxtune.engine.program import Program
from jaxtune.selection.members import rows_of
from jaxtune.setup.cohort_planner import CohortPlanner
from jaxtune.setup.cohorts import Cohort, checkpoints_of, memory_of
from jaxtune.setup.evaluations import USUAL_EVALUATIONS
from jaxtune.setup.hardware import Hardware
from jaxtune.setup.job import Costs, group_by_structure
from jaxtune.setup.learner_spec import LearnerSpec
from jaxtune.space.search_space import MOST_STRUCTURES, Config, SearchSpace
from jaxtune.store.csv_files import FIXED_COLUMNS
from jaxtune.task.task_groups import on_task

_MANY_STRUCTURES, _TOO_MANY_STRUCTURES = 16, 500

ByCohort = dict[Cohort, np.ndarray]
"""Some members, by their cohorts."""


@dataclass(frozen=True)
class Plan:
    spec: LearnerSpec
    hardware: Hardware
    cohorts: list[Cohort]

    @property
    def devices(self) -> list[jax.Device]:
        """Those in use, which are fewer than the machine has if members are."""
        return list(self.hardware.devices[: max(cohort.devices.stop for cohort in self.cohorts)])

    @property
    def loss_names(self) -> list[str]:
        names = (name for cohort in self.cohorts for name in cohort.workload.learner.loss_names)
        return list(dict.fromkeys(names))

    @property
    def costs(self) -> Costs:
        return Costs.dearest([*map(_costs_of, {x.tasks: x for x in self.cohorts[::-1]}.values())])

    def program_for(self, cohort: Cohort) -> Program:
        devices, run = self.devices[cohort.first_device :], self.spec.experiment.run
        return cohort.blueprint.program(cohort.layout, devices, run.deterministic)

    def by_cohort(self, trials: Sequence[int], configs: Sequence[Config], seeds: int) -> ByCohort:
        """The members of `trials`, given the `configs` of all."""
        groups = group_by_structure(self.spec.space, trials, configs)
        of_a_trial, found = np.arange(len(self.spec.job.tasks) * seeds).reshape(-1, seeds), {}
        for cohort in self.cohorts:
            if its := groups.get(repr(cohort.structure)):
                rows = rows_of(its, of_a_trial.size).reshape(len(its), -1)
                found[cohort] = rows[:, of_a_trial[[*cohort.tasks]].ravel()].ravel()
        return found

    def shifts_of(self, members: ByCohort) -> list[ByCohort]:
        """What is on the devices together, one after another, as memory allows."""
        shifts: list[ByCohort] = []
        for cohort, its in members.items():
            first, *rest = np.array_split(its, ceil_div(len(its), cohort.layout.slots))
            if not shifts or not self._fit_together([*shifts[-1], cohort]):
                shifts.append({})
            shifts[-1][cohort] = first
            shifts += [{cohort: some} for some in rest]
        if len(self.spec.groups) > 1:  # a trial has no score until it has one on each task
            shifts.sort(key=lambda shift: min(its[0] for its in shift.values()))
        return shifts

    def _fit_together(self, cohorts: Collection[Cohort]) -> bool:
        room = self.hardware.room
        return memory_of(cohorts, room) <= room.limit and checkpoints_of(cohorts) <= room.host_bytes

    @cached_property
    def shifts(self) -> list[ByCohort]:
        """As they are planned, before any trial is stopped."""
        spec = self.spec
        waves = (self.by_cohort(wave, spec.configs, spec.job.seeds) for wave in spec.sizes.waves)
        return [shift for members in waves for shift in self.shifts_of(members)]

    @property
    def memory(self) -> int:
        return max(memory_of(shift, self.hardware.room) for shift in self.shifts)


def _costs_of(cohort: Cohort) -> Costs:
    blueprint, workload = cohort.blueprint, cohort.workload
    scorer = blueprint.scoring_driver
    return Costs(
        cheap_steps=blueprint.cheap_steps // math.prod(workload.env.agent_axis),
        free_steps=scorer.free_steps / math.prod(workload.scoring.env.agent_axis),
        play_off_share=scorer.play_off_share,
        free_members=min(blueprint.driver.free_members, blueprint.strategy.free_members),
        episode_limit=workload.scoring.max_steps,
        # Fewer evaluations in tuning must not make the best agent's score noisier.
        play_off_evaluations=USUAL_EVALUATIONS * workload.scoring.env.is_costly_to_score,
    )


def plan_for(spec: LearnerSpec, hardware: Hardware) -> Plan:
    """Raises ConfigError if the run cannot be laid out there. It traces, and compiles nothing."""
    for tasks, _, envs in spec.groups:
        for key, env in [(["env"], envs.fixed), (["eval", "env"], envs.scoring.env)]:
            with on_task(spec.experiment, tasks[0]), under(*key):
                driver_for(env).check_processes(hardware.processes)
    plan = Plan(spec, hardware, _cohorts(spec, hardware))
    if spec.pretrained_agent:
        for cohort in plan.cohorts:
            spec.pretrained_agent.for_cohort(cohort)  # which refuses one that does not fit
    losses, varied = set(plan.loss_names), set(spec.space.varied)
    fixed = {*FIXED_COLUMNS, *spec.job.tasks.columns, *spec.job.objective.columns}
    if taken := ((losses | varied) & fixed) | (losses & varied):
        problem = f"the results already have a column called {min(taken)}."
        raise ConfigError(f"{problem} Rename the learner's hyperparameter or loss.", ("algo",))
    return plan


def _cohorts(spec: LearnerSpec, hardware: Hardware) -> list[Cohort]:
    """For each group of tasks, one for each structure that the run has or may draw.

    They are as wide as the first wave, or else as the widest of a search that has been extended.
    """
    space, scheduler, seeds = spec.space, spec.scheduler, spec.job.seeds
    learns, waves = spec.sampler.uses_history, spec.sizes.waves[: None if spec.waves else 1]
    configs = spec.configs[: waves[-1].stop] + (_every_structure(space) if learns else [])
    groups = list(group_by_structure(space, range(len(configs)), configs).values())
    structures = [space.structure_of(configs[trials[0]]) for trials in groups]
    check_program_count(structures)
    ends = [0, *(wave.stop for wave in waves)]
    sizes = [int(np.diff(np.searchsorted(its, ends)).max()) for its in groups]
    if learns and space.drawn_structures:
        sizes = [max(map(len, waves))] * len(groups)
    # Mutation, or a later draw, can lead from an included trial to anywhere in the space.
    if scheduler.clones:
        _check_populations(groups)
        planner = CohortPlanner(spec, space, spec.groups[0], hardware)
        cohorts = [*map(planner.for_cloning, structures, (size * seeds for size in sizes))]
        return _in_one_shift(_side_by_side(cohorts, len(hardware.devices)), hardware)
    cohorts = []
    for structure, trials, size in zip(structures, groups, sizes, strict=True):
        reached = space if learns else space.narrowed(trials)
        fewest = scheduler.survivors(size, len(scheduler.rungs) - 1)
        for group in spec.groups:
            planner, each = CohortPlanner(spec, reached, group, hardware), seeds * len(group.tasks)
            cohorts.append(planner.in_shifts(structure, size * each, fewest * each))
    return _side_by_side(cohorts, len(hardware.devices))


def check_program_count(structures: Sequence[Config]) -> None:
    if len(structures) <= _MANY_STRUCTURES:
        return
    first = structures[0]
    names = [name for name in first if any(each[name] != first[name] for each in structures)]
    problem = (
        f"the trials have {len(structures):,} distinct structures, and each compiles a program of "
        f"its own. List fewer values of {', '.join(names)}."
    )
    if len(structures) > _TOO_MANY_STRUCTURES:
        raise ConfigError(f"{problem} The limit is {_TOO_MANY_STRUCTURES}.", ("hparams",))
    warn(problem)


def _every_structure(space: SearchSpace) -> list[Config]:
    """A config for each structure that a search could draw."""
    options = space.drawn_structures
    if (count := math.prod(map(len, options.values()))) > MOST_STRUCTURES:
        problem = f"it could draw {count:,} structures, and each would be planned and compiled."
        raise ConfigError(f"{problem} List fewer values of {', '.join(options)}.", ("search",))
    points = itertools.product(*options.values())
    draws = (dict(zip(options, point, strict=True)) for point in points)
    return [config for drawn in draws for config in space.crossed(drawn)]


def _side_by_side(cohorts: list[Cohort], n_devices: int) -> list[Cohort]:
    """Give different devices to cohorts too small for all, so that they can train at once."""
    placed, first = [], 0
    for cohort in cohorts:
        first = first if first + cohort.layout.devices <= n_devices else 0
        placed.append(replace(cohort, first_device=first))
        first += cohort.layout.devices
    return placed


def _check_populations(structures: list[list[int]]) -> None:
    """Check that members have others to copy. `structures` has the trials of each."""
    if max(map(len, structures)) < 2:
        each = " of one structure" if len(structures) > 1 else ""
        raise ConfigError(
            f"needs at least 2 trials{each}, as members copy each other and each seed is a "
            "population of its own. Raise trials.",
            ("scheduler",),
        )
    if alone := [trials[0] for trials in structures if len(trials) == 1]:
        warn(
            f"members copy only members of their own structure, and {len(alone)} have none to "
            f"copy, such as trial {alone[0]}. Raise trials, or list fewer structures."
        )


def _in_one_shift(cohorts: list[Cohort], hardware: Hardware) -> list[Cohort]:
    """The cohorts, each with room for the others' members, as cloning needs."""
    room = hardware.room
    resident = [room.share(c.footprint.resident(c.layout), c.layout) for c in cohorts]
    pairs = zip(cohorts, resident, strict=True)
    with suppress(ConfigError):  # the refusals below speak of the whole population
        cohorts = [_fitted(cohort, hardware, sum(resident) - own) for cohort, own in pairs]
    with under("run", "max_memory"):
        if (needed := memory_of(cohorts, room)) > room.limit:
            raise cannot_stay_together(needed, room)
        if (needed := checkpoints_of(cohorts)) > room.host_bytes:
            raise too_large_to_save(needed, room, cohorts[0].footprint)
    return cohorts


def _fitted(cohort: Cohort, hardware: Hardware, reserved: int) -> Cohort:
    """The cohort with a layout that leaves `reserved` bytes to others."""
    room = replace(hardware.room, limit=max(hardware.room.limit - reserved, 0))
    rest = replace(hardware, room=room)
    layout = rest.fitting(cohort.blueprint, cohort.size).together(cohort.size)
    return replace(cohort, layout=layout)
