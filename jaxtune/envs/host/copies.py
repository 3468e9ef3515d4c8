"""A worker's share of one vector environment, and the requests that it answers."""

import pickle
import time
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxtune.core.errors import ConfigError, not_finite
from jaxtune.envs.host.gymnasium_copy import GymnasiumCopy
from jaxtune.envs.host.pettingzoo_copy import PettingZooCopy, Seating
from jaxtune.envs.host.rows import StepBatch, shared_arrays
from jaxtune.envs.masks import random_action
from jaxtune.envs.packing import Words
from jaxtune.envs.roster import Roster
from jaxtune.envs.spaces import Spaces

# The heartbeat is two int64 in shared memory, from which the main process tells a hang.
HEARTBEAT_BYTES = 16
CURRENT_COPY, CALLS = range(2)
IDLE = -1  # in place of the current copy

_STEPS_TIMED, _SECONDS_TIMING = 3, 1.0

Arguments = Mapping[str, object]
Start = tuple[int, int, Arguments]
"""A copy, its seed, and its own changes to the environment's arguments."""


class EnvSetup(NamedTuple):
    """What a worker must be told once, of each vector environment.

    Attributes:
        factory: an EnvFactory, pickled.
        seating: if there are many agents.
        resets: whether a copy starts a new episode as soon as one ends.
        info_key: what to read from the info of an episode's last step.
    """

    factory: bytes
    spaces: Spaces
    seating: Seating | None
    copies: int
    resets: bool
    info_key: str | None

    @property
    def seats(self) -> int:
        return self.seating.seats.size if self.seating else 1

    def playing(self, env: object, rows: np.ndarray) -> GymnasiumCopy | PettingZooCopy:
        if self.seating:
            return PettingZooCopy(env, self.seating, rows, self.resets, self.info_key)
        return GymnasiumCopy(env, self.spaces, rows, self.resets, self.info_key)

    def for_copies(self, chosen: np.ndarray) -> np.ndarray:
        """The learners' actions [copies, seats, ...], as each copy's `step` takes them."""
        return chosen if self.seating else self.spaces.act_in_python(chosen[:, 0])


class Request(NamedTuple):
    """What to do with some copies. Their actions are in shared memory, where their rows go too.

    Attributes:
        cuts: among the `steps`, those whose episodes end here, whatever the environment says.
        timings: in place of all that, find what a step costs in throwaway copies like these.
    """

    steps: Sequence[int] = ()
    starts: Sequence[Start] = ()
    cuts: Sequence[int] = ()
    timings: Sequence[Start] = ()


class Reply(NamedTuple):
    gone: dict[int, str | None]  # those copies, with a traceback if it is their fault
    seconds: float
    costs: dict[int, float]  # from `timings`


class Copies:
    def __init__(self, setup: EnvSetup, file: int, heartbeat: memoryview) -> None:
        self._setup, self._heartbeat = setup, heartbeat
        self._rows, self._actions = shared_arrays(file, setup.spaces, setup.copies, setup.seats)
        self._batch, self._n_floats = StepBatch.of(self._rows), Words(setup.spaces).n_floats
        self._copies: dict[int, GymnasiumCopy | PettingZooCopy] = {}
        self._made_with: dict[int, Arguments] = {}

    @cached_property
    def _factory(self) -> Any:
        return pickle.loads(self._setup.factory)

    def answer(self, request: Request) -> Reply:
        started, heartbeat, copies = time.perf_counter(), self._heartbeat, self._copies
        gone: dict[int, str | None] = {}
        steps, cuts = list(request.steps), set(request.cuts)
        for copy, action in zip(steps, self._setup.for_copies(self._actions[steps]), strict=True):
            heartbeat[CURRENT_COPY] = copy
            heartbeat[CALLS] += 1
            try:
                if copy in copies:
                    copies[copy].step(action, copy in cuts)
                else:  # it was in a worker that died
                    gone[copy] = None
            except BaseException as error:  # sys.exit in an environment ends only its member
                gone[copy] = told(error)
        for copy, seed, arguments in request.starts:
            self._beat(copy)
            try:
                self._rows[copy, :, :-1] = 0
                self._copy(copy, arguments).reset(seed)
            except BaseException as error:
                gone[copy] = told(error)
        gone = dict(self._wild(steps + [start[0] for start in request.starts])) | gone
        for copy in gone:
            self._beat(copy)  # closing may crash too
            self._rows[copy, :, :-1] = 0
            self.close(copy)
        costs = dict(self._costs(request.timings))
        heartbeat[CURRENT_COPY] = IDLE
        return Reply(gone, time.perf_counter() - started, costs)

    def _beat(self, copy: int) -> None:
        self._heartbeat[CURRENT_COPY] = copy
        self._heartbeat[CALLS] += 1

    def _copy(self, copy: int, arguments: Arguments) -> GymnasiumCopy | PettingZooCopy:
        """That copy, which is made anew if its arguments have changed."""
        if copy not in self._copies or self._made_with[copy] != arguments:
            self.close(copy)
            env, (_, fixed, seating, *_) = self._factory.make(arguments), self._setup
            self._copies[copy] = self._setup.playing(env, self._rows[copy])
            self._made_with[copy] = arguments
            if arguments:
                spaces = (
                    Roster.of_env(env, self._factory.teams).common
                    if seating
                    else Spaces.of_env(env)
                )
                if not fixed.suits(spaces):
                    problem = f"with {arguments} the environment {spaces.told()}, but the fixed one"
                    raise ConfigError(f"{problem} {fixed.told()}. Keep its spaces the same.")
        return self._copies[copy]

    def _costs(self, starts: Sequence[Start]) -> Iterator[tuple[int, float]]:
        """The seconds of a step, of as many as there is time for. Faults show in real copies."""
        deadline, setup = time.perf_counter() + _SECONDS_TIMING, self._setup
        words, rng = Words(setup.spaces), np.random.default_rng(0)
        for copy, seed, arguments in starts:
            if time.perf_counter() > deadline:
                return
            self._beat(copy)
            rows, times = np.zeros_like(self._rows[copy]), []
            with suppress(Exception, SystemExit), closing(self._factory.make(arguments)) as env:
                playing, step = setup.playing(env, rows), StepBatch.of(rows)
                playing.reset(seed)
                seen = step.first_obs
                for _ in range(_STEPS_TIMED):
                    masks = [words.mask_in(row) if setup.spaces.masked else None for row in seen]
                    chosen = [random_action(setup.spaces, rng, x, as_chosen=True) for x in masks]
                    action, started = setup.for_copies(np.array([chosen]))[0], time.perf_counter()
                    playing.step(action, False)
                    times.append(time.perf_counter() - started)
                    if step.terminated[0] or step.truncated[0]:
                        break
                    seen = step.final_obs
            if times:
                yield copy, min(times)

    def _wild(self, copies: list[int]) -> Iterator[tuple[int, str]]:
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
            if wild := [name for name, values in numbers.items() if not np.isfinite(values).all()]:
                yield copy, not_finite(wild[0])

    def close(self, *copies: int) -> None:
        for copy in copies or list(self._copies):
            with suppress(Exception):
                self._copies.pop(copy).env.close()


def told(error: BaseException) -> str:
    if isinstance(error, ConfigError):
        return f"{error}\n"
    frames = error.__traceback__
    while frames and frames.tb_next and _is_ours(frames.tb_frame.f_code.co_filename):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def _is_ours(file: str) -> bool:
    return Path(file).parent == Path(__file__).parent
