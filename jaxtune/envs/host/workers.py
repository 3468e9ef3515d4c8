"""Starting worker processes, asking them, and replacing those that die or hang."""

import json
import math
import mmap
import os
import pickle
import select
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

from jaxtune.core.errors import ConfigError, RunError, warn
from jaxtune.core.kept_code import kept_sources
from jaxtune.envs.host.faults import Cause, Fault
from jaxtune.envs.host.messages import CALLS, CURRENT_COPY, HEARTBEAT_BYTES, IDLE, Request

# Not multiprocessing: a fork can deadlock in JAX's threads, and a spawn reruns the user's script.
_SERVE = (
    "import json, sys; sys.path[:], sys.argv[:], numbers = json.loads(sys.argv[1]); "
    "from jaxtune.envs.host.worker import serve; serve(*numbers)"
)
# The workers already fill the cores, and the accelerator is the main process's.
_LIMITS = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL")}
_SECONDS_TO_START, _SECONDS_TO_CLOSE = 60.0, 2.0
_MOST_LOSSES_IN_A_ROW = 3
_WATCH_EVERY = 0.5  # seconds


class Lost(Exception):
    """A worker is gone, with all that it held. `copy` is the one that it was calling, if any."""

    def __init__(self, copy: int, reason: str, has_hung: bool) -> None:
        super().__init__(reason)
        self.copy, self.fault = copy, Fault(Cause.HUNG if has_hung else Cause.DIED, reason)


class Worker:
    """One worker process, which is replaced if it is lost."""

    def __init__(self, timeout: float, core: int | None, seconds_to_start: float) -> None:
        self._seconds_to_start = seconds_to_start
        self._timeout, self._core, self._losses_in_a_row = timeout, core, 0
        self._spawn()

    def _spawn(self) -> None:
        self._opened: set[int] = set()
        self._unanswered = 0
        ours, theirs = socket.socketpair()
        with theirs, tempfile.TemporaryFile() as heartbeat, tempfile.TemporaryFile() as sources:
            pickle.dump(kept_sources(), sources)
            sources.seek(0)
            heartbeat.truncate(HEARTBEAT_BYTES)
            self._heartbeat = memoryview(mmap.mmap(heartbeat.fileno(), HEARTBEAT_BYTES)).cast("q")
            self._heartbeat[CURRENT_COPY] = IDLE
            files = theirs.fileno(), heartbeat.fileno(), sources.fileno()
            # With the script's own import path and arguments, which a module may read.
            as_here = sys.path, sys.argv, [*files, os.getpid()]
            self.process = subprocess.Popen(
                [sys.executable, "-c", _SERVE, json.dumps(as_here, default=str)],
                pass_fds=files,
                stdin=subprocess.DEVNULL,
                stdout=2,  # stdout is for results
                env=_LIMITS | dict(os.environ) | {"JAX_PLATFORMS": "cpu"},
                start_new_session=True,  # out of Ctrl-C's way, and with what it starts in one group
            )
        longest = struct.pack("ll", math.ceil(self._timeout + self._seconds_to_start), 0)
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, longest)
        self._connection = Connection(ours.detach())
        # Otherwise Linux wakes a worker on the sender's core, and the others wait for their turn.
        if sys.platform == "linux" and self._core is not None:
            with suppress(OSError):
                os.sched_setaffinity(self.process.pid, {self._core})
                os.sched_setscheduler(self.process.pid, os.SCHED_BATCH, os.sched_param(0))

    def fileno(self) -> int:
        return self._connection.fileno()

    def send(self, vector_env: int, request: Request, files: Sequence[int]) -> None:
        """It answers requests in their order.

        `files` hold the vector environment's pickled EnvSetup and its shared memory. They must
        stay open, as nothing here waits for a worker to take them: it may hang in another's close.
        """
        if vector_env not in self._opened:
            self._opened.add(vector_env)
            with self._sending():
                self._connection.send((vector_env, "open"))
                with socket.fromfd(self.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as same:
                    socket.send_fds(same, [b"\0"], files)
        self.call((vector_env, tuple(request)))

    def call(self, request: tuple[object, ...] | Callable[..., object]) -> None:
        if not self._unanswered:
            self._last_seen = self._heartbeat[CALLS], time.monotonic()
        self._unanswered += 1
        with self._sending():
            self._connection.send_bytes(pickle.dumps(request))

    @contextmanager
    def _sending(self) -> Iterator[None]:
        try:
            yield
        except ConnectionError:  # `read` finds it dead
            pass
        except BlockingIOError:  # its socket has been full for too long
            self.process.kill()

    # The next three raise Lost, once a new worker has been started.

    def receive(self) -> Any:
        """Wait for its next answer."""
        while not self._connection.poll(min(self._timeout, _WATCH_EVERY)):
            self.watch()
        return self.read()

    def read(self) -> Any:
        try:
            answer = pickle.loads(self._connection.recv_bytes())
        except (EOFError, ConnectionError):
            raise self._ended() from None
        self._unanswered, self._losses_in_a_row = self._unanswered - 1, 0
        return answer

    def watch(self) -> None:
        """See that it lives, and is getting on."""
        if self.process.poll() is not None:  # what it started may hold its socket open
            raise self._ended()
        calls, since = self._last_seen
        if self._heartbeat[CALLS] != calls:
            self._last_seen = self._heartbeat[CALLS], time.monotonic()
        elif time.monotonic() - since > self._patience:
            raise self._replaced(
                f"The environment did not answer within {self._patience:g} s, so its process was "
                "ended. If it is only slow, raise run.env_timeout.",
                has_hung=True,
            )

    def _ended(self) -> Lost:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_SECONDS_TO_CLOSE)
        code = self.process.returncode or 0
        how = f"with status {code}"
        if code < 0:
            how = f"by {signal.strsignal(-code)} (signal {-code})"
        return self._replaced(f"The environment's process ended {how}.")

    @property
    def _patience(self) -> float:
        # The first call also imports the user's code.
        is_starting = self._heartbeat[CALLS] <= 1
        return self._timeout + self._seconds_to_start if is_starting else self._timeout

    def _replaced(self, reason: str, has_hung: bool = False) -> Lost:
        self.kill()
        copy = self._heartbeat[CURRENT_COPY]
        # A crash takes no time, but waiting for every member's hang in turn could take hours.
        if has_hung or copy == IDLE:
            self._losses_in_a_row += 1
        if self._losses_in_a_row >= _MOST_LOSSES_IN_A_ROW:
            raise RunError(f"one worker after another is lost before it answers. {reason}")
        self._spawn()
        return Lost(copy, f"{reason}\n", has_hung)

    def replace(self) -> None:
        self.kill()
        self._spawn()

    def forget(self, vector_env: int) -> None:
        if vector_env in self._opened:
            self._opened.remove(vector_env)
            with suppress(OSError):
                self._connection.send((vector_env, None))

    def hang_up(self) -> None:
        self._connection.close()

    def kill(self, grace: float = 0) -> None:
        self.hang_up()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(grace)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


class Workers(list[Worker]):
    """The worker processes of a run.

    One call of an environment may take `timeout` seconds. `between_calls` may raise to give up.
    """

    def __init__(
        self, count: int, timeout: float, between_calls: Callable[[], None] = lambda: None
    ) -> None:
        self.between_calls, self._timeout = between_calls, timeout
        self._more: list[Workers] = []
        self._watched, self._retries, self._last_error = 0.0, 0, ""
        if count and os.name != "posix":
            raise ConfigError("Python environments need Linux or macOS. On Windows, use WSL.")
        cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
        own_cores = cores if len(cores) == count else [None] * count
        to_start = _SECONDS_TO_START + 2 * count  # they share the cores while they import
        super().__init__(Worker(timeout, core, to_start) for core in own_cores)

    def answers(self, asked: Iterable[Worker], seconds: float) -> list[tuple[Worker, Any]]:
        """One answer, or Lost, from each of the `asked` that has one within about that time."""
        by_file, waiting = {worker.fileno(): worker for worker in asked}, select.poll()
        for file in by_file:
            waiting.register(file, select.POLLIN)
        ready = {file for file, _ in waiting.poll(1000 * min(seconds, self._timeout, _WATCH_EVERY))}
        is_time = time.monotonic() > self._watched + min(self._timeout, _WATCH_EVERY)
        self._watched = time.monotonic() if is_time else self._watched
        found = []
        for file, worker in by_file.items():
            try:
                if file in ready:
                    found.append((worker, worker.read()))
                elif is_time:
                    worker.watch()
            except Lost as lost:
                found.append((worker, lost))
        return found

    def note_retries(self, reasons: Sequence[str]) -> None:
        if reasons:
            self._retries += len(reasons)
            self._last_error = reasons[-1].strip().rpartition("\n")[2]

    def more(self, count: int) -> "Workers":
        """Further workers, which end when these do, if not before."""
        import resource  # Windows has none

        # Each takes two of this process's files, of which it may have only 1,024 at first.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self._more = [*filter(None, self._more), Workers(count, self._timeout, self.between_calls)]
        return self._more[-1]

    def close(self) -> None:
        deadline = time.monotonic() + _SECONDS_TO_CLOSE
        for more in self._more:
            more.close()
        for worker in self:
            worker.hang_up()
        for worker in self:
            worker.kill(grace=max(deadline - time.monotonic(), 0))
        self.clear()
        if retries := self._retries:
            self._retries, times = 0, "once" if retries == 1 else f"{retries:,} times"
            warn(f"the environment failed {times}, and was made anew. Last: {self._last_error}")
