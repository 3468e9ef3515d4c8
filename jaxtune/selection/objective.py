"""What a run optimises: how episodes become a score, and which of two scores is better."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from jaxtune.core.types import Array
from jaxtune.selection.constraints import Bound, excess_of

_DEVIATIONS = 4  # of one evaluation's noise
_TIE_BREAK = 1e-9

Scores = TypeVar("Scores", float, np.ndarray)


class Episodes(Protocol):
    """What evaluating some members found. Arrays are [members, episodes]."""

    @property
    def returns(self) -> Array: ...

    @property
    def lengths(self) -> Array: ...

    @property
    def info(self) -> Mapping[str, Array]:
        """The entries of the last step's info that are scored or recorded."""


def _interquartile_mean(values: np.ndarray) -> np.ndarray:
    n = values.shape[1]
    return np.sort(values, axis=1)[:, n // 4 : n - n // 4].mean(axis=1)


_AGGREGATES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "iqm": _interquartile_mean,
    **{name: partial(getattr(np, name), axis=1) for name in ("mean", "median", "min", "max")},
}


@dataclass(frozen=True)
class Objective:
    """The keys of the same names under an experiment's `eval`. `bounds` are its constraints."""

    mode: str = "max"
    rank_by: str = "last"
    metric: str = "return"
    aggregate: str = "mean"
    record: tuple[str, ...] = ()
    bounds: tuple[Bound, ...] = ()

    def utility(self, scores: Scores) -> Scores:
        """The scores, turned so that higher is better. Applied twice, it gives them back."""
        return scores if self.mode == "max" else -scores

    def values(self, episodes: Episodes, metric: str | None = None) -> np.ndarray:
        """[members, episodes]: a metric of each episode. By default, the one that is scored."""
        by_name = {"return": episodes.returns, "length": episodes.lengths}
        by_name |= {f"info.{key}": values for key, values in episodes.info.items()}
        found = by_name[metric or self.metric]
        return np.asarray(found, np.float64)

    def recorded(self, episodes: Episodes) -> dict[str, np.ndarray]:
        """[members]: the mean of each recorded metric, or NaN if that is not finite."""
        with np.errstate(invalid="ignore"):
            means = {name: self.values(episodes, name).mean(axis=1) for name in self.record}
        return {name: np.where(np.isfinite(x), x, np.nan) for name, x in means.items()}

    def over_tasks(self, metric: str, means: np.ndarray) -> np.ndarray:
        """Of `means` [..., tasks], the worst if the metric has a bound, or else their mean."""
        bound = self.bound_on(metric)
        return bound.worst(means) if bound else means.mean(axis=-1)

    def bound_on(self, metric: str) -> Bound | None:
        return next((bound for bound in self.bounds if bound.metric == metric), None)

    def violation(self, means: Mapping[str, ArrayLike], size: int) -> np.ndarray:
        """[size]: 0 for those whose metrics have feasible `means`, and otherwise their excess."""
        return np.maximum(excess_of(self.bounds, means, size), 0)

    def scores(self, episodes: Episodes) -> np.ndarray:
        """[members]. An episode without a number leaves no score."""
        values = self.values(episodes)
        with np.errstate(invalid="ignore"):  # diverged members hold NaN and infinities
            scores = _AGGREGATES[self.aggregate](values)
        return np.where(np.isfinite(values).all(axis=1), scores, np.nan)

    def by_last_score(self) -> "Objective":
        return replace(self, rank_by="last")

    @property
    def score_columns(self) -> list[str]:
        """The scores that a table shows of each member."""
        return ["score"] if self.rank_by == "last" else ["score", "curve_score"]

    @property
    def columns(self) -> list[str]:
        """The further ones that a table has of each candidate."""
        return [*["feasible"] * bool(self.bounds), *self.record]

    def to_rank_by(self, score: np.ndarray, curve: np.ndarray, noise: float | None) -> np.ndarray:
        """The last `score`, or else the `curve` score as far as `noise` explains its distance.

        So a curve decides between last scores that luck could have swapped, and between no others.
        `noise` is the deviation of one evaluation.
        """
        if self.rank_by == "last":
            return score
        if noise is None:
            return curve
        near = np.clip(curve, score - _DEVIATIONS * noise, score + _DEVIATIONS * noise)
        return near + _TIE_BREAK * (curve - near)
