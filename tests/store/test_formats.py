"""What users can do with a folder in an earlier format, shown on one small run of 0.1.0."""

import json
import shutil
import subprocess
import sys

import pytest
import yaml

import jaxtune as jt
from jaxtune.learners.registry import LEARNERS
from jaxtune.store.checkpoints import Checkpoints
from tests.store.archives import unpack

OPENING = """
import gc, sys, jaxtune as jt
result = jt.load("run")
assert len(result.trials) == 4 and len(result.lineage) and len(result.metrics)
assert "jax" not in sys.modules
print(result.policy().predict([0.5, -1], deterministic=True)[0].tolist())
assert "gymnax" not in sys.modules
jt.load("damaged").policy(); gc.collect()
"""


@pytest.fixture
def folder():
    return unpack("format-1/run")


@pytest.fixture
def env():
    """The run's environment, which is no longer where the folder says."""
    return f"{unpack('format-1/drift.py')}:Drift"


@pytest.fixture(scope="module")
def new_process(tmp_path_factory):
    """It has opened the run, and then a copy whose newest checkpoint is damaged."""
    home = tmp_path_factory.mktemp("opening")
    unpack("format-1/run", home / "run")
    for data_file in unpack("format-1/run", home / "damaged").glob("checkpoints/1/**/d/*"):
        data_file.write_bytes(bytes(data_file.stat().st_size))
    command = [sys.executable, "-c", OPENING]
    process = subprocess.run(command, cwd=home, capture_output=True, text=True, timeout=200)
    assert process.returncode == 0, process.stderr
    return process


def test_it_opens_in_a_new_process_without_the_users_code(new_process):
    expected = json.loads(unpack("format-1/action.json").read_text())
    assert json.loads(new_process.stdout) == pytest.approx(expected, abs=1e-6)


def test_a_damaged_checkpoint_gets_one_warning_and_no_traceback(new_process):
    assert new_process.stderr.count("is damaged; going back") == 1
    assert new_process.stderr.startswith("<string>:8: JaxtuneWarning")
    assert "Traceback" not in new_process.stderr


@pytest.mark.release
def test_it_carries_on_with_another_device_count_and_the_settings_that_it_had(folder, env):
    before = jt.load(folder)
    after = jt.tune(folder, env=env, total_steps=192, run={"devices": 4}, quiet=True)
    assert after.metrics.head(len(before.metrics)).equals(before.metrics)
    assert len(after.lineage) > len(before.lineage)
    assert set(after.members["steps"]) == {192}
    adam_steps = Checkpoints(folder).read(2).sections["part0"]["state.agent.optimiser.count"]
    assert adam_steps.tolist() == [192 // 16 * 4] * 4
    config = yaml.safe_load((folder / "config.yaml").read_text())
    assert (config["mask_actions"], config["eval"]["rank_by"]) == (False, "last")
    assert config["hparams"]["frame_stack"] == 1


def test_the_users_own_file_resumes_it_though_it_says_nothing_of_newer_keys(folder, env):
    before, written = jt.load(folder).members, shutil.copy(folder / "config.yaml", "old.yaml")
    after = jt.tune(written, env=env, out=folder, run={"report": False}, quiet=True)
    assert after.members.equals(before)


def test_a_finished_run_takes_a_moved_files_path_and_tensorboard_and_keeps_its_results(folder, env):
    results = {name: (folder / name).read_bytes() for name in ("summary.json", "metrics.csv")}
    jt.tune(folder, env=env, run={"tensorboard": True}, quiet=True)
    assert all(env in (folder / name).read_text() for name in ("config.yaml", "best.yaml"))
    assert len(list((folder / "tensorboard").iterdir())) == 4
    assert results == {name: (folder / name).read_bytes() for name in results}


def test_a_hyperparameter_that_is_newer_than_the_run_has_had_its_default(folder, env, monkeypatch):
    class LaterPPO(jt.PPO):
        hyperparameters = (*jt.PPO.hyperparameters, jt.Hyperparameter("new", "value", float, 0, ""))

    monkeypatch.setitem(LEARNERS, "ppo", LaterPPO)
    with pytest.raises(jt.ConfigError, match=r"(?s)holds another experiment.*hparams\.new"):
        jt.tune(folder, env=env, hparams={"new": 1}, quiet=True)
    before = jt.load(folder).members
    assert jt.tune(folder, env=env, run={"report": False}, quiet=True).members.equals(before)


def test_a_checkpoint_holds_only_numbers(folder):
    sections = Checkpoints(folder).newest().sections
    kinds = {array.dtype.kind for arrays in sections.values() for array in arrays.values()}
    assert kinds <= set("biuf")


def test_an_unknown_format_gets_a_plain_message(folder):
    (folder / "summary.json").write_text(json.dumps({"format": 99}))
    for attempt in (jt.load, jt.tune):
        with pytest.raises(jt.ConfigError, match=r"is in format 99, .* Upgrade jaxtune"):
            attempt(folder)
