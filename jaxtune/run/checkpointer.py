"""Saving a run as it goes, and resuming it.

A full checkpoint holds the run state and the members that were on the devices. The run state says
which checkpoint holds each member. So a finished shift is saved once, in a checkpoint of its own
that is kept, and that counts from the next full one on.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from operator import itemgetter
from pathlib import Path

import jax
import numpy as np

from jaxtune.config.writing import as_data
from jaxtune.core.errors import ConfigError, warn
from jaxtune.core.parsing import to_seconds
from jaxtune.core.types import JsonObject
from jaxtune.engine import keys
from jaxtune.engine.devices import distributed
from jaxtune.engine.member import Member
from jaxtune.engine.population import Population
from jaxtune.run.shift import Shift
from jaxtune.run.state import RunState
from jaxtune.setup.cohorts import Cohort
from jaxtune.setup.study import Study
from jaxtune.store import replay_files
from jaxtune.store.checkpoints import (
    Arrays,
    Checkpoint,
    Checkpoints,
    named,
    shaped_like,
    shard_checksums,
)
from jaxtune.store.folder import stored_status

# Replay buffers are saved while training waits, so after a slow save the next one comes later.
_TRAINING_PER_SAVE = 30


def _arrays_of(population: Population) -> Arrays:
    """Its members' state. With many processes, each writes the slots that it holds."""
    if distributed.size() == 1:
        return named({"state": population.dump()})
    arrays = named({"state": keys.unwrapped(population.members)})
    by_process = distributed.all_gather(shard_checksums(arrays))
    checksums = sorted(pair for own in by_process for pair in own)
    return arrays | {"slots": population.slots.of_member, "shards": np.array(checksums, np.int64)}


class Checkpointer:
    def __init__(self, study: Study, state: RunState, path: Path) -> None:
        """Bring `state` to the newest whole checkpoint, if there is one."""
        self._study, self._state, self._checkpoints = study, state, Checkpoints(path)
        self._writer = ThreadPoolExecutor(1, "jaxtune-checkpoint")
        self._writing: Future[None] | None = None
        self._saved_at, self._seconds_to_save = time.monotonic(), 0.0
        with distributed.together():
            self._open(path)
        if len(set(distributed.all_gather(self._number))) > 1:
            raise ConfigError(f"the machines see different checkpoints in {path}. Check the disk.")
        with distributed.together():
            if distributed.is_lead():
                self._checkpoints.set_aside_after(self._number)
        self._needed = {self._number, *state.kept_in.tolist()}
        self.is_behind = False  # whether members have been saved since the run state was

    def _open(self, path: Path) -> None:
        study, state = self._study, self._state
        self._opened = self._checkpoints.newest(self._check_replay)
        self._number = -1 if self._opened is None else self._opened.number
        if self._opened is not None:
            state.restore(self._opened.sections["ledger"], self._opened.notes["ledger"])
        elif stored_status(path) in ("finished", "unknown"):
            raise ConfigError(
                f"{path} has results but no checkpoints to resume from, and is left as it is. "
                "Name another folder."
            )
        elif stored_status(path) is not None:
            warn(f"{path} has no checkpoint, so its run starts from the beginning.")
        # Whatever could refuse the run does so now, before its folder is touched.
        configs = state.draws.configs
        for cohort, members in study.by_cohort(range(len(configs)), configs).items():
            for _ in self._saved(cohort, members[state.has_work_left[members]]):
                pass

    def _check_replay(self, checkpoint: Checkpoint) -> None:
        """Buffers matter only to a run that has more to train."""
        if ledger := checkpoint.sections.get("ledger"):
            has_ended = ledger["dropped"] | ledger["stopped"]
            if (has_ended | (ledger["scored_at"] >= self._study.experiment.total_steps)).all():
                return
        for arrays in checkpoint.sections.values():
            if "state.cursor.next" in arrays:
                folder = self._checkpoints.replay_folder(checkpoint.number)
                replay_files.check(folder, arrays["members"])

    def _saved(self, cohort: Cohort, members: np.ndarray) -> Iterator[tuple[np.ndarray, Member]]:
        """For each saved population with some of `members`: which of them, and their state."""
        kept_in = self._state.kept_in[members]
        for number in np.unique(kept_in[kept_in >= 0]).tolist():
            if self._opened is None or self._opened.number != number:
                self.wait()
                self._opened = self._checkpoints.read(number)
                if self._state.has_work_left[members].any():
                    self._check_replay(self._opened)
            for name in self._opened.notes["structures"]:
                arrays = self._opened.sections[name]
                is_here = (kept_in == number) & np.isin(members, arrays["members"])
                if is_here.any():
                    like = {"state": jax.eval_shape(keys.unwrapped, cohort.workload.member_shapes)}
                    rows = arrays["members"].searchsorted(members[is_here])
                    yield is_here, shaped_like(like, arrays, rows)["state"]

    def saved_members(self, members: Sequence[int]) -> Iterator[tuple[int, Cohort, Member]]:
        """Each of `members`, with its cohort and its state as it was last saved."""
        trials = sorted({self._state.identity(member)["trial"] for member in members})
        for cohort, its in self._study.by_cohort(trials, self._state.draws.configs).items():
            its = its[np.isin(its, members)]
            for which, saved in self._saved(cohort, its):
                for row, member in enumerate(its[which].tolist()):
                    yield member, cohort, jax.tree.map(itemgetter(row), saved)

    def remove_replay(self) -> None:
        """Free the disk of the buffers of members that will never train again."""
        if distributed.is_lead():
            self._checkpoints.remove_replay()

    def restore(self, shift: Shift) -> None:
        """Put back the members of a new shift that have trained before."""
        for cohort, population in shift.populations.items():
            for which, saved in self._saved(cohort, shift.members[cohort]):
                population.load(which, saved)
            members = shift.members[cohort]
            if cohort.workload.capacity and (self._state.kept_in[members] >= 0).any():
                population.load_rings(partial(self._read_replay, members))

    def _read_replay(self, members: np.ndarray, leaves: list[np.ndarray], rows: np.ndarray) -> None:
        """`rows` of the population of `members` are in the slots of `leaves`."""
        kept_in = np.where(rows >= 0, self._state.kept_in[members[rows]], -1)
        for number in np.unique(kept_in[kept_in >= 0]).tolist():
            wanted = np.where(kept_in == number, members[rows], -1)
            replay_files.read(self._checkpoints.replay_folder(number), leaves, wanted)

    def _write_replay(self, part: str, population: Population, members: np.ndarray) -> None:
        assert population.members.cursor is not None
        started, rows = time.monotonic(), population.slots.members_by_slot
        replay_files.write(
            self._checkpoints.replay_folder(self._number),
            part,
            jax.tree.leaves(population.rings),
            np.where(rows >= 0, members[rows], -1),
            *distributed.fetch(population.members.cursor),
        )
        self._seconds_to_save += time.monotonic() - started

    def is_due(self) -> bool:
        """Whether it is time to save, by this process's clock."""
        interval = to_seconds(self._study.experiment.run.checkpoint_every)
        interval = max(interval, _TRAINING_PER_SAVE * self._seconds_to_save)
        is_writing = self._writing is not None and not self._writing.done()
        return not is_writing and time.monotonic() - self._saved_at >= interval

    def save(self, shift: Shift | None, in_full: bool = True) -> None:
        """Copy the run, or only the shift, to the host now, and write it in the background."""
        self.wait()
        self._number += 1
        self.is_behind = not in_full
        sections, structures, sizes = {}, {}, {}
        self._seconds_to_save = 0.0
        if shift is not None:
            for nth, (cohort, members) in enumerate(shift.members.items()):
                if cohort.workload.capacity:  # first, so that no checkpoint lacks its buffers
                    self._write_replay(f"part{nth}", shift.populations[cohort], members)
                self._state.record_checkpoint(members, self._number)
                content = named({"members": members, "values": shift.last_values(cohort)})
                sections[f"part{nth}"] = content | _arrays_of(shift.populations[cohort])
                structures[f"part{nth}"] = as_data(cohort.structure)
                sizes[f"part{nth}"] = cohort.learner_sizes
        env = self._study.env
        seats, roster = getattr(env, "seats", None), getattr(env, "roster", None)
        notes: JsonObject = {
            "algo": as_data(self._study.experiment.algo),
            **env.spaces.as_data(),
            "teams": dict(env.teams),
            "seats": None if seats is None else seats.tolist(),
            "roster": roster and roster.as_data(),
            "structures": structures,
            "sizes": sizes,
        }
        kept = None
        if in_full:
            self._saved_at = time.monotonic()
            sections["ledger"], notes["ledger"] = self._state.saved()
            # What the full checkpoint before this one needs stays too, to fall back on.
            needed = {self._number, *self._state.kept_in.tolist()}
            kept, self._needed = self._needed | needed, needed
        checkpoint = Checkpoint(self._number, notes, sections)
        # Survivors of a round and the play-off start from this one, and need not wait for the disk.
        is_alone = distributed.size() == 1
        is_read_next = self._study.scheduler.stops or not self._state.has_work_left.any()
        self._opened = checkpoint if is_read_next and is_alone else None
        # Shards must be copied before the next call reuses their memory.
        begin = self._checkpoints.begin_writing
        finish = (lambda: begin(checkpoint)()) if is_alone else begin(checkpoint)
        self._writing = self._writer.submit(self._write, finish, kept)

    def _write(self, finish: Callable[[], None], kept: set[int] | None) -> None:
        finish()
        if kept and distributed.is_lead():
            self._checkpoints.keep_only(kept)

    def wait(self) -> None:
        """Wait until the last save is on disk. Raises StorageError if it failed."""
        writing, self._writing = self._writing, None
        if writing is not None:
            writing.result()

    def close(self) -> None:
        self._writer.shutdown(wait=distributed.size() == 1)  # a lost process would never finish
