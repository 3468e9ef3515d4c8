"""Reading one member out of a run's checkpoints."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxtune.core.errors import ConfigError
from jaxtune.core.hyperparameters import Hyperparameter
from jaxtune.core.types import JsonObject
from jaxtune.store.agent_copies import SNAPSHOT, AgentCopy
from jaxtune.store.checkpoints import Arrays, Checkpoint, Checkpoints


class SavedMember(NamedTuple):
    """One member's place in a checkpoint: its `row` of the `arrays` of the section `name`."""

    notes: JsonObject
    name: str
    arrays: Arrays
    row: int

    def settings(self, declared: Mapping[str, Hyperparameter]) -> tuple[JsonObject, JsonObject]:
        """Its structure as written, and its other hyperparameters as numbers, where `declared`."""
        stored = self.notes["structures"][self.name]
        structure = {key: value for key, value in stored.items() if key in declared}
        values = {
            key: self.arrays[f"values.{key}"][self.row].item()
            for key in declared
            if f"values.{key}" in self.arrays
        }
        return structure, values


def read_member(folder: Path, member: int, step: int | None = None) -> SavedMember:
    """From the newest checkpoint that holds it, or its snapshot of that `step`.

    This needs none of the user's code.
    """
    checkpoints = Checkpoints(folder)
    checkpoint = checkpoints.newest()
    if checkpoint and step is not None:
        return _snapshot_in(checkpoint, member, step)
    kept_in = np.array([]) if checkpoint is None else checkpoint.sections["ledger"]["kept_in"]
    if checkpoint is None or member >= len(kept_in) or kept_in[member] < 0:
        raise ConfigError(f"no checkpoint in {folder} holds this member yet. Let the run go on.")
    if kept_in[member] != checkpoint.number:
        checkpoint = checkpoints.read(int(kept_in[member]))
    notes = checkpoint.notes
    name, arrays = next(
        (name, checkpoint.sections[name])
        for name in notes["structures"]
        if member in checkpoint.sections[name]["members"]
    )
    notes = notes | notes["envs"].get(name, {})
    return SavedMember(notes, name, arrays, arrays["members"].tolist().index(member))


def _snapshot_in(checkpoint: Checkpoint, member: int, step: int) -> SavedMember:
    if (array := checkpoint.sections.get("snapshots", {}).get(f"{member}-{step}")) is None:
        raise ConfigError("the run has gone on since it named this agent. Load it again.")
    own, arrays = AgentCopy.from_array(array)
    return SavedMember(checkpoint.notes | own | own["envs"].get(SNAPSHOT, {}), SNAPSHOT, arrays, 0)
