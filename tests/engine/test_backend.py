import os
import subprocess
import sys

import jax
import pytest

import jaxtune as jt
from jaxtune.engine import backend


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
from jaxtune.engine import backend
backend.usable_cores = lambda: 3
backend.start()
print(len(backend.jax.devices()))
"""
    assert python(code, JAX_PLATFORMS="cpu") == ["3"]


def test_a_backend_that_the_user_started_works_and_programs_are_cached_on_disk(tmp_path):
    code = """
import jax, jaxtune as jt
jax.jit(lambda x: x + 1)(1)
hits = []
jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("cache_hits")))
result = jt.tune(env="CartPole-v1", algo="a2c", total_steps=20, trials=2, quiet=True,
                 hparams={"net_arch": [], "learning_rate": %s})
print(len(result.summary["devices"]), result.summary["status"], sum(hits))
"""
    env = {"XDG_CACHE_HOME": str(tmp_path), "JAX_PLATFORMS": "cpu"}
    assert python(code % 0.1, **env) == ["1", "finished", "0"]
    assert int(python(code % 0.2, **env)[-1]) >= 3


def test_a_user_who_has_turned_on_64_bits_can_tune_validate_and_load():
    code = """
import jaxtune as jt
hparams = {"net_arch": [4], "n_steps": jt.Range(4, 8), "n_envs": 2, "norm_obs": True}
result = jt.tune(env="Pendulum-v1", total_steps=400, trials=2, hparams=hparams, quiet=True,
                 scheduler=jt.PBT(interval=200, quantile=0.5), validate={"top": 2, "seeds": 2})
action, _ = result.policy().predict([1, 0, 0])
print(*result.members["status"], len(result.lineage), result.validation.score.count(), action.dtype)
"""
    assert python(code, JAX_ENABLE_X64="1") == ["finished", "finished", "1", "4", "float32"]


@pytest.mark.skipif(
    jax.default_backend() != "cpu" or "JAX_PLATFORMS" in os.environ, reason="a platform is chosen"
)
def test_an_idle_nvidia_gpu_gets_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(backend, "_NVIDIA_DEVICES", tmp_path)
    backend.start()
    (tmp_path / "nvidia0").touch()
    with pytest.warns(jt.JaxtuneWarning, match="NVIDIA GPU.*cuda extra"):
        backend.start()


def test_a_containers_limits_are_respected(tmp_path, monkeypatch):
    monkeypatch.setattr(backend, "_CGROUP", tmp_path)
    (tmp_path / "cpu.max").write_text("50000 100000\n")
    (tmp_path / "memory.max").write_text("1000\n")
    assert (backend.usable_cores(), backend.usable_memory(jax.devices("cpu"))) == (1, 500)
    (tmp_path / "memory.max").write_text("max\n")
    assert backend.usable_memory(jax.devices("cpu")) > 10**8
