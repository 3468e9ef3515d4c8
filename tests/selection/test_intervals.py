"""Intervals of races whose true means are known."""

import numpy as np
import pytest
from scipy import stats

from jaxtune.selection.collapses import collapse_variance
from jaxtune.selection.estimates import Collapses, by_leader, estimates, pooled_variance
from jaxtune.selection.objective import Objective
from jaxtune.selection.race import Leader, race
from jaxtune.selection.race_sizes import RaceSizes

TRIALS, REPEATS, NOISE = 32, 300, 5
SHAPES = {
    "flat": lambda x: 500 + 0 * x[0],
    "slope": lambda x: 200 + 300 * x[0],
    "peak": lambda x: 500 - 400 * (x[0] - 0.4) ** 2 - 200 * (x[1] - 0.7) ** 2,
    "cliff": lambda x: np.where(x[0] < 0.8, 500, 100),
}


def winner(rng, shape, chance, cheap):
    """Its estimate, and its true mean. A seed that collapses keeps a fifth of its score."""
    places = rng.random((3, TRIALS))
    usual = SHAPES[shape](places)

    def run(trial):
        score = usual[trial] * (0.2 if rng.random() < chance else 1) + NOISE * rng.normal()
        return {"score": score, "curve_score": 0.8 * score + NOISE * rng.normal()}

    def retrain(leaders, nths):
        fixed = {"population": None, "status": "finished"}
        return [{"trial": x.trial, **fixed, **run(x.trial)} for x in leaders for _ in nths]

    tuned = [Leader(trial, None, **run(trial), config={}) for trial in range(TRIALS)]
    rounds = RaceSizes().by_default(TRIALS, TRIALS, cheap, TRIALS, has_baseline=False)
    rows = race(
        rounds,
        sorted(tuned, key=lambda x: -x.curve_score)[: rounds[0].top],
        Objective(rank_by="curve"),
        retrain,
    )
    samples = [[row["score"] for row in its] for its in by_leader(rows).values()]
    scores = np.array([x.score for x in tuned])
    variance = collapse_variance(scores, places, pooled_variance(samples) ** 0.5)
    best, *others = estimates(rows, Objective(rank_by="curve"), Collapses(TRIALS, variance))
    assert all(best.mean >= other.mean for other in others)
    return best, usual[best.trial] * (1 - 0.8 * chance)


def figures(shape, chance, cheap):
    """The share of intervals that hold, their mean width, and the share of runs without one."""
    rng = np.random.default_rng(0)
    found = [winner(rng, shape, chance, cheap) for _ in range(REPEATS)]
    given = [(x, truth) for x, truth in found if x.low is not None]
    held = np.mean([x.low <= truth <= x.high for x, truth in given])
    return held, np.mean([x.high - x.low for x, _ in given]), 1 - len(given) / REPEATS


@pytest.mark.parametrize("cheap", [0, 100])
@pytest.mark.parametrize("shape", SHAPES)
def test_they_hold_where_one_seed_in_ten_collapses(shape, cheap):
    held, _, missing = figures(shape, 0.1, cheap)
    assert held >= 0.9
    assert missing <= 0.1


@pytest.mark.parametrize("shape", SHAPES)
def test_bad_configs_are_not_taken_for_collapses(shape):
    held, width, _ = figures(shape, 0, cheap=0)
    assert held >= 0.9
    assert width <= 1.5 * 2 * stats.t.ppf(0.975, 2) * NOISE / np.sqrt(3)
