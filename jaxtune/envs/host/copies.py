"""A worker's share of one vector environment, and the requests that it answers."""

import itertools
import pickle
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from jaxtune.core.errors import ConfigError, not_finite
from jaxtune.envs.host.faults import (
    MOST_IN_A_ROW,
    STEPS_OF_PROGRESS,
    Cause,
    Fault,
    another_seed,
    error_text,
    fault_of,
)
from jaxtune.envs.host.messages import (
    CALLS,
    CURRENT_COPY,
    IDLE,
    Arguments,
    Copy,
    EnvSetup,
    Reply,
    Request,
    Start,
)
from jaxtune.envs.host.pettingzoo_copy import spaces_of
from jaxtune.envs.host.rows import StepBatch, random_actions_for
from jaxtune.envs.host.unwrapping import discarding
from jaxtune.envs.packing import Words

_STEPS_TIMED, _SECONDS_TIMING = 3, 1.0
_SECONDS_PER_TRY = 0.05  # the pause grows by this, in case a server is starting again


class _Gone(Exception):
    def __init__(self, fault: Fault) -> None:
        self.fault = fault


@dataclass
class _History:
    """Of one copy, since it was last asked to start.

    Attributes:
        actions: in an evaluation, those of its episode.
        in_a_row: its exceptions since it last made progress.
        steps: since the last of those.
        tried_at: the time of its last try.
    """

    seed: int
    arguments: Arguments
    actions: list[np.ndarray] = field(default_factory=list)
    in_a_row: int = 0
    steps: int = 0
    tried_at: float = 0.0


def _has_ended(step: StepBatch[np.ndarray]) -> bool:
    return bool(step.terminated[0] or step.truncated[0])


class Copies:
    """In training, a copy that raises is made anew here, and its episode counts as cut short."""

    def __init__(self, setup: EnvSetup, file: int, heartbeat: memoryview) -> None:
        self._setup, self._heartbeat = setup, heartbeat
        self._rows, self._actions, self._info = setup.shared_in(file)
        self._batch, self._n_floats = StepBatch.of(self._rows), Words(setup.spaces).n_floats
        self._copies: dict[int, Copy] = {}
        self._history: dict[int, _History] = {}
        self._retried: list[str] = []
        self._is_patient = True  # until pausing between tries has once been in vain

    @cached_property
    def _factory(self) -> Any:
        factory = pickle.loads(self._setup.factory)
        for each in (factory, *factory.wrappers):
            each.load()
        return factory

    def answer(self, request: Request) -> Reply:
        started = time.perf_counter()
        steps, cuts, self._retried = list(request.steps), set(request.cuts), []
        try:
            self._factory  # noqa: B018, before any copy can be blamed for it
        except BaseException as error:
            called = [*steps, *(start[0] for start in request.starts)]
            return Reply(dict.fromkeys(called, Fault(Cause.UNLOADABLE, error_text(error))), 0.0, {})
        gone: dict[int, Fault] = {}
        for copy, action in zip(steps, self._setup.for_copies(self._actions[steps]), strict=True):
            self._beat(copy)
            if copy not in self._copies:  # it was in a worker that died
                gone[copy] = Fault(Cause.NEIGHBOUR)
                continue
            history = self._history[copy]
            if not self._setup.resets:
                history.actions.append(action)
            try:
                self._copies[copy].step(action, copy in cuts)
                if history.in_a_row:
                    self._note_progress(copy)
            except BaseException as error:  # sys.exit in an environment ends only its copy
                gone |= self._after_a_step_raised(copy, error)
        for copy, seed, arguments in request.starts:
            if copy in self._copies and self._history[copy].arguments != arguments:
                self._beat(copy)
                self.close(copy)
            self._history[copy] = _History(seed, arguments)
            self._rows[copy, :, :-1] = 0
            gone |= self._start(copy, None)
            if self._setup.resets:
                self._batch.final_obs[copy] = self._batch.first_obs[copy]  # for `_cut_short`
        gone = dict(self._not_finite(steps + [start[0] for start in request.starts])) | gone
        for copy in gone:
            self._beat(copy)  # closing may crash too
            self._rows[copy, :, :-1] = 0
            self.close(copy)
        costs = dict(self._costs(request.timings))
        self._heartbeat[CURRENT_COPY] = IDLE
        return Reply(gone, time.perf_counter() - started, costs, self._retried)

    def _start(self, copy: int, fault: Fault | None) -> dict[int, Fault]:
        """Start an episode, after a `fault` in a new copy. Returns the copy if it is gone."""
        history = self._history[copy]
        tries_at_once = self._setup.resets and self._setup.can_be_remade
        while True:
            if fault:
                if fault.cause != Cause.RAISED or not tries_at_once:
                    return {copy: fault}
                history.in_a_row, history.steps = history.in_a_row + 1, 0
                if not self._may_try_again(copy, history.in_a_row, fault):
                    return {copy: fault._replace(cause=Cause.LASTING)}
                history.seed = another_seed(history.seed, history.in_a_row)
                self.close(copy)
            self._beat(copy)
            try:
                self._copy(copy, history.arguments).reset(history.seed)
                return {}
            except _Gone as gone:
                return {copy: gone.fault}
            except BaseException as error:
                fault = fault_of(error)

    def _may_try_again(self, copy: int, in_a_row: int, fault: Fault) -> bool:
        if in_a_row >= MOST_IN_A_ROW:
            self._is_patient = False
            return False
        self._retried.append(fault.reason)
        # Other copies' pauses count towards its own, or many that fail would wait one by one.
        history, pause = self._history[copy], self._is_patient * _SECONDS_PER_TRY * (in_a_row - 1)
        time.sleep(max(history.tried_at + pause - time.monotonic(), 0))
        history.tried_at = time.monotonic()
        return True

    def _note_progress(self, copy: int) -> None:
        history = self._history[copy]
        history.steps += 1
        if history.steps >= STEPS_OF_PROGRESS or _has_ended(StepBatch.of(self._rows[copy])):
            history.in_a_row = 0

    def _after_a_step_raised(self, copy: int, error: BaseException) -> dict[int, Fault]:
        fault, reset = fault_of(error), type(self._copies[copy]).reset.__code__
        if not self._setup.resets:
            self.close(copy)  # first, as a simulator may allow only so many connections
            is_the_policys = fault.cause == Cause.RAISED and self._is_caused_by_actions(copy)
            return {copy: fault._replace(cause=Cause.ACTIONS) if is_the_policys else fault}
        if any(frame.f_code is reset for frame, _ in traceback.walk_tb(error.__traceback__)):
            self._history[copy].in_a_row = 0  # the step itself is whole, and has ended an episode
        else:
            self._cut_short(copy)
        return self._start(copy, fault)

    def _cut_short(self, copy: int) -> None:
        """Write a step that pays nothing, and leaves the episode where it was, at a time limit."""
        step = StepBatch.of(self._rows[copy])
        if _has_ended(step):
            step.final_obs[:] = step.first_obs
        step.reward[:] = step.score[:] = step.terminated[:] = 0
        step.survived[:], step.truncated[0] = step.acts, 1

    def _is_caused_by_actions(self, copy: int) -> bool:
        """Whether its episode raises again when it is replayed, but not with other actions."""
        if not self._setup.can_be_remade:
            return False
        actions, rng = self._history[copy].actions, np.random.default_rng(0)
        last = len(actions) - 1
        if self._replay(copy, actions, rng) != (last, True):
            return False
        others = (self._replay(copy, own, rng) for own in (actions[:-1], [], actions[:-1]))
        return (last, False) in others

    def _replay(
        self, copy: int, actions: list[np.ndarray], rng: np.random.Generator
    ) -> tuple[int, bool]:
        """Take as many steps as its episode did, at random once the `actions` have run out.

        Returns the last step that was tried, and whether that raised.
        """
        history, nth = self._history[copy], -1
        try:
            with self._throwaway(copy, history.seed, history.arguments) as (playing, step):
                for nth in range(len(history.actions)):
                    self._beat(copy)
                    is_given = nth < len(actions)
                    playing.step(actions[nth] if is_given else self._random(step, nth, rng), False)
                    if _has_ended(step):
                        break
        except (Exception, SystemExit):
            return nth, True
        return nth, False

    @contextmanager
    def _throwaway(
        self, like: int, seed: int, arguments: Arguments
    ) -> Iterator[tuple[Copy, StepBatch[np.ndarray]]]:
        """A copy that has started an episode, with rows of its own."""
        self._beat(like)
        with discarding(self._factory.make(arguments)) as env:
            playing = self._setup.playing(env, rows := np.zeros_like(self._rows[like]))
            playing.reset(seed)
            yield playing, StepBatch.of(rows)

    def _random(self, step: StepBatch[np.ndarray], nth: int, rng: np.random.Generator) -> Any:
        """A legal action for the `nth` step of a throwaway copy."""
        seen = step.final_obs if nth else step.first_obs
        return self._setup.for_copies(random_actions_for(self._setup.spaces, seen, rng)[None])[0]

    def _beat(self, copy: int) -> None:
        self._heartbeat[CURRENT_COPY] = copy
        self._heartbeat[CALLS] += 1

    def _copy(self, copy: int, arguments: Arguments) -> Copy:
        """That copy, which is made if there is none yet."""
        if copy not in self._copies:
            env = self._make(copy, arguments)
            self._copies[copy] = self._setup.playing(env, self._rows[copy], self._info[copy])
            if arguments:
                fixed, (spaces, _) = self._setup.spaces, spaces_of(env, self._factory.teams)
                if not fixed.suits(spaces):
                    problem = f"with {arguments} the environment {spaces.told()}, but the fixed one"
                    raise ConfigError(f"{problem} {fixed.told()}. Keep its spaces the same.")
        return self._copies[copy]

    def _make(self, copy: int, arguments: Arguments) -> Any:
        """If it cannot be made even without a member's `arguments`, no member is to blame."""
        for tries in itertools.count(1):
            try:
                return self._factory.make(arguments)
            except BaseException as error:
                fault = fault_of(error)
            if fault.cause != Cause.RAISED or not self._may_try_again(copy, tries, fault):
                break
            self._beat(copy)
        is_its_own = arguments and fault.cause != Cause.UNLOADABLE
        raise _Gone(fault._replace(cause=Cause.LASTING if is_its_own else Cause.UNLOADABLE))

    def _costs(self, starts: Sequence[Start]) -> Iterator[tuple[int, float]]:
        """The seconds of a step, of as many as there is time for. Faults show in real copies."""
        deadline, rng = time.perf_counter() + _SECONDS_TIMING, np.random.default_rng(0)
        for copy, seed, arguments in starts:
            if time.perf_counter() > deadline:
                return
            times = []
            with suppress(Exception, SystemExit), self._throwaway(copy, seed, arguments) as its:
                playing, step = its
                for nth in range(_STEPS_TIMED):
                    action, started = self._random(step, nth, rng), time.perf_counter()
                    playing.step(action, False)
                    times.append(time.perf_counter() - started)
                    if _has_ended(step):
                        break
            if times:
                yield copy, min(times)

    def _not_finite(self, copies: list[int]) -> Iterator[tuple[int, Fault]]:
        """The copies with a NaN or an infinity that a learner would meet."""
        batch, n = self._batch, self._n_floats
        final, first = batch.final_obs[copies, :, :n], batch.first_obs[copies, :, :n]
        reward = batch.reward[copies] + batch.score[copies]
        if np.isfinite(final).all() and np.isfinite(first).all() and np.isfinite(reward).all():
            return
        for nth, copy in enumerate(copies):
            if batch.terminated[copy, 0]:
                final[nth] = batch.final_obs[copy, :, :n] = 0
            numbers = {"observation": first[nth] + final[nth], "reward": reward[nth]}
            if names := [name for name, values in numbers.items() if not np.isfinite(values).all()]:
                yield copy, Fault(Cause.LASTING, not_finite(names[0]))

    def close(self, *copies: int) -> None:
        for copy in copies or list(self._copies):
            self._heartbeat[CALLS] += 1
            with suppress(Exception):
                self._copies.pop(copy).env.close()
