"""Telling rare collapses from bad configs, among tuning runs that each have a config of their own.

A few retrainings seldom show a collapse that hits one seed in ten, and a search's many runs do. A
run has collapsed if it ends far below the rest, and no hyperparameter explains that.
"""

from collections.abc import Sequence

import numpy as np

from jaxtune.core.types import Row
from jaxtune.run.state import RunState
from jaxtune.selection.estimates import Collapses, by_leader, pooled_variance
from jaxtune.store.csv_files import read_csv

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


def collapses_in(state: RunState, retrained: Sequence[Row]) -> Collapses:
    """Among the runs that finished, and among all before a scheduler stopped or replaced any."""
    study = state.study
    total, scheduler = study.experiment.total_steps, study.scheduler
    rows = read_csv("".join(state.metrics).encode()).dropna(subset="score")
    rows = rows[rows["trial"] != study.baseline]
    samples = (
        [row["score"] for row in its if row["status"] == "finished"]
        for (trial, _), its in by_leader(retrained).items()
        if trial != study.baseline
    )
    deviation = pooled_variance([sample for sample in samples if sample]) ** 0.5
    variances = [0.0]
    for step in [*scheduler.rounds[:1], *([] if scheduler.clones else [total])]:
        runs = rows[rows["step"] >= step].drop_duplicates(["trial", "seed"])
        if len(runs) >= _WINDOW:
            scores = study.experiment.eval.sign * runs["score"].to_numpy(float)
            columns = (runs[name] for name in study.space.varied)
            places = [x if x.dtype.kind in "if" else x.astype(str).factorize()[0] for x in columns]
            variances.append(collapse_variance(scores, np.array(places, float), deviation))
    finished = 0 if scheduler.clones else int((rows["step"] >= total).sum())
    return Collapses(finished, max(variances))
