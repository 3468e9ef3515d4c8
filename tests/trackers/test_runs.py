"""What a run folder gives a tracker."""

import numpy as np
import pandas as pd
import pytest

import jaxtune as jt
from jaxtune.trackers.runs import parent_run, trial_runs
from tests.scripted import by_rate, scripted_run
from tests.support import PROBES


def runs_of(result, rows=None):
    status = "finished" if rows is None else "running"
    return list(trial_runs(result, status, len(result.metrics) if rows is None else rows))


def curve(run, name):
    return {point.step: point.values[name] for point in run.points if name in point.values}


def test_the_mean_of_the_seeds_ends_where_one_of_them_diverges():
    def score(config, step, trial, seed):
        return np.nan if (trial, seed) == (1, 0) and step > 64 else step + 10 * seed

    whole, broken, *_ = runs_of(scripted_run(score, seeds=2))
    assert curve(whole, "score") == {step: step + 5 for step in range(32, 161, 32)}
    assert curve(broken, "score") == {32: 37, 64: 69}
    assert curve(broken, "seed-1/score") == {step: step + 10 for step in range(32, 161, 32)}


def test_more_rows_only_add_points():
    tasks = [{"env": f"{PROBES}:Drift", "name": name} for name in "ab"]
    result = scripted_run(env=None, tasks=tasks, seeds=2, trials=2)
    whole = runs_of(result)
    assert {"a/score", "b/seed-1/loss"} <= {key for x in whole[0].points for key in x.values}
    for rows in range(len(result.metrics)):
        for run in runs_of(result, rows):
            assert run.points == whole[run.trial].points[: len(run.points)]
            assert (run.config, run.summary) == (whole[run.trial].config, {})
    assert "tasks/b/best_agent/score" in parent_run(result, "finished").summary


def test_under_pbt_the_config_is_the_first_and_the_changes_are_a_curve():
    result = scripted_run(scheduler={"type": "pbt", "interval": 32})
    clone = result.lineage["trial"].iloc[0]
    rates = result.metrics.query("trial == @clone").set_index("step")["learning_rate"]
    run = runs_of(result)[clone]
    assert rates.nunique() > 1
    assert curve(run, "hparams/learning_rate") == rates.to_dict()
    assert run.config["learning_rate"] == rates.iloc[0]


def test_a_schedule_is_given_whole_and_a_trial_that_diverged_at_once_has_a_run():
    schedule = jt.Schedule({0: 0.1, 64: 0.2})
    listed = [{"learning_rate": 5.0}]
    lost, run, *_ = runs_of(scripted_run(by_rate, hparams={"ent_coef": schedule}, include=listed))
    assert (lost.status, lost.points, lost.config["learning_rate"]) == ("failed", [], 5.0)
    assert run.config["ent_coef"] == {"schedule": {"0": 0.1, "64": 0.2}}
    assert curve(run, "hparams/ent_coef")[160] == pytest.approx(0.2)
    assert not curve(run, "hparams/learning_rate")


def test_a_member_that_is_replaced_before_its_first_score_keeps_the_values_that_it_began_with():
    def score(config, *rest):
        return np.nan if config["learning_rate"] == 0.009 else by_rate(config, *rest)

    keys = {"include": [{"learning_rate": 0.009}], "scheduler": {"type": "pbt", "interval": 48}}
    revived, *_ = runs_of(scripted_run(score, **keys))
    assert revived.points
    assert revived.config["learning_rate"] == 0.009


def test_the_score_that_replaces_a_twins_at_the_same_step_is_a_point_too():
    result = scripted_run(lambda *_: 1000.0, seeds=2, trials=1)
    result.summary["twin_rows"] = len(result.metrics)
    anew = result.metrics.tail(2).assign(score=3.0)
    result.metrics = pd.concat([result.metrics, anew], ignore_index=True)
    (run,) = runs_of(result)
    assert (curve(run, "score")[128], curve(run, "score")[160]) == (1000, 3)
