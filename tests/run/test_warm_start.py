import math
import shutil

import numpy as np
import pytest

import jaxtune as jt
from jaxtune.search.protocols import Trial
from jaxtune.search.samplers.warm_start import merged, trials_of
from jaxtune.setup.dry_run import describe
from tests.scripted import scripted_run
from tests.support import plan_of, small, spec_of

RATES = {"low": 1e-5, "high": 1e-2, "log": True}


def the_higher_the_better(config, step, trial, seed):
    return round(1e6 * step * config["learning_rate"])


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    out = tmp_path_factory.mktemp("earlier")
    return scripted_run(the_higher_the_better, out, hparams={"learning_rate": RATES}, trials=32)


def first_rates(hparams, search, **keys):
    spec = spec_of(small(hparams, search=search, trials=8, **keys))
    return np.array([config["learning_rate"] for config in spec.draws.configs])


@pytest.mark.parametrize("kind", ["auto", "tpe", "gp"])
def test_the_first_draws_follow_it_though_a_range_has_moved_and_another_is_new(earlier, kind):
    hparams = {"learning_rate": RATES | {"low": 1e-6}, "gamma": {"low": 0.9, "high": 0.99}}
    warm = first_rates(hparams, {"type": kind, "warm_start": earlier})
    assert np.median(warm) > 1e-3 > 3 * np.median(first_rates(hparams, "sobol"))


def test_auto_looks_beside_the_leaders_first(earlier):
    leaders = earlier.trials["learning_rate"].to_numpy()[:2]
    first = first_rates({"learning_rate": RATES}, {"warm_start": earlier})[:2]
    assert (abs(np.log10(first / leaders)) <= 0.05 * 3).all()  # of the range's three decades
    assert (first != leaders).all()


def test_its_scores_stay_out_of_the_ranking_and_a_resume_does_not_need_it(earlier):
    shutil.copytree(earlier.path, "earlier")
    search = {"type": "tpe", "wave": 4, "warm_start": ["earlier"]}
    keys = {"hparams": {"learning_rate": RATES}, "search": search, "trials": 8}
    expected = scripted_run(the_higher_the_better, **keys)
    assert len(expected.trials) == 8
    assert expected.summary["env_steps"] == 8 * 160
    assert expected.best_agent.score == expected.members["score"].max()
    with pytest.raises(ZeroDivisionError):
        scripted_run(the_higher_the_better, "stopped", callbacks=[lambda rows: 1 / 0], **keys)
    shutil.rmtree("earlier")
    resumed = scripted_run(the_higher_the_better, config="stopped")
    assert resumed.summary["status"] == "finished"
    for name in ("results.csv", "metrics.csv", "best.yaml"):
        assert (resumed.path / name).read_text() == (expected.path / name).read_text()


def test_a_run_on_another_budget_counts_by_its_ranks(earlier):
    with pytest.warns(jt.JaxtuneWarning, match="differs from this run in total_steps.*its ranks"):
        rates = first_rates({"learning_rate": RATES}, {"warm_start": earlier}, total_steps=960)
    assert np.median(rates) > 1e-3


@pytest.mark.parametrize(
    "other",
    [{"n_epochs": 3}, {"gamma": {"low": 0.1, "high": 0.2}}, {"gamma": {"grid": [0.5, 0.9]}}],
)
def test_a_run_with_other_fixed_values_counts_by_its_ranks(earlier, other):
    experiment = small({"learning_rate": RATES} | other, search={"warm_start": earlier})
    with pytest.warns(jt.JaxtuneWarning, match=f"in hparams.{min(other)}, so only its ranks"):
        (run,) = spec_of(experiment).sampler.earlier
    assert not run["is_comparable"]


@pytest.mark.parametrize(
    ("hparams", "kind", "message"),
    [
        ({"learning_rate": RATES}, "sobol", "warm_start.*sobol"),
        ({"learning_rate": {"low": 0.5, "high": 0.6}}, "tpe", "no trial .* lies in or near"),
        ({"learning_rate": 0.1, "gamma": {"low": 0, "high": 1}}, "tpe", "varied none of gamma"),
    ],
)
def test_one_that_could_teach_nothing_is_refused(earlier, hparams, kind, message):
    with pytest.raises(jt.ConfigError, match=message):
        first_rates(hparams, {"type": kind, "warm_start": earlier})


def test_trials_near_the_space_are_moved_into_it_and_far_ones_left_out():
    run = {"varied": {"x": [0.5, 1.2, 2.0, 0.1], "n": [8, 30, 8, 999]}, "fixed": {"y": 0.3}}
    run |= {"scores": [4.0, None, 2.0, 1.0], "ranks": [0, 3, 1, 2], "is_comparable": True}
    forms = {"x": jt.Range(0.0, 1.0), "y": jt.Range(0.0, 1.0), "n": jt.Choice([8, 32])}
    first, second = trials_of(run, forms)
    assert first == Trial({"x": 0.5, "y": 0.3, "n": 8}, 4.0, 0)
    assert (second.hparams, second.rank) == ({"x": 1.0, "y": 0.3, "n": 32}, 3)
    assert math.isnan(second.score)


def test_comparable_runs_are_ranked_by_score_and_others_by_their_places():
    def run(name, *scores):
        return [Trial({"is": f"{name}{nth}"}, score, nth) for nth, score in enumerate(scores)]

    history = merged([run("alike", 5, 1)], [run("other", math.nan, math.nan)], run("own", 9, 3))
    order = [trial.hparams["is"] for trial in sorted(history, key=lambda trial: trial.rank)]
    assert order == ["own0", "other0", "alike0", "own1", "other1", "alike1"]


def test_an_included_trial_with_settings_of_its_own_teaches_nothing():
    include = [{"learning_rate": 1e-3, "gamma": 0.5}, {"learning_rate": 2e-3}]
    earlier = scripted_run(include=include, hparams={"learning_rate": RATES})
    search = {"type": "tpe", "warm_start": str(earlier.path)}
    experiment = small({"learning_rate": RATES}, search=search, trials=8)
    assert "Earlier:  the scores of 5 trials of " in describe(plan_of(experiment), [])
