import signal

import pytest

from jaxtune.engine.population import Population


@pytest.fixture
def interrupt_at(monkeypatch):
    """Ctrl-C within this process, at the nth call of one of Population's methods."""

    def arrange(method, nth):
        original, calls = getattr(Population, method), iter(range(1, 10**6))

        def wrapped(*args):
            if next(calls) == nth:
                signal.raise_signal(signal.SIGINT)
            return original(*args)

        monkeypatch.setattr(Population, method, wrapped)

    return arrange
