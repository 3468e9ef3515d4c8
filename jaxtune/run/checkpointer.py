"""Saving a run as it goes, and resuming it.

A full checkpoint holds the run state and the members that were on the devices. The run state says
which checkpoint holds each member. So a finished shift is saved once, in a checkpoint of its own
that is kept, and that counts from the next full one on.
"""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from jaxtune.core.errors import ConfigError, warn
from jaxtune.core.types import JsonObject
from jaxtune.engine.devices import distributed
from jaxtune.run.state import RunState
from jaxtune.store import replay_files
from jaxtune.store.checkpoints import Arrays, Checkpoint, Checkpoints, Sections
from jaxtune.store.folder import stored_status

# Replay buffers are saved while training waits, so after a slow save the next one comes later.
_TRAINING_PER_SAVE = 30
ON_A_TWIN = "is_scored_on_a_twin"
"""The note that says how many compiled Gymnasium environments give a checkpoint's scores."""


class SavedShift(NamedTuple):
    """Members' state, in `sections` that each have their rows as ``members``.

    `notes` has each section's name under ``structures``. Writing has held training for `seconds`.
    """

    sections: Sections
    notes: JsonObject
    seconds: float = 0


class CanBeSaved(Protocol):
    rows: np.ndarray

    def save(self, replay_folder: Path) -> SavedShift: ...


class Checkpointer:
    def __init__(self, state: RunState, path: Path, notes: JsonObject, every: float) -> None:
        """Bring `state` to the newest whole checkpoint, if there is one. Nothing is written yet.

        Each checkpoint has those `notes`, and one is due `every` so many seconds.
        """
        self._state, self._checkpoints = state, Checkpoints(path)
        self._notes, self._every = notes, every
        self._writer = ThreadPoolExecutor(1, "jaxtune-checkpoint")
        self._writing: Future[None] | None = None
        self._tell: Callable[[int], None] = lambda rows: None
        self._saved_at, self._seconds_to_save = time.monotonic(), 0.0
        with distributed.together():
            self._open(path)
        if len(set(distributed.all_gather(self._number))) > 1:
            raise ConfigError(f"the machines see different checkpoints in {path}. Check the disk.")
        self._needed = {self._number, *state.members.kept_in.tolist()}
        self.is_behind = False  # whether members have been saved since the run state was

    def _open(self, path: Path) -> None:
        self._opened = self._checkpoints.newest(self._check_replay)
        self._number = -1 if self._opened is None else self._opened.number
        if self._opened is not None:
            self._state.restore(self._opened.sections, self._opened.notes["ledger"])
            if self._has_a_lost_twins_scores(self._opened):
                self._state.forget_twins_scores()
        elif stored_status(path) in ("finished", "unknown"):
            raise ConfigError(
                f"{path} has results but no checkpoints to resume from, and is left as it is. "
                "Name another folder."
            )
        elif stored_status(path) is not None:
            warn(f"{path} has no checkpoint, so its run starts from the beginning.")

    def _has_a_lost_twins_scores(self, checkpoint: Checkpoint) -> bool:
        """A twin is given up because it may be wrong, so those must not count."""
        return checkpoint.notes.get(ON_A_TWIN, 0) > self._notes.get(ON_A_TWIN, 0)

    def make_way(self) -> None:
        """Set aside any checkpoint after the one that the run goes on from."""
        with distributed.together():
            if distributed.is_lead():
                self._checkpoints.set_aside_after(self._number)

    def _check_replay(self, checkpoint: Checkpoint) -> None:
        """Buffers matter only to a run that has more to train, or to score."""
        ledger = checkpoint.sections.get("ledger")
        if ledger and not self._has_a_lost_twins_scores(checkpoint):
            has_ended = ledger["dropped"] | ledger["stopped"]
            totals = np.resize(self._state.members.total_steps, len(has_ended))
            if (has_ended | (ledger["scored_at"] >= totals)).all():
                return
        for arrays in checkpoint.sections.values():
            if "state.cursor.next" in arrays:
                replay_files.check(self.replay_folder(checkpoint.number), arrays["members"])

    def sections_with(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Arrays, np.ndarray]]:
        """For each section with some of those members: which, its arrays, and their places."""
        kept_in = self._state.members.kept_in[rows]
        for number in np.unique(kept_in[kept_in >= 0]).tolist():
            if self._opened is None or self._opened.number != number:
                self.wait()
                self._opened = self._checkpoints.read(number)
                if self._state.has_work_left[rows].any():
                    self._check_replay(self._opened)
            for name in self._opened.notes["structures"]:
                arrays = self._opened.sections[name]
                is_here = (kept_in == number) & np.isin(rows, arrays["members"])
                if is_here.any():
                    yield is_here, arrays, arrays["members"].searchsorted(rows[is_here])

    def replay_folder(self, number: int) -> Path:
        return self._checkpoints.replay_folder(number)

    def remove_replay(self) -> None:
        """Free the disk of the buffers of members that will never train again."""
        if distributed.is_lead():
            self._checkpoints.remove_replay()

    def tell_of_saved_rows(self, tell: Callable[[int], None]) -> None:
        """Call `tell` with the rows of metrics that are saved: now, and after each checkpoint."""
        self._tell = tell
        tell(len(self._state.metrics))

    def is_due(self) -> bool:
        """Whether it is time to save, by this process's clock."""
        interval = max(self._every, _TRAINING_PER_SAVE * self._seconds_to_save)
        is_writing = self._writing is not None and not self._writing.done()
        return not is_writing and time.monotonic() - self._saved_at >= interval

    def save(self, shift: CanBeSaved | None, in_full: bool = True) -> None:
        """Copy the run, or only the shift, to the host now, and write it in the background."""
        self.wait()
        state, self.is_behind = self._state, not in_full
        saved = SavedShift({}, {"structures": {}, "sizes": {}})
        if shift is not None:
            saved = shift.save(self.replay_folder(self._number + 1))
            state.members.kept_in[shift.rows] = self._number + 1 if saved.sections else -1
        if not (in_full or saved.sections):
            return
        self._number += 1
        sections, notes, kept = saved.sections, self._notes | saved.notes, None
        self._seconds_to_save = saved.seconds
        if in_full:
            self._saved_at = time.monotonic()
            tables, notes["ledger"] = state.saved()
            sections |= tables
            # What the full checkpoint before this one needs stays too, to fall back on.
            needed = {self._number, *state.members.kept_in.tolist()}
            kept, self._needed = self._needed | needed, needed
        checkpoint = Checkpoint(self._number, notes, sections)
        # Survivors of a rung and the play-off start from this one, and need not wait for the disk.
        is_alone = distributed.size() == 1
        is_read_next = state.members.stopped.any() or not state.has_work_left.any()
        self._opened = checkpoint if is_read_next and is_alone else None
        # Shards must be copied before the next call reuses their memory.
        begin = self._checkpoints.begin_writing
        finish = (lambda: begin(checkpoint)()) if is_alone else begin(checkpoint)
        self._writing = self._writer.submit(self._write, finish, kept, len(state.metrics))

    def _write(self, finish: Callable[[], None], kept: set[int] | None, rows: int) -> None:
        finish()
        if kept and distributed.is_lead():
            self._checkpoints.keep_only(kept)
            self._tell(rows)

    def wait(self) -> None:
        """Wait until the last save is on disk. Raises StorageError if it failed."""
        writing, self._writing = self._writing, None
        if writing is not None:
            writing.result()

    def close(self) -> None:
        self._writer.shutdown(wait=distributed.size() == 1)  # a lost process would never finish
