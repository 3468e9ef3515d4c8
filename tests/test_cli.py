import json
import os
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from typer.testing import CliRunner

import jaxtune as jt
from jaxtune.cli import app
from jaxtune.config.source import Source
from tests.engine.support import tiny
from tests.store.archives import unpack
from tests.support import ROOT, counting_compiles


@pytest.fixture
def experiment():
    Path("small.json").write_text(json.dumps(tiny()))
    return "small.json"


@pytest.mark.parametrize(
    ("arguments", "status"),
    [(["--help"], 0), (["sweep", "bad.yaml"], 2), (["report", "run"], 0)],
    ids=["help", "refusal", "report"],
)
def test_what_trains_nothing_does_not_wait_for_jax(arguments, status):
    Path("bad.yaml").write_text("env: CartPole-v1\ntotal_stpes: 100\n")
    unpack("format-1/run")
    command = [sys.executable, "-X", "importtime", "-m", "jaxtune", *arguments]
    run = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert run.returncode == status
    imported = set(re.findall(r"\| +(\w+)$", run.stderr, re.MULTILINE))
    assert "typer" in imported
    assert "jax" not in imported


def test_a_sweep_prints_results_to_stdout_and_plain_progress_to_stderr(experiment):
    run = CliRunner().invoke(app, ["sweep", experiment, "seed=3"])
    assert run.exit_code == 0, run.stderr
    (folder,) = Path("runs").glob("small-*")
    best = json.loads((folder / "summary.json").read_text())["best"]
    assert f"Best: trial {best['trial']}," in run.stdout
    times = "Time: compiling .* environment about .* learning .* evaluating .* saving "
    assert re.search(times, run.stdout)
    assert "seed: 3" in (folder / "config.yaml").read_text()
    assert run.stderr.startswith("small: 4 members on 2 × ")
    members = jt.load(folder).members
    leader = members["trial"][members["score"].idxmax()]  # by the last score, and not by the curve
    assert f"steps/s; leading: trial {leader} (" in run.stderr
    assert "\x1b" not in run.stderr + run.stdout


def test_quiet_shows_no_progress_and_no_score_is_status_1(experiment):
    run = CliRunner().invoke(app, ["sweep", experiment, "hparams.learning_rate=1e30", "--quiet"])
    assert (run.exit_code, run.stderr) == (1, "")
    assert "4 members diverged" in run.stdout
    assert "No trial gave a score" in run.stdout


def test_a_dry_run_needs_no_file_and_trains_and_writes_nothing():
    arguments = ["env=CartPole-v1", "total_steps=4096", "seeds=3", "hparams.n_envs={grid: [1, 2]}"]
    with counting_compiles() as compiled:
        run = CliRunner().invoke(app, ["sweep", *arguments, "--dry-run", "--out", "here"])
    assert run.exit_code == 0
    assert "2 trials × 3 seeds = 6 members, 24,576 steps in all" in run.stdout
    assert "Programs: 2 to compile" in run.stdout
    assert "Memory:   about" in run.stdout
    assert "jit(train)" not in compiled
    assert not list(Path().iterdir())


def test_a_missing_file_is_bad_input():
    run = CliRunner().invoke(app, ["sweep", "no.yaml"])
    assert run.exit_code == 2
    assert run.stderr.startswith("error: no.yaml: cannot be read")


@pytest.mark.parametrize(("folder", "status"), [("run", 0), ("nowhere", 2)])
def test_a_closed_stdout_and_stderr_do_not_change_a_commands_status(folder, status):
    unpack("format-1/run")
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "jaxtune", "lineage", folder]
    assert subprocess.run(command, stdout=writer, stderr=writer, timeout=200).returncode == status
    os.close(writer)


def test_the_schema_takes_every_experiment_and_catches_slips():
    checker = jsonschema.Draft7Validator(json.loads(CliRunner().invoke(app, ["schema"]).stdout))
    checker.check_schema(checker.schema)
    written = [*ROOT.glob("experiments/*.yaml"), *unpack("format-1/run").glob("*.yaml")]
    for path in written:
        checker.validate(json.loads(json.dumps(Source(path).data)))
    good = {"env": "CartPole-v1", "total_steps": "100_000"}
    checker.validate(good | {"algo": "mine.py:Learner", "hparams": {"lr": 1}})
    for slip in (
        {"hparams": {"lr": 1}},
        {"hparams": {"gamma": {"low": 0, "high": 1.2}}},
        {"eval": {"aggregate": "mode"}},
        {"scheduler": {"type": "halving", "interval": 9}},
        {"trials": "many"},
    ):
        assert not checker.is_valid(good | slip)


def test_the_module_runs_and_prints_where_stdout_is_ascii():
    Path("x.json").write_text(json.dumps(tiny(name="café")))
    command = [sys.executable, "-m", "jaxtune.sweep", "x.json", "--dry-run"]
    env = os.environ | {"PYTHONIOENCODING": "ascii"}
    run = subprocess.run(command, env=env, capture_output=True, text=True, timeout=200)
    assert (run.returncode, run.stdout[:5]) == (0, "caf?:"), run.stderr
