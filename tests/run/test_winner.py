"""Whole runs with a learner whose true curves are known."""

import shlex

import numpy as np
import pytest
from typer.testing import CliRunner

import jaxtune as jt
from jaxtune.cli import app
from jaxtune.report.advice import what_to_try
from jaxtune.report.terminal import outcome
from jaxtune.run.launch import Launch
from tests.run.score_probes import COMMON, Pays, PaysInPython, tune, worth
from tests.scripted import ScriptedTrainer, scripted_run


def as_the_learner_would(config, step, trial, seed):
    rng = np.random.default_rng([trial, seed])
    luck, has_collapsed = rng.normal(), rng.random() < config["collapse"]
    return (
        config["end"] * min(step / config["ramp"], 1) * (not has_collapsed) + config["luck"] * luck
    )


def scripted(score=as_the_learner_would, **keys):
    return scripted_run(score, config=COMMON, **keys)


@pytest.mark.parametrize(("mode", "validate"), [("max", "auto"), ("min", "auto"), ("max", None)])
def test_a_slow_starter_that_ends_best_wins(mode, validate):
    sign = 1 if mode == "max" else -1
    configs = [{"end": sign * end, "ramp": 16} for end in range(70, 78)]
    configs.insert(4, {"end": sign * 90, "ramp": 160})
    result = scripted(include=configs, hparams={"luck": 1}, eval={"mode": mode}, validate=validate)
    assert result.best.trial == result.best_agent.trial == result.trials["trial"][0] == 4
    assert result.members["curve_score"].abs().idxmin() == 4


def test_curves_are_compared_on_the_steps_that_the_longest_rollout_allows():
    configs = [{"end": 100, "n_steps": n} for n in (8, 20, 40, 80)]
    result = scripted(include=configs, hparams={"ramp": 160}, eval={"every": 10})
    assert result.members["curve_score"].tolist() == pytest.approx([(50 + 2 * 100) / 3] * 4)


def test_a_run_that_stops_at_a_score_is_won_by_a_trial_that_reached_it():
    configs = [{"end": 79, "ramp": 1}, {"end": 100, "ramp": 160}]
    noisy = {"env": {"id": Pays, "kwargs": {"noise": 16}}, "eval": {"every": 8, "episodes": 4}}
    result = tune(include=configs, stop={"score": 100}, seed=2, **noisy)
    assert result.best.score >= 100
    assert result.trials["trial"][0] == result.best.trial


@pytest.mark.parametrize(
    ("baseline", "verdict"),
    [
        (10, "It is clearly better than the baseline (trial 0), which scores"),
        (90, "It is the baseline (trial 0): the search found nothing better."),
    ],
)
def test_the_winner_is_compared_with_the_baseline(baseline, verdict):
    result = scripted(
        include=[{"end": baseline}], trials=8, hparams={"end": jt.Range(40.0, 60.0), "luck": 1}
    )
    assert verdict in outcome(result)


def test_a_baseline_that_wins_narrowly_is_not_said_to_be_unbeaten():
    result = scripted(
        include=[{"end": 90}], trials=8, hparams={"end": jt.Range(40.0, 60.0), "luck": 1}
    )
    rival = result.summary["validation"]["leaders"][1]
    rival |= {"mean": 85, "low": 70, "high": 100, "scores": [75, 85, 95]}
    assert "the baseline (trial 0), though another trial may be as good" in outcome(result)


def test_an_interval_allows_for_collapses_that_only_tuning_saw():
    hparams = {"end": 500, "ramp": jt.Range(1.0, 2.0), "luck": 1}

    def lucky_in_validation(config, step, trial, seed):
        return as_the_learner_would(config | {"collapse": 0.1 * (seed == 0)}, step, trial, seed)

    lucky = scripted(
        lucky_in_validation, hparams=hparams, search="sobol", validate={"retrainings": 8}
    )
    assert lucky.validation["score"].min() > 400
    assert lucky.members["score"].min() < 100
    assert lucky.best.validation["low"] < 450
    assert lucky.best.validation["high"] < 510


def test_too_few_seeds_give_their_scores_and_a_command_that_gives_an_interval(monkeypatch):
    files = {"env": "tests.run.score_probes:Pays", "algo": "tests.run.score_probes:Scripted"}
    hparams = {"end": jt.Range(40.0, 60.0), "ramp": 160, "luck": 1}
    result = scripted(**files, trials=16, hparams=hparams, validate={"top": 2, "seeds": 2})
    first, second = result.validation.query(f"trial == {result.best.trial}")["score"]
    assert result.best.validation["low"] is None
    assert f"too few seeds for an interval. They scored {first:.4g}, {second:.4g}." in outcome(
        result
    )

    advice = what_to_try(result)
    assert [line[:18] for line in advice] == [
        "The best values of",
        "For an interval, r",
        "The leaders' score",
    ]
    monkeypatch.setattr(
        Launch, "trainer_for", lambda _, spec: ScriptedTrainer(spec, as_the_learner_would)
    )
    for line in advice:
        arguments = shlex.split(line.partition("python -m jaxtune.sweep")[2])
        assert CliRunner().invoke(app, ["sweep", *arguments, "--quiet"]).exit_code == 0
    assert jt.load(result.path).best.validation["low"] is not None


def test_the_best_agent_may_be_a_retraining_and_is_what_everything_loads():
    noisy = {"env": {"id": Pays, "kwargs": {"noise": 10}}, "hparams": {"luck": 10}}
    keys = noisy | {"include": [{}, {"end": 0}], "validate": {"top": 1, "seeds": 15}}
    result = tune(**keys, out="run")
    agent, policy = result.best_agent, result.policy()
    assert (agent.trial, agent.episodes) == (0, 256)
    assert agent.seed in set(result.validation["seed"])
    assert worth(policy) > result.validation["score"].median()
    assert agent.low - 1 < worth(policy) < agent.high + 1
    assert worth(policy) == worth(jt.load("run").policy(agent.trial, agent.seed))
    assert result.evaluate().mean == pytest.approx(worth(policy), abs=4)
    assert f"Best agent: a retraining of trial 0 (seed {agent.seed})" in outcome(result)
    assert worth(tune(**noisy, init_from="run").policy()) == worth(policy)
    assert len(list(result.path.glob("checkpoints/*-*"))) == 1

    again = tune(**keys | {"validate": None}, out="run")
    assert again.best_agent.seed == 0
    assert not list(result.path.glob("checkpoints/*-*"))
    assert worth(tune(**keys, out="run").policy()) == worth(policy), "it is trained again"


@pytest.mark.release
def test_python_environments_play_the_same_episodes_for_a_small_share_of_the_run():
    configs = [{"end": end} for end in (1, 2, 3, 4, 2.5, 1.5)]
    result = tune(env=PaysInPython, include=configs, total_steps=480, eval={"episodes": 8})
    assert result.members["score"].idxmax() != 3
    assert result.best_agent.trial == 3
    evaluating = 8 * len(result.metrics)
    assert result.summary["play_off"]["steps"] <= 0.11 * (result.summary["env_steps"] + evaluating)


def test_a_fault_in_a_callback_costs_no_training():
    with pytest.raises(ZeroDivisionError):
        jt.tune(COMMON, out="run", hparams={"ramp": 160}, callbacks=[lambda rows: 1 / 0])
    assert worth(jt.load("run").policy()) == 50 * 16 / 160
