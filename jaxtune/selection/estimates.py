"""What retraining says of the leaders: their means, their intervals and their order."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from jaxtune.core.types import JsonObject, Row
from jaxtune.selection.candidates import Who
from jaxtune.selection.constraints import Bound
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


class Measured(NamedTuple):
    """The mean of a recorded metric, with a 95% interval if there are values enough for one.

    Attributes:
        is_met: whether the mean keeps its bound, if it has one.
        is_clear: whether all of the interval says the same.
    """

    mean: float | None
    low: float | None = None
    high: float | None = None
    is_met: bool | None = None
    is_clear: bool = False


def measured(values: np.ndarray, bound: Bound | None) -> Measured:
    """From independent `values` [n, tasks]. With a bound, it is the task that keeps it least."""
    if bound is None:
        return _with_its_interval(values.mean(axis=1))
    each = [_with_its_interval(column) for column in values.T]
    of_mean, *of_ends = bound.excess(np.array([x[:3] for x in each], float).T)
    worst = int(of_mean.argmax())
    if of_mean[worst] <= 0:
        return each[worst]._replace(is_met=True, is_clear=bool(np.max(of_ends) <= 0))
    is_outside = (_is_outside(x, bound) for x in each if x.low is not None)
    return each[worst]._replace(is_met=False, is_clear=any(is_outside))


def _is_outside(x: Measured, bound: Bound) -> bool:
    sides = bound._replace(min=None), bound._replace(max=None)
    given = (side for side in sides if side != Bound(bound.metric))
    return any(side.excess(np.array([x.low, x.high])).min() > 0 for side in given)


def _with_its_interval(values: np.ndarray) -> Measured:
    if not np.isfinite(values).all():
        return Measured(None)
    mean, (low, high) = float(values.mean()), interval_of(values)
    if len(values) < FEWEST_SEEDS:
        return Measured(mean)
    if low is None:  # they all agree
        low = high = mean
    return Measured(mean, low, high)


class Estimate(NamedTuple):
    """A leader's mean over the `scores` of its retrainings, with a 95% interval.

    There is no interval if the seeds are too few, or if no scores differ. `lost` counts the
    retrainings that gave no score: those that `diverged`, and those whose environments failed.
    `violation` is 0 if its `metrics` keep their bounds.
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
    metrics: Mapping[str, Measured] = {}
    violation: float = 0.0

    @classmethod
    def from_data(cls, data: JsonObject) -> Self:
        metrics = {name: Measured(**x) for name, x in data.get("metrics", {}).items()}
        return cls(**data)._replace(metrics=metrics)

    def as_data(self) -> JsonObject:
        return self._asdict() | {"metrics": {name: x._asdict() for name, x in self.metrics.items()}}

    @property
    def is_clearly_feasible(self) -> bool:
        return all(x.is_met and x.is_clear for x in self.metrics.values() if x.is_met is not None)

    @property
    def is_clearly_infeasible(self) -> bool:
        return any(x.is_met is False and x.is_clear for x in self.metrics.values())

    @property
    def who(self) -> Who:
        return self.trial, self.seed

    @property
    def is_reliable(self) -> bool:
        """Whether its mean speaks for its config. An environment's odd failure is not its fault."""
        return not self.diverged and self.lost <= self.seeds

    @property
    def faults(self) -> tuple[float, ...]:
        """What ranks it down whatever its score, the gravest first."""
        return self.violation > 0, not self.is_reliable, self.violation

    @property
    def has_no_spread(self) -> bool:
        is_flat = not self.scores or np.ptp(self.scores) <= _ROUNDING * abs(self.mean)
        return bool(self.low is None and self.seeds > 1 and is_flat)


def estimates(
    rows: Sequence[Row], objective: Objective, collapses: Collapses, baseline: int | None = None
) -> list[Estimate]:
    """Each leader's estimate, from its retrainings `over_tasks`. One without a score is left out.

    The feasible come first, then the reliable, and then the best mean. Curves only break ties.
    """
    rows_of, utility = by_leader(rows), objective.utility
    found = [x for who, its in rows_of.items() if (x := _without_interval(who, its, objective))]

    def badness(x: Estimate) -> tuple[float, ...]:
        curves = np.array([row.get("curve_score", row["score"]) for row in rows_of[x.who]], float)
        ties = -x.seeds, -utility(float(np.nanmean(curves)))
        return *x.faults, -utility(x.mean), *ties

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


def _without_interval(who: Who, rows: list[Row], objective: Objective) -> Estimate | None:
    scored = [row for row in rows if not math.isnan(row["score"])]
    if not (scores := [float(row["score"]) for row in scored]):
        return None
    lost, failed = len(rows) - len(scores), sum(row["status"] == "failed" for row in rows)
    metrics = {
        name: measured(np.array([row[name] for row in scored]), objective.bound_on(name))
        for name in objective.record
    }
    means = {name: np.array([x.mean], float) for name, x in metrics.items()}
    counts, violation = (len(scores), lost, lost - failed), objective.violation(means, 1).item()
    return Estimate(*who, float(np.mean(scores)), None, None, *counts, scores, metrics, violation)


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
    """Whether the first's interval is clear of the second's, on the better side.

    One that is feasible is also ahead of any that clearly is not. One that is not is never ahead.
    """
    if one.violation or other.is_clearly_infeasible:
        return not one.violation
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
