"""A run's copy of another run's agent, so that it resumes when that run is gone."""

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


class AgentCopy(NamedTuple):
    notes: JsonObject
    arrays: Arrays

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """None if it is missing or damaged."""
        try:
            with np.load(path) as file:
                arrays = dict(file)
            return cls(json.loads(arrays.pop(_NOTES).tobytes()), arrays)
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            return None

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
