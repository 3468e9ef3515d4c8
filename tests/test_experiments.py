"""Every file in experiments/ runs, on a small budget."""

import json
import runpy
from pathlib import Path

import pytest

import jaxtune as jt
from jaxtune.config.source import Source
from tests.support import ROOT, small

FILES = sorted(ROOT.glob("experiments/*.yaml"))


@pytest.mark.filterwarnings(
    "ignore:a member ends at a whole", "ignore:evaluation episodes were cut"
)
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_it_runs(path):
    written = Source(path).data
    keys = {"total_steps": 1, "seeds": 1, "eval": {"episodes": 1, "max_steps": 5}, "validate": None}
    keys["trials"] = (written.get("trials") or written.get("budget")) and 2
    keys["run"] = {"devices": 1}
    if "search" in written:
        keys["search"] = {"type": written["search"], "wave": 1}
    if "scheduler" in written:
        rollout = written.get("hparams", {"n_envs": 1})["n_envs"] * 8
        keys |= {
            "scheduler": {**written["scheduler"], "interval": rollout},
            "total_steps": 2 * rollout,
        }
    if written.get("algo") in ("dqn", "sac"):
        keys["hparams"] = {"learning_starts": 0, "batch_size": 2, "net_arch": []}
    elif "scheduler" in written or path.stem.startswith("battle"):
        keys["hparams"] = {"n_steps": 8}
    result = jt.tune(path, quiet=True, **keys)
    assert (result.summary["status"], result.summary["programs"]) == ("finished", 1)
    assert result.best is not None


def test_the_tracker_gets_each_score_and_stops_the_run():
    example = runpy.run_path(ROOT / "experiments" / "tracker.py")
    result = example["tune_and_track"](small(), example["Tracker"]("log"), good_enough=-1e9)
    logged = [json.loads(line) for line in Path("log").read_text().splitlines()]
    assert logged == [
        {"step": 32, f"trial {n}/score": s} for n, s in enumerate(result.members["score"])
    ]


def test_the_index_lists_every_file():
    index = (ROOT / "experiments" / "README.md").read_text()
    for path in [*FILES, *ROOT.glob("experiments/*.py")]:
        assert f"`{path.name}`" in index
