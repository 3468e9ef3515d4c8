import pytest

from jaxtune.engine.compiled.training import CompiledTraining


@pytest.fixture(autouse=True)
def _one_worker(monkeypatch):
    """A second takes as long to start as a small run trains. test_host.py has runs with more."""
    monkeypatch.setattr("jaxtune.engine.devices.machine.usable_cores", lambda: 1)


@pytest.fixture(autouse=True)
def _untimed(monkeypatch):
    """The program that only times a JAX environment is a third of a small run's compiling."""
    phases = CompiledTraining.phases
    monkeypatch.setattr(
        CompiledTraining, "phases", lambda x: [p for p in phases(x) if p.name != "environments"]
    )
    monkeypatch.setattr("jaxtune.engine.compiled.rollout.time_environments", lambda _: 1e-9)
