"""Saving a run as it goes, and taking it up again.

A checkpoint holds the ledger and the members that were on the devices. The ledger says which
checkpoint holds each member, so a finished shift is saved once, and its checkpoint is kept.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxtune.config.writing import as_data
from jaxtune.core.errors import ConfigError, warn
from jaxtune.core.parsing import to_seconds
from jaxtune.engine import distributed, keys
from jaxtune.run.prepare.cohorts import Cohort
from jaxtune.run.prepare.study import Study
from jaxtune.run.shift import Squad
from jaxtune.run.state import RunState
from jaxtune.store.arrays import Arrays, named, shaped_like
from jaxtune.store.checkpoints import Checkpoint, Checkpoints, shard_checksums
from jaxtune.store.folder import stored_status


def _state_of(squad: Squad) -> Arrays:
    """Across hosts it stays in its slots, and each process writes those that it holds."""
    if distributed.size() == 1:
        return named({"state": squad.population.dump()})
    state, slots = squad.population.shards()
    arrays = named({"state": state})
    by_shard = sorted(
        pair for own in distributed.all_gather(shard_checksums(arrays)) for pair in own
    )
    return arrays | {"slots": slots, "shards": np.array(by_shard, np.int64)}


class Checkpointer:
    def __init__(self, study: Study, ledger: RunState, path: Path) -> None:
        """Bring `ledger` to the newest whole checkpoint, if there is one."""
        self._study, self._ledger, self._checkpoints = study, ledger, Checkpoints(path)
        self._writer = ThreadPoolExecutor(1, "jaxtune-checkpoint")
        self._writing: Future[None] | None = None
        self._saved_at = time.monotonic()
        with distributed.together():
            self._open(path)
        if len(set(distributed.all_gather(self._number))) > 1:
            raise ConfigError(f"the hosts see different checkpoints in {path}. Check the disk.")
        with distributed.together():
            if distributed.is_lead():
                self._checkpoints.set_aside_after(self._number)
        self._needed = {self._number, *ledger.kept_in.tolist()}

    def _open(self, path: Path) -> None:
        study, ledger = self._study, self._ledger
        self._opened = self._checkpoints.newest()
        self._number = -1 if self._opened is None else self._opened.number
        if self._opened is not None:
            ledger.restore(self._opened.sections["ledger"], self._opened.notes["ledger"])
        elif stored_status(path) == "finished":
            raise ConfigError(
                f"{path} has results but no checkpoints to carry on from, and is left as it is. "
                "Name another folder."
            )
        elif stored_status(path) is not None:
            warn(f"{path} has no checkpoint, so its run starts from the beginning.")
        # Whatever could refuse the run does so now, before its folder is touched.
        for cohort, members in study.parts_of(range(study.n_drawn)):
            for _ in self._saved(cohort, members[ledger.has_work_left[members]]):
                pass

    def _saved(
        self, cohort: Cohort, members: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Any, Arrays]]:
        """For each saved part with some of `members`: which, their state, and all its arrays."""
        kept_in = self._ledger.kept_in[members]
        for number in np.unique(kept_in[kept_in >= 0]).tolist():
            if self._opened is None or self._opened.number != number:
                self.wait()
                self._opened = self._checkpoints.read(number)
            for name in self._opened.notes["structures"]:
                arrays = self._opened.sections[name]
                is_here = (kept_in == number) & np.isin(members, arrays["members"])
                if is_here.any():
                    like = {"state": jax.eval_shape(keys.unwrapped, cohort.workload.member_shapes)}
                    rows = arrays["members"].searchsorted(members[is_here])
                    yield is_here, shaped_like(like, arrays, rows)["state"], arrays

    def restore(self, squad: Squad) -> None:
        """Put back the members of a new squad that have trained before."""
        for which, state, arrays in self._saved(squad.cohort, squad.members):
            squad.population.load(which, state)
            like = {"scheduler": jax.tree.map(lambda x: x[0], squad.scheduler_state)}
            seeds = np.arange(self._study.experiment.seeds)
            squad.scheduler_state = shaped_like(like, arrays, seeds)["scheduler"]

    def is_due(self) -> bool:
        interval = to_seconds(self._study.experiment.run.checkpoint_every)
        is_writing = self._writing is not None and not self._writing.done()
        return not distributed.agree(is_writing or time.monotonic() - self._saved_at < interval)

    def save(self, squads: Sequence[Squad]) -> None:
        """Copy the run to the host now, and write it in the background."""
        self.wait()
        self._number += 1
        self._saved_at = time.monotonic()
        sections, structures, sizes = {}, {}, {}
        for nth, squad in enumerate(squads):
            self._ledger.kept_in[squad.members] = self._number
            content = {
                "members": squad.members,
                "values": squad.timetable.values_at(self._ledger.set_at[squad.members]),
                "scheduler": squad.scheduler_state,
            }
            sections[f"part{nth}"] = named(content) | _state_of(squad)
            structures[f"part{nth}"] = as_data(squad.cohort.structure)
            sizes[f"part{nth}"] = squad.cohort.learner_sizes
        sections["ledger"], ledger_notes = self._ledger.saved()
        env = self._study.cohorts[0].workload.env
        notes = {
            "algo": as_data(self._study.experiment.algo),
            **env.spaces.as_data(),
            "teams": dict(env.teams),
            "seats": env.seats.tolist() if env.teams else None,
            "structures": structures,
            "sizes": sizes,
            "ledger": ledger_notes,
        }
        # What the checkpoint before this one needs stays too, to fall back on.
        needed_before, self._needed = self._needed, {self._number, *self._ledger.kept_in.tolist()}
        checkpoint = Checkpoint(self._number, notes, sections)
        # Halving's next rung starts from this one, and need not wait for the disk.
        self._opened = (
            checkpoint if self._study.experiment.halving and distributed.size() == 1 else None
        )
        # Shards must be copied before the next call reuses their memory.
        begin = self._checkpoints.begin_writing
        finish = begin(checkpoint) if distributed.size() > 1 else lambda: begin(checkpoint)()
        self._writing = self._writer.submit(self._write, finish, needed_before | self._needed)

    def _write(self, finish: Callable[[], None], needed: set[int]) -> None:
        finish()
        if distributed.is_lead():
            self._checkpoints.keep_only(needed)

    def wait(self) -> None:
        """Until the last save is on disk. Raises StorageError if it failed."""
        writing, self._writing = self._writing, None
        if writing is not None:
            writing.result()

    def close(self) -> None:
        self._writer.shutdown(wait=distributed.size() == 1)  # a lost host would never finish
