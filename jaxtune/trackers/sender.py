"""The process that follows a run folder and sends it to a tracker. It never imports JAX.

It reads how many rows of metrics.csv a checkpoint holds, a number to a line, and writes News, one
to a line. At END, or when a kill ends its input, it sends the rest and exits.
"""

import json
import os
import re
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import filelock

from jaxtune.store import folder
from jaxtune.store.run_data import RunData
from jaxtune.trackers.process import END, LONGEST_WAIT, News
from jaxtune.trackers.protocol import TrackedRun
from jaxtune.trackers.registry import tracker_class
from jaxtune.trackers.runs import parent_run, trial_runs
from jaxtune.trackers.sent import Sent

_SECONDS_BETWEEN_LOOKS, _SECONDS_BEFORE_A_RETRY = 1, 20
_PAUSE_PER_SECOND_COMPUTING = 20


def serve(name: str, path: str) -> None:
    os.nice(5)
    sys.exit(not _Sender(name, Path(path)).follow())


class _Sender:
    def __init__(self, name: str, path: Path) -> None:
        self._name, self._path, self._records = name, path, path / folder.TRACKERS
        self._sent: Sent | None = None
        self._problem: str | None = None
        self._rows_saved = self._rows_sent = -1
        self._has_ended = threading.Event()
        self._output = os.dup(1)
        os.dup2(2, 1)  # the libraries print too

    def follow(self) -> bool:
        """Returns whether all has been sent."""
        threading.Thread(target=self._listen, daemon=True).start()
        self._records.mkdir(exist_ok=True)
        # The sender of a run that was killed may still be at work.
        with filelock.FileLock(self._records / "lock"):
            pause = 0.0
            while not self._has_ended.wait(pause):
                pause = _SECONDS_BETWEEN_LOOKS
                if self._rows_sent < self._rows_saved:
                    started = time.process_time()
                    self._try_to_send(is_last=False)
                    pause += _PAUSE_PER_SECOND_COMPUTING * (time.process_time() - started)
                    pause += _SECONDS_BEFORE_A_RETRY if self._problem else 0
            if self._rows_saved >= 0:  # or else the run was refused, and the folder is not its own
                self._try_to_send(is_last=True)
        return self._problem is None

    def _listen(self) -> None:
        lines = os.fdopen(os.dup(0), "rb")  # Python would wait for sys.stdin at exit
        for line in lines:
            if line == END:
                break
            self._rows_saved = int(line)
        self._has_ended.set()
        signal.alarm(LONGEST_WAIT + 10)  # if the run was killed, nobody else will end this

    def _try_to_send(self, is_last: bool) -> None:
        self._problem = None
        self._tell(is_busy=True)
        try:
            self._send(self._sent or self._connect(), is_last)
        except Exception as error:
            self._note(error)
        self._tell(is_busy=False)
        if self._problem:  # so that the tracker is asked what has arrived
            self._sent = None

    def _connect(self) -> Sent:
        make = tracker_class(self._name)
        self._tell(is_busy=True)
        self._sent = Sent(make(), self._records, self._path.name)
        return self._sent

    def _send(self, sent: Sent, is_last: bool) -> None:
        rows, result = self._rows_saved, RunData(self._path)
        status = result.summary["status"]
        if is_last and status == "running":  # it was killed
            status = "interrupted"

        def update(run: TrackedRun) -> None:
            if is_last or not self._has_ended.is_set():  # or the last pass will do it
                try:
                    sent.update(run)
                    self._tell(is_busy=True)
                except Exception as error:  # the others may yet arrive
                    self._note(error)

        sent.update(parent_run(result, status))
        self._tell(is_busy=True)
        with ThreadPoolExecutor(sent.tracker.most_at_once) as threads:
            list(threads.map(update, trial_runs(result, status, rows)))
        if self._problem is None:
            self._rows_sent = min(rows, len(result.metrics))

    def _note(self, error: Exception) -> None:
        cause = str(error).strip().partition("\n")[0]
        cause = re.sub(r"//[^/\s]*@", "//", cause)  # an address may hold a password
        self._problem = self._problem or f"{type(error).__name__}: {cause[:300]}"

    def _tell(self, is_busy: bool) -> None:
        sent = self._sent
        place = f"{sent.tracker.place}, as {sent.group.name}" if sent else None
        with suppress(BrokenPipeError):
            os.write(self._output, f"{json.dumps(News(is_busy, self._problem, place))}\n".encode())
