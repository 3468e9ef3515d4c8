"""How often members are evaluated by default, so that evaluating costs less than training.

It goes by counts of steps, and never by timings, so that runs repeat.
"""

from collections.abc import Sequence

import numpy as np

from jaxtune.config.schema import Experiment
from jaxtune.core.arrays import ceil_div
from jaxtune.core.parsing import to_seconds
from jaxtune.engine.evaluate import Scoring
from jaxtune.search.checked_scheduler import CheckedScheduler
from jaxtune.task.task_groups import TaskGroup

USUAL_EVALUATIONS = 10
_TRAINED_PER_STEP_SCORED = 2  # which leaves room for the play-off
_ROUNDS_COUNTED = 1000


def cheap_interval_for(experiment: Experiment, groups: Sequence[TaskGroup]) -> int:
    """The steps of training that pay for an evaluation, or 0 if no default depends on that.

    With tasks, it is a share of `total_steps` that is enough on each.
    """
    if experiment.eval.every:
        return 0
    timeout = to_seconds(experiment.run.env_timeout)
    return max(
        ceil_div(_cheap_interval(envs.scoring, steps, timeout) * experiment.total_steps, steps)
        for _, steps, envs in groups
    )


def _cheap_interval(scoring: Scoring, total_steps: int, timeout: float) -> int:
    if not scoring.env.is_costly_to_score:
        return 0
    per_step = _TRAINED_PER_STEP_SCORED * scoring.episodes
    # Any longer episode leaves room for the last evaluation alone.
    longest = min(total_steps // (2 * per_step), scoring.max_steps)
    length = scoring.env.expected_length(longest, timeout)
    return per_step * min(length or scoring.max_steps, scoring.max_steps)


def with_eval_every(
    experiment: Experiment, scheduler: CheckedScheduler, cheap_interval: int
) -> Experiment:
    """By default, as many evaluations as training pays for, and at least the last one."""
    if experiment.eval.every:
        return experiment
    total = experiment.total_steps
    every = ceil_div(total, USUAL_EVALUATIONS)
    if cheap_interval:
        trials = (experiment.trials or 0) + len(experiment.include)
        counts = range(min(total // cheap_interval, USUAL_EVALUATIONS), 1, -1)
        spacings = (ceil_div(total, count) for count in counts)
        cheap = (x for x in spacings if _mean_gap(scheduler, trials, x, total) >= cheap_interval)
        every = next(cheap, total)
    scoring = experiment.eval.model_copy(update={"every": every})
    return experiment.model_copy(update={"eval": scoring})


def _mean_gap(scheduler: CheckedScheduler, trials: int, every: int, total: int) -> float:
    """The steps trained for each evaluation, counting those that the scheduler's rounds need."""
    steps = sorted({*scheduler.rounds[:_ROUNDS_COUNTED], *range(every, total, every), total})
    going = [scheduler.survivors(trials, n) for n in scheduler.rungs.searchsorted(steps).tolist()]
    return float(np.average(np.diff(steps, prepend=0), weights=going))
