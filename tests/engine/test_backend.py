import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import psutil
import pytest
from typer.testing import CliRunner

import jaxtune as jt
from jaxtune.cli import app
from jaxtune.engine.devices import backend, machine
from tests.engine.support import tiny


def python(code, **env):
    clean = {name: value for name, value in os.environ.items() if name != "JAX_NUM_CPU_DEVICES"}
    run = subprocess.run(
        [sys.executable, "-c", code], env=clean | env, capture_output=True, text=True, timeout=200
    )
    assert run.returncode == 0, run.stderr
    return run.stdout.split()


def test_importing_leaves_the_backend_alone_and_a_run_takes_a_device_a_core():
    code = """
import jaxtune as jt
for name in jt.__all__:
    getattr(jt, name)
from jaxtune.engine.devices import backend
backend.usable_cores = lambda: 3
backend.start()
print(len(backend.jax.devices()))
"""
    assert python(code, JAX_PLATFORMS="cpu") == ["3"]


@pytest.mark.release
def test_a_backend_that_the_user_started_in_64_bits_serves_and_programs_are_cached(tmp_path):
    code = """
import jax, jaxtune as jt
jax.jit(lambda x: x + 1)(1)
hparams = {"net_arch": [4], "n_steps": jt.Range(4, 8), "n_envs": 2, "norm_obs": True}
result = jt.tune(env="Pendulum-v1", total_steps=400, trials=2, quiet=True, hparams=hparams,
                 run={"report": False}, scheduler=jt.PBT(interval=200, quantile=0.5),
                 validate={"top": 2, "seeds": 2})
action, _ = result.policy().predict([1, 0, 0])
print(len(result.summary["devices"]), *result.members["status"], len(result.lineage))
print(result.validation.score.count(), action.dtype)
"""
    found = python(code, JAX_ENABLE_X64="1", XDG_CACHE_HOME=str(tmp_path))
    assert found == ["1", "finished", "finished", "1", "4", "float32"]
    assert list(tmp_path.glob("jaxtune/jit_train-*-cache"))


def test_an_idle_nvidia_gpu_gets_a_warning_unless_the_cpu_was_chosen(tmp_path, monkeypatch):
    monkeypatch.setattr(backend, "_NVIDIA_DEVICES", tmp_path)
    (tmp_path / "nvidia0").touch()
    backend.start()
    jax.config.update("jax_platforms", None)  # the backend has started, and stays as it is
    try:
        with pytest.warns(jt.JaxtuneWarning, match="NVIDIA GPU.*cuda extra"):
            backend.start()
        (tmp_path / "nvidia0").unlink()
        backend.start()
    finally:
        jax.config.update("jax_platforms", "cpu")


JOB, STEP = "slurm/uid_7/job_9", "slurm/uid_7/job_9/step_0"
CGROUPS = {
    "a container": ("0::/", {"cpu.max": "50000 100000", "memory.max": "1000"}),
    "Slurm on v2": (
        f"0::/{STEP}",
        {f"{STEP}/memory.max": "max", f"{JOB}/memory.max": "1000", "slurm/memory.max": "5000"}
        | {f"{STEP}/cpu.max": "max 100000", f"{JOB}/cpu.max": "100000 100000"},
    ),
    "Slurm on v1": (
        f"5:memory:/{STEP}\n3:cpu,cpuacct:/{STEP}\n1:name=systemd:/other\n0::/",
        {
            f"memory/{STEP}/memory.limit_in_bytes": str(2**63 - 4096),
            f"memory/{JOB}/memory.limit_in_bytes": "1000",
            "cpu,cpuacct/cpu.cfs_quota_us": "-1",
            "cpu,cpuacct/cpu.cfs_period_us": "100000",
            f"cpu,cpuacct/{JOB}/cpu.cfs_quota_us": "90000",
            f"cpu,cpuacct/{JOB}/cpu.cfs_period_us": "100000",
        },
    ),
    "a container on v1, which sees its group as the root": (
        "5:memory:/docker/abc\n3:cpu:/docker/abc",
        {"memory/memory.limit_in_bytes": "1000"}
        | {"cpu/cpu.cfs_quota_us": "1", "cpu/cpu.cfs_period_us": "1"},
    ),
}


@pytest.mark.parametrize("kind", CGROUPS)
def test_the_limits_of_a_container_or_a_job_are_respected(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own")
    assert machine.total_memory() == psutil.virtual_memory().total
    own, files = CGROUPS[kind]
    for name, text in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert machine.usable_cores() == 1
    assert backend.usable_memory(jax.devices(), None, None) == (500, False)


def test_a_command_starts_the_backend_once(monkeypatch):
    started = []
    monkeypatch.setattr(backend, "start", started.append)
    Path("x.json").write_text(json.dumps(tiny()))
    for flags in (["--dry-run"], ["--quiet", "--out", "run"]):
        assert CliRunner().invoke(app, ["sweep", "x.json", *flags]).exit_code == 0
    jt.tune("run", quiet=True)
    assert len(started) == 3
