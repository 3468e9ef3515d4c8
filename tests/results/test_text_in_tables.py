"""A choice that is text is the same text in every table, whatever it looks like."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxtune as jt
from jaxtune.report.leaderboard import leaderboard
from jaxtune.store.csv_files import csv_text, fingerprint, read_csv
from tests.probes import Constant
from tests.scripted import scripted_run
from tests.support import small, spec_of

TEXTS = ["NA", "None", "null", "0700", "true", "1e3", "", "nan", "[1]", "'0700", "-1"]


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


class Market(Constant):
    def __init__(self, ticker="0700", region=None):
        super().__init__()


CHOICES = {"ticker": ["0700", "1e3", "true", ""], "region": ["NA", None]}


def keys_for(form):
    choices = {name: form(values) for name, values in CHOICES.items()}
    return {"env": Market, "hparams": {"learning_rate": 0.001, "env": choices}}


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    seen, out = [], tmp_path_factory.mktemp("text")
    result = scripted_run(out=out, callbacks=[seen.append], trials=None, **keys_for(jt.Grid))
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
    (run,) = spec_of(small(search=search, trials=2, **keys_for(jt.Choice))).sampler.earlier
    assert all({*run["varied"][f"env.{name}"]} == {*CHOICES[name]} for name in CHOICES)


def test_the_manifest_tells_text_that_has_no_apostrophe(swept):
    run = shutil.copytree(swept[0].path, Path("run"))
    summary = json.loads((run / "summary.json").read_text())
    for name in ("results.csv", "metrics.csv"):
        (run / name).write_text((run / name).read_text().replace("'", ""))
        summary["tables"][name] = fingerprint((run / name).read_bytes())
    (run / "summary.json").write_text(json.dumps(summary))
    assert jt.load(run).members.equals(swept[0].members)
    assert jt.load(run).metrics.equals(swept[0].metrics)
