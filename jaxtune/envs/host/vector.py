"""Copies of one environment for many members, spread over the workers and called as one batch."""

import itertools
import math
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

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
    """Copies of an environment, in the `shape` [members, width].

    Calls take a mask of the copies that are meant, as [members, width] or as [members].
    """

    def __init__(
        self,
        workers: Workers,
        env: HostEnv,
        shape: tuple[int, int],
        *,
        resets: bool,
        info_key: str | None = None,
    ) -> None:
        self._owns_workers, self._number = env.process_bytes is not None, next(_numbers)
        self._workers = workers = workers.more(math.prod(shape)) if self._owns_workers else workers
        self._setup = EnvSetup(env.pickled, env.spaces, resets, info_key)
        self.shape, self.row_size = shape, row_size(env.spaces)
        self._seconds = 0.0
        # Dealt round, so that the workers stay evenly loaded whichever members are at rest.
        self._worker_of = np.arange(math.prod(shape)).reshape(shape) % len(workers)

    def reset(
        self, which: np.ndarray, seeds: np.ndarray, arguments: Sequence[Mapping[str, object]] = ()
    ) -> StepResult:
        """Start new episodes. Copies that are new, or have new `arguments`, are made first."""

        def request(copies: list[int]) -> Request:
            own = [arguments[copy // self.shape[1]] for copy in copies] if arguments else None
            return Request(
                self._number, None, copies, seeds.ravel()[copies].tolist(), arguments=own
            )

        return self._ask(which, request)

    def step(self, which: np.ndarray, actions: np.ndarray, cut: bool = False) -> StepResult:
        flat = actions.reshape(-1, *actions.shape[2:])
        request = partial(Request, self._number, None, cut=cut)
        return self._ask(which, lambda copies: request(copies, actions=flat[copies]))

    def take_seconds(self) -> float:
        """The time spent waiting for the copies since this was last called."""
        seconds, self._seconds = self._seconds, 0.0
        return seconds

    def _ask(self, which: np.ndarray, request_for: Callable[[list[int]], Request]) -> StepResult:
        self._workers.between_calls()
        started, (members, width) = time.perf_counter(), self.shape
        wanted, asked = which.reshape(members, -1), []
        for nth, worker in enumerate(self._workers):
            if copies := np.flatnonzero(wanted & (self._worker_of == nth)).tolist():
                worker.send(request_for(copies), self._setup)
                asked.append((worker, copies))

        rows = np.zeros((members * width, self.row_size), np.float32)
        gone: dict[int, str | None] = {}
        for worker, copies in asked:
            try:
                rows[copies], some = worker.receive()
            except Lost as lost:
                some = dict.fromkeys(copies)
                if lost.copy != IDLE:
                    some[lost.copy] = str(lost)
            gone |= some
        is_lost = np.zeros(members, bool)
        is_lost[[copy // width for copy in gone]] = True
        failures = {copy // width: why for copy, why in sorted(gone.items(), reverse=True) if why}
        self._seconds += time.perf_counter() - started
        return StepResult(rows.reshape(members, width, -1), failures, is_lost)

    def close(self) -> None:
        for worker in self._workers:
            worker.forget(self._number)
        if self._owns_workers:
            self._workers.close()
