"""Telling rare collapses from bad configs, among tuning runs that each have a config of their own.

A few retrainings seldom show a collapse that hits one seed in ten, and a search's many runs do. A
run has collapsed if it ends far below the rest, and no hyperparameter explains that.
"""

from collections.abc import Sequence

import numpy as np

from jaxtune.core.types import Row
from jaxtune.selection.estimates import Collapses, by_leader, pooled_variance
from jaxtune.selection.metrics import Metrics
from jaxtune.selection.objective import Objective

_WINDOW = 5  # neighbours along a hyperparameter
_LEFT_UNEXPLAINED = 2 / 3  # at most, by a hyperparameter that matters
_DEVIATIONS = 4
_MAD_TO_DEVIATION = 1.4826


def collapse_variance(scores: np.ndarray, places: np.ndarray, deviation: float) -> float:
    """What collapses add to the variance of `scores` [runs], of which higher is better.

    `places` [hyperparameters, runs] orders the runs along each hyperparameter, and `deviation` is
    the usual spread between seeds.
    """
    rest = scores - np.median(scores)
    for _ in places:
        best = min((_less_its_trend(rest, along) for along in places), key=lambda x: abs(x).sum())
        if abs(best).sum() >= _LEFT_UNEXPLAINED * abs(rest).sum():
            break
        rest = best
    usual = max(_MAD_TO_DEVIATION * float(np.median(abs(rest))), deviation)
    return float(np.mean(np.where(rest < -_DEVIATIONS * usual, rest, 0) ** 2))


def _less_its_trend(scores: np.ndarray, along: np.ndarray) -> np.ndarray:
    """A running median follows slopes and cliffs, and passes over lone outliers."""
    from scipy.ndimage import median_filter  # slow to import

    order, trend = np.argsort(along, kind="stable"), np.empty_like(scores)
    trend[order] = median_filter(scores[order], _WINDOW, mode="nearest")
    return scores - trend


def collapses_in(
    metrics: Metrics,
    retrained: Sequence[Row],
    objective: Objective,
    baseline: int | None,
    first_round: int | None,
    end: int | None,
) -> Collapses:
    """On one task, among all runs at a scheduler's `first_round`, and those that reached the `end`.

    The `baseline` trial is left out, as it may be far from the others.
    """
    samples = (
        [row["score"] for row in its if row["status"] == "finished"]
        for (trial, _), its in by_leader(retrained).items()
        if trial != baseline
    )
    deviation = pooled_variance([sample for sample in samples if sample]) ** 0.5
    finished, variances = 0, [0.0]
    for step in filter(None, (first_round, end)):
        rows = metrics.first_rows_from(step)
        rows = rows[metrics["trial"][rows] != baseline]
        finished = len(rows) if step == end else 0
        if len(rows) >= _WINDOW:
            hparams = zip(*(metrics.hparams[nth] for nth in metrics["hparams"][rows]), strict=True)
            places = np.array([_as_numbers(column) for column in hparams], float)
            scores = objective.utility(metrics["score"][rows])
            variances.append(collapse_variance(scores, places, deviation))
    return Collapses(finished, max(variances))


def _as_numbers(values: Sequence[object]) -> Sequence[object]:
    """Values that have no order are numbered as they first appear."""
    if all(type(value) in (int, float, type(None)) for value in values):
        return values
    numbers: dict[str, int] = {}
    return [numbers.setdefault(str(value), len(numbers)) for value in values]
