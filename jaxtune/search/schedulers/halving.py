"""Successive halving (Jamieson and Talwalkar 2016): at each rung, only the best trials go on."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from jaxtune.config.schema import Experiment
from jaxtune.core.arrays import ceil_div
from jaxtune.core.errors import under
from jaxtune.core.sections import Settings, Steps, about, whole
from jaxtune.core.types import JsonObject
from jaxtune.search.protocols import Decision, Round, Scheduler
from jaxtune.search.schedulers.timing import (
    check_first_round,
    check_interval,
    largest_rollout,
    learning_starts,
)
from jaxtune.space.search_space import SearchSpace


@dataclass(frozen=True, kw_only=True)
class Halving(Settings):
    """Successive halving, as `scheduler`. docs/searching.md explains the settings."""

    factor: Annotated[
        int, whole(2, 1000), about("One trial in this many goes on, for this many times the steps.")
    ] = 3
    min_steps: Annotated[Steps | None, about("The first rung; a fifth of total_steps.")] = None


class HalvingScheduler(Scheduler):
    survivors_first = True

    def __init__(self, settings: Halving, experiment: Experiment, space: SearchSpace) -> None:
        total, rollout = experiment.total_steps, largest_rollout(experiment, space, self.clones)
        idle = learning_starts(space) if learning_starts(space) < total else 0
        self._first = settings.min_steps or max(idle + ceil_div(total - idle, 5), rollout)
        self.settings = replace(settings, min_steps=self._first)
        with under("min_steps"):
            check_interval(self._first, rollout)
        check_first_round(self._first, total, "min_steps")

    def rounds(self, total_steps: int) -> list[int]:
        return [self._first * self.settings.factor**nth for nth in range(total_steps.bit_length())]

    def survivors(self, trials: int, rounds: int) -> int:
        return ceil_div(trials, self.settings.factor**rounds)

    def decide(self, round: Round, state: JsonObject) -> Decision:
        order = np.argsort(round.ranks, kind="stable")
        stop = np.isnan(round.scores)
        stop[order[self.survivors(len(order), 1) :]] = True
        return Decision(stop=stop)
