"""Copies of one environment for many members, spread over the workers.

A member's copies are called together, and members independently of one another. So some can step
while the main process acts or learns for others.
"""

import itertools
import math
import os
import pickle
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from jaxtune.core.errors import RunError
from jaxtune.envs.host.env import HostEnv
from jaxtune.envs.host.faults import Cause, Fault
from jaxtune.envs.host.messages import Reply, Request, Start
from jaxtune.envs.host.rows import StepBatch, new_file
from jaxtune.envs.host.workers import Lost, Worker, Workers

TRAINING, EVALUATING, REPLAYING = range(3)
"""The last number of a stream, so that episodes for different purposes get different seeds."""

_NOWHERE = -1
_STEPS_TO_ACTING = 4
_numbers = itertools.count()


def seeds_for(streams: np.ndarray, count: int) -> np.ndarray:
    """Seeds [members, count] below 2^31, each from its own row of `streams` alone."""
    rows = [np.random.SeedSequence(stream).generate_state(count) for stream in streams.tolist()]
    return np.array(rows, np.uint32).reshape(-1, count) >> 1


class Answers(NamedTuple):
    """The members all of whose called copies are now at rest.

    Attributes:
        fresh: bool [members], those whose rows hold what their copies did.
        lost: bool [members]: a copy is gone, and must be started anew.
        failures: of those, the members that no further try would help, each with the reason.
        faults: of each copy that is gone, by its member and its place among that one's copies.
    """

    fresh: np.ndarray
    lost: np.ndarray
    failures: dict[int, str]
    faults: dict[tuple[int, int], Fault]


class VectorEnv:
    """Copies of an environment, in the `shape` [members, width].

    Attributes:
        rows: float32 [members, width, agents, row size], which `step` names the columns of.
        actions: [members, width, agents, ...], for the copies' next steps.
        info: float32 [members, width, info keys], of each copy's latest last step.
        busy: bool [members], those whose rows and actions are the workers' for now.
    """

    def __init__(
        self,
        workers: Workers,
        env: HostEnv,
        shape: tuple[int, int],
        *,
        resets: bool,
        info_keys: Sequence[str] = (),
        has_the_cores: bool = False,
    ) -> None:
        """It `has_the_cores` to itself if the policies run on an accelerator."""
        self._has_the_cores = has_the_cores
        self._seconds_to_act, self._seconds_a_step, self._answered_at = 1e-3, 0.0, 0.0
        self._owns_workers, self._number = not env.shares_workers, next(_numbers)
        self._workers = workers.more(math.prod(shape)) if self._owns_workers else workers
        self._note_retries = workers.note_retries
        self._setup = setup = env.setup(math.prod(shape), resets, info_keys)
        self._files = [new_file(), new_file()]
        with os.fdopen(self._files[0], "wb", closefd=False) as file:
            pickle.dump(setup, file)
        arrays = setup.shared_in(self._files[1])
        self.rows, self.actions, self.info = (x.reshape(*shape, *x.shape[1:]) for x in arrays)
        self.shape, self.step, self.busy = shape, StepBatch.of(self.rows), np.zeros(shape[0], bool)
        self._worker_of = np.full(shape, _NOWHERE)
        self._loads = np.zeros(len(self._workers))
        self._asked: dict[Worker, deque[list[int]]] = {}  # the copies of each request
        self._owed = np.zeros(shape[0], int)  # the answers that each member awaits
        self._gone: dict[int, Fault] = {}
        self._seconds_waited, self._seconds_worked = 0.0, dict[Worker, float]()

    def send(
        self,
        steps: np.ndarray | None = None,
        starts: np.ndarray | None = None,
        seeds: np.ndarray | None = None,
        arguments: Sequence[Mapping[str, object]] = (),
        cuts: np.ndarray | None = None,
    ) -> None:
        """Have some copies step, and others start new episodes. Masks are [members, width].

        Copies that are new, or whose members have new `arguments`, are made first.
        """
        self._workers.between_calls()
        width, never = self.shape[1], np.zeros(self.shape, bool)
        steps, starts = (never if mask is None else mask for mask in (steps, starts))

        def start(copy: int) -> Start:
            assert seeds is not None
            return copy, int(seeds.flat[copy]), arguments[copy // width] if arguments else {}

        if starts is not never and (new := starts & (self._worker_of == _NOWHERE)).any():
            self._place(new, [start(x * width) for x in np.flatnonzero(new.any(axis=1)).tolist()])
        called = steps | starts
        members = np.flatnonzero(called.any(axis=1))
        cut = [] if cuts is None else np.flatnonzero(cuts).tolist()
        half = max(math.ceil((len(members) + self.busy.sum()) / self._turns(called)), 1)
        self.busy[members] = True
        self._owed += called.sum(axis=1)
        for first in range(0, len(members), half):
            some = members[first : first + half]
            copies = (some[:, None] * width + np.arange(width))[called[some]]
            owners = self._worker_of.ravel()[copies]
            for nth in set(owners.tolist()):
                own = copies[owners == nth].tolist()
                request = Request(own, (), cut)
                if starts is not never:
                    stepping = [x for x in own if steps.flat[x]]
                    request = Request(stepping, [start(x) for x in own if starts.flat[x]], cut)
                self._workers[nth].send(self._number, request, self._files)
                self._asked.setdefault(self._workers[nth], deque()).append(own)

    def _turns(self, called: np.ndarray) -> int:
        """In two, the workers have one half of the members to step while the other is acted on.

        That takes twice the calls of the policy. On the workers' own cores, it pays only where
        those are short beside the steps.
        """
        if self._seconds_a_step:  # an update in between counts for little
            since = min(time.perf_counter() - self._answered_at, 2 * self._seconds_to_act)
            self._seconds_to_act += (since - self._seconds_to_act) / 8
        stepping = self._seconds_a_step * (called.sum() + self._owed.sum()) / len(self._workers)
        return 2 if self._has_the_cores or stepping > _STEPS_TO_ACTING * self._seconds_to_act else 1

    def _place(self, new: np.ndarray, firsts: list[Start]) -> None:
        """Give new copies to the workers with least to do. None can move later: its state is there.

        Dealing each member's copies round is even, whatever they cost. If they do not go round,
        a throwaway copy of each member is timed, from its start among the `firsts`.
        """
        if self._owns_workers:
            self._worker_of[new] = np.flatnonzero(new)
            return
        width, workers, costs = self.shape[1], self._workers, dict[int, float]()
        is_uneven = width % len(workers) and len(firsts) > len(workers)
        if self._setup.resets and is_uneven and not self._asked:
            for nth, worker in enumerate(workers):
                worker.send(self._number, Request(timings=firsts[nth :: len(workers)]), self._files)
            for worker in workers:
                with suppress(Lost):  # the real copy will show whose fault that was
                    costs |= worker.receive().costs
        usual = np.mean([*costs.values()]) if costs else 1.0
        cost_of = {
            copy: costs.get(copy // width * width, usual) / usual
            for copy in np.flatnonzero(new).tolist()
        }
        for copy in sorted(cost_of, key=lambda copy: -cost_of[copy]):
            self._worker_of.flat[copy] = nth = int(self._loads.argmin())
            self._loads[nth] += cost_of[copy]

    def receive(self, seconds: float = math.inf) -> Answers:
        """Wait until some members' copies have answered, or for at most that long."""
        started, done = time.perf_counter(), np.zeros_like(self.busy)
        while self._asked and not done.any():
            left = max(started + seconds - time.perf_counter(), 0)
            # All that have come are taken, so that one call of the policy serves them.
            while answers := self._workers.answers(self._asked, left):
                for worker, answer in answers:
                    self._note(worker, answer)
                left = 0
            done = self.busy & (self._owed == 0)
            if time.perf_counter() >= started + seconds:
                break
        self._seconds_waited += time.perf_counter() - started
        self.busy &= ~done
        self._answered_at = time.perf_counter()
        lost, failures, faults = np.zeros_like(done), dict[int, str](), {}
        for copy in sorted(self._gone, reverse=True):
            member, nth = divmod(copy, self.shape[1])
            if done[member]:
                lost[member], faults[member, nth] = True, (fault := self._take_fault(copy))
                failures |= {member: fault.reason} if fault.cause == Cause.LASTING else {}
        return Answers(done & ~lost, lost, failures, faults)

    def _take_fault(self, copy: int) -> Fault:
        fault = self._gone.pop(copy)
        if fault.cause == Cause.UNLOADABLE:
            problem = "a worker could not make the environment. Mend that, and resume the run."
            raise RunError(f"{problem}\n{fault.reason.rstrip()}")
        if fault.cause not in (Cause.NEIGHBOUR, Cause.LASTING):
            self._note_retries([fault.reason])
        if fault.cause == Cause.RAISED and self._owns_workers and not self._setup.can_be_remade:
            self._workers[copy].replace()
        return fault

    def _note(self, worker: Worker, answer: Reply | Lost) -> None:
        waiting = self._asked[worker]
        if isinstance(answer, Lost):
            copies = [copy for asked in waiting for copy in asked]
            self._gone |= {
                x: answer.fault if x == answer.copy else Fault(Cause.NEIGHBOUR) for x in copies
            }
            waiting.clear()
        else:
            copies = waiting.popleft()
            self._gone |= answer.gone
            self._note_retries(answer.retried)
            self._seconds_a_step += (answer.seconds / len(copies) - self._seconds_a_step) / 8
            self._seconds_worked[worker] = self._seconds_worked.get(worker, 0) + answer.seconds
        self._owed -= np.bincount(np.array(copies) // self.shape[1], minlength=len(self._owed))
        if not waiting:
            del self._asked[worker]

    def take_seconds(self) -> float:
        """The time that the copies have taken since this was last called.

        That is the busiest worker's, as no faster learner could shorten it, or any longer wait.
        """
        seconds = max([self._seconds_waited, *self._seconds_worked.values()])
        self._seconds_waited, self._seconds_worked = 0.0, {}
        return seconds

    def close(self) -> None:
        if not self._files:
            return
        for worker in self._workers:
            worker.forget(self._number)
        if self._owns_workers:
            self._workers.close()
        while self._files:
            os.close(self._files.pop())
