"""A worker process: it holds many copies of environments, and starts or steps them on request."""

import ctypes
import mmap
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

from jaxtune.core.errors import ConfigError
from jaxtune.envs.info import info_value
from jaxtune.envs.spaces import Spaces

IDLE = -1
HEARTBEAT_BYTES = 16
"""Two int64 that the main process can read: the copy being called, and the calls so far."""


class EnvSetup(NamedTuple):
    """What a worker must be told once, of each set of copies.

    Attributes:
        resets: whether a copy starts a new episode as soon as one ends.
        figure: the key to read from the info of an episode's last step.
    """

    recipe: bytes
    spaces: Spaces
    resets: bool
    figure: str | None


class Request(NamedTuple):
    """Start `copies` from `seeds`, or step them with `actions`. With neither, close the set."""

    bank: int
    opening: EnvSetup | None
    copies: list[int]
    seeds: list[int] | None = None
    actions: Any = None
    cut: bool = False  # this step is an episode's last, whatever the environment says


def row_size(spaces: Spaces) -> int:
    """A copy's answer is float32: two observations, reward, terminated, truncated and figure."""
    return 2 * int(np.prod(spaces.observed.shape)) + 4


def action_dtype(env: Any) -> Any:
    return getattr(env.action_space, "dtype", "f4" if hasattr(env.action_space, "low") else "i8")


class Copies:
    def __init__(self, opening: EnvSetup, pulse: Any) -> None:
        self._opening, self._spaces, self._pulse = opening, opening.spaces, pulse
        self._size = (row_size(self._spaces) - 4) // 2
        # Most observations need no encoding, and a cheap environment's step is worth little more.
        is_plain = self._spaces.observed is self._spaces.observation
        self._plain_shape = self._spaces.observed.shape if is_plain else None
        self._recipe: Any = None
        self._envs: dict[int, Any] = {}
        self._action_dtype: Any = None

    def answer(self, request: Request) -> tuple[np.ndarray, dict[int, str | None]]:
        """A row for each copy, and those that are gone, with a traceback if it is their fault."""
        rows = np.zeros((len(request.copies), row_size(self._spaces)), np.float32)
        gone: dict[int, str | None] = {}
        given = request.seeds or self._spaces.act(request.actions).astype(self._action_dtype)
        for copy, row, argument in zip(request.copies, rows, given, strict=True):
            self._pulse[0], self._pulse[1] = copy, self._pulse[1] + 1
            try:
                if request.seeds:
                    self._start(copy, argument, row)
                elif copy in self._envs:
                    self._step(self._envs[copy], argument, row, request.cut)
                else:  # it was in a worker that died
                    gone[copy] = None
            except BaseException as error:  # sys.exit in an environment ends only its member
                gone[copy] = _told(error)
                self.close(copy)
        self._pulse[0] = IDLE
        return rows, gone

    def _start(self, copy: int, seed: int, row: np.ndarray) -> None:
        if copy not in self._envs:
            self._recipe = self._recipe or pickle.loads(self._opening.recipe)
            self._envs[copy] = env = self._recipe.make()
            self._action_dtype = action_dtype(env)
        self._reset(self._envs[copy], row, seed=seed)

    def _reset(self, env: Any, row: np.ndarray, **seed: int) -> None:
        started = env.reset(**seed)
        if not isinstance(started, tuple) or len(started) != 2:
            raise ConfigError("reset must return (observation, info), as Gymnasium's does.")
        row[self._size : -4] = self._spaces.observe(started[0]).ravel()

    def _step(self, env: Any, action: Any, row: np.ndarray, cut: bool) -> None:
        stepped = env.step(action)
        if len(stepped) != 5:
            raise ConfigError(
                "step must return (observation, reward, terminated, truncated, info), as "
                f"Gymnasium's does, and it returned {len(stepped)} values."
            )
        obs, reward, terminated, truncated, info = stepped
        is_plain = type(obs) is np.ndarray and obs.shape == self._plain_shape
        row[: self._size] = (obs if is_plain else self._spaces.observe(obs)).ravel()
        row[-4:-3] = reward
        if terminated or truncated or cut:
            row[-3], row[-2] = bool(terminated), bool(truncated)
            if self._opening.figure:
                row[-1:] = info_value(info, self._opening.figure)
            if self._opening.resets:
                self._reset(env, row)

    def close(self, *copies: int) -> None:
        for copy in copies or list(self._envs):
            with suppress(Exception):
                self._envs.pop(copy).close()


def _told(error: BaseException) -> str:
    if isinstance(error, ConfigError):
        return f"{error}\n"
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_code.co_filename == __file__:
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def _die_with(parent: int) -> None:
    """Even while an environment hangs. The thread serves where the system cannot."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(1, int(signal.SIGKILL))  # PR_SET_PDEATHSIG

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def serve(socket: int, pulse_file: int, parent: int) -> None:
    _die_with(parent)
    # Schedulers signal every process of a job, and the main one needs its workers in order to save.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    connection, pulse = (
        Connection(socket),
        memoryview(mmap.mmap(pulse_file, HEARTBEAT_BYTES)).cast("q"),
    )
    banks: dict[int, Copies] = {}
    with suppress(EOFError, ConnectionError):
        while True:
            request = connection.recv()
            if request.opening:
                banks[request.bank] = Copies(request.opening, pulse)
            if request.copies:
                connection.send(banks[request.bank].answer(request))
            else:
                banks.pop(request.bank).close()
    for copies in banks.values():
        copies.close()
