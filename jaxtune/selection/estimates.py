"""What retraining says of the leaders: their means, their intervals and their order."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxtune.core.types import Row
from jaxtune.selection.candidates import Who
from jaxtune.selection.objective import Objective

_ROUNDING = 1e-6  # scores that differ by no more than this share are the same
# Fewer retrainings than this fall into two groups of equal scores too often by chance.
_FEWEST_WITHOUT_SPREAD = 6
FEWEST_SEEDS, _ENOUGH_SEEDS = 3, 5
ENOUGH_TRAININGS = 20
"""A collapse that hits one seed in ten shows in so many trainings, about nine times in ten."""
SURE_OF_AN_INTERVAL = 24
"""The retrainings of a race in which every leader gets enough seeds."""
_TAIL = 0.025


class Collapses(NamedTuple):
    """What the tuning runs show of seeds that end far worse than their configs usually do.

    Attributes:
        trainings: those that ran to the end, and so could have shown one.
        variance: what such seeds add to the variance of a score.
    """

    trainings: int = 0
    variance: float = 0.0


class Estimate(NamedTuple):
    """A leader's mean over the `scores` of its retrainings, with a 95% interval.

    There is no interval if the seeds are too few, or if no scores differ. `lost` counts the
    retrainings that gave no score: those that `diverged`, and those whose environments failed.
    """

    trial: int
    seed: int | None
    mean: float
    low: float | None
    high: float | None
    seeds: int
    lost: int
    diverged: int
    scores: list[float]

    @property
    def who(self) -> Who:
        return self.trial, self.seed

    @property
    def is_reliable(self) -> bool:
        """Whether its mean speaks for its config. An environment's odd failure is not its fault."""
        return not self.diverged and self.lost <= self.seeds

    @property
    def has_no_spread(self) -> bool:
        is_flat = not self.scores or np.ptp(self.scores) <= _ROUNDING * abs(self.mean)
        return bool(self.low is None and self.seeds > 1 and is_flat)


def estimates(
    rows: Sequence[Row], objective: Objective, collapses: Collapses, baseline: int | None = None
) -> list[Estimate]:
    """Each leader's estimate, from the rows of validation.csv. One without a score is left out.

    The best mean comes first, and unreliable ones last. Curves only break ties.
    """
    rows_of, utility = by_leader(rows), objective.utility
    found = [x for who, its in rows_of.items() if (x := _without_interval(who, its))]

    def badness(x: Estimate) -> tuple[float, ...]:
        curves = np.array([row.get("curve_score", row["score"]) for row in rows_of[x.who]], float)
        return not x.is_reliable, -utility(x.mean), -x.seeds, -utility(float(np.nanmean(curves)))

    found.sort(key=badness)
    # The `baseline` trial may be far from the leaders, so its spread says nothing of theirs.
    pooled = pooled_variance([x.scores for x in found if x.trial != baseline])
    has_seen_enough = collapses.trainings + len(rows) >= ENOUGH_TRAININGS
    fewest = FEWEST_SEEDS if has_seen_enough else _ENOUGH_SEEDS
    return [
        _with_interval(x, objective, pooled, collapses.variance) if x.seeds >= fewest else x
        for x in found
    ]


def by_leader(rows: Sequence[Row]) -> dict[Who, list[Row]]:
    rows_of: dict[Who, list[Row]] = defaultdict(list)
    for row in rows:
        rows_of[row["trial"], row["population"]].append(row)
    return rows_of


def _without_interval(who: Who, rows: list[Row]) -> Estimate | None:
    scores = [float(row["score"]) for row in rows if not math.isnan(row["score"])]
    if not scores:
        return None
    lost, failed = len(rows) - len(scores), sum(row["status"] == "failed" for row in rows)
    mean = float(np.mean(scores))
    return Estimate(*who, mean, None, None, len(scores), lost, lost - failed, scores)


def pooled_variance(samples: Sequence[Sequence[float]]) -> float:
    freedom = sum(len(sample) - 1 for sample in samples)
    return sum(float(np.var(sample)) * len(sample) for sample in samples) / max(freedom, 1)


def _reach(variance: float, n: int) -> float:
    """Half of Student's t interval for the mean of `n` values."""
    from scipy.special import stdtrit  # slow to import

    return float(stdtrit(n - 1, 1 - _TAIL) * math.sqrt(variance / n))


def _with_interval(
    x: Estimate, objective: Objective, pooled: float, of_collapses: float
) -> Estimate:
    # A few seeds often miss a config's rare collapses, which its rivals' seeds or tuning may show.
    usual = max(float(np.var(x.scores, ddof=1)), pooled)
    with_collapses = max(usual, of_collapses)
    if math.sqrt(with_collapses) <= _ROUNDING * abs(x.mean):
        return x
    better, worse = _reach(usual, x.seeds), _reach(with_collapses, x.seeds)
    low, high = sorted([x.mean - objective.utility(worse), x.mean + objective.utility(better)])
    return x._replace(low=low, high=high)


def interval_of(values: np.ndarray) -> tuple[float | None, float | None]:
    """The 95% interval of their mean, if any differ."""
    mean = float(values.mean())
    if len(values) < 2 or values.std() <= _ROUNDING * abs(mean):
        return None, None
    reach = _reach(float(values.var(ddof=1)), len(values))
    return mean - reach, mean + reach


def difference(one: Estimate, other: Estimate, chance: float) -> tuple[float, float | None]:
    """The first's mean less the second's, and how far that may be off, but for that `chance`.

    This is Welch's interval. It is None where the retrainings are too few to prove anything.
    """
    from scipy.special import stdtrit  # slow to import

    def variance(x: Estimate, rival: Estimate) -> float:
        """Of the mean, as its interval has it on the rival's side."""
        return (_reach_towards(x, rival.mean) / stdtrit(x.seeds - 1, 1 - _TAIL)) ** 2

    gap = one.mean - other.mean
    if not all(x.low is not None or x.has_no_spread for x in (one, other)):
        return gap, None
    parts = [(variance(one, other), one.seeds), (variance(other, one), other.seeds)]
    if not (total := parts[0][0] + parts[1][0]):
        return gap, 0.0 if one.seeds + other.seeds >= _FEWEST_WITHOUT_SPREAD else None
    freedom = total**2 / sum(part**2 / (seeds - 1) for part, seeds in parts)
    return gap, float(stdtrit(freedom, 1 - chance / 2) * math.sqrt(total))


def is_ahead(one: Estimate, other: Estimate, objective: Objective) -> bool:
    """Whether the first's interval is clear of the second's, on the better side."""
    gap = objective.utility(one.mean - other.mean)
    if one.low is None:
        are_enough = one.seeds + other.seeds >= _FEWEST_WITHOUT_SPREAD
        return one.has_no_spread and other.has_no_spread and are_enough and gap > 0
    own = _reach_towards(one, other.mean)
    if other.low is None:  # it left the race early, and is taken to be as noisy
        return gap > own + own * math.sqrt(one.seeds / other.seeds)
    return gap > own + _reach_towards(other, one.mean)


def _reach_towards(x: Estimate, value: float) -> float:
    """How far its interval reaches on that side of its mean."""
    end = x.high if value > x.mean else x.low
    return 0.0 if end is None else abs(end - x.mean)


def is_clearly_ahead(ranked: Sequence[Estimate], objective: Objective) -> bool:
    """Whether the first one is clearly ahead of every other."""
    return len(ranked) > 1 and all(is_ahead(ranked[0], other, objective) for other in ranked[1:])
