"""Sorting a study's trials into cohorts, and placing those on the devices."""

import itertools
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from jaxtune.core.errors import ConfigError, under, warn
from jaxtune.engine.memory import cannot_stay_together, too_large_to_save
from jaxtune.search.checked_sampler import CheckedSampler
from jaxtune.search.checked_scheduler import CheckedScheduler
from jaxtune.setup.cohorts import Cohort, CohortPlanner, checkpoints_of, memory_of
from jaxtune.setup.hardware import Hardware
from jaxtune.space.search_space import MOST_STRUCTURES, Config, SearchSpace

_MANY_STRUCTURES, _TOO_MANY_STRUCTURES = 16, 500


def plan_cohorts(
    planner_for: Callable[[SearchSpace], CohortPlanner],
    space: SearchSpace,
    first_wave: list[Config],
    seeds: int,
    sampler: CheckedSampler,
    scheduler: CheckedScheduler,
    hardware: Hardware,
) -> list[Cohort]:
    """A cohort for each structure of the first wave, and for any that may be drawn after it."""
    learns, clones, n = sampler.uses_history, scheduler.clones, len(first_wave)
    later = _every_structure(space) if learns else []
    structures = _group_by_structure(space, first_wave + later)
    _check_count([structure for structure, _ in structures])
    if clones:
        _check_populations([trials for _, trials in structures])
    draws_structures = learns and space.drawn_structures
    cohorts = []
    for structure, trials in structures:
        # Mutation, or a later draw, can lead from an included trial to anywhere in the space.
        planner = planner_for(space if clones or learns else space.narrowed(trials))
        size = n if draws_structures else sum(trial < n for trial in trials)
        fewest = scheduler.survivors(size, len(scheduler.rungs) - 1)
        cohorts.append(planner.plan(structure, size * seeds, fewest * seeds, clones))
    cohorts = _side_by_side(cohorts, len(hardware.devices))
    return _in_one_shift(cohorts, hardware) if clones else cohorts


def _check_count(structures: Sequence[Config]) -> None:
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


def _group_by_structure(
    space: SearchSpace, configs: Sequence[Config]
) -> list[tuple[Config, list[int]]]:
    """Each distinct structure with its trials. Settings without effect set none apart."""
    groups: dict[str, tuple[Config, list[int]]] = {}
    for trial, config in enumerate(configs):
        structure = space.structure_of(config)
        groups.setdefault(repr(structure), (structure, []))[1].append(trial)
    return list(groups.values())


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
        first = first if first + cohort.plan.devices <= n_devices else 0
        placed.append(replace(cohort, first_device=first))
        first += cohort.plan.devices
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
    resident = [room.share(c.footprint.resident(c.plan), c.plan) for c in cohorts]
    pairs = zip(cohorts, resident, strict=True)
    with suppress(ConfigError):  # the refusals below speak of the whole population
        cohorts = [_fitted(cohort, hardware, sum(resident) - own) for cohort, own in pairs]
    with under("run", "max_memory"):
        if (needed := memory_of(cohorts, room)) > room.limit:
            raise cannot_stay_together(needed, room)
        if (needed := checkpoints_of(cohorts)) > room.on_host:
            raise too_large_to_save(needed, room, cohorts[0].footprint)
    return cohorts


def _fitted(cohort: Cohort, hardware: Hardware, reserved: int) -> Cohort:
    """The cohort with a plan that leaves `reserved` bytes to others."""
    room = replace(hardware.room, limit=max(hardware.room.limit - reserved, 0))
    rest = replace(hardware, room=room)
    plan = rest.plan_for(cohort.workload, cohort.footprint, cohort.size, cohort.size)
    return replace(cohort, plan=plan)
