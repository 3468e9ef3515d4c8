"""Copies of one environment for many members, spread over the workers and called as one batch."""

import itertools
import time
from typing import Any, NamedTuple

import numpy as np

from jaxtune.envs.host.factory import HostEnv
from jaxtune.envs.host.worker import IDLE, EnvSetup, Request, row_size
from jaxtune.envs.host.workers import Lost, Workers

TRAINING, EVALUATING, REPLAYING = range(3)
"""The last number of a stream, so that episodes for different purposes get different seeds."""

_numbers = itertools.count()


def seeds_for(streams: np.ndarray, count: int) -> np.ndarray:
    """Seeds [members, count] below 2^31, each row from its own row of `streams` alone."""
    rows = [np.random.SeedSequence(stream).generate_state(count) for stream in streams.tolist()]
    return np.array(rows, np.uint32).reshape(-1, count) >> 1


class StepBatch(NamedTuple):
    """Columns of the rows that a bank answers with, for NumPy or JAX. The flags are 0 or 1."""

    final_obs: Any  # what the action led to
    first_obs: Any  # of a new episode, where one has started
    reward: Any
    terminated: Any
    truncated: Any
    figure: Any

    @classmethod
    def of(cls, rows: Any) -> "StepBatch":
        size = (rows.shape[-1] - 4) // 2
        return cls(rows[..., :size], rows[..., size:-4], *(rows[..., n] for n in range(-4, 0)))


class StepResult(NamedTuple):
    """What became of the copies that were called.

    Attributes:
        rows: float32 [members, width, row size], for `StepBatch.of`.
        failures: why each member that failed did so.
        lost: bool [members]: a copy is gone, so its member must start anew, if it has not failed.
    """

    rows: np.ndarray
    failures: dict[int, str]
    lost: np.ndarray


class VectorEnv:
    """`width` copies for each member. Attributes: `seconds` is the time spent on them."""

    def __init__(
        self,
        workers: Workers,
        env: HostEnv,
        members: int,
        width: int,
        *,
        resets: bool,
        figure: str | None = None,
    ) -> None:
        self._workers, self._number = workers, next(_numbers)
        self._opening = EnvSetup(env.pickled, env.spaces, resets, figure)
        self.shape, self.seconds = (members, width), 0.0
        self._row_size = row_size(env.spaces)
        # Dealt round, so that the workers stay evenly loaded whichever members are at rest.
        self._worker_of = np.arange(members * width) % len(workers)

    def start(self, which: np.ndarray, seeds: np.ndarray) -> StepResult:
        """Start episodes in the copies `which` [members, width], and make those that are new."""
        return self._ask(which, lambda copies: {"seeds": seeds.ravel()[copies].tolist()})

    def step(self, which: np.ndarray, actions: np.ndarray, cut: bool = False) -> StepResult:
        flat = actions.reshape(-1, *actions.shape[2:])
        return self._ask(which, lambda copies: {"actions": flat[copies], "cut": cut})

    def _ask(self, which: np.ndarray, arguments: Any) -> StepResult:
        self._workers.between_calls()
        started, (members, width) = time.perf_counter(), self.shape
        wanted, asked = which.ravel(), []
        for nth, worker in enumerate(self._workers):
            if len(copies := np.flatnonzero(wanted & (self._worker_of == nth))):
                request = Request(self._number, None, copies.tolist(), **arguments(copies))
                worker.send(request, self._opening)
                asked.append((worker, copies))

        rows = np.zeros((members * width, self._row_size), np.float32)
        gone: dict[int, str | None] = {}
        for worker, copies in asked:
            try:
                rows[copies], some = worker.receive()
            except Lost as lost:
                some = dict.fromkeys(copies.tolist())
                some |= {} if lost.copy == IDLE else {lost.copy: str(lost)}
            gone |= some
        is_lost = np.zeros(members, bool)
        is_lost[[copy // width for copy in gone]] = True
        failures = {copy // width: why for copy, why in sorted(gone.items(), reverse=True) if why}
        self.seconds += time.perf_counter() - started
        return StepResult(rows.reshape(members, width, -1), failures, is_lost)

    def close(self) -> None:
        for worker in self._workers:
            worker.forget(self._number)
