"""Writing a run folder."""

import itertools
import json
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxtune.errors import ConfigError
from jaxtune.store.tables import Row, csv_text

FORMAT = 1
CONFIG, SUMMARY, BEST = "config.yaml", "summary.json", "best.yaml"
RESULTS, METRICS = "results.csv", "metrics.csv"


def check_is_free(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ConfigError(f"{out} is in use, and is left as it is. Name a new or empty folder.")


class RunFolder:
    def __init__(self, out: Path | None, name: str) -> None:
        """Create `out`, or else a new folder under runs/."""
        try:
            if out is None:
                out = _new_folder(Path("runs") / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}")
            check_is_free(out)
            out.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            problem = f"cannot create {error.filename}: {error.strerror}. Name another folder."
            raise ConfigError(problem) from None
        self.path = out
        self._metrics_columns: Sequence[str] = ()

    def write_config(self, text: str) -> None:
        self._replace(CONFIG, text)

    def write_best(self, text: str) -> None:
        self._replace(BEST, text)

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        text = json.dumps({"format": FORMAT, **summary}, indent=2, allow_nan=False)
        self._replace(SUMMARY, text + "\n")

    def write_results(self, rows: Sequence[Row]) -> None:
        self._replace(RESULTS, csv_text(list(rows[0]), rows))

    def start_metrics(self, columns: Sequence[str]) -> None:
        self._metrics_columns = columns
        self._replace(METRICS, csv_text(columns, []))

    def add_metrics(self, rows: Sequence[Row]) -> None:
        with (self.path / METRICS).open("ab") as file:
            file.write(csv_text(self._metrics_columns, rows, header=False).encode())

    def _replace(self, name: str, text: str) -> None:
        """A reader sees the old file or the new one, never a part."""
        draft = self.path / f".{name}.tmp"
        draft.write_bytes(text.encode())
        draft.replace(self.path / name)


def _new_folder(wanted: Path) -> Path:
    for nth in itertools.count(1):
        path = wanted if nth == 1 else wanted.with_name(f"{wanted.name}-{nth}")
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            continue
        return path
    raise AssertionError
