"""From episodes to scores."""

from collections.abc import Callable
from functools import partial

import numpy as np

from jaxtune.config.schema import Eval
from jaxtune.engine.evaluate import EpisodeStats


def _interquartile_mean(values: np.ndarray) -> np.ndarray:
    n = values.shape[1]
    return np.sort(values, axis=1)[:, n // 4 : n - n // 4].mean(axis=1)


_AGGREGATES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "iqm": _interquartile_mean,
    **{name: partial(getattr(np, name), axis=1) for name in ("mean", "median", "min", "max")},
}


def measured(stats: EpisodeStats, settings: Eval) -> np.ndarray:
    """The metric of each episode."""
    built_in = {"return": stats.returns, "length": stats.lengths}
    return np.asarray(built_in.get(settings.metric, stats.metric))


def scores_of(stats: EpisodeStats, settings: Eval) -> np.ndarray:
    """[members], from arrays [members, episodes]. An episode without a number leaves no score."""
    values = measured(stats, settings).astype(np.float64)
    with np.errstate(invalid="ignore"):  # diverged members hold NaN and infinities
        scores = _AGGREGATES[settings.aggregate](values)
    return np.where(np.isfinite(values).all(axis=1), scores, np.nan)
