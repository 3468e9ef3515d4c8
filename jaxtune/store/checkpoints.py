"""Numbered Orbax checkpoints. docs/run-folder.md describes what they hold."""

import functools
import json
import logging
import shutil
import sys
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import jax
import numpy as np

from jaxtune.core.errors import ConfigError, StorageError, warn
from jaxtune.core.types import JsonObject, PyTree
from jaxtune.store import upgrades

Arrays = dict[str, np.ndarray]
Sections = dict[str, Arrays]


@dataclass(frozen=True)
class Checkpoint:
    number: int
    notes: JsonObject
    sections: Sections


class Damaged(ConfigError):
    pass


class Checkpoints:
    def __init__(self, run_folder: Path) -> None:
        self.path = run_folder.resolve() / "checkpoints"
        self._damaged: list[int] = []

    def numbers(self) -> list[int]:
        return sorted(int(entry.name) for entry in self.path.glob("*") if entry.name.isdecimal())

    def begin_writing(self, checkpoint: Checkpoint) -> Callable[[], None]:
        """Copy the arrays, and return the function that waits until they are on disk.

        Orbax writes beside the others and renames, so a failure leaves them as they are.
        """
        sections = {
            section: kept
            for section, arrays in checkpoint.sections.items()
            if (kept := {name: array for name, array in arrays.items() if array.size})
        }
        notes = json.dumps(checkpoint.notes | {"format": upgrades.FORMAT})
        sections["notes"] = {"json": np.frombuffer(notes.encode(), np.uint8)}
        tree = sections | {"crc32": np.array([_checksum(sections)], np.uint32)}
        with self._writing() as orbax:
            # The NumPy arrays are copies already, which nothing changes.
            context = orbax.Context()
            context.memory.deepcopy_host_arrays = False
            with context:
                response = orbax.save_async(self.path / str(checkpoint.number), tree)

        def finish() -> None:
            with self._writing():
                response.result()

        return finish

    @contextmanager
    def _writing(self) -> Iterator[ModuleType]:
        try:
            with _orbax() as orbax:
                yield orbax
        except Exception as error:  # TensorStore reports a full disk as a ValueError
            self._remove_drafts()
            raise StorageError.writing(self.path, error) from error

    def read(self, number: int) -> Checkpoint:
        """A checkpoint, brought up to date. Raises Damaged unless it is whole."""
        found = self._read(number)
        upgrades.checkpoint(found.notes, found.sections, lambda other: self._read(other).sections)
        return found

    def _read(self, number: int) -> Checkpoint:
        path = self.path / str(number)
        try:
            with _orbax() as orbax, _on_its_own(orbax):
                # Without a target, shards would ask for the devices that they were saved from.
                stored = orbax.metadata(path).metadata
                target = jax.tree.map(lambda x: np.empty(x.shape, x.dtype), stored)
                sections = orbax.load(path, target)
            is_whole = sections.pop("crc32")[0] == _checksum(sections)
            is_whole &= all(map(_unshard, sections.values()))
        except (MemoryError, ImportError):
            raise
        except PermissionError as error:
            raise ConfigError(f"cannot read {path}: {error.strerror}.") from None
        except Exception:  # damage surfaces as almost any exception
            is_whole = False
        if not is_whole:
            raise Damaged(f"{path} is missing or damaged. Restore it from a copy, or start anew.")
        return Checkpoint(number, json.loads(sections.pop("notes")["json"].tobytes()), sections)

    def newest(self, check: Callable[[Checkpoint], None] = lambda _: None) -> Checkpoint | None:
        """The newest whole checkpoint that has the run state, or None if none has been written.

        `check` may raise Damaged too.
        """
        damage, self._damaged = None, []
        for number in reversed(self.numbers()):
            try:
                check(found := self.read(number))
            except Damaged as error:
                self._damaged.append(number)
                damage = error
                continue
            if "ledger" in found.notes:
                for later in self._damaged:
                    warn(f"{self.path / str(later)} is damaged; going back to the one before it.")
                return found
        if damage:
            raise damage
        return None

    def set_aside_after(self, number: int) -> None:
        """Make way for new checkpoints. Those that `newest` found damaged are kept, renamed."""
        for later in self._damaged:
            copies = len(list(self.path.glob(f"{later}.damaged*")))
            (self.path / str(later)).rename(self.path / f"{later}.damaged{copies or ''}")
        self.keep_only(range(number + 1), is_idle=True)

    def keep_only(self, numbers: Collection[int], is_idle: bool = False) -> None:
        for number in set(self.numbers()) - set(numbers):
            # Renamed first, so that a kill cannot leave half of one under its number.
            (self.path / str(number)).rename(self.path / f"{number}.removed-tmp")
        self._remove_drafts()
        for buffers in self.path.glob("replay-*"):
            # One with a higher number is being written now.
            number = int(buffers.name.removeprefix("replay-"))
            if number not in numbers and (is_idle or number < max(numbers)):
                shutil.rmtree(buffers, ignore_errors=True)

    def replay_folder(self, number: int) -> Path:
        """Where the replay buffers of a checkpoint's members are."""
        return self.path / f"replay-{number}"

    def remove_replay(self) -> None:
        for buffers in self.path.glob("replay-*"):
            shutil.rmtree(buffers, ignore_errors=True)

    def _remove_drafts(self) -> None:
        for draft in self.path.glob("[0-9]*.*-tmp*"):
            with suppress(OSError):
                shutil.rmtree(draft)


def _crc(name: str, array: np.ndarray, so_far: int) -> int:
    so_far = zlib.crc32(f"{name}{array.shape}".encode(), so_far)
    return zlib.crc32(np.ascontiguousarray(array).view(np.uint8).data, so_far)


def _is_sharded(name: str, arrays: Mapping[str, np.ndarray]) -> bool:
    return "shards" in arrays and name.startswith("state.")


def _checksum(sections: Sections) -> int:
    checksum = 0
    for section, arrays in sorted(sections.items()):
        for name in sorted(name for name in arrays if not _is_sharded(name, arrays)):
            checksum = _crc(f"{section}/{name}", arrays[name], checksum)
    return checksum


def shard_checksums(state: Mapping[str, PyTree]) -> list[tuple[int, int]]:
    """The first slot and the checksum of each shard that this process holds."""
    checksums: dict[int, int] = {}
    for name, array in sorted(state.items()):
        for shard in array.addressable_shards if array.size else ():
            first = shard.index[0].start or 0
            checksums[first] = _crc(name, np.asarray(shard.data), checksums.get(first, 0))
    return list(checksums.items())


def _unshard(arrays: dict[str, np.ndarray]) -> bool:
    """Give a state that was saved in slots a row for each member. Returns whether it is whole."""
    names = sorted(name for name in arrays if _is_sharded(name, arrays))
    if not names:
        return True
    (firsts, expected), slots = arrays.pop("shards").T, arrays.pop("slots")
    found = [0] * len(firsts)
    for name in names:
        shards = np.split(arrays[name], firsts[1:])
        found = [_crc(name, shard, so_far) for shard, so_far in zip(shards, found, strict=True)]
        arrays[name] = arrays[name][slots]
    return found == expected.tolist()


def _on_its_own(orbax: ModuleType) -> AbstractContextManager[object]:
    """Lets one process of many read without the others."""
    if not jax.distributed.is_initialized():
        return nullcontext()
    own = jax.process_index()
    alone = orbax.options.MultiprocessingOptions(primary_host=own, active_processes={own})
    return orbax.Context(multiprocessing_options=alone)


@functools.cache
def _hush_abandoned_work() -> None:
    """Keep Orbax quiet: after an error, each read or write under way would print a traceback."""
    report = sys.unraisablehook

    def hook(unraisable: "sys.UnraisableHookArgs") -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            report(unraisable)

    sys.unraisablehook = hook
    logging.getLogger("asyncio").addFilter(lambda line: "tensorstore_spec" not in line.getMessage())


@contextmanager
def _orbax() -> Iterator[ModuleType]:
    from orbax.checkpoint import v1  # slow to import

    _hush_abandoned_work()  # now, since their threads may speak before the error gets here
    # It logs the tracebacks of the errors that it raises, which callers report in their own words.
    logger = logging.getLogger("absl")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield v1
    finally:
        logger.setLevel(level)


def _name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def named(tree: PyTree) -> Arrays:
    """A pytree as a checkpoint holds it.

    The names are the tree's own field names, so renaming one in a member's state needs an upgrade.
    """
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def shaped_like(like: PyTree, arrays: Mapping[str, np.ndarray], rows: int | np.ndarray) -> PyTree:
    """The `rows` of `arrays`, as a tree whose leaves are like those of `like` but for that axis."""

    def leaf(path: jax.tree_util.KeyPath, one: jax.ShapeDtypeStruct) -> np.ndarray:
        if not one.size:  # Orbax cannot hold these
            return np.zeros((*np.shape(rows), *one.shape), one.dtype)
        saved = arrays.get(_name(path))
        if saved is None or (saved.shape[1:], saved.dtype) != (one.shape, one.dtype):
            found = "nothing" if saved is None else f"{saved.dtype}{list(saved.shape[1:])}"
            raise ConfigError(
                f"the checkpoint has {found} as {_name(path)}, where the code now needs "
                f"{one.dtype}{list(one.shape)}. Restore the environment or network that the run "
                "started with, or start a new run."
            )
        return saved[rows]

    return jax.tree.map_with_path(leaf, like)
