"""Killing a run, and telling whether its resume lost anything."""

import json
import subprocess
import sys
from pathlib import Path

from tests.support import flat

ALWAYS = {"devices": 2, "report": False, "checkpoint_every": "0.0001s"}


def assert_same_tables(result, expected):
    assert result.summary["status"] == "finished"
    for path in [*expected.path.glob("*.csv"), expected.path / "best.yaml"]:
        assert (result.path / path.name).read_text() == path.read_text()


def assert_same_results(result, expected):
    assert_same_tables(result, expected)
    assert (flat(result.policy()._agent) == flat(expected.policy()._agent)).all()


def doomed(experiment, point, count, signal_name):
    Path("sweep.json").write_text(json.dumps(experiment))
    script = [sys.executable, Path(__file__).with_name("doomed.py"), point, str(count), signal_name]
    command = [*script, "sweep.json", "--out", "my run"]
    return subprocess.run(command, capture_output=True, text=True, timeout=200)
