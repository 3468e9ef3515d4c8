"""A worker process: it holds many copies of environments, and starts or steps them on request."""

import ctypes
import mmap
import os
import pickle
import signal
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from socket import AF_UNIX, SOCK_STREAM, fromfd, recv_fds

from jaxtune.core.kept_code import keeping_code
from jaxtune.core.process_state import leave_the_process_to_the_environment
from jaxtune.envs.host.copies import Copies
from jaxtune.envs.host.messages import CALLS, CURRENT_COPY, HEARTBEAT_BYTES, Request


def _die_with(parent: int) -> None:
    """Even while an environment hangs. The thread serves where the system cannot."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(1, int(signal.SIGKILL))  # PR_SET_PDEATHSIG

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def serve(socket: int, heartbeat_file: int, sources_file: int, parent: int) -> None:
    """Answer requests until the main process hangs up. A function is called with a heartbeat."""
    leave_the_process_to_the_environment()
    _die_with(parent)
    # Schedulers signal every process of a job, and the main one needs its workers in order to save.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    connection = Connection(socket)
    heartbeat = memoryview(mmap.mmap(heartbeat_file, HEARTBEAT_BYTES)).cast("q")
    vector_envs: dict[int, Copies] = {}

    def beat() -> None:
        heartbeat[CURRENT_COPY] = 0
        heartbeat[CALLS] += 1

    with os.fdopen(sources_file, "rb") as opened:
        sources = pickle.load(opened)
    with keeping_code(sources), suppress(EOFError, ConnectionError):
        while True:
            match pickle.loads(connection.recv_bytes()):
                case (number, "open"):
                    with fromfd(socket, AF_UNIX, SOCK_STREAM) as same:
                        _, files, *_ = recv_fds(same, 1, 2)
                    if len(files) < 2:
                        break
                    with mmap.mmap(files[0], 0) as pickled:
                        vector_envs[number] = Copies(pickle.loads(pickled), files[1], heartbeat)
                    for file in files:
                        os.close(file)
                case (number, None):
                    vector_envs.pop(number).close()
                case (number, request):
                    reply = vector_envs[number].answer(Request(*request))
                    connection.send_bytes(pickle.dumps(reply))
                case function:
                    connection.send(function(beat))
    for copies in vector_envs.values():
        copies.close()
