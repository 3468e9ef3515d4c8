"""Claiming and writing a run folder. Each file is replaced whole, so a reader never sees a part."""

import errno
import itertools
import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import cast

import filelock

from jaxtune.config.source import Source
from jaxtune.core.errors import ConfigError, StorageError, warn
from jaxtune.core.types import JsonObject
from jaxtune.store import upgrades
from jaxtune.store.manifest import Manifest

CONFIG, SUMMARY, BEST, MANIFEST = "config.yaml", "summary.json", "best.yaml", "manifest.json"
RESULTS, METRICS, LINEAGE = "results.csv", "metrics.csv", "lineage.csv"
VALIDATION, FAILURES, REPORT = "validation.csv", "failures.txt", "report.html"
FIRST_AGENT, OPPONENT, TIMELINE = "init_from.npz", "opponent.npz", "timeline.json"
TRACKERS = "trackers"
_LOCK, _LEASE = ".jaxtune.lock", ".jaxtune.lease"
LEASE_SECONDS = 30
_DRAFT = ".jaxtune.draft"
_SECONDS_TO_APPEAR = 60


class _Unreadable(ConfigError):
    pass


def json_text(content: Mapping[str, object], indent: int | None = 2) -> str:
    return json.dumps({**content, "format": upgrades.FORMAT}, indent=indent) + "\n"


def read_json(folder: Path, name: str) -> JsonObject:
    """summary.json or manifest.json, brought up to date."""
    try:
        content = json.loads((folder / name).read_bytes())
        written_in = content["format"]
    except (OSError, ValueError, KeyError, TypeError):
        problem = f"{folder} is no run folder: it has no readable {name}."
        raise _Unreadable(f"{problem} Name the folder that a sweep wrote.") from None
    if written_in not in range(1, upgrades.FORMAT + 1):
        problem = f"{folder} is in format {written_in}, and this jaxtune reads up to"
        raise ConfigError(f"{problem} {upgrades.FORMAT}. Upgrade jaxtune.")
    return upgrades.summary(content) if name == SUMMARY else upgrades.manifest(content)


def read_manifest(folder: Path) -> Manifest:
    return cast(Manifest, read_json(folder, MANIFEST))


def stored_manifest(out: Path | None) -> Manifest | None:
    """What the run in `out` was started with, or None if there is room for a new run."""
    try:
        if out is None or not out.exists():
            return None
        names = {entry.name for entry in out.iterdir()} if out.is_dir() else {out.name}
    except OSError as error:
        raise ConfigError(f"cannot read {out}: {error.strerror}. Name another folder.") from None
    if all(name.startswith((_LOCK, _LEASE, _DRAFT)) for name in names):
        return None
    if MANIFEST not in names:
        raise ConfigError(
            f"{out} holds other files, and is left as it is. Name a new or empty folder."
        )
    stored_status(out)  # which refuses a newer format
    return read_manifest(out)


def stored_experiment(path: Path) -> JsonObject:
    """A run's experiment, with every default filled in."""
    return read_json(path, MANIFEST)["experiment"]


def stored_status(out: Path) -> str | None:
    try:
        return read_json(out, SUMMARY)["status"]
    except _Unreadable:  # the run will write it again
        return "unknown" if (out / SUMMARY).exists() else None


def open_source(config: Path, out: Path | None) -> tuple[Source, Path | None]:
    """The experiment that a file or a run folder holds, and the folder to run it in."""
    if not config.is_dir():
        return Source(config), out
    experiment = stored_experiment(config)
    if out is not None and out.resolve() != config.resolve():
        raise ConfigError(
            f"{config} is a run folder, which resumes where it is. Drop --out, or name "
            f"{config / CONFIG} to run its experiment anew."
        )
    if RunFolder(config).read(CONFIG).strip():
        return Source(config / CONFIG), config
    source = Source()
    source.update(experiment)
    return source, config


def located_run(written: str, start: Path, before: str | None = None) -> str:
    """The absolute path of another run, written in a file in `start` or on the command line.

    A stored run had it as `before`. If that folder has moved with its project, it is still meant.
    """
    path = Path(written).expanduser()
    path = (path if path.exists() and not (start / path).exists() else start / path).resolve()
    has_moved = before and Path(before).name == path.name and not Path(before).exists()
    return str(before if has_moved else path)


def round_under_way(run: Path, name: str) -> Path:
    """Where a round of validation is saved, as a run of its own, until the play-off is over."""
    return run / "checkpoints" / f"validation-{name}"


def round_kept(run: Path, name: str) -> Path:
    """Where that round stays if it has trained the best agent."""
    return run / "checkpoints" / f"retrained-{name}"


def new_folder(name: str) -> Path:
    stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    paths = (Path("runs", f"{stem}-{nth}" if nth > 1 else stem) for nth in itertools.count(1))
    with _as_bad_input():
        Path("runs").mkdir(exist_ok=True)
        while True:
            with suppress(FileExistsError):
                (path := next(paths)).mkdir()
                return path


@contextmanager
def _as_bad_input() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        problem = f"cannot create {error.filename}: {error.strerror}. Name another folder."
        raise ConfigError(problem) from None


@contextmanager
def claimed(path: Path) -> Iterator["RunFolder"]:
    """Hold a folder against other processes, for as long as this one lives."""
    with _as_bad_input():
        path.mkdir(parents=True, exist_ok=True)
        try:
            lock = _lock_in(path)
        except filelock.Timeout as error:
            problem = f"another process is running in {path}, and holds {error.lock_file}."
            raise ConfigError(f"{problem} Wait for it, or name another folder.") from None
    try:
        yield RunFolder(path)
    finally:
        lock.release()


def _lock_in(path: Path) -> filelock.BaseFileLock:
    lock: filelock.BaseFileLock = filelock.FileLock(path / _LOCK, fallback_to_soft=False)
    try:
        lock.acquire(blocking=False)
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        # This disk has no locks that end with their holder, as is common on Lustre. A lease ends
        # when its holder stops renewing it, which a process on another machine can see too.
        lock = filelock.SoftFileLease(
            path / _LEASE, lease_duration=LEASE_SECONDS, on_compromise=_give_way
        )
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            patience = 1.5 * LEASE_SECONDS
            warn(f"waiting up to {patience:.0f} s, in case {lock.lock_file} is a dead job's.")
            lock.acquire(timeout=patience)
    return lock


def _give_way(_: filelock.LeaseCompromise) -> None:
    """End at once, as if killed: another process may be writing, and even saving would do harm."""
    problem = "this process has lost its hold on the run folder, as after being suspended."
    os.write(2, f"error: {problem} If no other is running there, resume the run.\n".encode())
    os._exit(1)


def check_is_shared(path: Path) -> None:
    """Check that another process has claimed `path`, which a network's disk may show late."""
    deadline = time.monotonic() + _SECONDS_TO_APPEAR
    while not any((path / name).exists() for name in (_LOCK, _LEASE)):
        if time.monotonic() > deadline:
            raise ConfigError(f"{path} is not on a disk that all machines share. Name one that is.")
        time.sleep(0.2)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self, name: str) -> bytes:
        """A file's contents, or nothing if it is missing."""
        return (self.path / name).read_bytes() if (self.path / name).is_file() else b""

    def remove(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)

    def write(self, name: str, content: str | bytes) -> None:
        self.write_all({name: content})

    def write_all(self, files: Mapping[str, str | bytes]) -> None:
        """All are on disk before the first takes its place, so that they change at one moment."""
        # `jaxtune report` may write beside a live run.
        drafts = {x: self.path / f"{_DRAFT}.{os.getpid() if x == REPORT else x}" for x in files}
        try:
            for name, content in files.items():
                with drafts[name].open("wb") as file:
                    file.write(content.encode() if isinstance(content, str) else content)
                    file.flush()
                    os.fsync(file.fileno())
            for name, draft in drafts.items():
                draft.replace(self.path / name)
        except OSError as error:
            for draft in drafts.values():
                with suppress(OSError):
                    draft.unlink()
            raise StorageError.writing(self.path / name, error) from error
