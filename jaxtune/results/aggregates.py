"""Statistics that sum a run up over its tasks, with 95% intervals, as a paper reports them.

They are those of Agarwal et al. (2021), "Deep Reinforcement Learning at the Edge of the
Statistical Precipice". Each takes a run's normalised scores, of which higher is better: an array
for each task, with a score for each retraining. One that diverged has -inf. Tasks weigh the same,
however many scores they have.

Intervals are percentiles of a stratified bootstrap, which redraws the seeds within each task. So
they hold for these tasks only, and are too narrow on few seeds: one a task gives no width at all.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

Scores = Sequence[ArrayLike]

_RESAMPLES, _TAIL = 2000, 0.025
_DIGITS = 12  # sums of weights are rounded, so that all of them make 1 and none of them 0


class Interval(NamedTuple):
    """An `estimate`, between `low` and `high` with 95% confidence."""

    estimate: float
    low: float
    high: float


class Profile(NamedTuple):
    """The fraction of scores above each of the `thresholds`, with a pointwise 95% band."""

    thresholds: np.ndarray
    fractions: np.ndarray
    low: np.ndarray
    high: np.ndarray


def interquartile_mean(scores: Scores, *, resamples: int = _RESAMPLES, seed: int = 0) -> Interval:
    """The mean of the middle half of the scores, which a few extreme ones cannot move.

    A quarter of their number, rounded down, is cut from each end. Where more than that diverged,
    the mean is -inf, and likewise an end of its interval.
    """
    values, below = _distributions(scores, resamples, seed)
    cut = len(values) // 4 / len(values)
    kept = np.diff(np.clip(below, cut, 1 - cut), axis=1) / (1 - 2 * cut)
    is_finite = np.isfinite(values)
    has_diverged = kept[:, ~is_finite].sum(axis=1) > 1e-9
    means = np.where(has_diverged, -np.inf, kept @ np.where(is_finite, values, 0))
    return Interval(*map(float, _with_interval(means)))


def probability_of_improvement(
    scores: Scores, other: Scores, *, resamples: int = _RESAMPLES, seed: int = 0
) -> Interval:
    """The chance that, on a random task, a retraining of one run beats one of the `other`.

    It is the mean over tasks of the Mann-Whitney probability, in which a tie counts half. Both
    runs must list the same tasks in the same order.
    """
    ours, theirs = _checked(scores), _checked(other)
    if len(ours) != len(theirs):
        raise ValueError(f"one run has scores on {len(ours)} tasks, and the other on {len(theirs)}")
    rng, chances = np.random.default_rng(seed), []
    for x, y in zip(ours, theirs, strict=True):
        wins = (x[:, None] > y) + (x[:, None] == y) / 2
        of_x, of_y = _weights(len(x), resamples, rng), _weights(len(y), resamples, rng)
        chances.append(np.sum(of_x @ wins * of_y, axis=1))
    return Interval(*map(float, _with_interval(np.mean(chances, axis=0).round(_DIGITS))))


def performance_profile(
    scores: Scores,
    thresholds: ArrayLike | None = None,
    *,
    resamples: int = _RESAMPLES,
    seed: int = 0,
) -> Profile:
    """The run-score distribution: what fraction of the scores lies above each threshold.

    By default the thresholds are -inf and every distinct score, which gives the whole step curve.
    """
    values, below = _distributions(scores, resamples, seed)
    levels = np.union1d(values, -np.inf) if thresholds is None else np.array(thresholds, float)
    above = 1 - below[:, np.searchsorted(values, levels, side="right")]
    return Profile(levels, *_with_interval(above.round(_DIGITS)))


def _checked(scores: Scores) -> list[np.ndarray]:
    """Each task's scores in order, so that the order in which they came changes nothing."""
    tasks = [np.asarray(task, float) for task in scores]
    if not tasks or any(task.ndim != 1 or not task.size for task in tasks):
        raise ValueError("give a list of at least one score for each of at least one task")
    if not all((task < np.inf).all() for task in tasks):
        raise ValueError("a score must be a finite number, or -inf if its retraining diverged")
    return [np.sort(task) for task in tasks]


def _weights(seeds: int, resamples: int, rng: np.random.Generator) -> np.ndarray:
    """[1 + resamples, seeds]: each seed's share of its task, as observed and in each resample."""
    drawn = rng.integers(seeds, size=(resamples, seeds)) + seeds * np.arange(resamples)[:, None]
    counts = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape)
    return np.vstack([np.ones(seeds), counts]) / seeds


def _distributions(scores: Scores, resamples: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """All the scores in order, and [1 + resamples, 1 + scores]: the weight of the lowest n."""
    tasks, rng = _checked(scores), np.random.default_rng(seed)
    values = np.concatenate(tasks)
    order = np.argsort(values, kind="stable")
    weights = np.hstack([_weights(len(task), resamples, rng) for task in tasks])
    below = np.cumsum(weights.take(order, axis=1), axis=1) / len(tasks)
    return values[order], np.pad(below, ((0, 0), (1, 0)))


def _with_interval(statistic: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Its first row, which was observed, and the percentiles of the others.

    They are not interpolated, as `scipy.stats.bootstrap`'s are, since that makes NaN of -inf.
    """
    resampled = np.sort(statistic[1:], axis=0)
    outside = int(_TAIL * (len(resampled) - 1))
    return statistic[0].copy(), resampled[outside].copy(), resampled[-1 - outside].copy()
