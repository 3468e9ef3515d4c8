"""A worker process: it holds many copies of environments, and starts or steps them on request."""

import ctypes
import mmap
import os
import pickle
import re
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np

from jaxtune.core.errors import ConfigError, not_finite
from jaxtune.core.types import Array
from jaxtune.envs.host.factory import mask_method_of
from jaxtune.envs.info import info_value
from jaxtune.envs.masks import as_mask, has_legal_action, no_legal_action, offered_mask
from jaxtune.envs.packing import Words
from jaxtune.envs.spaces import Spaces

if TYPE_CHECKING:
    import gymnasium

# The heartbeat is two int64 in shared memory, from which the main process tells a hang.
HEARTBEAT_BYTES = 16
CURRENT_COPY, CALLS = range(2)
IDLE = -1  # in place of the current copy

Reply = tuple[np.ndarray, dict[int, str | None]]
"""A row for each copy, and the copies that are gone, with a traceback if it is their fault."""


class EnvSetup(NamedTuple):
    """What a worker must be told once, of each vector environment.

    Attributes:
        factory: an EnvFactory, pickled.
        resets: whether a copy starts a new episode as soon as one ends.
        info_key: what to read from the info of an episode's last step.
    """

    factory: bytes
    spaces: Spaces
    resets: bool
    info_key: str | None


class Request(NamedTuple):
    """Reset `copies` with `seeds`, or step them with `actions`. With no copies, close them all."""

    vector_env: int
    setup: EnvSetup | None
    copies: list[int]
    seeds: list[int] | None = None
    actions: np.ndarray | None = None
    cut: bool = False  # this step is an episode's last, whatever the environment says
    arguments: list[Mapping[str, object]] | None = None  # with `seeds`, each copy's own


A = TypeVar("A", bound=Array)
_SCALARS = 4


class StepBatch(NamedTuple, Generic[A]):
    """A step of many copies. It travels as float32 rows, of which these are the columns."""

    final_obs: A  # what the action led to, as `Words`
    first_obs: A  # of a new episode, where one has started
    reward: A
    terminated: A  # 0 or 1
    truncated: A
    metric: A  # from the info

    @staticmethod
    def of(rows: A) -> "StepBatch[A]":
        size = (rows.shape[-1] - _SCALARS) // 2
        scalars = [rows[..., 2 * size + nth] for nth in range(_SCALARS)]
        return StepBatch(rows[..., :size], rows[..., size : 2 * size], *scalars)  # type: ignore[arg-type]


def row_size(spaces: Spaces) -> int:
    return 2 * Words(spaces).size + _SCALARS


_OLD_GYM = (
    "the environment has the old Gym interface. Gymnasium's is reset(self, *, seed=None, "
    "options=None), which returns (observation, info), and step(self, action), which returns "
    "(observation, reward, terminated, truncated, info). Port it, or wrap it with shimmy."
)


def checked_reset(env: "gymnasium.Env", seed: int | None) -> tuple[Any, object]:
    try:
        started = env.reset() if seed is None else env.reset(seed=seed)
    except TypeError as error:
        if not re.search(
            r"reset\(\) got an unexpected keyword argument '(seed|options)'", str(error)
        ):
            raise
        raise ConfigError(f"reset takes no seed or options, so {_OLD_GYM}") from None
    is_pair = isinstance(started, tuple) and len(started) == 2
    if not is_pair or not isinstance(started[1], Mapping | None):
        raise ConfigError(f"reset returned no (observation, info), so {_OLD_GYM}")
    return started


def checked_step(env: "gymnasium.Env", action: object) -> tuple[Any, ...]:
    stepped = env.step(action)
    if len(stepped) != 5:
        raise ConfigError(f"step returned {len(stepped)} values, so {_OLD_GYM}")
    return stepped


class BadMask(ConfigError):
    pass


def checked_mask(
    spaces: Spaces, env: object, obs: object, info: object, has_ended: bool = False
) -> np.ndarray | None:
    """The mask that an environment offers now, if any. After an episode's end it may be empty."""
    if (given := offered_mask(spaces, mask_method_of(env), obs, info)) is None:
        return None
    name = type(getattr(env, "unwrapped", env)).__name__
    try:
        mask = as_mask(spaces, given)
    except ConfigError as error:
        raise BadMask(error.problem, place=name) from None
    if has_legal_action(spaces, mask):
        return mask
    if has_ended:
        return None
    raise BadMask(no_legal_action(name))


class Copies:
    """This worker's share of one vector environment."""

    def __init__(self, setup: EnvSetup, heartbeat: memoryview) -> None:
        self._setup, self._spaces, self._heartbeat = setup, setup.spaces, heartbeat
        self._words = Words(setup.spaces)
        self._envs: dict[int, gymnasium.Env] = {}
        self._made_with: dict[int, Mapping[str, object]] = {}

    @cached_property
    def _make(self) -> "Callable[[Mapping[str, object]], gymnasium.Env]":
        return pickle.loads(self._setup.factory).make

    def answer(self, request: Request) -> Reply:
        rows = np.zeros((len(request.copies), row_size(self._spaces)), np.float32)
        batch = StepBatch.of(rows)
        gone: dict[int, str | None] = {}
        given = request.seeds or self._spaces.act_in_python(np.asarray(request.actions))
        for nth, (copy, argument) in enumerate(zip(request.copies, given, strict=True)):
            self._heartbeat[CURRENT_COPY] = copy
            self._heartbeat[CALLS] += 1
            try:
                if request.seeds:
                    env = self._env(copy, request.arguments[nth] if request.arguments else {})
                    self._reset(env, batch.first_obs[nth], seed=argument)
                elif copy in self._envs:
                    self._step(self._envs[copy], argument, batch, nth, request.cut)
                else:  # it was in a worker that died
                    gone[copy] = None
            except BaseException as error:  # sys.exit in an environment ends only its member
                gone[copy] = told(error)
                self.close(copy)
        for nth, problem in _wild_rows(rows, self._words.n_floats):
            gone[request.copies[nth]] = problem
            self.close(request.copies[nth])
        self._heartbeat[CURRENT_COPY] = IDLE
        return rows, gone

    def _env(self, copy: int, arguments: Mapping[str, object]) -> "gymnasium.Env":
        """That copy, which is made anew if its arguments have changed."""
        if copy not in self._envs or self._made_with[copy] != arguments:
            self.close(copy)
            self._envs[copy], self._made_with[copy] = self._make(arguments), arguments
            if arguments and not self._spaces.suits(spaces := Spaces.of_env(self._envs[copy])):
                problem = f"with {arguments} the environment {spaces.told()}, but the fixed one"
                raise ConfigError(f"{problem} {self._spaces.told()}. Keep its spaces the same.")
        return self._envs[copy]

    def _reset(self, env: "gymnasium.Env", row: np.ndarray, seed: int | None = None) -> None:
        obs, info = checked_reset(env, seed)
        self._words.write(row, obs)
        if self._spaces.masked:
            mask = checked_mask(self._spaces, env, obs, info)
            self._words.write_mask(row, True if mask is None else mask)

    def _step(
        self,
        env: "gymnasium.Env",
        action: object,
        batch: StepBatch[np.ndarray],
        nth: int,
        cut: bool,
    ) -> None:
        obs, reward, terminated, truncated, info = checked_step(env, action)
        self._words.write(batch.final_obs[nth], obs, is_seen=not terminated)
        if self._spaces.masked:
            mask = None if terminated else checked_mask(self._spaces, env, obs, info, truncated)
            self._words.write_mask(batch.final_obs[nth], True if mask is None else mask)
        batch.reward[nth : nth + 1] = reward  # a slice also takes an array of one number
        if terminated or truncated or cut:
            batch.terminated[nth], batch.truncated[nth] = bool(terminated), bool(truncated)
            if self._setup.info_key:
                batch.metric[nth : nth + 1] = info_value(info, self._setup.info_key)
            if self._setup.resets:
                self._reset(env, batch.first_obs[nth])

    def close(self, *copies: int) -> None:
        for copy in copies or list(self._envs):
            with suppress(Exception):
                self._envs.pop(copy).close()


def _wild_rows(rows: np.ndarray, n_floats: int) -> Iterator[tuple[int, str]]:
    """The rows with a NaN or an infinity that a learner would meet. It clears them."""
    batch = StepBatch.of(rows)
    final_obs, first_obs = batch.final_obs[:, :n_floats], batch.first_obs[:, :n_floats]
    if all(np.isfinite(column).all() for column in (final_obs, first_obs, batch.reward)):
        return
    for nth in range(len(rows)):
        seen = first_obs[nth] + (0 if batch.terminated[nth] else final_obs[nth])
        numbers = {"observation": seen, "reward": batch.reward[nth]}
        if wild := [name for name, values in numbers.items() if not np.isfinite(values).all()]:
            rows[nth] = 0
            yield nth, not_finite(wild[0])


def told(error: BaseException) -> str:
    if isinstance(error, ConfigError):
        return f"{error}\n"
    frames = error.__traceback__
    while frames and frames.tb_next and _is_ours(frames.tb_frame.f_code.co_filename):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def _is_ours(file: str) -> bool:
    return Path(file).parent == Path(__file__).parent


def _die_with(parent: int) -> None:
    """Even while an environment hangs. The thread serves where the system cannot."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(1, int(signal.SIGKILL))  # PR_SET_PDEATHSIG

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def serve(socket: int, heartbeat_file: int, parent: int) -> None:
    """Answer requests until the main process hangs up. A function is called with a heartbeat."""
    _die_with(parent)
    # Schedulers signal every process of a job, and the main one needs its workers in order to save.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    connection, heartbeat = (
        Connection(socket),
        memoryview(mmap.mmap(heartbeat_file, HEARTBEAT_BYTES)).cast("q"),
    )
    vector_envs: dict[int, Copies] = {}

    def beat() -> None:
        heartbeat[CURRENT_COPY] = 0
        heartbeat[CALLS] += 1

    with suppress(EOFError, ConnectionError):
        while True:
            request = connection.recv()
            if callable(request):
                connection.send(request(beat))
                continue
            if request.setup:
                vector_envs[request.vector_env] = Copies(request.setup, heartbeat)
            if request.copies:
                connection.send(vector_envs[request.vector_env].answer(request))
            else:
                vector_envs.pop(request.vector_env).close()
    for copies in vector_envs.values():
        copies.close()
