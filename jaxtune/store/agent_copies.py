"""One agent in one file or array: another run's, which may be gone by a resume, or a snapshot."""

import hashlib
import io
import json
import zipfile
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from jaxtune.core.types import JsonObject
from jaxtune.store.checkpoints import Arrays

_NOTES = "notes"
SNAPSHOT = "snapshot"
"""What a snapshot's notes call its one section."""


class AgentCopy(NamedTuple):
    notes: JsonObject
    arrays: Arrays

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """None if it is missing or damaged."""
        try:
            return cls._load(path)
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            return None

    @classmethod
    def from_array(cls, array: np.ndarray) -> Self:
        return cls._load(io.BytesIO(array.tobytes()))

    @classmethod
    def _load(cls, source: Path | io.BytesIO) -> Self:
        with np.load(source) as file:
            arrays = dict(file)
        return cls(json.loads(arrays.pop(_NOTES).tobytes()), arrays)

    def as_array(self) -> np.ndarray:
        """For a checkpoint, where each array takes its time however small it is."""
        return np.frombuffer(self.as_bytes(), np.uint8)

    def as_bytes(self) -> bytes:
        file, notes = io.BytesIO(), np.frombuffer(json.dumps(self.notes).encode(), np.uint8)
        np.savez(file, allow_pickle=False, **self.arrays, **{_NOTES: notes})
        return file.getvalue()

    @property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for name in sorted(self.arrays):
            digest.update(self.arrays[name].tobytes())
        return digest.hexdigest()
