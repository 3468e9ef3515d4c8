"""A study: an experiment that is checked, drawn and planned."""

import itertools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypedDict

import jax
import numpy as np

from jaxtune.config.schema import Experiment, Race, Validate, Validation
from jaxtune.core.arrays import ceil_div
from jaxtune.core.types import JsonObject, PyTree
from jaxtune.engine.member import PlayedEnv, Scoring
from jaxtune.engine.program import Program
from jaxtune.search.checked_sampler import CheckedSampler
from jaxtune.search.checked_scheduler import CheckedScheduler
from jaxtune.setup.cohorts import Cohort, checkpoints_of, memory_of
from jaxtune.setup.draws import Draws
from jaxtune.setup.first_agent import FirstAgent
from jaxtune.setup.hardware import Hardware
from jaxtune.setup.retrainings import (
    Retrainings,
    as_first_released,
    default_race,
    race_of,
    race_within,
    usual_retrainings,
)
from jaxtune.space.hparam_table import HparamTable
from jaxtune.space.search_space import Config, SearchSpace

ShiftMembers = dict[Cohort, np.ndarray]
"""The members that are on the devices together, by their cohorts."""

_FEWEST_TO_VALIDATE = 8  # members, unless validation is asked for
_CHEAP_STEPS, _CHEAP_SLOW_STEPS = 2_000_000, 50_000


class Sizes(NamedTuple):
    """What `budget` chooses: the trials in each wave, besides the included, and `validate`."""

    waves: list[int]
    validation: Validate


class BudgetNotes(TypedDict):
    """What the manifest keeps of a `budget`."""

    time: str
    sizes_validation: bool
    before: JsonObject | None  # the sizes before their latest correction


@dataclass(frozen=True)
class Study:
    """All that is fixed before a run trains. Member m is seed ``m % seeds`` of ``m // seeds``.

    Attributes:
        experiment: with every default filled in. `written` is the same as JSON data.
        digests: what the manifest keeps of the user's code and data, as they were at the start.
        draws: those so far. The run state takes them on from here.
        configs: of every trial, to plan with. Past the `draws`, they only stand in.
        warnings: what is suspect about its environments, its warm start and its code.
        stored: the manifest of the run that this one resumes.
        budget: what is known of it, if its sizes are chosen for a time.
        plan_anew: while that choice is open, makes the study again for other sizes.
        streams: each member's trial and seed in its random stream, where those are not its own.
        first_agent: that of `init_from`.
    """

    experiment: Experiment
    written: JsonObject
    digests: JsonObject
    space: SearchSpace
    sampler: CheckedSampler
    scheduler: CheckedScheduler
    draws: Draws
    configs: Sequence[Config]
    hardware: Hardware
    cohorts: list[Cohort]
    warnings: list[str]
    stored: JsonObject | None = None
    budget: BudgetNotes | None = None
    plan_anew: "Callable[[Sizes], Study] | None" = None
    streams: np.ndarray | None = None
    first_agent: FirstAgent | None = None

    @property
    def spec(self) -> "Study":
        return self

    @property
    def n_members(self) -> int:
        return len(self.configs) * self.experiment.seeds

    @property
    def env(self) -> PlayedEnv:
        return self.cohorts[0].workload.env

    @property
    def scoring(self) -> Scoring:
        return self.cohorts[0].workload.scoring

    @property
    def devices(self) -> list[jax.Device]:
        """Those in use, which are fewer than the machine has if members are."""
        return list(self.hardware.devices[: max(cohort.devices.stop for cohort in self.cohorts)])

    @property
    def waves(self) -> list[range]:
        """The trials that are drawn together. The included ones join the first wave."""
        n, sizes = len(self.configs), self.experiment.search.wave_sizes or [len(self.configs)]
        listed = (len(self.space.included) + np.cumsum(sizes)).tolist()
        ends = [end for end in [*listed[:-1], *range(listed[-1], n, sizes[-1])] if end < n] + [n]
        return [range(start, end) for start, end in itertools.pairwise([0, *ends])]

    @property
    def sizes(self) -> Sizes:
        first, *rest = map(len, self.waves)
        return Sizes([first - len(self.space.included), *rest], self.experiment.validation)

    @property
    def ranked_together(self) -> int:
        """The members in each entry of the ranking: a trial's seeds, or one if they are cloned."""
        return 1 if self.scheduler.clones else self.experiment.seeds

    @cached_property
    def inherited(self) -> list[str]:
        """The varied hyperparameters that a clone takes from its donor."""
        return [name for name in self.space.varied if self.space.declared[name].kind != "structure"]

    @cached_property
    def loss_names(self) -> list[str]:
        names = (name for cohort in self.cohorts for name in cohort.workload.learner.loss_names)
        return list(dict.fromkeys(names))

    @cached_property
    def metrics_columns(self) -> list[str]:
        wins = ["win_rate"] if self.scoring.has_winner else []
        first = ["trial", "seed", "step", "score", *wins, "train_return"]
        return [*first, *self.loss_names, "cut_episodes", *self.space.varied]

    @property
    def races_by_default(self) -> bool:
        return self.stored is None or self.stored["races"]

    @property
    def holds_tie_breaks(self) -> bool:
        """A stored run keeps the sizes of validation that it began with."""
        return self.stored is None or self.stored["tie_breaks"]

    @property
    def is_race(self) -> bool:
        wanted = self.experiment.validation
        return isinstance(wanted, Race) or (wanted == "auto" and self.races_by_default)

    @property
    def baseline(self) -> int | None:
        """The trial that a race retrains whatever its score: the first included one in a search."""
        is_search = 0 < len(self.space.included) < len(self.configs)
        return 0 if is_search and self.is_race and not self.scheduler.clones else None

    @property
    def must_validate(self) -> bool:
        """Whether the user has sized validation, which then runs even if tuning stops early."""
        wanted = self.experiment.validation
        if self.budget and self.budget["sizes_validation"] and isinstance(wanted, Race):
            return False
        return wanted != "auto"

    @property
    def retrainings(self) -> list[Retrainings]:
        """The rounds of validation."""
        wanted, entries = self.experiment.validation, self.n_members // self.ranked_together
        has_baseline = self.baseline is not None
        if isinstance(wanted, Validation):
            return [Retrainings(min(wanted.top, entries), wanted.seeds)]
        if isinstance(wanted, Race):
            rounds_of = race_within if self.holds_tie_breaks else race_of
            return rounds_of(wanted.retrainings, entries, has_baseline)
        if wanted is None or entries < 2:
            return []
        trainings = self.planned_steps() // self.experiment.total_steps
        if not self.is_race:
            return as_first_released(trainings, entries)
        if self.n_members < _FEWEST_TO_VALIDATE:
            return []
        if not self.holds_tie_breaks:
            return race_of(usual_retrainings(trainings), entries, has_baseline)
        cheap = self.cheap_steps // self.experiment.total_steps
        return default_race(trainings, cheap, entries, has_baseline)

    @property
    def cheap_steps(self) -> int:
        """So many training steps usually take seconds. It is no timing, so that runs repeat."""
        is_slow = self.env.on_host or self.cohorts[0].workload.capacity
        return (_CHEAP_SLOW_STEPS if is_slow else _CHEAP_STEPS) // math.prod(self.env.agent_axis)

    def program_for(self, cohort: Cohort) -> Program:
        devices, run = self.devices[cohort.first_device :], self.experiment.run
        return Program(
            cohort.workload, cohort.plan, devices, self.scheduler.clones, run.deterministic
        )

    def first_agent_of(self, cohort: Cohort) -> PyTree:
        return self.first_agent.for_cohort(cohort) if self.first_agent else None

    def members_of(self, trials: Sequence[int]) -> np.ndarray:
        seeds = self.experiment.seeds
        return np.add.outer(np.asarray(trials, int) * seeds, np.arange(seeds)).ravel()

    def identities(self, members: np.ndarray) -> np.ndarray:
        """[members, 3]: what each member's random stream follows from."""
        own = np.stack(np.divmod(members, self.experiment.seeds), axis=1)
        streams = own if self.streams is None else self.streams[members]
        return np.column_stack([np.full_like(members, self.experiment.seed), streams])

    def by_cohort(self, trials: Sequence[int], configs: Sequence[Config]) -> ShiftMembers:
        """The members of `trials`, given the `configs` of all."""
        its_trials: dict[str, list[int]] = {repr(cohort.structure): [] for cohort in self.cohorts}
        for trial in trials:
            its_trials[repr(self.space.structure_of(configs[trial]))].append(trial)
        pairs = zip(self.cohorts, its_trials.values(), strict=True)
        return {cohort: self.members_of(its) for cohort, its in pairs if its}

    def shifts_of(self, trials: Sequence[int], configs: Sequence[Config]) -> list[ShiftMembers]:
        """What is on the devices together, one after another, as memory allows."""
        shifts: list[ShiftMembers] = []
        for cohort, members in self.by_cohort(trials, configs).items():
            first, *rest = np.array_split(members, ceil_div(len(members), cohort.plan.slots))
            if not shifts or not self._fit_together([*shifts[-1], cohort]):
                shifts.append({})
            shifts[-1][cohort] = first
            shifts += [{cohort: some} for some in rest]
        return shifts

    def _fit_together(self, cohorts: Collection[Cohort]) -> bool:
        room = self.hardware.room
        return memory_of(cohorts, room) <= room.limit and checkpoints_of(cohorts) <= room.on_host

    @cached_property
    def shifts(self) -> list[ShiftMembers]:
        """As they are planned, before any trial is stopped."""
        return [shift for wave in self.waves for shift in self.shifts_of(wave, self.configs)]

    @property
    def memory(self) -> int:
        return max(memory_of(shift, self.hardware.room) for shift in self.shifts)

    @cached_property
    def final_steps(self) -> np.ndarray:
        """The steps that each member takes if it trains to the end."""
        total = np.full(len(self.configs), self.experiment.total_steps)
        steps, _ = HparamTable(self.space.declared, self.configs).forecast(0 * total, total)
        return steps.repeat(self.experiment.seeds)

    def planned_steps(self) -> int:
        """The steps of all members, with no overshoot, and with the stops that are expected."""
        lengths = np.diff(self.scheduler.rungs, prepend=0).tolist()
        return self.experiment.seeds * sum(
            self.scheduler.survivors(len(wave), rounds) * steps
            for wave in self.waves
            for rounds, steps in enumerate(lengths)
        )
