"""A choice that is text is the same text in every table, whatever it looks like."""

import json
import shutil

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import jaxtune as jt
from jaxtune.report.leaderboard import leaderboard
from jaxtune.store.csv_files import csv_text, read_csv
from tests.support import ROOT, study_of

TEXTS = ["NA", "None", "null", "0700", "true", "1e3", "", "nan", "[1]", "'0700", "-1"]
RELEASED = ROOT / "tests" / "store" / "format-1" / "validating" / "finished"


def typed(values):
    return [(type(x), x) if x == x else None for x in values]


@pytest.mark.parametrize(
    "values",
    [
        *([text, text] for text in TEXTS),
        TEXTS,
        ["1", 1, "0.5", 0.5, "true", True, "null", np.nan, ""],
        ["auto", 0.1],
        [True, False],
    ],
)
def test_a_column_reads_back_as_it_was_written(values):
    rows = [{"trial": 0, "x": None if x != x else x} for x in values]
    assert typed(read_csv(csv_text(["trial", "x"], rows).encode())["x"].tolist()) == typed(values)


class Market(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self, ticker="0700", region=None):
        self._reward = float(ticker == "0700")

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), self._reward, True, False, {}


CHOICES = {"ticker": ["0700", "1e3", "true", ""], "region": ["NA", None]}


def experiment(form):
    hparams = {"n_envs": 1, "n_steps": 8, "net_arch": [4]}
    hparams["env"] = {name: form(values) for name, values in CHOICES.items()}
    keys = {"env": Market, "algo": "a2c", "total_steps": 8, "validate": None}
    return keys | {"hparams": hparams, "eval": {"episodes": 1}}


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    seen = []
    out = tmp_path_factory.mktemp("text")
    result = jt.tune(experiment(jt.Grid), out=out, quiet=True, callbacks=[seen.append])
    return result, pd.concat(seen)


def test_every_table_of_a_run_has_the_text(swept):
    result, seen = swept
    for table in (result.members, result.metrics, result.trials, leaderboard(result), seen):
        assert set(table["env.ticker"]) == set(CHOICES["ticker"])
        assert (table["env.region"] == "NA").sum() == len(table) / 2
    params = [trial.params for trial in result.to_optuna().trials]
    assert all({x[f"env.{name}"] for x in params} == {*CHOICES[name]} for name in CHOICES)


def test_a_warm_start_learns_from_the_text(swept):
    search = {"type": "tpe", "warm_start": swept[0].path}
    (run,) = study_of(experiment(jt.Choice) | {"search": search, "trials": 2}).sampler.earlier
    assert all({*run["varied"][f"env.{name}"]} == {*CHOICES[name]} for name in CHOICES)


def test_the_manifest_tells_text_that_has_no_apostrophe(swept):
    run = shutil.copytree(swept[0].path, "run")
    result = jt.load(run)
    (result.path / "results.csv").write_text(
        (result.path / "results.csv").read_text().replace("'", "")
    )
    summary = json.loads((result.path / "summary.json").read_text())
    (result.path / "summary.json").write_text(json.dumps(summary | {"tables": {}}))
    assert jt.load(run).members.equals(swept[0].members)


@pytest.mark.parametrize("is_released", [False, True])
def test_a_table_that_has_only_lost_its_last_line_ending_is_read(swept, is_released):
    original = jt.load(RELEASED) if is_released else swept[0]
    path = jt.load(shutil.copytree(original.path, "run")).path / "results.csv"
    path.write_bytes(path.read_bytes()[:-1])
    assert jt.load("run").members.equals(original.members)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(jt.ConfigError, match="cut short"):
        _ = jt.load("run").members
