"""Runs that 0.1.0 left interrupted, beside the same runs as 0.1.0 went on to finish them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxtune as jt
from jaxtune.report.page import page

FORMAT_1 = Path(__file__).parent / "format-1"
ACTIONS = json.loads((FORMAT_1 / "actions.json").read_text())
TABLES = ("members", "metrics", "lineage", "validation")


def copy_of(name, stage):
    return shutil.copytree(FORMAT_1 / name / stage, Path(stage))


@pytest.mark.parametrize("stage", ["interrupted", "finished"])
@pytest.mark.parametrize("name", ACTIONS)
def test_a_released_run_opens_with_its_policy(name, stage):
    result = jt.load(copy_of(name, stage))
    obs = np.ones((13, 13, 5)) if name == "battle" else [1, 0, 0]
    action, _ = result.policy().predict(obs, deterministic=True)
    assert result.summary["status"] == stage
    assert action.tolist() == pytest.approx(ACTIONS[name][stage], abs=1e-6)
    assert "Learning curves" in page(result)


@pytest.mark.parametrize("name", ACTIONS)
def test_a_finished_run_is_left_as_it_is(name):
    resumed = jt.tune(copy_of(name, "finished"), quiet=True)
    for table in (FORMAT_1 / name / "finished").glob("*.csv"):
        assert (resumed.path / table.name).read_bytes() == table.read_bytes()


@pytest.mark.parametrize(
    ("name", "plan"),
    [*((name, "blocks") for name in ACTIONS), ("pb2", "vmap"), ("gymnasium-lstm", "vmap")],
)
def test_an_interrupted_run_ends_as_it_would_have(name, plan):
    resumed = jt.tune(copy_of(name, "interrupted"), run={"plan": plan}, quiet=True)
    expected = jt.load(FORMAT_1 / name / "finished")
    assert resumed.summary["status"] == "finished"
    assert resumed.members["steps"].equals(expected.members["steps"])
    # The last wave is still to be drawn, and another Optuna or SciPy may draw it differently.
    drawn = 8 if name in ("tpe", "gp") else len(expected.members)
    for table in TABLES:
        found, wanted = (getattr(run, table) for run in (resumed, expected))
        assert len(found) == len(wanted)
        if len(wanted):
            found, wanted = (rows[rows["trial"] < drawn] for rows in (found, wanted))
            pd.testing.assert_frame_equal(found, wanted, rtol=2e-3, atol=1e-4)
