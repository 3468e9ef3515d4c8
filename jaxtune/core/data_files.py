"""The files and folders that a task's arguments name, and whether they stay as they were."""

import glob
import hashlib
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TypedDict

from jaxtune.core.errors import RunError

_FOR_OUTPUT = re.compile(
    r"(^|_)(log|out|output|save|cache|video|monitor|tensorboard|tmp|temp"
    r"|result|report|plot|render|dump|export)s?"
    r"(_?(dir|directory|folder|path|file|filename|to))?$",
    re.IGNORECASE,
)
# All that counts in a folder that holds the project itself, with its plots, notes and results.
_DATA = (".csv", ".tsv", ".npy", ".npz", ".parquet", ".feather", ".h5", ".hdf5", ".pkl", ".xml")
_NOT_DATA = (".py", ".pyc", ".ipynb")
_BRIEF_SECONDS, _PAUSE_PER_SECOND_LOOKING = 0.01, 50

_Stamps = dict[str, tuple[int, int, int]]


class Contents(TypedDict):
    """What a path held.

    Attributes:
        files: their digests, by their names within it. A single file's name is empty.
        is_all: whether a further file would be a change.
    """

    files: dict[str, str]
    is_all: bool


class DataFiles:
    """The paths among some `named` texts, which are given by their places in the experiment.

    Attributes:
        contents: by place. Once `settle` is called, only the task's input is left.
    """

    def __init__(self, named: Mapping[str, str]) -> None:
        inputs = {at: x for at, x in named.items() if not _FOR_OUTPUT.search(at.rpartition(".")[2])}
        self._texts = {at: text for at, text in inputs.items() if _may_be_a_path(text)}
        self._paths = {at: Path(os.path.expanduser(x)).absolute() for at, x in self._texts.items()}  # noqa: PTH111
        self._seen: dict[str, tuple[_Stamps, dict[str, str]]] = {}
        self._next_look = 0.0
        self.contents = {
            place: Contents(files=files, is_all=not _holds_the_project(path))
            for place, path in self._paths.items()
            if (files := self._digests(place))
        }

    def settle(self) -> None:
        """Leave out what has been written since the start, as making and playing the task did."""
        for place, (before, _) in list(self._seen.items()):
            if place in self.contents and (now := _stamps(self._paths[place])) != before:
                files = self.contents[place]["files"]
                kept = {name: x for name, x in files.items() if now.get(name) == before[name]}
                self.contents[place] = Contents(files=kept, is_all=False)

    def changes_since(self, stored: Mapping[str, Contents]) -> Iterator[str]:
        """The files that differ from those `stored`, have gone, or have been added."""
        for place in [place for place in stored if place in self._paths]:
            before, now = stored[place]["files"], self._digests(place)
            for name in before | now if stored[place]["is_all"] else before:
                if before.get(name) != now.get(name):
                    folder = self._texts[place].partition("*")[0]
                    yield f"{Path(folder, name) if name else folder} (named in {place})"

    def check(self) -> None:
        """Stop a live run whose data has changed. A huge folder is looked at only now and then."""
        if (started := time.monotonic()) < self._next_look:
            return
        if changed := next(self.changes_since(self.contents), None):
            raise RunError(
                f"{changed} has changed while the run was going, so its scores would mix two "
                "tasks. Put it back and resume the run, or resume with run.accept_changes=true. "
                "If the environment itself writes there, move that path away first."
            )
        if (seconds := time.monotonic() - started) > _BRIEF_SECONDS:
            self._next_look = started + _PAUSE_PER_SECOND_LOOKING * seconds

    def _digests(self, place: str) -> dict[str, str]:
        """Only files that may have changed are read again."""
        path, (stamps, digests) = self._paths[place], self._seen.get(place, ({}, {}))
        now, folder = _stamps(path), _before_any_pattern(path)
        digests = {
            name: digests[name] if stamps.get(name) == stamp else _digest(folder / name)
            for name, stamp in now.items()
        }
        self._seen[place] = now, digests
        return digests


def texts_and_objects(
    value: object, key: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], object]]:
    """Those in plain data, each with the keys that lead to it."""
    if isinstance(value, dict | list | tuple):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from texts_and_objects(item, (*key, str(name)))
    elif not isinstance(value, int | float | None):
        yield key, value


def _may_be_a_path(text: str) -> bool:
    return 0 < len(text) < 4096 and "\0" not in text and bool(text.strip("*/ "))


def _holds_the_project(path: Path) -> bool:
    return Path.cwd().is_relative_to(os.path.realpath(path))


def _before_any_pattern(path: Path) -> Path:
    return next(each for each in (path, *path.parents) if "*" not in str(each))


def _stamps(path: Path) -> _Stamps:
    stamps, folder = {}, _before_any_pattern(path)
    with suppress(OSError):  # such as text that is too long for a name
        for file in sorted(_files_at(path)):
            with suppress(OSError):
                if file.is_file():
                    found = file.stat()
                    name = "" if file == folder else file.relative_to(folder).as_posix()
                    stamps[name] = found.st_size, found.st_mtime_ns, found.st_ctime_ns
    return stamps


def _files_at(path: Path) -> Iterator[Path]:
    """Without hidden files, code and run folders, if it is a folder."""
    if "*" in str(path):
        yield from map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    elif not path.is_dir():
        yield path
    elif _holds_the_project(path):
        yield from (file for file in path.iterdir() if file.suffix in _DATA)
    else:
        for folder, inner, names in os.walk(path):
            is_a_run = any(name.startswith(".jaxtune.") for name in names)
            if is_a_run or {"manifest.json", "config.yaml", "summary.json"} <= {*names}:
                inner[:] = names = []
            inner[:] = [name for name in inner if not name.startswith(".")]
            shown = (name for name in names if not name.startswith("."))
            yield from (Path(folder, name) for name in shown if not name.endswith(_NOT_DATA))


def _digest(file: Path) -> str:
    try:
        with file.open("rb") as opened:
            return hashlib.file_digest(opened, "sha256").hexdigest()[:16]
    except OSError:
        return "unreadable"


_watched: ContextVar[list[DataFiles]] = ContextVar("watched")


@contextmanager
def watching_data() -> Iterator[None]:
    """Within it, `check_data` checks the files that `watch` was last given."""
    token = _watched.set([])
    try:
        yield
    finally:
        _watched.reset(token)


def watch(files: DataFiles) -> None:
    _watched.get([])[:] = [files]


def check_data() -> None:
    for files in _watched.get([]):
        files.check()
