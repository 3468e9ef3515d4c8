"""Where a run's time has gone, over all its sessions."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

# Some are parts of others.
_ACTIVITIES = "compile train init env schedule eval eval_env search validate play_off save"


class Timers:
    def __init__(self) -> None:
        self.seconds = dict.fromkeys(_ACTIVITIES.split(), 0.0)
        self._started = time.monotonic()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def add(self, activity: str, seconds: float) -> None:
        """Count time that was spent before this clock started."""
        self.seconds[activity] += seconds
        self._started -= seconds

    def resume(self, seconds: Mapping[str, float], elapsed: float) -> None:
        self.seconds |= seconds
        self._started -= elapsed

    @contextmanager
    def timing(self, *activities: str) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            for activity in activities:
                self.seconds[activity] += time.perf_counter() - started

    def add_environments(self, training: float, evaluating: float) -> None:
        self.seconds["env"] += training
        self.seconds["eval_env"] += evaluating

    def totals(self) -> dict[str, float]:
        # The environments' time may be an estimate, from a moment when the machine was busier.
        most = self.seconds["train"] - self.seconds["schedule"]
        return self.seconds | {"env": min(self.seconds["env"], most)}
