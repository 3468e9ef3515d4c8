"""Folders that earlier releases wrote. They are never regenerated: a new format adds a fixture."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxtune as jt
from jaxtune.report.page import page
from jaxtune.store.checkpoints import Checkpoints

FORMAT_1 = Path(__file__).parent / "format-1"


@pytest.fixture
def folder():
    return shutil.copytree(FORMAT_1 / "run", Path("run"))


def test_format_1_opens_in_a_new_process_without_the_users_code(folder):
    code = """
import sys, jaxtune as jt
result = jt.load("run")
assert len(result.trials) == 4 and len(result.lineage) and len(result.metrics)
assert "jax" not in sys.modules
print(result.policy().predict([0.5, -1], deterministic=True)[0].tolist())
assert "gymnax" not in sys.modules
"""
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=200)
    assert run.returncode == 0, run.stderr
    assert json.loads(run.stdout) == pytest.approx(
        json.loads((FORMAT_1 / "action.json").read_text()), abs=1e-6
    )


def test_format_1_carries_on_with_another_device_count(folder):
    before = jt.load(folder)
    after = jt.tune(
        folder,
        env=f"{FORMAT_1 / 'drift.py'}:Drift",
        total_steps=192,
        run={"devices": 4},
        quiet=True,
    )
    assert after.metrics.head(len(before.metrics)).equals(before.metrics)
    assert len(after.lineage) > len(before.lineage)
    assert set(after.members["steps"]) == {192}
    adam_steps = Checkpoints(folder).read(2).sections["part0"]["state.agent.optimiser.count"]
    assert adam_steps.tolist() == [192 // 16 * 4] * 4


def test_format_1_holds_a2c_each_network_many_agents_and_halving():
    result = jt.load(shutil.copytree(FORMAT_1 / "many", Path("many")))
    policies = [result.policy(trial, agent=1) for trial in range(3)]
    actions = [policy.predict(np.ones((3, 3, 1)), deterministic=True)[0] for policy in policies]
    expected = json.loads((FORMAT_1 / "many-actions.json").read_text())
    assert np.ravel(actions).tolist() == pytest.approx(expected, abs=1e-6)
    assert result.members["network"].tolist() == ["mlp", "cnn", "lstm"]
    assert "Learning curves" in page(result)


def test_a_finished_run_takes_a_moved_files_path_and_tensorboard_and_keeps_its_results(folder):
    results = {name: (folder / name).read_bytes() for name in ("summary.json", "metrics.csv")}
    env = f"{FORMAT_1 / 'drift.py'}:Drift"
    jt.tune(folder, env=env, run={"tensorboard": True}, quiet=True)
    assert all(env in (folder / name).read_text() for name in ("config.yaml", "best.yaml"))
    assert len(list((folder / "tensorboard").iterdir())) == 4
    assert results == {name: (folder / name).read_bytes() for name in results}


def test_a_checkpoint_holds_only_numbers(folder):
    sections = Checkpoints(folder).newest().sections
    assert {array.dtype.kind for arrays in sections.values() for array in arrays.values()} <= set(
        "biuf"
    )


def test_a_damaged_checkpoint_gets_one_warning_and_no_traceback(folder):
    for data_file in (folder / "checkpoints" / "1").rglob("d/*"):
        data_file.write_bytes(bytes(data_file.stat().st_size))
    code = "import gc, jaxtune as jt; jt.load('run').policy(); gc.collect()"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=200)
    assert (run.returncode, run.stderr.count("is damaged; going back")) == (0, 1), run.stderr
    assert run.stderr.startswith("<string>:1: JaxtuneWarning")
    assert "Traceback" not in run.stderr


def test_an_unknown_format_gets_a_plain_message(folder):
    summary = folder / "summary.json"
    summary.write_text(json.dumps({"format": 99}))
    for attempt in (jt.load, jt.tune):
        with pytest.raises(jt.ConfigError, match=r"is in format 99, .* Upgrade jaxtune"):
            attempt(folder)
