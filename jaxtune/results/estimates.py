"""What retraining says of the leaders: their means, their intervals and their order."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxtune.results.ranking import rank_trials
from jaxtune.store.csv_files import Row

Who = tuple[int, int | None]
"""A leader's trial, and its seed where members are cloned."""

_ROUNDING = 1e-6  # scores that differ by no more than this share are the same
# Fewer retrainings than this fall into two groups of equal scores too often by chance.
_FEWEST_WITHOUT_SPREAD = 6


class Estimate(NamedTuple):
    """A leader's mean score over its retrainings, with a 95% interval if any scores differ."""

    trial: int
    seed: int | None
    mean: float
    low: float | None
    high: float | None
    seeds: int
    lost: int


def estimates(
    rows: Sequence[Row], mode: str, tuned: Mapping[Who, float], baseline: int | None = None
) -> list[Estimate]:
    """Each leader's estimate, best first. One whose retrainings gave no score is left out.

    Those that stayed longer in a race come first. If the rows of validation.csv have curve scores,
    those decide, together with the leaders' `tuned` ones, unless the last scores clearly disagree.
    """
    rows_of: dict[Who, list[Row]] = defaultdict(list)
    for row in rows:
        rows_of[row["trial"], row["population"]].append(row)
    scores = {who: np.array([row["score"] for row in its]) for who, its in rows_of.items()}
    scores = {who: its for who, its in scores.items() if not np.isnan(its).all()}
    if not scores:
        return []
    # The `baseline` trial may be far from the leaders, so its spread says nothing of theirs.
    alike = [its for (trial, _), its in scores.items() if trial != baseline]
    pooled = _pooled_variance([its[~np.isnan(its)] for its in alike])
    found = [_estimate(who, its, pooled) for who, its in scores.items()]
    merit, stayed = [each.mean for each in found], [each.seeds + each.lost for each in found]
    if "curve_score" in rows[0]:
        curves = ([tuned[who], *(row["curve_score"] for row in rows_of[who])] for who in scores)
        merit = [float(np.nanmean(its)) for its in curves]
        stayed = [0 if is_beaten(x, found, mode) else x.seeds + x.lost for x in found]
    is_lost, value, rung = (np.c_[x] for x in ([each.lost > 0 for each in found], merit, stayed))
    return [found[nth] for nth in rank_trials(is_lost, value, mode, rung).order]


def _pooled_variance(samples: list[np.ndarray]) -> float:
    freedom = sum(len(sample) - 1 for sample in samples)
    return sum(float(sample.var()) * len(sample) for sample in samples) / max(freedom, 1)


def _estimate(who: Who, scores: np.ndarray, pooled: float) -> Estimate:
    from scipy.special import stdtrit  # slow to import

    kept = scores[~np.isnan(scores)]
    mean, n = float(kept.mean()), len(kept)
    # A few seeds often miss a config's rare failures, which its rivals' seeds may show.
    deviation = math.sqrt(max(kept.var(ddof=1), pooled)) if n > 1 else 0
    if deviation <= _ROUNDING * abs(mean):
        return Estimate(*who, mean, None, None, n, len(scores) - n)
    reach = float(stdtrit(n - 1, 0.975) * deviation / math.sqrt(n))
    return Estimate(*who, mean, mean - reach, mean + reach, n, len(scores) - n)


def interval_of(values: np.ndarray) -> tuple[float | None, float | None]:
    """The 95% interval of their mean, if any differ."""
    estimate = _estimate((0, None), values, 0.0)
    return estimate.low, estimate.high


def difference(one: Estimate, other: Estimate, chance: float) -> tuple[float, float | None]:
    """The first's mean less the second's, and how far that may be off, but for that `chance`.

    This is Welch's interval. It is None where so few retrainings without spread prove nothing.
    """
    from scipy.special import stdtrit  # slow to import

    def variance(x: Estimate) -> float:
        """Of the mean, as its interval has it."""
        return 0.0 if x.high is None else ((x.high - x.mean) / stdtrit(x.seeds - 1, 0.975)) ** 2

    gap = one.mean - other.mean
    if min(one.seeds, other.seeds) < 2:
        return gap, None
    if not (total := variance(one) + variance(other)):
        return gap, 0.0 if one.seeds + other.seeds >= _FEWEST_WITHOUT_SPREAD else None
    freedom = total**2 / sum(variance(x) ** 2 / (x.seeds - 1) for x in (one, other))
    return gap, float(stdtrit(freedom, 1 - chance / 2) * math.sqrt(total))


def _is_ahead(one: Estimate, other: Estimate, mode: str) -> bool:
    """Whether the first's interval is clear of the second's, on the better side."""
    lower, higher = (other, one) if mode == "max" else (one, other)
    if min(one.seeds, other.seeds) < 2:
        return False
    if lower.high is None or higher.low is None:
        return lower.mean < higher.mean and one.seeds + other.seeds >= _FEWEST_WITHOUT_SPREAD
    return lower.high < higher.low


def is_beaten(one: Estimate, rivals: Sequence[Estimate], mode: str) -> bool:
    """Whether a rival that never diverged is clearly ahead of it."""
    return any(_is_ahead(rival, one, mode) for rival in rivals if not rival.lost)


def is_clearly_ahead(ranked: Sequence[Estimate], mode: str) -> bool:
    """Whether the first one is clearly ahead of every other."""
    return len(ranked) > 1 and all(_is_ahead(ranked[0], other, mode) for other in ranked[1:])
