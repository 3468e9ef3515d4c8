"""Retraining the leaders from scratch on unused seeds, and what those runs say of them."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxtune.config.schema import Stop
from jaxtune.results.ranking import rank_trials
from jaxtune.run.leaders import Leader
from jaxtune.run.prepare.draws import Draws
from jaxtune.run.prepare.study import Study
from jaxtune.run.state import RunState
from jaxtune.search.checked_scheduler import CheckedScheduler
from jaxtune.store.csv_files import Row


def retraining(study: Study, leaders: list[Leader], seeds: int) -> Study:
    """A study of the leaders, on the programs of the first. Its seeds come after all of those."""
    experiment = study.experiment
    streams = [
        (leader.trial, experiment.seeds + (leader.seed or 0) * seeds + nth)
        for leader in leaders
        for nth in range(seeds)
    ]
    changes = {
        "seeds": seeds,
        "scheduler": None,
        "search": experiment.search.model_copy(update={"wave": None}),
        "eval": experiment.eval.model_copy(update={"every": experiment.total_steps}),
        "stop": Stop(),
    }
    configs, experiment = (
        [leader.config for leader in leaders],
        experiment.model_copy(update=changes),
    )
    return replace(
        study,
        experiment=experiment,
        scheduler=CheckedScheduler(experiment, study.space),
        draws=Draws(configs, {}),
        configs=configs,
        streams=np.array(streams),
    )


def rows_of(study: Study, state: RunState, leaders: list[Leader]) -> list[Row]:
    """validation.csv, from the state of a finished `retraining`."""
    assert study.streams is not None
    return [
        {
            "trial": trial,
            "seed": seed,
            "score": float(state.score[member]),
            "status": status,
            "steps": int(state.steps[member]),
            "population": leaders[member // study.experiment.seeds].seed,
        }
        for member, ((trial, seed), status) in enumerate(
            zip(study.streams.tolist(), state.status().tolist(), strict=True)
        )
    ]


class Estimate(NamedTuple):
    """A leader's mean over its retrainings, with a 95% interval if at least two gave a score."""

    trial: int
    seed: int | None
    mean: float
    low: float | None
    high: float | None
    seeds: int
    lost: int


def estimates(rows: list[Row], mode: str) -> list[Estimate]:
    """Each leader's estimate, best first. One whose retrainings gave no score is left out."""
    leaders = list(dict.fromkeys((row["trial"], row["population"]) for row in rows))
    if not leaders:
        return []
    scores = np.array([row["score"] for row in rows]).reshape(len(leaders), -1)
    order = rank_trials(np.isnan(scores), scores, mode).order
    return [
        _estimate(*leaders[nth], scores[nth]) for nth in order if np.isfinite(scores[nth]).any()
    ]


def _estimate(trial: int, seed: int | None, scores: np.ndarray) -> Estimate:
    from scipy.special import stdtrit  # slow to import

    kept = scores[~np.isnan(scores)]
    mean, n = float(kept.mean()), len(kept)
    if n < 2:
        return Estimate(trial, seed, mean, None, None, n, len(scores) - n)
    reach = float(stdtrit(n - 1, 0.975) * kept.std(ddof=1) / math.sqrt(n))
    return Estimate(trial, seed, mean, mean - reach, mean + reach, n, len(scores) - n)


def is_clearly_ahead(ranked: list[Estimate], mode: str) -> bool:
    """Whether the first one's interval is clear of every other's, on the better side."""

    def is_behind(other: Estimate) -> bool:
        worse, better = (other, ranked[0]) if mode == "max" else (ranked[0], other)
        return worse.high is not None and better.low is not None and worse.high < better.low

    return len(ranked) > 1 and all(map(is_behind, ranked[1:]))
