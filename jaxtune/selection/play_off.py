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


class Choice(NamedTuple):
    """The best of the `rivals`, with its `values` [metrics, values] on further episodes."""

    agent: int
    rivals: int
    values: np.ndarray
    episodes: int


def choose(
    play: Play, agents: int, batches: int, batch_size: int, objective: Objective
) -> Choice | None:
    """Among the first of so many `agents`, in about so many `batches`, numbered from 1.

    The feasible go first, and ties go to the earlier agent. It is None if all fail.
    """
    to_score = min(max(batches // _SHARE_TO_SCORE, 1), ceil_div(_EPISODES_TO_SCORE, batch_size))
    to_choose = batches - to_score
    fitting = (n for n in range(2, min(agents, MOST_AGENTS) + 1) if n * _rounds(n) <= to_choose)
    rivals = max(fitting, default=2)
    rounds = _rounds(rivals)
    going, totals, first = np.arange(rivals), np.zeros((rivals, 1 + len(objective.record))), 1
    behind: list[int] = []
    for _ in range(rounds):
        most = ceil_div(_EPISODES_TO_CHOOSE, rounds * batch_size)
        each = min(max(to_choose // (rounds * len(going)), 1), most)
        totals[going] += each * play(going.tolist(), range(first, first + each)).mean(axis=2)
        first += each
        scores, *recorded = totals[going].T
        means = {name: x / (first - 1) for name, x in zip(objective.record, recorded, strict=True)}
        badness = -objective.utility(scores), objective.violation(means, len(going))
        ranked = going[np.lexsort((going, np.nan_to_num(badness[0]), badness[1], np.isnan(scores)))]
        going, dropped = np.split(ranked, [ceil_div(len(ranked), 2)])
        behind[:0] = dropped.tolist()
    for agent in [*going.tolist(), *behind]:
        if not math.isnan(totals[agent, 0]):
            (values,) = play([agent], range(first, first + to_score))
            if not np.isnan(values[0]).any():
                return Choice(agent, rivals, values, to_score * batch_size)
    return None


def _rounds(agents: int) -> int:
    return math.ceil(math.log2(agents))
