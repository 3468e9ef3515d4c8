"""Claiming a run folder on a disk that has no flock, as Lustre often has not."""

import errno
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import jaxtune as jt
from jaxtune.store import folder

pytestmark = pytest.mark.filterwarnings("ignore:waiting up to")
KILLED_ELSEWHERE = """
import os, socket, filelock
socket.gethostname = lambda: "another-node"
lease = filelock.SoftFileLease("run/.jaxtune.lease", lease_duration=1.0)
lease.acquire()
os._exit(9)
"""


def refuse_flock(monkeypatch, number):
    def flock(*_):
        raise OSError(number, "no locks here")

    monkeypatch.setattr("fcntl.flock", flock)


@pytest.fixture(autouse=True)
def _no_flock(monkeypatch):
    refuse_flock(monkeypatch, errno.ENOSYS)
    monkeypatch.setattr(folder, "LEASE_SECONDS", 1.0)


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_each_way_of_lacking_locks_leads_to_a_lease(monkeypatch, number):
    refuse_flock(monkeypatch, number)
    with folder.claimed(Path("run")):
        assert Path("run/.jaxtune.lease").exists()


def test_a_live_holder_keeps_others_out_and_the_message_names_its_file():
    with folder.claimed(Path("run")):
        assert folder.stored_manifest(Path("run")) is None
        folder.check_is_shared(Path("run"))
        with pytest.raises(jt.ConfigError, match=r"another process .*\.jaxtune\.lease"):
            folder.claimed(Path("run")).__enter__()


def test_a_job_that_was_killed_on_another_node_is_not_in_the_way():
    Path("run").mkdir()
    assert subprocess.run([sys.executable, "-c", KILLED_ELSEWHERE], timeout=60).returncode == 9
    assert "another-node" in Path("run/.jaxtune.lease").read_text()
    with folder.claimed(Path("run")):
        assert socket.gethostname() in Path("run/.jaxtune.lease").read_text()


def test_a_holder_gives_way_once_another_has_taken_over(monkeypatch):
    has_ended = threading.Event()
    monkeypatch.setattr(folder.os, "_exit", lambda status: has_ended.set())
    with folder.claimed(Path("run")):
        Path("run/.jaxtune.lease").unlink()
        subprocess.run([sys.executable, "-c", KILLED_ELSEWHERE], timeout=60)
        assert has_ended.wait(20)
