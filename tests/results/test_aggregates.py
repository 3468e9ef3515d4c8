"""The statistics over tasks, on cases that can be worked out by hand, and their figures."""

import time
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from jaxtune.report.aggregate_figures import improvement_intervals, iqm_intervals, profile_curves
from jaxtune.report.html_parts import document, plots
from jaxtune.results.aggregates import (
    interquartile_mean,
    performance_profile,
    probability_of_improvement,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

DIVERGED = -np.inf
HOSTILE = "<img src=x onerror=alert(1)>"


@pytest.mark.parametrize(
    ("scores", "mean"),
    [
        ([[1, 2, 3, 1000], [-50, 4, 5, 6]], 3.5),
        ([[0, 1, 2, 6, 100]], 3),
        ([[1, 2, 6]], 3),
        ([[0] * 6, [1] * 2], 0.5),
        ([[DIVERGED, 1, 3, 4]], 2),
        ([[DIVERGED, DIVERGED, DIVERGED], [1, 1, 1], [2, 2, 2], [3, 3, 3]], 1.5),
        ([[DIVERGED, DIVERGED, 3, 4]], DIVERGED),
    ],
    ids=["outliers", "five", "three", "uneven", "one diverged", "a quarter", "half diverged"],
)
def test_the_interquartile_mean(scores, mean):
    found = interquartile_mean(scores)
    assert found.estimate == pytest.approx(mean)
    assert found.low <= found.estimate <= found.high


def test_seeds_are_redrawn_within_their_task():
    assert interquartile_mean([[0, 0], [1, 1]]) == (0.5, 0.5, 0.5)
    # The second task is drawn as 2 and 2 a quarter of the time, and as 4 and 4 as often.
    assert interquartile_mean([[0, 0], [2, 4]]) == (1, 1, 2)
    assert interquartile_mean([[DIVERGED, 1, 3, 4]]) == (2, DIVERGED, 4)


@pytest.mark.parametrize(
    ("ours", "theirs", "chance"),
    [
        ([[1, 3]], [[0, 1, 2]], 4.5 / 6),
        ([[1, 3], [0]], [[0, 1, 2], [5, 6]], 4.5 / 12),
        ([[DIVERGED, 1]], [[DIVERGED, -1e30]], 2.5 / 4),
    ],
    ids=["a tie", "two tasks", "diverged"],
)
def test_the_probability_of_improvement(ours, theirs, chance):
    assert probability_of_improvement(ours, theirs).estimate == pytest.approx(chance)
    assert probability_of_improvement(theirs, ours).estimate == pytest.approx(1 - chance)


def test_the_seeds_of_both_runs_are_redrawn():
    assert probability_of_improvement([[0, 2]], [[1]]) == (0.5, 0, 1)
    assert probability_of_improvement([[1]], [[0, 2]]) == (0.5, 0, 1)
    assert probability_of_improvement([[4, 5, 6]] * 7, [[1, 2, 3]] * 7) == (1, 1, 1)


def test_the_profile_counts_scores_that_are_strictly_above():
    profile = performance_profile([[DIVERGED, 1], [1, 1, 2, 2]])
    assert profile.thresholds.tolist() == [DIVERGED, 1, 2]
    assert profile.fractions.tolist() == [0.75, 0.25, 0]
    assert (profile.low.tolist(), profile.high.tolist()) == ([0.5, 0, 0], [1, 0.5, 0])
    assert performance_profile([[0, 1, 2]], [-1, 0.5, 9]).fractions == pytest.approx([1, 2 / 3, 0])


def test_the_interval_is_scipys_where_no_seed_diverged():
    scores = np.random.default_rng(0).normal([[0], [1], [3]], size=(3, 10))

    def trimmed(*tasks, axis):
        return stats.trim_mean(np.concatenate(tasks, axis), 0.25, axis)

    theirs = stats.bootstrap(scores, trimmed, method="percentile", rng=0).confidence_interval
    assert interquartile_mean(scores, resamples=9999)[1:] == pytest.approx(theirs, abs=0.03)


def test_they_repeat_and_are_quick():
    ours, theirs = np.random.default_rng(0).random((2, 26, 30))

    def all_three(ours):
        chance = probability_of_improvement(ours, theirs)
        return interquartile_mean(ours), chance, np.array(performance_profile(ours)).tolist()

    started = time.thread_time()
    first = all_three(ours)
    assert time.thread_time() - started < 1
    assert all_three(ours[:, ::-1]) == first
    assert interquartile_mean(ours, seed=1).low != first[0].low


@pytest.mark.parametrize("scores", [[], [[]], [1, 2], [[np.nan]], [[np.inf]], [[1], [2]]])
def test_scores_that_cannot_be_compared_are_refused(scores):
    with pytest.raises(ValueError, match="score"):
        probability_of_improvement(scores, [[1]])


def test_the_figures_draw_diverged_runs_and_keep_names_as_text(opened):
    runs = {HOSTILE: [[0, 1, 2, 3]], "shaky": [[DIVERGED, 1, 2, 5]], "lost": [[DIVERGED] * 4]}
    means = {name: interquartile_mean(scores) for name, scores in runs.items()}
    chances = {HOSTILE: {"lost": probability_of_improvement(runs[HOSTILE], runs["lost"])}}
    figures = (
        iqm_intervals(means, dict(zip(runs, (1_200_000, 5, 0), strict=True))),
        improvement_intervals(chances),
        profile_curves({name: performance_profile(scores) for name, scores in runs.items()}),
    )
    html = plots(*figures)
    assert "Infinity" not in html
    Path("page.html").write_text(document("runs", html, {}), encoding="utf-8")
    page = opened(Path("page.html"))
    assert page.locator("img").count() == 0
    assert page.get_by_text(HOSTILE).count() == 3
    assert page.locator(".textpoint").all_text_contents() == ["−∞: seeds diverged"] * 2
    costs = page.locator(".annotation-text").all_text_contents()
    assert costs == ["tuning steps", "1,200,000", "5", "0"]
    shaky = figures[2]["data"][4]
    assert shaky["x"] == pytest.approx([-0.3, 1, 1, 2, 2, 5, 5, 5.3])
    assert shaky["y"] == [0.75, 0.75, 0.5, 0.5, 0.25, 0.25, 0, 0]


def test_there_is_no_figure_of_nothing():
    assert [iqm_intervals({}, {}), improvement_intervals({"a": {}}), profile_curves({})] == [
        None
    ] * 3
