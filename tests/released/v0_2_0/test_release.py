"""What 0.2.0 gave for script.py, and the runs that it left interrupted and went on to finish."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import jaxtune as jt
from jaxtune.report.page import page
from jaxtune.store.run_data import pick_member
from tests.released.v0_2_0.make_folders import action_of
from tests.support import ROOT

HERE, RUNS = Path(__file__).parent, ROOT / "tests" / "store" / "release-0.2.0"
ACTIONS = json.loads((RUNS / "actions.json").read_text())
ACTIONS |= json.loads((RUNS / "race-actions.json").read_text())
NEW_NAMES = "DQN Decision MFPBT Replay Round SAC Sampler Scheduler Trial compare"

pytestmark = pytest.mark.filterwarnings("ignore:search.warm_start")


def copy_of(name, stage):
    return shutil.copytree(RUNS / name / stage, Path(stage))


def test_the_program_gives_the_scores_that_it_gave():
    command = [sys.executable, "-m", "tests.released.v0_2_0.script"]
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    run = subprocess.run(command, env=env, capture_output=True, text=True, timeout=280)
    assert run.returncode == 0, run.stderr
    scores, expected = json.loads(run.stdout), json.loads((HERE / "scores.json").read_text())
    # 0.2.0's best agent was the member with the best last score, and not a play-off's winner.
    run = jt.load("own-warm")
    highest = pick_member(run, None, None)
    assert scores["told"] == [run.evaluate(episodes=2).mean]
    scores["told"] = [run.evaluate(*highest, episodes=2).mean]
    assert scores == {name: pytest.approx(x, rel=2e-3, abs=1e-4) for name, x in expected.items()}


def test_it_uses_every_new_name():
    code = (HERE / "script.py").read_text() + (HERE / "own_code.py").read_text()
    assert set(re.findall(r"\bjt\.(\w+)", code)) >= set(NEW_NAMES.split())


@pytest.mark.parametrize("stage", ["interrupted", "finished"])
@pytest.mark.parametrize("name", ACTIONS)
def test_a_run_opens_with_its_policy(name, stage):
    result = jt.load(copy_of(name, stage))
    assert result.summary["status"] == stage
    assert action_of(result) == pytest.approx(ACTIONS[name][stage], abs=1e-6)
    assert "Learning curves" in page(result)


@pytest.mark.parametrize("name", ACTIONS)
def test_a_finished_run_is_left_as_it_is(name):
    resumed = jt.tune(copy_of(name, "finished"), quiet=True)
    for table in (RUNS / name / "finished").glob("*.csv"):
        assert (resumed.path / table.name).read_bytes() == table.read_bytes()


@pytest.mark.parametrize("name", ACTIONS)
def test_an_interrupted_run_ends_as_it_did(name):
    resumed = jt.tune(copy_of(name, "interrupted"), quiet=True)
    expected = jt.load(RUNS / name / "finished")
    assert resumed.summary["status"] == "finished"
    for table in ("members", "metrics", "lineage", "validation"):
        found, wanted = (getattr(run, table) for run in (resumed, expected))
        if table in ("members", "validation"):  # 0.2.0 did not read curves at shared steps
            found, wanted = (
                x.drop(columns="curve_score", errors="ignore") for x in (found, wanted)
            )
        if table == "validation" and len(wanted):  # nor always retrain the best last score
            assert len(found) == len(wanted)
            both = found[["trial", "seed"]].merge(wanted[["trial", "seed"]]).drop_duplicates()
            assert len(both) >= len(wanted) / 2
            found, wanted = both.merge(found), both.merge(wanted)
        pd.testing.assert_frame_equal(found, wanted, rtol=2e-3, atol=1e-4)
