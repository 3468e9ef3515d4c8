"""How many leaders validation retrains, and on how many seeds, in each of its rounds."""

import math
from typing import NamedTuple

from jaxtune.core.arrays import ceil_div
from jaxtune.selection.estimates import FEWEST_SEEDS, SURE_OF_AN_INTERVAL

FEWEST_RETRAININGS = 4  # two leaders, twice each
_SHARE_OF_THE_RUN, _MOST_BY_DEFAULT = 4, 160
_FOR_TWO_ROUNDS, _FOR_THREE_ROUNDS = 8, 40
_MOST_IF_CHEAP, _MOST_TIE_BREAKS = 16, 6


class Retrainings(NamedTuple):
    """One round: at most `top` leaders, on `seeds` further seeds each.

    A tie-break is held only if the rounds before it have left the winner in doubt.
    """

    top: int
    seeds: int
    is_tie_break: bool = False


def usual_retrainings(trainings: float) -> int:
    """For a run that tunes for as long as so many full `trainings` take."""
    return min(max(int(trainings // _SHARE_OF_THE_RUN), FEWEST_RETRAININGS), _MOST_BY_DEFAULT)


def default_race(trainings: int, cheap: int, entries: int, has_baseline: bool) -> list[Retrainings]:
    """The rounds of ``validate: auto``, where so many retrainings are `cheap`.

    Tie-breaks take the place of a fifth of the usual retrainings, which is their cost on average.
    """
    sure = max(usual_retrainings(0.8 * trainings), min(cheap, _MOST_IF_CHEAP))
    rounds = race_of(sure, entries, has_baseline)
    if _FOR_TWO_ROUNDS <= sure < _MOST_IF_CHEAP and entries - has_baseline >= 4:
        # Tie-breaks make up for bad luck, so more leaders can be tried once.
        rounds = [Retrainings(4 + has_baseline, 1), Retrainings(2 + has_baseline, sure // 2 - 2)]
    tie_break = Retrainings(2, ceil_div(sure, _MOST_IF_CHEAP), is_tie_break=True)
    return rounds + [tie_break] * min(sure // 2 + 1, _MOST_TIE_BREAKS)


def race_within(retrainings: int, entries: int, has_baseline: bool) -> list[Retrainings]:
    """The rounds of ``validate: {retrainings: ...}``.

    A small race keeps a tie-break, for a winner that left after a first round of only two seeds.
    """
    if not _FOR_TWO_ROUNDS + 2 <= retrainings < SURE_OF_AN_INTERVAL or entries < 3:
        return race_of(retrainings, entries, has_baseline)
    return [*race_of(retrainings - 2, entries, has_baseline), Retrainings(2, 1, is_tie_break=True)]


def race_of(retrainings: int, entries: int, has_baseline: bool = False) -> list[Retrainings]:
    """The rounds of a race among the best of `entries`. Each has half the leaders of the last.

    A baseline is one of the entries. It is in every round, on top of the `retrainings`.
    """
    if has_baseline:
        return [x._replace(top=x.top + 1) for x in race_of(retrainings, entries - 1)]
    n_rounds = 1 + (retrainings >= _FOR_TWO_ROUNDS) + (retrainings >= _FOR_THREE_ROUNDS)
    top, rounds = min(round(math.sqrt(retrainings)), entries), list[Retrainings]()
    # A leader that leaves after the first round may yet win, and should then have an interval.
    fewest = FEWEST_SEEDS if retrainings >= SURE_OF_AN_INTERVAL else 2
    while retrainings and len(rounds) < n_rounds:
        seeds = retrainings // (top * (n_rounds - len(rounds)))
        rounds.append(Retrainings(top, max(seeds, 1 if rounds else fewest)))
        retrainings -= top * rounds[-1].seeds
        top = min(max(ceil_div(top, 2), 2), entries)
    return rounds


def as_first_released(trainings: int, entries: int) -> list[Retrainings]:
    """The one round of ``validate: auto`` in a folder from before there were races."""
    runs = trainings // _SHARE_OF_THE_RUN
    top = min(max(round(math.sqrt(runs / 2)), min(runs // 2, 2)), 10, entries)
    return [Retrainings(top, min(runs // top, 16))] if runs > 1 else []
