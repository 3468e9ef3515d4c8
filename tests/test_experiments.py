"""The files in experiments/ are valid, and train."""

import json
import runpy
from pathlib import Path

import pytest

import jaxtune as jt
from jaxtune.config.source import Source
from tests.engine.support import tiny
from tests.scripted import scripted_spec
from tests.support import ROOT

FILES = sorted(ROOT.glob("experiments/*.yaml"))
LOOPS = {"n_steps": jt.Range(16, 64, log=True), "n_epochs": jt.Range(1, 4, log=True)}
SHORTER = {
    "ppo_wide_search": LOOPS,
    "ppo_lstm_search": LOOPS | {"lstm_hidden_size": 4},
    "dqn_cartpole": {"learning_starts": 0, "batch_size": 8},
    "sac_pendulum": {"learning_starts": 0, "batch_size": 8},
}
each_file = pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)


@each_file
def test_it_is_a_valid_experiment(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    scripted_spec(Source(path).data)


@pytest.mark.release
@pytest.mark.filterwarnings(
    "ignore:Nothing is feasible",
    "ignore:a member ends at a whole",
    "ignore:evaluation episodes were cut",
)
@pytest.mark.parametrize(
    "path", [x for x in FILES if "train" not in Source(x).data], ids=lambda path: path.stem
)
def test_it_trains_in_one_program_for_each_task(path):
    """With its own environment, learner and space, and a small network, for some short rollouts."""
    written = Source(path).data
    keys = {"total_steps": 512, "seeds": 1, "validate": None}
    keys["run"] = {"devices": 1, "report": False}
    keys["eval"] = {"every": 256, "episodes": 1, "max_steps": 5}
    keys["trials"] = 2 if "trials" in written or "budget" in written else None
    keys["hparams"] = {"net_arch": [8]} | SHORTER.get(path.stem, {"n_steps": 8})
    if written.get("search", "sobol") != "sobol":
        keys["search"] = {"type": written["search"], "wave": 1}
    if "scheduler" in written:
        keys["scheduler"] = {"type": "pbt", "interval": 256}
    if "tasks" in written:
        keys["tasks"] = [task["env"] for task in written["tasks"]]
    if path.stem == "battle_independent":
        keys["env"] = {"id": "Battle", "kwargs": {"map_size": 12}}

    result = jt.tune(path, quiet=True, **keys)
    programs = len(written.get("tasks", [path]))
    assert (result.summary["status"], result.summary["programs"]) == ("finished", programs)
    assert result.members["steps"].max() >= keys["total_steps"]
    winner = result.metrics[result.metrics["trial"] == result.best.trial]
    assert winner.filter(like="loss").abs().sum(axis=None) > 0


@pytest.mark.release
def test_the_training_function_trains_in_one_program():
    keys = {"trials": 2, "validate": None, "hparams": {"TOTAL_TIMESTEPS": 2048}}
    result = jt.tune(ROOT / "experiments" / "plain_ppo.yaml", quiet=True, **keys)
    assert (result.summary["status"], result.summary["programs"]) == ("finished", 1)
    assert result.metrics["entropy"].between(0.1, 0.7).all()


def test_the_tracker_gets_each_score_and_stops_the_run():
    example = runpy.run_path(ROOT / "experiments" / "tracker.py")
    result = example["tune_and_track"](tiny(), example["Tracker"]("log"), good_enough=-1e9)
    logged = [json.loads(line) for line in Path("log").read_text().splitlines()]
    assert logged == [
        {"step": 32, f"trial {n}/score": s} for n, s in enumerate(result.members["score"])
    ]


def test_the_index_lists_every_file():
    index = (ROOT / "experiments" / "README.md").read_text()
    for path in [*FILES, *ROOT.glob("experiments/*.py")]:
        assert f"`{path.name}`" in index
