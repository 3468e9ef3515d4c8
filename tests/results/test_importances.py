"""What matters, on runs and on samples whose truth is known."""

import time

import numpy as np
import pytest

import jaxtune as jt
from jaxtune.report.importances import importances
from jaxtune.report.main_effects import (
    crossed_effects,
    curve_terms,
    main_effects,
    mid_ranks,
    option_terms,
)
from jaxtune.report.terminal import outcome
from tests.scripted import by_rate, scripted_run
from tests.support import small_pbt

IDLE = {"gamma": jt.Range(0.9, 1), "ent_coef": jt.Range(1e-4, 0.1, log=True)}
ONE_EVALUATION = {"total_steps": 16, "eval": {"every": 16}}


def noise(config, step, trial, seed):
    return np.random.default_rng([step, trial, seed]).normal()


def those_that_matter(result):
    return result.importances.query("matters")["hyperparameter"].tolist()


def why_none_is_ranked(result):
    with pytest.warns(jt.JaxtuneWarning, match="What matters cannot be told") as told:
        table = result.importances
    assert table.empty
    assert [*table] == ["hyperparameter", "importance", "low", "high", "matters"]
    assert not result.plot.importances().data[0].y
    why = str(told.pop(jt.JaxtuneWarning).message)
    assert why in outcome(result)
    return why


def test_a_peak_on_a_log_scale_is_found_and_shown_everywhere(opened):
    result = scripted_run(hparams=IDLE, trials=48, run={"report": True}, **ONE_EVALUATION)
    first, *others = result.importances.itertuples()
    assert (first.hyperparameter, first.matters) == ("learning_rate", True)
    assert 0.75 < first.low < first.importance < first.high <= 1
    assert [(row.matters, row.high < 0.1) for row in others] == [(False, True)] * 2
    cells = ["learning_rate", *(f"{x:.0%}" for x in (first.importance, first.low, first.high))]
    assert [*cells, "yes"] in [line.split() for line in outcome(result).splitlines()]
    row = opened(result.path / "report.html").locator(".pair tbody tr").first
    assert row.locator("td").all_inner_texts() == [*cells, "yes"]
    bar = result.plot.importances().data[0]
    assert bar.x[0] + bar.error_x.array[0] == pytest.approx(first.high)


def test_options_and_null_are_judged_without_an_order():
    def score(config, *who):
        return (
            3 * (config["activation_fn"] == "relu")
            + 2 * (config["target_kl"] is None)
            + noise(0, *who)
        )

    hparams = {"activation_fn": jt.Choice(["elu", "relu", "tanh"])}
    hparams |= {"target_kl": jt.Choice([0.01, None, 0.1])}
    result = scripted_run(score, hparams=hparams, trials=64, **ONE_EVALUATION)
    assert those_that_matter(result) == ["activation_fn", "target_kl"]


@pytest.mark.parametrize("mode", ["max", "min"])
def test_diverging_counts_against_a_value(mode):
    def score(config, *who):
        return np.nan if config["gamma"] > 0.96 else noise(config, *who)

    keys = {"total_steps": 16, "eval": {"every": 16, "mode": mode}}
    assert those_that_matter(scripted_run(score, hparams=IDLE, trials=48, **keys)) == ["gamma"]


def test_under_halving_neither_stopping_early_nor_a_schedule_passes_for_an_effect():
    def falling(config, step, trial, seed):
        """Those that are stopped early keep the highest scores."""
        return by_rate(config, step, trial, seed) - step

    hparams = IDLE | {"vf_coef": jt.Schedule({0: 1, 64: 0.5, 128: 0.1})}
    result = scripted_run(falling, hparams=hparams, trials=48, scheduler=jt.Halving(min_steps=32))
    assert result.members["vf_coef"].nunique() > 1
    assert those_that_matter(result) == ["learning_rate"]
    assert result.importances["importance"][0] > 0.8
    assert "vf_coef" not in {*result.importances["hyperparameter"]}


def test_draws_that_are_crossed_with_a_grid():
    def score(config, *who):
        return by_rate(config, *who) + 5 * config["vf_coef"]

    hparams = IDLE | {"vf_coef": jt.Grid([0.1, 1]), "gae_lambda": jt.Grid([0.5, 1])}
    result = scripted_run(score, hparams=hparams, trials=96, **ONE_EVALUATION)
    assert those_that_matter(result) == ["learning_rate", "vf_coef"]


@pytest.mark.parametrize(("grid", "early"), [([0.5], 64), ([0.5, 1], 128)])
def test_an_adaptive_search_is_judged_on_its_early_draws(grid, early):
    keys = {"trials": early + 8, "search": {"type": "tpe", "wave": [early, 8]}}
    result = scripted_run(hparams=IDLE | {"vf_coef": jt.Grid(grid)}, **keys, **ONE_EVALUATION)
    assert f"the first {early} trials" in importances(result).caption
    assert those_that_matter(result) == ["learning_rate"]


@pytest.mark.parametrize(
    ("score", "keys", "why"),
    [
        (by_rate, {"trials": 7}, "it takes at least 8 trials, and there are 7"),
        (noise, {"trials": 64, "hparams": IDLE}, "in 64 trials, no hyperparameter's effect"),
        (lambda *_: 500, {"trials": 16}, "16 trials all tie"),
        (by_rate, small_pbt(trials=8), "members copied each other"),
    ],
    ids=["few", "noise", "ties", "pbt"],
)
def test_a_run_that_cannot_tell_says_why_and_ranks_nothing(score, keys, why):
    assert why in why_none_is_ranked(scripted_run(score, **keys))


def test_pbt_is_judged_as_a_sweep_until_a_member_is_copied():
    result = scripted_run(callbacks=[lambda rows: True], **small_pbt(trials=24))
    assert result.lineage.empty
    assert those_that_matter(result) == ["learning_rate"]


def test_a_thousand_trials_take_no_time_to_speak_of():
    result = scripted_run(hparams=IDLE, trials=1000, **ONE_EVALUATION)
    assert len(result.trials) == 1000
    started = time.process_time()
    assert those_that_matter(result) == ["learning_rate"]
    assert time.process_time() - started < 2


def effects_in_a_sample(truth, trials, rng):
    """Of three numbers and one of three options, which are the columns of `truth`'s argument."""
    x = np.column_stack([rng.random((trials, 3)), rng.integers(3, size=trials)])
    ranks = mid_ranks(truth(x, rng.normal(size=trials)))
    terms = {f"x{n}": curve_terms(x[:, n]) for n in range(3)} | {"x3": option_terms(x[:, 3])}
    return [*main_effects(ranks, terms, chance=0.05).values()]


@pytest.mark.parametrize("trials", [8, 40])
@pytest.mark.parametrize("truth", [lambda x, e: e, lambda x, e: e > 1], ids=["distinct", "tied"])
def test_noise_is_said_to_matter_in_one_run_of_twenty(truth, trials):
    rng = np.random.default_rng(0)
    runs = [effects_in_a_sample(truth, trials, rng) for _ in range(300)]
    assert np.mean([any(effect.matters for effect in run) for run in runs]) < 0.08


@pytest.mark.parametrize(
    "truth",
    [
        lambda x, e: -abs(x[:, 0] - 0.6) + 0.08 * e,
        lambda x, e: x[:, 0] + 0.7 * x[:, 1] + 0.02 * e,
        lambda x, e: x[:, 0] + 0.4 * (x[:, 3] == 1) + 0.2 * e,
    ],
    ids=["a peak", "two trends and little noise", "a trend and an option"],
)
def test_intervals_hold_the_true_share_about_as_often_as_they_say(truth):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.random((200_000, 3)), rng.integers(3, size=200_000)])
    ranks = mid_ranks(truth(x, rng.normal(size=len(x))))
    bins = [np.unique((column * 50).astype(int), return_inverse=True)[1] for column in x.T]
    means = [(np.bincount(of, ranks) / np.bincount(of))[of] for of in bins]
    true = np.round([mean.var() / ranks.var() for mean in means], 2)
    runs = [effects_in_a_sample(truth, 100, rng) for _ in range(200)]
    _, low, high = np.transpose([[effect.share for effect in run] for run in runs], (2, 0, 1))
    assert ((low <= true) & (true <= high)).mean(axis=0).min() > 0.89
    assert (high - low).mean(axis=0).max() < 0.35


def test_a_draw_counts_once_however_large_its_grid():
    """Each draw has luck of its own, which all its trials share."""
    rng, draw, told = np.random.default_rng(0), np.repeat(np.arange(10), 6), []
    grid = {"grid": option_terms(np.tile(np.arange(6), 10))}
    for _ in range(200):
        ranks = mid_ranks(rng.normal(size=10)[draw] + 0.1 * rng.normal(size=60))
        effects = crossed_effects(ranks, draw, {"x": curve_terms(rng.random(10))}, grid, 0.05)
        told.append(any(effect.matters for effect in effects.values()))
    assert np.mean(told) < 0.08


def test_values_that_only_changed_together_are_not_told_apart():
    both = option_terms(np.arange(40) % 2)
    effects = main_effects(mid_ranks(np.arange(40) % 2), {"a": both, "b": both}, 0.05)
    assert [*effects.values()] == [((0, 0, 1), False)] * 2
