"""Saving a run as it goes, and taking it up again.

A checkpoint holds the ledger and the members that were on the devices. The ledger says which
checkpoint holds each member, so a finished wave is saved once, and its checkpoint is kept.
"""

import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxtune.config.writing import as_data
from jaxtune.errors import ConfigError
from jaxtune.parsing import to_seconds
from jaxtune.store import folder
from jaxtune.store.arrays import named, shaped_like
from jaxtune.store.checkpoints import Checkpoint, Checkpoints
from jaxtune.store.policy import space_as_data
from jaxtune.tuning.ledger import Ledger
from jaxtune.tuning.squad import Squad
from jaxtune.tuning.study import Study


class Keeper:
    def __init__(self, study: Study, ledger: Ledger, path: Path) -> None:
        """Bring `ledger` to the newest whole checkpoint, if there is one."""
        self._study, self._ledger, self._checkpoints = study, ledger, Checkpoints(path)
        self._writer = ThreadPoolExecutor(1, "jaxtune-checkpoint")
        self._writing: Future[None] | None = None
        self._saved_at = time.monotonic()
        self._opened = self._checkpoints.newest()
        self._number = -1 if self._opened is None else self._opened.number
        if self._opened is not None:
            ledger.restore(self._opened.sections["ledger"], self._opened.notes["ledger"])
        elif not self._checkpoints.numbers() and _has_ended_with_results(path):
            raise ConfigError(
                f"{path} has results but no checkpoints to carry on from, and is left as it is. "
                "Name another folder."
            )
        self._checkpoints.set_aside_after(self._number)
        self._needed = set(ledger.kept_in.tolist())

    def restore(self, squad: Squad) -> None:
        """Put back the members of a new squad that have trained before."""
        kept_in, population = self._ledger.kept_in[squad.members], squad.population
        for number in np.unique(kept_in[kept_in >= 0]).tolist():
            if self._opened is None or self._opened.number != number:
                self.wait()
                self._opened = self._checkpoints.read(number)
            for name in self._opened.notes["structures"]:
                arrays = self._opened.sections[name]
                is_here = (kept_in == number) & np.isin(squad.members, arrays["members"])
                if not is_here.any():
                    continue
                rows = arrays["members"].searchsorted(squad.members[is_here])
                saved = shaped_like({"state": population.plain_shapes}, arrays, rows)
                population.load(is_here, saved["state"])
                if squad.scheduler_state is not None:
                    like = {"scheduler": _first_row(squad.scheduler_state)}
                    seeds = np.arange(self._study.experiment.seeds)
                    squad.scheduler_state = shaped_like(like, arrays, seeds)["scheduler"]
        self._opened = None

    def is_due(self) -> bool:
        interval = to_seconds(self._study.experiment.run.checkpoint_every)
        is_writing = self._writing is not None and not self._writing.done()
        return not is_writing and time.monotonic() - self._saved_at >= interval

    def save(self, squads: Sequence[Squad]) -> None:
        """Copy the run to the host now, and write it in the background."""
        self.wait()
        self._number += 1
        self._saved_at = time.monotonic()
        sections, structures = {}, {}
        for nth, squad in enumerate(squads):
            self._ledger.kept_in[squad.members] = self._number
            content = {
                "members": squad.members,
                "state": squad.population.dump(),
                "values": squad.timetable.values_at(self._ledger.set_at[squad.members]),
                "scheduler": squad.scheduler_state,
            }
            sections[f"part{nth}"] = named(content)
            structures[f"part{nth}"] = as_data(squad.cohort.structure)
        sections["ledger"], ledger_notes = self._ledger.saved()
        env = self._study.cohorts[0].work.env
        notes = {
            "algo": as_data(self._study.experiment.algo),
            "observation_space": space_as_data(env.observation_space),
            "action_space": space_as_data(env.action_space),
            "structures": structures,
            "ledger": ledger_notes,
        }
        # What the checkpoint before this one needs stays too, to fall back on.
        needed_before, self._needed = self._needed, set(self._ledger.kept_in.tolist())
        checkpoint = Checkpoint(self._number, notes, sections)
        self._writing = self._writer.submit(self._write, checkpoint, needed_before | self._needed)

    def _write(self, checkpoint: Checkpoint, needed: set[int]) -> None:
        self._checkpoints.write(checkpoint)
        self._checkpoints.keep_only(needed)

    def wait(self) -> None:
        """Until the last save is on disk. Raises StorageError if it failed."""
        writing, self._writing = self._writing, None
        if writing is not None:
            writing.result()

    def close(self) -> None:
        self._writer.shutdown()


def _first_row(tree: Any) -> Any:
    return jax.tree.map(lambda x: x[0], tree)


def _has_ended_with_results(path: Path) -> bool:
    if not (path / folder.SUMMARY).exists():
        return False
    return folder.read_json(path, folder.SUMMARY)["status"] == "finished"
