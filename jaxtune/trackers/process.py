"""The run's side of a tracker: it starts the process that sends, and waits only at the end."""

import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from jaxtune.core.errors import warn
from jaxtune.core.text import duration

LONGEST_WAIT = 300
"""Seconds, once the run is over."""
END = b"end\n"
_LONGEST_SILENCE_AT_THE_END, _LONGEST_SILENCE_IN_TRAINING = 30, 120
_SECONDS_BEFORE_SAYING_SO = 3
_SERVE = (
    "import json, sys; sys.path[:], arguments = json.loads(sys.argv[1]); "
    "from jaxtune.trackers.sender import serve; serve(*arguments)"
)


class News(NamedTuple):
    """What the process that sends last said of itself. `place` is where the runs are."""

    is_busy: bool = True
    problem: str | None = None
    place: str | None = None


class Tracking:
    """What a run tells its tracker. This one is for a run that has none."""

    def rows_saved(self, rows: int) -> None:
        """So many rows of metrics.csv are in a checkpoint. Any thread may call it.

        Only those are sent, as later ones may come out differently after a kill.
        """

    def warn_of_trouble(self) -> None:
        """Only the first time."""

    def close(self) -> None:
        """Wait for the rest to be sent."""


class TrackerProcess(Tracking):
    """One process sends all trials, so a tracker's library can neither hold up nor end the run."""

    def __init__(
        self, name: str, path: Path, say: Callable[[str], None], longest_wait: float
    ) -> None:
        self._name, self._say, self._longest_wait = name, say, longest_wait
        self._news, self._heard_at, self._has_warned = News(), time.monotonic(), False
        arguments = json.dumps([sys.path, [name, path.resolve()]], default=str)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _SERVE, arguments],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # out of Ctrl-C's way
        )
        assert self._process.stdin is not None
        self._input = self._process.stdin
        os.set_blocking(self._input.fileno(), False)
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in lines:
                with suppress(ValueError, TypeError):  # a site's start-up script may print
                    self._news, self._heard_at = News(*json.loads(line)), time.monotonic()

    def rows_saved(self, rows: int) -> None:
        self._tell(b"%d\n" % rows)

    def _tell(self, line: bytes) -> None:
        with suppress(BrokenPipeError, ValueError):  # it has died, or has been closed
            self._input.write(line)

    def warn_of_trouble(self) -> None:
        problem = self._problem(_LONGEST_SILENCE_IN_TRAINING)
        if problem and not self._has_warned:
            self._has_warned = True
            warn(f"{self._name} is behind: {problem}. Training goes on, and nothing is lost.")

    def _problem(self, longest_silence: float) -> str | None:
        if self._news.problem:
            return self._news.problem.rstrip(".")
        if status := self._process.poll():
            return f"the process that sends to it has ended with status {status}"
        return self._silence(longest_silence)

    def _silence(self, longest: float) -> str | None:
        is_silent = self._news.is_busy and time.monotonic() - self._heard_at > longest
        return f"it has not answered for {duration(longest)}" if is_silent else None

    def close(self) -> None:
        self._tell(END)  # a process that the user has forked may hold the pipe open
        self._input.close()
        try:
            problem = self._wait()
        finally:
            self._process.kill()
            self._process.wait()
        if problem:
            warn(
                f"{self._name} has not had all of this run: {problem}. The run folder is whole. "
                f"To send the rest, resume it with run.tracker={self._name}."
            )
        elif self._news.place:
            self._say(f"Sent to {self._news.place}.")

    def _wait(self) -> str | None:
        """For as long as the tracker answers. Returns what went wrong, if anything did."""
        self._heard_at = started = time.monotonic()
        if not self._has_ended(_SECONDS_BEFORE_SAYING_SO):
            self._say(f"Sending to {self._name}. Ctrl-C leaves the rest for a resume.")
        while not self._has_ended(0.1):
            if silence := self._silence(_LONGEST_SILENCE_AT_THE_END):
                return self._news.problem or silence
            if time.monotonic() - started > self._longest_wait:
                return f"it has taken over {duration(self._longest_wait)}"
        self._listener.join(1)
        return self._problem(self._longest_wait)

    def _has_ended(self, within: float) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(within)
        return self._process.returncode is not None
