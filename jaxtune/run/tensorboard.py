"""A TensorBoard run for each member, with its curves and its hyperparameters."""

import shutil
import struct
import time
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import pandas as pd
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import masked_crc32c
from tensorboardX.summary import hparams, scalar

from jaxtune.core.errors import StorageError
from jaxtune.setup.job import Job


def _record(event: Event) -> bytes:
    data = event.SerializeToString()
    size = struct.pack("<Q", len(data))
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in (size, data))


def _as_text(value: Any) -> str:
    """A value as text, without the ".0" that pandas adds to integers beside a null."""
    if isinstance(value, str):
        return value
    return "null" if pd.isna(value) else str(value).removesuffix(".0")


class Curves:
    """Writes each member's metrics and hyperparameters to TensorBoard's event files.

    A SummaryWriter would keep a thread and a file open for each member. TensorBoard keeps the first
    hyperparameters that it reads of a run, so if they can change, they wait for `close`.
    """

    def __init__(self, job: Job, run_folder: Path) -> None:
        space = job.space
        self._folder, self._varied = run_folder / "tensorboard", space.varied
        self._texts = [
            n for n in space.varied if any(isinstance(x, str | None) for x in space.reach(n))
        ]
        self._can_change = bool(job.candidates.lineage_columns([]) or space.schedules)
        # By their numbers, as a name may be no folder's.
        self._tasks = {name: f"-task-{nth}" for nth, name in enumerate(job.tasks.names)}
        self._file_name = f"events.out.tfevents.{int(time.time())}.jaxtune"
        self._latest: dict[str, dict[Hashable, object]] = {}
        shutil.rmtree(self._folder, ignore_errors=True)

    def add(self, rows: pd.DataFrame) -> None:
        for row in rows.to_dict("records"):
            task = self._tasks[row.pop("task")] if self._tasks else ""
            member, step = f"trial-{row.pop('trial')}{task}-seed-{row.pop('seed')}", row.pop("step")
            events = []
            if member not in self._latest:
                events.append(Event(file_version="brain.Event:2"))
                if not self._can_change:
                    events += self._hyperparameters(row)
            self._latest[member] = row
            for name, value in row.items():
                if isinstance(value, int | float) and not pd.isna(value):
                    tag = f"hparams/{name}" if name in self._varied else name
                    events.append(Event(step=step, summary=scalar(tag, float(value))))
            self._append(member, events)

    def close(self) -> None:
        if self._can_change:
            for member, row in self._latest.items():
                self._append(member, self._hyperparameters(row))

    def _hyperparameters(self, row: dict[Hashable, object]) -> list[Event]:
        # A column has one type, so where any value may be text or null, all are text.
        values = {
            name: _as_text(row[name]) if name in self._texts else row[name] for name in self._varied
        }
        return [Event(summary=summary) for summary in hparams(values, {"score": 0})[:2]]

    def _append(self, member: str, events: list[Event]) -> None:
        path = self._folder / member / self._file_name
        for event in events:
            event.wall_time = time.time()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab") as file:
                file.write(b"".join(map(_record, events)))
        except OSError as error:
            raise StorageError.writing(path, error) from error
