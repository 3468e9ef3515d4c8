"""A TensorBoard run for each member, with its curves and its hyperparameters."""

import shutil
import struct
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import masked_crc32c
from tensorboardX.summary import hparams, scalar

from jaxtune.errors import StorageError


def _record(event: Any) -> bytes:
    data = event.SerializeToString()
    size = struct.pack("<Q", len(data))
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in (size, data))


class Curves:
    """It appends to the files itself, as a SummaryWriter keeps a thread and a file for each run."""

    def __init__(self, run_folder: Path, varied: Sequence[str]) -> None:
        self._folder, self._varied = run_folder / "tensorboard", varied
        self._file_name = f"events.out.tfevents.{int(time.time())}.jaxtune"
        shutil.rmtree(self._folder, ignore_errors=True)

    def add(self, rows: pd.DataFrame) -> None:
        for row in rows.to_dict("records"):
            member = f"trial-{row.pop('trial')}-seed-{row.pop('seed')}"
            path, step, now = self._folder / member / self._file_name, row.pop("step"), time.time()
            events = [] if path.exists() else self._first_events(row, now)
            for name, value in row.items():
                if isinstance(value, int | float) and not pd.isna(value):
                    tag = f"hparams/{name}" if name in self._varied else name
                    events.append(
                        Event(wall_time=now, step=step, summary=scalar(tag, float(value)))
                    )
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("ab") as file:
                    file.write(b"".join(map(_record, events)))
            except OSError as error:
                raise StorageError.writing(path, error) from error

    def _first_events(self, row: dict[Any, Any], now: float) -> list[Any]:
        values = {name: "null" if pd.isna(row[name]) else row[name] for name in self._varied}
        summaries = hparams(values, {"score": 0})[:2]
        return [
            Event(wall_time=now, file_version="brain.Event:2"),
            *(Event(wall_time=now, summary=summary) for summary in summaries),
        ]
