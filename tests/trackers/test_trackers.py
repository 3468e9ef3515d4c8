"""`run.tracker`, with the real libraries: W&B offline, and MLflow on a local store."""

import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

import jaxtune as jt
from jaxtune.trackers import process
from tests.scripted import scripted_run
from tests.support import ROOT
from tests.trackers.support import READERS, in_mlflow

each_tracker = pytest.mark.parametrize("tracker", READERS)


@pytest.fixture(scope="module")
def empty_store(tmp_path_factory):
    """MLflow takes seconds to make one."""
    from mlflow import MlflowClient

    path = tmp_path_factory.mktemp("store") / "mlflow.db"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(path.parent)
        MlflowClient(f"sqlite:///{path}").search_experiments()
    return path


@pytest.fixture(autouse=True)
def _local_store(empty_store, _in_a_scratch_folder):
    shutil.copy(empty_store, "mlflow.db")


def assert_has_each_row_once(runs, result, columns=("score", "loss")):
    for trial, rows in result.metrics.groupby("trial"):
        points = runs[f"trial-{trial}"].points
        assert len({point[:2] for point in points}) == len(points)
        for name in columns:
            sent = sorted((step, value) for key, step, value in points if key == name)
            assert sent == list(zip(rows["step"], rows[name], strict=True))


@each_tracker
def test_each_trial_is_a_run_and_the_parent_has_the_winner_and_the_report(tracker):
    keys = {"eval": {"record": ["length"]}, "validate": {"top": 2, "seeds": 5}}
    result = scripted_run(out="run", run={"tracker": tracker, "report": True}, **keys)
    runs = READERS[tracker]()
    assert sorted(runs) == ["sweep", "trial-0", "trial-1", "trial-2", "trial-3"]
    assert len({run.group for run in runs.values()}) == 1
    assert {run.status for run in runs.values()} == {"FINISHED"}
    assert_has_each_row_once(runs, result, ["score", "loss", "length"])
    for rank, row in enumerate(result.trials.to_dict("records"), 1):
        run = runs[f"trial-{row['trial']}"]
        assert run.config["learning_rate"] == row["learning_rate"]
        assert (run.config["net_arch"], run.config["n_steps"]) == ([8], 8)
        assert (run.summary["result/rank"], run.summary["result/score"]) == (rank, row["score"])
    parent = runs["sweep"]
    assert parent.summary["best/trial"] == result.best.trial
    assert parent.summary["best/hparams/learning_rate"] == result.best.hparams["learning_rate"]
    for name, value in result.best.validation.items():
        assert parent.summary[f"best/validation/{name}"] == value
    assert {"report.html", "best.yaml", "config.yaml"} <= parent.files


KILLED = """
import os, signal, sys
from jaxtune.run.folder_writer import _Pace
from jaxtune.run.checkpointer import Checkpointer
from tests.scripted import by_rate, scripted_run

def kill(rows):
    if rows["step"].max() == 64:  # from here on, nothing is saved
        Checkpointer.is_due = lambda self: False
    if rows["step"].max() == 128:
        os.kill(os.getpid(), signal.SIGKILL)

Checkpointer.is_due = lambda self: self.wait() or True
_Pace.is_due = lambda self, rows: True
run = {"tracker": sys.argv[1]}
scripted_run(lambda *x: by_rate(*x) + 1000 * (x[1] > 32), "run", callbacks=[kill], run=run)
"""


@each_tracker
def test_after_a_kill_it_goes_on_in_the_same_runs_without_the_rows_that_were_lost(tracker):
    killed = subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path[0] = {str(ROOT)!r}{KILLED}", tracker],
        timeout=120,
    )
    assert killed.returncode == -9
    assert jt.load("run").metrics["score"].max() > 900
    deadline = time.monotonic() + 100  # its sender lives on until it has sent what was saved
    while len([*Path("run/trackers").glob("*/trial-*.json")]) < 4 and time.monotonic() < deadline:
        time.sleep(0.1)
    result = scripted_run(config="run")
    assert result.metrics["score"].max() < 900
    runs = READERS[tracker]()
    assert len(runs) == 5
    assert {run.status for run in runs.values()} == {"FINISHED"}
    assert_has_each_row_once(runs, result)


@each_tracker
def test_a_finished_run_is_sent_once_and_an_extended_one_loses_its_old_winner(tracker):
    scripted_run(out="run", validate={"top": 2, "seeds": 5})
    scripted_run(config="run", run={"tracker": tracker})
    records = {x: x.stat().st_mtime_ns for x in Path("run/trackers").glob("*/*.json")}
    assert READERS[tracker]()["sweep"].summary["best/validation/mean"] is not None
    scripted_run(config="run", run={"tracker": tracker})
    assert records == {x: x.stat().st_mtime_ns for x in records}

    more = {"trials": 6, "total_steps": 192, "validate": None}
    result = scripted_run(config="run", run={"tracker": tracker}, **more)
    runs = READERS[tracker]()
    assert len(runs) == 7
    assert_has_each_row_once(runs, result)
    assert runs["sweep"].summary["best/score"] == result.best.score
    assert runs["sweep"].summary["best/validation/mean"] is None


def test_mlflow_gets_no_row_twice_where_a_kill_has_lost_the_record_of_it():
    task = {"env": f"{ROOT}/tests/probes.py:Drift", "name": "a (b=1)/../"}
    scripted_run(out="run", env=None, tasks=[task], run={"tracker": "mlflow"})
    before = in_mlflow()
    for record in Path("run/trackers").glob("*/trial-*.json"):
        record.unlink()
    scripted_run(config="run")
    assert before["trial-0"].points
    assert in_mlflow() == before


@pytest.fixture
def silent_server(monkeypatch):
    """It takes connections on loopback, and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://me:secret@127.0.0.1:{server.getsockname()[1]}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server


def test_a_tracker_that_hangs_gets_a_warning_and_the_run_ends(silent_server, monkeypatch):
    monkeypatch.setattr(process, "_LONGEST_SILENCE_IN_TRAINING", 0)
    monkeypatch.setattr(process, "_LONGEST_SILENCE_AT_THE_END", 1)
    with pytest.warns(jt.JaxtuneWarning) as warnings:
        result = scripted_run(run={"tracker": "mlflow"})
    during, after = (str(x.message) for x in warnings)
    assert during.startswith("mlflow is behind: it has not answered")
    assert after.endswith("resume it with run.tracker=mlflow.")
    assert result.summary["status"] == "finished"
    assert result.metrics.equals(scripted_run().metrics)


def test_a_tracker_that_was_down_gets_all_from_a_resume(silent_server, monkeypatch):
    silent_server.close()
    with pytest.warns(jt.JaxtuneWarning, match="mlflow .* MlflowException: API request") as told:
        scripted_run(out="run", run={"tracker": "mlflow"})
    assert not any("secret" in str(x.message) for x in told)
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    result = scripted_run(config="run")
    assert_has_each_row_once(in_mlflow(), result)


def test_a_library_that_is_missing_is_refused_before_anything_is_written(monkeypatch):
    Path("wandb").mkdir()  # as W&B leaves behind, and Python takes for a package
    monkeypatch.delitem(sys.modules, "wandb", raising=False)
    scripted_run()
    monkeypatch.setattr(sys, "path", [str(Path.cwd())])
    with pytest.raises(jt.ConfigError, match=r"run.tracker: wandb is not installed.*\[wandb\]"):
        scripted_run(out="run", run={"tracker": "wandb"})
    assert not Path("run").exists()


def test_wandb_can_be_switched_off_and_a_process_that_holds_the_pipe_is_not_waited_for(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    monkeypatch.setattr("jaxtune.run.launch.LONGEST_WAIT", 60)
    close = process.TrackerProcess.close

    def close_as_after_a_fork(tracking):
        with os.fdopen(os.dup(tracking._input.fileno()), "wb"):
            close(tracking)

    monkeypatch.setattr(process.TrackerProcess, "close", close_as_after_a_fork)
    assert scripted_run(run={"tracker": "wandb"}).best  # and there has been no warning
    assert not [*Path().glob("wandb/*run-*")]
