"""Successive halving (Jamieson and Talwalkar 2016): at each rung, only the best trials go on."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from jaxtune.core.arrays import ceil_div
from jaxtune.core.sections import Settings, Steps, about, whole
from jaxtune.core.types import JsonObject
from jaxtune.search.protocols import Decision, Round, Scheduler, SchedulerContext
from jaxtune.search.schedulers.checks import check_first_round, check_interval


@dataclass(frozen=True, kw_only=True)
class Halving(Settings):
    """Successive halving, as `scheduler`. docs/searching.md explains the settings."""

    factor: Annotated[
        int, whole(2, 1000), about("One trial in this many goes on, for this many times the steps.")
    ] = 3
    min_steps: Annotated[Steps | None, about("The first rung; a fifth of total_steps.")] = None

    def for_run(self, context: SchedulerContext) -> Scheduler:
        return HalvingScheduler(self, context)


class HalvingScheduler(Scheduler):
    survivors_first = True

    def __init__(self, settings: Halving, context: SchedulerContext) -> None:
        total = context.total_steps
        idle = context.warm_up_steps if context.warm_up_steps < total else 0
        a_fifth = idle + ceil_div(total - idle, 5)
        self._first = settings.min_steps or max(a_fifth, context.largest_rollout)
        self.settings = replace(settings, min_steps=self._first)
        check_interval(self._first, context, "min_steps")
        check_first_round(self._first, context, "min_steps")

    def rounds(self, total_steps: int) -> list[int]:
        return [self._first * self.settings.factor**nth for nth in range(total_steps.bit_length())]

    def survivors(self, trials: int, rounds: int) -> int:
        return ceil_div(trials, self.settings.factor**rounds)

    def decide(self, round: Round, state: JsonObject) -> Decision:
        order = np.argsort(round.ranks, kind="stable")
        stop = np.isnan(round.scores)
        stop[order[self.survivors(len(order), 1) :]] = True
        return Decision(stop=stop)
