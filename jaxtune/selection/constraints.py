"""Bounds on the means of metrics, and how far a candidate is from keeping them."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

_ROUNDING = 1e-6  # of a bound, as environments count in float32
_WITHOUT_A_VALUE = 1e12  # the excess of a metric that is NaN


class Bound(NamedTuple):
    """The mean of a `metric` must lie from `min` to `max`, where those are given."""

    metric: str
    min: float | None = None
    max: float | None = None

    def excess(self, means: ArrayLike) -> np.ndarray:
        """How far they lie beyond it, as a share of the bound. It is 0 or less inside."""
        means, ends = np.asarray(means, float), [(self.min, -1), (self.max, 1)]
        beyond = [
            sign * (means - end) / (abs(end) or 1) - _ROUNDING * bool(end)
            for end, sign in ends
            if end is not None
        ]
        return np.fmin(np.max(beyond, axis=0), _WITHOUT_A_VALUE)

    def worst(self, means: np.ndarray) -> np.ndarray:
        """Of `means` [..., tasks], as a bound holds on each task."""
        places = self.excess(means).argmax(axis=-1, keepdims=True)
        return np.take_along_axis(means, places, axis=-1)[..., 0]


def excess_of(bounds: Sequence[Bound], means: Mapping[str, ArrayLike], size: int) -> np.ndarray:
    """[size]: the sum of the excesses over the bounds that are broken.

    Where none is, it is 0 or less, and tells the room to the nearest bound.
    """
    each = np.reshape([bound.excess(means[bound.metric]) for bound in bounds], (len(bounds), size))
    broken = np.maximum(each, 0).sum(axis=0)
    return np.where(broken > 0, broken, each.max(axis=0, initial=-math.inf))


def below_the_feasible(utility: np.ndarray, violation: np.ndarray) -> np.ndarray:
    """The utilities, with those of the infeasible put below all others, the nearest first.

    So a sampler or a scheduler that looks only at scores prefers what is feasible.
    """
    is_infeasible = (violation > 0) & ~np.isnan(utility)
    if not is_infeasible.any():
        return utility
    worst, best = np.nanmin(utility), np.nanmax(utility)
    order = np.lexsort((-utility[is_infeasible], violation[is_infeasible]))
    lowered = utility.copy()
    step = max(best - worst, abs(worst), 1e-6) / len(order)
    lowered[is_infeasible] = worst - step * (1 + np.argsort(order))
    return lowered


def pareto_front(gains: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """The places of those that no other beats in both, from the highest gain down."""
    known = np.flatnonzero(~np.isnan(gains) & ~np.isnan(costs))
    order = known[np.lexsort((costs[known], -gains[known]))]
    lowest_before = np.minimum.accumulate(np.r_[np.inf, costs[order]])[:-1]
    return order[costs[order] < lowest_before]
