"""A job: what the loop is asked to train. Tuning is one, and so is each round of validation."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxtune.config.schema import Validate
from jaxtune.search.checked_sampler import CheckedSampler
from jaxtune.search.checked_scheduler import CheckedScheduler
from jaxtune.selection.candidates import Candidates
from jaxtune.selection.members import rows_of
from jaxtune.selection.objective import Objective
from jaxtune.selection.tasks import Tasks
from jaxtune.setup.draws import Draws
from jaxtune.space.search_space import Config, SearchSpace


class Costs(NamedTuple):
    """Rules of thumb for what trains a job. They are no timings, so that runs repeat.

    Attributes:
        cheap_steps: so many training steps usually take seconds.
        free_steps: so many steps of evaluation take no time to speak of.
        play_off_share: of a `budget`, that the play-off takes.
        free_members: fewer members than this take about as long.
        episode_limit: the most steps of an evaluation's episode.
        play_off_evaluations: the play-off is sized as if a training had at least so many.
    """

    cheap_steps: int
    free_steps: float
    play_off_share: float
    free_members: int
    episode_limit: int
    play_off_evaluations: int = 0

    @classmethod
    def dearest(cls, each: Sequence["Costs"]) -> "Costs":
        """For a job whose tasks have these."""
        return cls(
            cheap_steps=min(x.cheap_steps for x in each),
            free_steps=min(x.free_steps for x in each),
            play_off_share=max(x.play_off_share for x in each),
            free_members=min(x.free_members for x in each),
            episode_limit=max(x.episode_limit for x in each),
            play_off_evaluations=max(x.play_off_evaluations for x in each),
        )


@dataclass(frozen=True)
class Sizes:
    """How large a run is: its `included` trials, those drawn in each wave, and its `validate`."""

    included: int
    drawn: list[int]
    validation: Validate = None

    @property
    def trials(self) -> int:
        return self.included + sum(self.drawn)

    @cached_property
    def waves(self) -> list[range]:
        """The trials that train together. The included ones join the first wave."""
        ends = (self.included + np.cumsum(self.drawn)).tolist()
        return [range(start, end) for start, end in itertools.pairwise([0, *ends])]


@dataclass(frozen=True)
class Job:
    """Configs to train, or a sampler to draw them, and how they are scored and scheduled.

    Attributes:
        draws, sizes: as the job starts. Its run state takes them on from there.
        total_steps, eval_every: on a task with other steps, these and the scheduler's rounds come
            at the same share of them.
        stop_score: the job ends when a candidate reaches it.
        streams: [members, 2], the trial and the seed that each member's random stream follows
            from, if those are not its own.
        keeps_agents: whether its members leave agents that can play.
        shares_episodes: whether the members of each seed are evaluated on the same episodes.
    """

    space: SearchSpace
    sampler: CheckedSampler
    scheduler: CheckedScheduler
    objective: Objective
    candidates: Candidates
    draws: Draws
    sizes: Sizes
    tasks: Tasks
    total_steps: int
    eval_every: int
    seed: int
    stop_score: float | None = None
    streams: np.ndarray | None = None
    keeps_agents: bool = True
    shares_episodes: bool = False

    @property
    def seeds(self) -> int:
        return self.candidates.seeds

    @property
    def steps_of_a_training(self) -> int:
        """Of one config, on one seed of each task."""
        return sum(self.tasks.steps)

    def on_tasks(self, steps: ArrayLike, tasks: np.ndarray) -> np.ndarray:
        """What steps out of `total_steps` come to on those `tasks`."""
        return self.tasks.in_proportion(steps, self.total_steps, tasks)

    @cached_property
    def inherited(self) -> list[str]:
        """The varied hyperparameters that a clone takes from its donor."""
        return [name for name in self.space.varied if self.space.declared[name].kind != "structure"]

    def next_evaluation(self, steps: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        every = self.on_tasks(self.eval_every, tasks)
        return (steps // every + 1) * every

    def by_structure(self, trials: Sequence[int], configs: Sequence[Config]) -> list[np.ndarray]:
        """The members of `trials` that have each structure, given the `configs` of all."""
        groups = group_by_structure(self.space, trials, configs).values()
        return [rows_of(its, self.seeds * len(self.tasks)) for its in groups]

    def planned_steps(self, sizes: Sizes) -> int:
        """The steps of all members, with no overshoot, and with the stops that are expected."""
        lengths = np.diff(self.scheduler.rungs, prepend=0).tolist()
        steps = self.seeds * sum(
            self.scheduler.survivors(len(wave), rounds) * steps
            for wave in sizes.waves
            for rounds, steps in enumerate(lengths)
        )
        return steps * self.steps_of_a_training // self.total_steps


def group_by_structure(
    space: SearchSpace, trials: Sequence[int], configs: Sequence[Config]
) -> dict[str, list[int]]:
    """By the structure's repr. Settings without effect set none apart."""
    groups: dict[str, list[int]] = {}
    for trial in trials:
        groups.setdefault(repr(space.structure_of(configs[trial])), []).append(trial)
    return groups
