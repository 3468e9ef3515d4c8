"""How long this machine takes over a job, going by a few seconds of it that are thrown away."""

from contextlib import closing
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from jaxtune.core.arrays import ceil_div
from jaxtune.engine.devices import distributed
from jaxtune.run.state import RunState
from jaxtune.run.trainer import Trainer
from jaxtune.search.checked_scheduler import no_scheduler
from jaxtune.setup.job import Job

_MOST_GROWTH = 10  # of episodes, that the first sizes allow for


class Timing(NamedTuple):
    """The seconds that some members take to reach the end."""

    training: float
    evaluating: float  # for each step that an evaluation episode lasts
    length: float  # of those episodes, as it was timed

    def seconds(self, length: float) -> float:
        return self.training + length * self.evaluating


class ShiftSpeed(NamedTuple):
    """How long one shift on some `tasks` takes, with `few` members and with `many`.

    Episodes often grow as agents learn. They are expected to have this `length` in tuning, and
    `leaders_length` when the leaders are retrained.
    """

    tasks: tuple[int, ...]
    few: int
    many: int
    for_few: Timing
    for_many: Timing
    length: float
    leaders_length: float

    @classmethod
    def of(
        cls, tasks: tuple[int, ...], few: int, many: int, for_few: Timing, for_many: Timing
    ) -> Self:
        return cls(tasks, few, many, for_few, for_many, for_many.length, for_many.length)

    def seconds(self, trainings: int, length: float, can_widen: bool) -> float:
        """Of so many members on each of its tasks."""
        members = trainings * len(self.tasks)
        shifts = max(members / self.many, 1) if can_widen else ceil_div(members, self.many)
        for_many = self.for_many.seconds(length)
        ends = min(self.for_few.seconds(length), for_many), for_many
        return shifts * float(np.interp(members / max(shifts, 1), (self.few, self.many), ends))

    def with_longer_episodes(self, limit: int) -> Self:
        """A first wave that is too small can be made up for, and one that is too large cannot."""
        longest = min(_MOST_GROWTH * self.length, limit)
        return self._replace(length=(self.length + longest) / 2, leaders_length=longest)

    def with_measured_episodes(self, state: RunState, wave: range) -> Self:
        """With the lengths in a wave that has ended: of all its members, and of its best two."""
        members, metrics = state.members, state.metrics
        rows = members.row_of(metrics["trial"], metrics["seed"], metrics["task"])
        is_its = (metrics["trial"] >= wave.start) & np.isin(metrics["task"], self.tasks)
        if not len(scored := np.unique(rows[is_its])):
            return self
        scores = np.nan_to_num(state.job.objective.utility(members.score[scored]), nan=-np.inf)
        best = scored[np.lexsort((scores, (members.steps >= members.total_steps)[scored]))[-2:]]
        length, of_leaders = (metrics["length"][np.isin(rows, x)].mean() for x in (scored, best))
        return self._replace(length=length, leaders_length=of_leaders)


class Speed(NamedTuple):
    """How long so many trainings take, each of one config and seed on all tasks.

    Attributes:
        slowness: beside the first timing.
        can_widen: whether more members than were timed would still train in one shift.
    """

    groups: list[ShiftSpeed]
    slowness: float = 1
    can_widen: bool = False

    def tuning(self, trainings: int) -> float:
        each = (x.seconds(trainings, x.length, self.can_widen) for x in self.groups)
        return self.slowness * sum(each)

    def validating(self, trainings: int) -> float:
        each = (x.seconds(trainings, x.leaders_length, self.can_widen) for x in self.groups)
        return self.slowness * sum(each)


def time_training(job: Job, trainer: Trainer, rows: np.ndarray, limit: float) -> Timing:
    """How long those members would take to reach the end, going by their first `limit` seconds.

    Their tasks must all have the same steps.
    """
    state = RunState(replace(job, scheduler=no_scheduler(job.total_steps)), trainer.metrics)
    members, timing, clock = state.members, state.timers.timing, state.timers.seconds
    total, idle = int(members.total_steps[rows[0]]), job.space.warm_up_steps
    evaluations = before = 0

    def has_work() -> bool:
        return bool((state.is_short_of_target | members.awaits_score)[rows].any())

    def evaluate() -> None:
        nonlocal evaluations
        with timing("eval"):
            found = shift.evaluate()
        for evaluated in found:
            state.record_evaluation(*evaluated)
        evaluations += 1

    def go_on() -> None:
        with timing("train"):
            shift.train()
        if not state.is_short_of_target[rows].any():
            evaluate()

    with closing(trainer.start(state, rows, None)) as shift:
        clock["train"] = warm_up = 0.0
        with timing("train"):
            shift.train()
        # Off policy, the first steps are cheap, and say nothing of the rest.
        while idle < total and has_work() and members.steps.max() <= idle:
            go_on()
            warm_up = clock["train"]
        if members.steps.max() < total:  # a first call is slow, so it counts only if it must
            clock["train"], before = 0.0, state.env_steps
        deadline = limit + clock["eval"]
        while has_work() and distributed.agree(clock["train"] + clock["eval"] - deadline) < 0:
            go_on()
        if not evaluations:
            evaluate()
    steps = total * len(rows) - (before if warm_up else 0)
    training = warm_up * bool(before) + clock["train"] * steps / max(state.env_steps - before, 1)
    due = max(ceil_div(job.total_steps, job.eval_every), len(job.scheduler.rounds))
    length = max(float(state.metrics["length"].mean()), 1) if state.metrics.batches else 1
    evaluating = due * clock["eval"] / evaluations / length
    return Timing(*map(distributed.agree, (clock["init"] + training, evaluating, length)))
