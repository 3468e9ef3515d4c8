"""A spec: an experiment that is checked, with every default and every `auto` settled."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from jaxtune.config.schema import Experiment, Race, Validation
from jaxtune.config.writing import as_data
from jaxtune.core.errors import Key
from jaxtune.core.parsing import to_seconds
from jaxtune.core.types import JsonObject
from jaxtune.search.checked_sampler import CheckedSampler
from jaxtune.search.checked_scheduler import CheckedScheduler
from jaxtune.selection.candidates import Candidates
from jaxtune.selection.objective import Objective
from jaxtune.selection.race_sizes import Retrainings
from jaxtune.selection.tasks import Tasks
from jaxtune.setup.draws import Draws, draws_as_data, with_stand_ins
from jaxtune.setup.job import Job, Sizes
from jaxtune.setup.waves import stored_waves, waves_of
from jaxtune.space.search_space import Config, SearchSpace
from jaxtune.store.agent_copies import AgentCopy
from jaxtune.store.manifest import BudgetNotes, Conventions, Manifest, Origin
from jaxtune.task.environments import objective_for

_ROUNDS_KEPT = 1000


class ValidationPlan(NamedTuple):
    """How the leaders are retrained.

    Attributes:
        baseline: the trial that a race retrains whatever its score.
        is_required: the user has sized it, so it runs even if tuning stops early.
    """

    rounds: list[Retrainings]
    is_race: bool = False
    baseline: int | None = None
    is_required: bool = False


@dataclass(frozen=True)
class Spec:
    """All that a run is, whatever the machine. `setup.resolve` makes it.

    A subclass has what trains: a learner and its environments, or a training function.

    Attributes:
        experiment: with every default filled in, as config.yaml has it.
        lines: on which Gymnasium environments are compiled, and who plays the opponents.
        draws: those so far.
        waves: the trials drawn in each, once some have been added to the search.
        warnings: what is suspect about its environments, its warm start and its code.
        stored: the manifest of the run that this one resumes.
    """

    experiment: Experiment
    lines: list[str]
    space: SearchSpace
    sampler: CheckedSampler
    scheduler: CheckedScheduler
    draws: Draws
    waves: list[int] | None
    budget: BudgetNotes | None
    conventions: Conventions
    origin: Origin
    warnings: list[str]
    stored: Manifest | None

    keeps_agents: ClassVar[bool] = True

    @property
    def tasks_by_program(self) -> list[tuple[int, ...]]:
        """The tasks that train in one program."""
        return [(0,)]

    @property
    def agent_files(self) -> dict[str, AgentCopy]:
        """Those of other runs' agents that its folder keeps, by their files' names."""
        return {}

    @property
    def unwritten(self) -> list[Key]:
        """The keys that config.yaml and best.yaml leave out."""
        return []

    def why_total_steps_is_fixed(self) -> str | None:
        """Why it may not be resumed with more, or None if it may."""
        return None

    @cached_property
    def written(self) -> JsonObject:
        return as_data(self.experiment)

    @property
    def objective(self) -> Objective:
        return objective_for(self.experiment.eval)

    @property
    def has_unspent_budget(self) -> bool:
        return is_unspent(self.budget, self.stored)

    @cached_property
    def earlier_waves(self) -> list[int]:
        """Those that a further budget comes after."""
        return stored_waves(self.stored) if self.stored and self.has_unspent_budget else []

    @property
    def seconds_allowed(self) -> float:
        return to_seconds(self.experiment.stop.time) if self.experiment.stop.time else math.inf

    @cached_property
    def sizes(self) -> Sizes:
        drawn = self.waves or waves_of(
            self.experiment.trials or 0, self.experiment.search.wave_sizes
        )
        return Sizes(len(self.space.included), drawn, self.experiment.validation)

    def resized(self, sizes: Sizes) -> "Spec":
        """With the sizes that a budget has chosen, for the same sampler and scheduler."""
        assert self.budget is not None
        budget: BudgetNotes = {**self.budget, "before": size_keys(self.written)}
        return replace(self.with_sizes(sizes, self.sampler.uses_history), budget=budget)

    def with_sizes(self, sizes: Sizes, has_waves: bool) -> "Spec":
        """A search that is being extended keeps its `search.wave`, as that run began with it."""
        changes: JsonObject = {"trials": sum(sizes.drawn), "validation": sizes.validation}
        if not self.waves:
            wave = sizes.drawn if has_waves else None
            changes["search"] = self.experiment.search.model_copy(update={"wave": wave})
        experiment = self.experiment.model_copy(update=changes)
        return replace(self, experiment=experiment, waves=sizes.drawn if self.waves else None)

    @cached_property
    def job(self) -> Job:
        """That of tuning."""
        experiment = self.experiment
        assert experiment.eval.every is not None
        tasks = Tasks.of(experiment.total_steps, self.written["tasks"])
        return Job(
            self.space,
            self.sampler,
            self.scheduler,
            self.objective,
            Candidates.of(experiment.seeds, self.scheduler.clones, len(tasks)),
            self.draws,
            self.sizes,
            tasks,
            experiment.total_steps,
            experiment.eval.every,
            experiment.seed,
            experiment.stop.score,
            keeps_agents=self.keeps_agents,
            shares_episodes=self.scheduler.clones and self.conventions.shares_episodes,
        )

    @cached_property
    def configs(self) -> list[Config]:
        """Of every trial, to plan with. Past the `draws`, they only stand in."""
        return with_stand_ins(self.draws, self.space, sum(self.sizes.drawn), self.experiment.seed)

    @cached_property
    def final_steps(self) -> np.ndarray:
        """[trials, tasks]: the steps that a member takes if it trains to the end."""
        return np.tile(self.job.tasks.steps, (len(self.configs), 1))

    def validation(self, sizes: Sizes, cheap_steps: int) -> ValidationPlan:
        """For a run of those `sizes`, in which so many training steps take only seconds."""
        job, wanted, race = self.job, sizes.validation, self.conventions.race_sizes
        candidates = job.candidates.count(sizes.trials)
        if isinstance(wanted, Validation):
            rounds = [Retrainings(min(wanted.top, candidates), wanted.seeds)]
            return ValidationPlan(rounds, is_required=True)
        is_race = isinstance(wanted, Race) or race.is_the_default
        baseline = job.candidates.baseline(sizes.included, sizes.trials) if is_race else None
        if isinstance(wanted, Race):
            rounds = race.within(wanted.retrainings, candidates, baseline is not None)
            is_the_users = not (self.budget and self.budget["sizes_validation"])
            return ValidationPlan(rounds, is_race, baseline, is_the_users)
        if wanted is None or candidates < 2:
            return ValidationPlan([])
        trainings, cheap = (
            x // job.steps_of_a_training for x in (job.planned_steps(sizes), cheap_steps)
        )
        members = sizes.trials * job.seeds
        rounds = race.by_default(members, trainings, cheap, candidates, baseline is not None)
        return ValidationPlan(rounds, is_race, baseline)

    def manifest(self, draws: Draws) -> Manifest:
        return {
            "experiment": self.written,
            "draws": draws_as_data(self.space, draws.configs[len(self.space.included) :]),
            "sampler_states": draws.sampler_states,
            "waves": self.waves,
            "rounds": list(self.scheduler.rounds[:_ROUNDS_KEPT]),
            "budget": self.budget,
            "earlier": self.sampler.earlier,
            **self.origin,
        }


def is_unspent(budget: BudgetNotes | None, stored: Manifest | None) -> bool:
    """Whether there is one, and the run is still to be sized for it."""
    return budget is not None and (not stored or budget != stored["budget"])


def size_keys(written: JsonObject) -> JsonObject:
    """Those of an experiment that a budget sets."""
    wave = written["search"]["wave"]
    return {"trials": written["trials"], "validate": written["validate"], "wave": wave}
