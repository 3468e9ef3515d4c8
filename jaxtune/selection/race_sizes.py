"""How many leaders validation retrains, and on how many seeds, in each of its rounds."""

import math
from typing import NamedTuple

from jaxtune.core.arrays import ceil_div
from jaxtune.selection.estimates import FEWEST_SEEDS, SURE_OF_AN_INTERVAL

FEWEST_RETRAININGS = 4  # two leaders, twice each
FEWEST_TO_VALIDATE = 8  # members, unless validation is asked for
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


class RaceSizes:
    """The rounds of a race among the best of so many `candidates`."""

    is_the_default = True  # whether ``validate: auto`` is a race

    def by_default(
        self, members: int, trainings: int, cheap: int, candidates: int, has_baseline: bool
    ) -> list[Retrainings]:
        """For ``validate: auto``, after tuning as long as so many full `trainings` take.

        So many retrainings are `cheap`. Tie-breaks take the place of a fifth of the usual ones,
        which is their cost on average.
        """
        if members < FEWEST_TO_VALIDATE:
            return []
        sure = max(usual_retrainings(0.8 * trainings), min(cheap, _MOST_IF_CHEAP))
        rounds = race_of(sure, candidates, has_baseline)
        if _FOR_TWO_ROUNDS <= sure < _MOST_IF_CHEAP and candidates - has_baseline >= 4:
            # Tie-breaks make up for bad luck, so more leaders can be tried once.
            rounds = [
                Retrainings(4 + has_baseline, 1),
                Retrainings(2 + has_baseline, sure // 2 - 2),
            ]
        tie_break = Retrainings(2, ceil_div(sure, _MOST_IF_CHEAP), is_tie_break=True)
        return rounds + [tie_break] * min(sure // 2 + 1, _MOST_TIE_BREAKS)

    def within(self, retrainings: int, candidates: int, has_baseline: bool) -> list[Retrainings]:
        """For ``validate: {retrainings: ...}``.

        A small race keeps a tie-break, for a winner that left after a first round of two seeds.
        """
        if not _FOR_TWO_ROUNDS + 2 <= retrainings < SURE_OF_AN_INTERVAL or candidates < 3:
            return race_of(retrainings, candidates, has_baseline)
        tie_break = Retrainings(2, 1, is_tie_break=True)
        return [*race_of(retrainings - 2, candidates, has_baseline), tie_break]


def race_of(retrainings: int, candidates: int, has_baseline: bool = False) -> list[Retrainings]:
    """Rounds among the best of `candidates`. Each has half the leaders of the last.

    A baseline is one of the candidates. It is in every round, on top of the `retrainings`.
    """
    if has_baseline:
        return [x._replace(top=x.top + 1) for x in race_of(retrainings, candidates - 1)]
    n_rounds = 1 + (retrainings >= _FOR_TWO_ROUNDS) + (retrainings >= _FOR_THREE_ROUNDS)
    top, rounds = min(round(math.sqrt(retrainings)), candidates), list[Retrainings]()
    # A leader that leaves after the first round may yet win, and should then have an interval.
    fewest = FEWEST_SEEDS if retrainings >= SURE_OF_AN_INTERVAL else 2
    while retrainings and len(rounds) < n_rounds:
        seeds = retrainings // (top * (n_rounds - len(rounds)))
        rounds.append(Retrainings(top, max(seeds, 1 if rounds else fewest)))
        retrainings -= top * rounds[-1].seeds
        top = min(max(ceil_div(top, 2), 2), candidates)
    return rounds
