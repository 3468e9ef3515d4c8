"""Choosing among trained agents on the same fresh episodes, and scoring the chosen one on others.

One evaluation is too noisy to choose by, and the highest of many is mostly luck. So the leaders
play in rounds, and after each the better half goes on. Episodes come in batches of `eval.episodes`.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jaxtune.core.arrays import ceil_div
from jaxtune.selection.objective import Objective

MOST_AGENTS = 32
_EPISODES_TO_CHOOSE, _EPISODES_TO_SCORE = 384, 256  # at most, for each of the last two agents
_SHARE_TO_SCORE = 5

Play = Callable[[Sequence[int], range], np.ndarray]
"""Plays some agents on the batches of these numbers, and gives [agents, metrics, values]. The
metrics are the score, which is NaN for an agent that failed, and then those that are recorded."""


class PlayOffResult(NamedTuple):
    """The best of the `rivals`, with its `values` [metrics, values] on further episodes."""

    agent: int
    rivals: int
    values: np.ndarray
    episodes: int


def choose(
    play: Play, agents: int, batches: int, batch_size: int, objective: Objective
) -> PlayOffResult | None:
    """Among the first of so many `agents`, in about so many `batches`, numbered from 1.

    The feasible go first, and ties go to the earlier agent. It is None if all fail.
    """
    to_score = min(max(batches // _SHARE_TO_SCORE, 1), ceil_div(_EPISODES_TO_SCORE, batch_size))
    to_choose = batches - to_score
    fitting = (n for n in range(2, min(agents, MOST_AGENTS) + 1) if n * _rounds(n) <= to_choose)
    rivals = max(fitting, default=2)
    rounds = _rounds(rivals)
    going, first, behind = np.arange(rivals), 1, list[int]()
    played: list[np.ndarray] = []  # by those that are still going
    has_failed = np.zeros(rivals, bool)
    for _ in range(rounds):
        most = ceil_div(_EPISODES_TO_CHOOSE, rounds * batch_size)
        each = min(max(to_choose // (rounds * len(going)), 1), most)
        played.append(play(going.tolist(), range(first, first + each)))
        first += each
        scores, *recorded = np.concatenate(played, axis=2).swapaxes(0, 1)
        has_failed[going] = np.isnan(scores).any(axis=1)
        badness = np.nan_to_num(-objective.utility(scores.mean(axis=1)))
        order = np.lexsort(
            (going, badness, _violation(recorded, objective, len(going)), has_failed[going])
        )
        kept, dropped = np.split(order, [ceil_div(len(order), 2)])
        behind[:0] = going[dropped].tolist()
        going, played = going[kept], [values[kept] for values in played]
    for agent in [*going.tolist(), *behind]:
        if not has_failed[agent]:
            (values,) = play([agent], range(first, first + to_score))
            if not np.isnan(values[0]).any():
                return PlayOffResult(agent, rivals, values, to_score * batch_size)
    return None


def _violation(recorded: Sequence[np.ndarray], objective: Objective, agents: int) -> np.ndarray:
    """With a standard error to spare, or the best would be one that luck has made feasible."""
    ends = [
        {
            name: x.mean(axis=1) + sign * x.std(axis=1) / math.sqrt(x.shape[1])
            for name, x in zip(objective.record, recorded, strict=True)
        }
        for sign in (-1, 1)
    ]
    return np.maximum(*(objective.violation(means, agents) for means in ends))


def _rounds(agents: int) -> int:
    return math.ceil(math.log2(agents))
