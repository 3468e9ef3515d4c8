"""Numbered Orbax checkpoints. docs/run-folder.md describes what they hold."""

import json
import logging
import shutil
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jaxtune.errors import ConfigError, StorageError, warn

Sections = dict[str, dict[str, np.ndarray]]


@dataclass(frozen=True)
class Checkpoint:
    number: int
    notes: dict[str, Any]  # JSON
    sections: Sections


class Damaged(ConfigError):
    pass


class Checkpoints:
    def __init__(self, run_folder: Path) -> None:
        self.path = run_folder.resolve() / "checkpoints"

    def numbers(self) -> list[int]:
        return sorted(int(entry.name) for entry in self.path.glob("*") if entry.name.isdecimal())

    def write(self, checkpoint: Checkpoint) -> None:
        """Orbax writes beside the others and renames, so a failure leaves them as they are."""
        sections = {
            section: kept
            for section, arrays in checkpoint.sections.items()
            if (kept := {name: array for name, array in arrays.items() if array.size})
        }
        sections["notes"] = {"json": np.frombuffer(json.dumps(checkpoint.notes).encode(), np.uint8)}
        tree = sections | {"crc32": np.array([_checksum(sections)], np.uint32)}
        self._remove_drafts()
        try:
            with _orbax() as orbax:
                orbax.save(self.path / str(checkpoint.number), tree)
        except Exception as error:  # TensorStore reports a full disk as a ValueError
            self._remove_drafts()
            raise StorageError.writing(self.path, error) from error

    def read(self, number: int) -> Checkpoint:
        path = self.path / str(number)
        try:
            with _orbax() as orbax:
                sections = orbax.load(path)
            is_whole = sections.pop("crc32")[0] == _checksum(sections)
        except (MemoryError, ImportError):
            raise
        except PermissionError as error:
            raise ConfigError(f"cannot read {path}: {error.strerror}.") from None
        except Exception:  # damage surfaces as almost any exception
            is_whole = False
        if not is_whole:
            raise Damaged(f"{path} is missing or damaged. Restore it from a copy, or start anew.")
        return Checkpoint(number, json.loads(sections.pop("notes")["json"].tobytes()), sections)

    def newest(self) -> Checkpoint | None:
        """The newest whole checkpoint, or None if none has been written."""
        numbers = self.numbers()
        for number in reversed(numbers):
            try:
                return self.read(number)
            except Damaged:
                if number == numbers[0]:
                    raise
                warn(f"{self.path / str(number)} is damaged; going back to the one before it.")
        return None

    def set_aside_after(self, number: int) -> None:
        """Keep damaged checkpoints for their owner, out of the way of new ones."""
        for later in (n for n in self.numbers() if n > number):
            copies = len(list(self.path.glob(f"{later}.damaged*")))
            (self.path / str(later)).rename(self.path / f"{later}.damaged{copies or ''}")

    def keep_only(self, numbers: Collection[int]) -> None:
        for number in set(self.numbers()) - set(numbers):
            # Renamed first, so that a kill cannot leave half of one under its number.
            (self.path / str(number)).rename(self.path / f"{number}.removed-tmp")
        self._remove_drafts()

    def _remove_drafts(self) -> None:
        for draft in self.path.glob("[0-9]*.*-tmp*"):
            with suppress(OSError):
                shutil.rmtree(draft)


def _checksum(sections: Sections) -> int:
    checksum = 0
    for section in sorted(sections):
        for name, array in sorted(sections[section].items()):
            checksum = zlib.crc32(f"{section}/{name}{array.shape}".encode(), checksum)
            checksum = zlib.crc32(np.ascontiguousarray(array).view(np.uint8).data, checksum)
    return checksum


@contextmanager
def _orbax() -> Iterator[Any]:
    from orbax.checkpoint import v1  # slow to import

    # It logs the tracebacks of the errors that it raises, which callers report in their own words.
    logger = logging.getLogger("absl")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield v1
    finally:
        logger.setLevel(level)
