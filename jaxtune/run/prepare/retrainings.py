"""How many leaders validation retrains, and on how many seeds, in each of its rounds."""

import math
from typing import NamedTuple

from jaxtune.core.arrays import ceil_div

FEWEST_RETRAININGS = 4  # two leaders, twice each
_SHARE_OF_THE_RUN, _MOST_BY_DEFAULT = 4, 160
_FOR_TWO_ROUNDS, _FOR_THREE_ROUNDS = 8, 40


class Retrainings(NamedTuple):
    """One round: at most `top` leaders, on `seeds` further seeds each."""

    top: int
    seeds: int


def default_retrainings(trainings: float) -> int:
    """For a run that tunes for as long as so many full `trainings` take."""
    return min(max(int(trainings // _SHARE_OF_THE_RUN), FEWEST_RETRAININGS), _MOST_BY_DEFAULT)


def race_of(retrainings: int, entries: int, has_baseline: bool = False) -> list[Retrainings]:
    """The rounds of a race among the best of `entries`. Each has half the leaders of the last.

    A baseline is one of the entries. It is in every round, on top of the `retrainings`.
    """
    if has_baseline:
        return [Retrainings(top + 1, seeds) for top, seeds in race_of(retrainings, entries - 1)]
    n_rounds = 1 + (retrainings >= _FOR_TWO_ROUNDS) + (retrainings >= _FOR_THREE_ROUNDS)
    top, rounds = min(round(math.sqrt(retrainings)), entries), list[Retrainings]()
    while retrainings and len(rounds) < n_rounds:
        seeds = retrainings // (top * (n_rounds - len(rounds)))
        rounds.append(Retrainings(top, max(seeds, 1 if rounds else 2)))
        retrainings -= top * rounds[-1].seeds
        top = min(max(ceil_div(top, 2), 2), entries)
    return rounds


def as_first_released(trainings: int, entries: int) -> list[Retrainings]:
    """The one round of ``validate: auto`` in a folder from before there were races."""
    runs = trainings // _SHARE_OF_THE_RUN
    top = min(max(round(math.sqrt(runs / 2)), min(runs // 2, 2)), 10, entries)
    return [Retrainings(top, min(runs // top, 16))] if runs > 1 else []
