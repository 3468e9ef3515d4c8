"""Tables that people have opened give the same Result, or a message that names the file."""

import json
import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import pandas as pd
import pytest
import yaml

import jaxtune as jt
from tests.support import ROOT, small_pbt

TABLES = {
    "results.csv": "members",
    "metrics.csv": "metrics",
    "lineage.csv": "lineage",
    "validation.csv": "validation",
}
RELEASED = ROOT / "tests" / "store" / "format-1" / "validating" / "finished"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    experiment = small_pbt({"vf_coef": 1e-5}, validate={"top": 2, "seeds": 2})
    return jt.tune(experiment, out=tmp_path_factory.mktemp("tables"), quiet=True)


@pytest.fixture
def run(original):
    return shutil.copytree(original.path, Path("run"))


def edit(path, change):
    header, *rows = path.read_text().splitlines(keepends=True)
    path.write_text("".join(change(header, rows)))


def test_sorted_results_give_the_same_trials_and_the_same_policy(original, run):
    edit(run / "results.csv", lambda header, rows: ["\ufeff", header, *reversed(rows)])
    result = jt.load(run)
    with pytest.warns(jt.JaxtuneWarning, match="results.csv has been saved by another program"):
        pd.testing.assert_frame_equal(result.trials, original.trials)
    assert result.members.equals(original.members)


@pytest.mark.parametrize("name", ["metrics.csv", "lineage.csv"])
def test_a_sorted_history_is_put_back_in_order_of_time(original, run, name):
    edit(run / name, lambda header, rows: [header, *reversed(rows)])
    with pytest.warns(jt.JaxtuneWarning, match=name):
        found = getattr(jt.load(run), TABLES[name])
    wanted = getattr(original, TABLES[name])
    for (_, ours), (_, theirs) in zip(*(x.groupby(["trial", "seed"]) for x in (found, wanted))):  # noqa: B905
        assert ours.reset_index(drop=True).equals(theirs.reset_index(drop=True))


HARMS = {
    "filtered": lambda header, rows: [header, *rows[1:]],
    "cut at a line": lambda header, rows: [header, *rows[:-2]],
    "cut in a line": lambda header, rows: [header, *rows[:-1], rows[-1][:-2]],
    "semicolons": lambda header, rows: [line.replace(",", ";") for line in (header, *rows)],
    "emptied": lambda header, rows: [],
}


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("name", TABLES)
def test_a_table_that_has_lost_something_is_named(run, name, harm):
    edit(run / name, HARMS[harm])
    with pytest.raises(jt.ConfigError, match=f"{name} .* jaxtune sweep run"):
        getattr(jt.load(run), TABLES[name])


@pytest.mark.parametrize("name", ["results.csv", "metrics.csv", "validation.csv"])
def test_so_is_one_of_a_released_folder(name):
    run = shutil.copytree(RELEASED, Path("run"))
    edit(run / name, lambda header, rows: [header, *rows[:-2]])
    with pytest.raises(jt.ConfigError, match=name):
        getattr(jt.load(run), TABLES[name])


@pytest.mark.parametrize("lost", [["best.yaml", "lineage.csv", "config.yaml"], ["summary.json"]])
def test_running_the_sweep_again_writes_what_is_missing_or_damaged(original, run, lost):
    edit(run / "metrics.csv", HARMS["cut at a line"])
    edit(run / "validation.csv", HARMS["semicolons"])
    (run / "results.csv").unlink()
    for name in lost:
        (run / name).write_text("")
    with warnings.catch_warnings(action="error", category=jt.JaxtuneWarning):
        assert jt.tune(run, quiet=True).metrics.equals(original.metrics)
    for name in [*TABLES, "best.yaml", "config.yaml"]:
        assert (run / name).read_bytes() == (original.path / name).read_bytes()


def test_best_yamls_floats_are_floats_to_pyyaml(original):
    read = yaml.safe_load((original.path / "best.yaml").read_text())
    assert read["hparams"]["vf_coef"] == 1e-5
    assert json.dumps(read["hparams"]) == json.dumps(original.best.hparams)


def test_a_closed_stdout_and_stderr_do_not_fail_a_command(run):
    edit(run / "results.csv", lambda header, rows: [header, *reversed(rows)])  # for a warning
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "jaxtune", "report", run]
    assert subprocess.run(command, stdout=writer, stderr=writer, timeout=200).returncode == 0
    os.close(writer)
