import pytest


@pytest.fixture(autouse=True)
def _one_worker(monkeypatch):
    """A second takes as long to start as a small run trains. test_host.py has runs with more."""
    monkeypatch.setattr("jaxtune.engine.devices.machine.usable_cores", lambda: 1)
