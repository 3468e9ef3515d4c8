"""What a run optimises: how episodes become a score, and which of two scores is better."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeVar

import numpy as np

from jaxtune.core.types import Array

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
    def metric(self) -> "Array | None":
        """From the last step's info, if the score is."""


def _interquartile_mean(values: np.ndarray) -> np.ndarray:
    n = values.shape[1]
    return np.sort(values, axis=1)[:, n // 4 : n - n // 4].mean(axis=1)


_AGGREGATES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "iqm": _interquartile_mean,
    **{name: partial(getattr(np, name), axis=1) for name in ("mean", "median", "min", "max")},
}


@dataclass(frozen=True)
class Objective:
    """The keys of the same names under an experiment's `eval`."""

    mode: str = "max"
    rank_by: str = "last"
    metric: str = "return"
    aggregate: str = "mean"

    def utility(self, scores: Scores) -> Scores:
        """The scores, turned so that higher is better. Applied twice, it gives them back."""
        return scores if self.mode == "max" else -scores

    def values(self, episodes: Episodes) -> np.ndarray:
        """[members, episodes]: the metric of each episode."""
        built_in = {"return": episodes.returns, "length": episodes.lengths}
        return np.asarray(built_in.get(self.metric, episodes.metric))

    def scores(self, episodes: Episodes) -> np.ndarray:
        """[members]. An episode without a number leaves no score."""
        values = self.values(episodes).astype(np.float64)
        with np.errstate(invalid="ignore"):  # diverged members hold NaN and infinities
            scores = _AGGREGATES[self.aggregate](values)
        return np.where(np.isfinite(values).all(axis=1), scores, np.nan)

    @property
    def score_columns(self) -> list[str]:
        """The scores that a table shows of each member."""
        return ["score"] if self.rank_by == "last" else ["score", "curve_score"]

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
