"""Runs that a release left interrupted, beside the same runs as that release went on to finish."""

import json

import numpy as np
import pandas as pd
import pytest

import jaxtune as jt
from jaxtune.report.page import page
from tests.store.archives import unpack

OF_0_1_0 = ["battle", "gp", "gymnasium-lstm", "halving", "pb2", "tpe", "validating"]
OF_0_2_0 = ["dqn-auto", "own-clones", "own-warm", "pettingzoo-budget", "ppo-sde", "sac-mfpbt"]
OF_0_2_0 += ["race", "race-gymnasium", "race-pbt"]  # interrupted in validation's second round
RUNS = [f"format-1/{name}" for name in OF_0_1_0] + [f"release-0.2.0/{name}" for name in OF_0_2_0]
OF_0_3_0 = ["function", "opponent", "pbt-own-loss", "tasks-extended", "twin-constraint"]
RUNS += [f"release-0.3.0/{name}" for name in OF_0_3_0]
TABLES = ("members", "metrics", "lineage", "validation")

pytestmark = pytest.mark.filterwarnings("ignore:search.warm_start")


def recorded_action(run, stage):
    """What the release's own policy gave for the observation in `action_of`."""
    release, name = run.split("/")
    file = "race-actions.json" if name.startswith("race") else "actions.json"
    return json.loads(unpack(f"{release}/{file}").read_text())[name][stage]


def action_of(run, policy):
    masks = None
    if run.startswith("format-1"):
        obs = np.ones((13, 13, 5)) if run.endswith("battle") else [1, 0, 0]
    else:
        obs = np.linspace(0.2, 0.8, policy.observation_space.shape[0])
        if isinstance(policy.action_space, jt.Discrete):
            masks = np.ones(policy.action_space.n)
    return policy.predict(obs, deterministic=True, action_masks=masks)[0].tolist()


def assert_close(found, wanted):
    pd.testing.assert_frame_equal(found, wanted, rtol=2e-3, atol=1e-4)


def stages():
    """Both of each run. They differ little, so the default suite opens only one."""
    interrupted = ("battle", "tpe", "validating", "own-clones", "pettingzoo-budget", "race-pbt")
    for run in RUNS:
        by_default = "interrupted" if run.split("/")[1] in interrupted else "finished"
        for stage in ("interrupted", "finished"):
            yield pytest.param(run, stage, marks=() if stage == by_default else pytest.mark.release)


@pytest.mark.parametrize(("run", "stage"), [*stages()])
def test_a_run_opens_whole(run, stage):
    result = jt.load(unpack(f"{run}/{stage}"))
    assert result.summary["status"] == stage
    assert all(isinstance(getattr(result, table), pd.DataFrame) for table in (*TABLES, "trials"))
    if not run.endswith("function"):  # which keeps no agents
        action = action_of(run, result.policy(task=1 if "tasks" in run else None))
        assert action == pytest.approx(recorded_action(run, stage), abs=1e-6)
    assert "Learning curves" in page(result)


def test_a_run_with_each_network_and_many_agents_opens_whole():
    result = jt.load(unpack("format-1/many"))
    policies = [result.policy(trial, agent=1) for trial in range(3)]
    actions = [policy.predict(np.ones((3, 3, 1)), deterministic=True)[0] for policy in policies]
    expected = json.loads(unpack("format-1/many-actions.json").read_text())
    assert np.ravel(actions).tolist() == pytest.approx(expected, abs=1e-6)
    assert result.members["network"].tolist() == ["mlp", "cnn", "lstm"]
    assert "Learning curves" in page(result)


def test_a_winner_is_still_compared_with_its_baseline():
    result = jt.load(unpack("release-0.2.0/baseline"))
    assert result.summary["validation"]["baseline"] == 0
    assert "the baseline (trial 0, with the default values)" in page(result)


@pytest.mark.release
@pytest.mark.parametrize("run", RUNS)
def test_a_finished_run_is_left_as_it_is(run):
    folder = unpack(f"{run}/finished")
    tables = {path: path.read_bytes() for path in folder.glob("*.csv")}
    jt.tune(folder, run={"report": False}, quiet=True)
    assert tables == {path: path.read_bytes() for path in tables}


def resumed_and_expected(run, **settings):
    resumed = jt.tune(unpack(f"{run}/interrupted"), run={"report": False} | settings, quiet=True)
    assert resumed.summary["status"] == "finished"
    return resumed, jt.load(unpack(f"{run}/finished"))


@pytest.mark.release
@pytest.mark.parametrize(
    ("name", "plan"),
    [*((name, "blocks") for name in OF_0_1_0), ("pb2", "vmap"), ("gymnasium-lstm", "vmap")],
)
def test_a_run_of_0_1_0_ends_as_it_did(name, plan):
    resumed, expected = resumed_and_expected(f"format-1/{name}", plan=plan)
    assert resumed.members["steps"].equals(expected.members["steps"])
    # The last wave is still to be drawn, and another Optuna or SciPy may draw it differently.
    drawn = 8 if name in ("tpe", "gp") else len(expected.members)
    for table in TABLES:
        found, wanted = getattr(resumed, table), getattr(expected, table)
        assert len(found) == len(wanted)
        if len(wanted):
            assert_close(found[found["trial"] < drawn], wanted[wanted["trial"] < drawn])


@pytest.mark.release
@pytest.mark.parametrize("name", OF_0_2_0)
def test_a_run_of_0_2_0_ends_as_it_did(name):
    resumed, expected = resumed_and_expected(f"release-0.2.0/{name}")
    for table in TABLES:
        found, wanted = getattr(resumed, table), getattr(expected, table)
        if table in ("members", "validation"):  # 0.2.0 did not read curves at shared steps
            found = found.drop(columns="curve_score", errors="ignore")
            wanted = wanted.drop(columns="curve_score", errors="ignore")
        if table == "validation" and len(wanted):  # nor always retrain the best last score
            assert len(found) == len(wanted)
            both = found[["trial", "seed"]].merge(wanted[["trial", "seed"]]).drop_duplicates()
            assert len(both) >= len(wanted) / 2
            found, wanted = both.merge(found), both.merge(wanted)
        assert_close(found, wanted)


@pytest.mark.release
@pytest.mark.parametrize("name", OF_0_3_0)
def test_a_run_of_0_3_0_ends_as_it_did(name):
    resumed, expected = resumed_and_expected(f"release-0.3.0/{name}")
    for table in TABLES:
        assert_close(getattr(resumed, table), getattr(expected, table))
    assert resumed.best.trial == expected.best.trial
