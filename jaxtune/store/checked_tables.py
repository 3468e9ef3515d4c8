"""Reading a run's tables as it wrote them. Its summary has the checksum of each."""

import shlex
import time
from pathlib import Path
from typing import TYPE_CHECKING

from jaxtune.core.errors import ConfigError
from jaxtune.store import folder
from jaxtune.store.csv_files import fingerprint, read_csv, with_plain_lines
from jaxtune.store.upgrades import tables as upgrades

if TYPE_CHECKING:
    import pandas as pd

_ATTEMPTS, _SECONDS_BETWEEN_ATTEMPTS = 5, 0.2


class CheckedTables:
    """The `summary` of a run, and the CSV files that it was written with."""

    def __init__(self, run: Path) -> None:
        self._run = run
        for _ in range(_ATTEMPTS):
            self.summary = folder.read_json(run, folder.SUMMARY)
            self._checksums = upgrades.checksums(run, self.summary)
            self._files = {name: self._file(name) for name in self._checksums if ".csv" in name}
            # A live run may be caught between writing its tables and writing its summary.
            if self.summary["status"] != "running" or all(map(self._as_written, self._files)):
                break
            time.sleep(_SECONDS_BETWEEN_ATTEMPTS)

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def read(self, name: str) -> "pd.DataFrame":
        """The table, or else an error that says how it has changed."""
        if content := self._as_written(name):
            return read_csv(upgrades.with_text_marked(self._run, name, content, self.summary))
        change = "has been edited, sorted, cut short or saved by another program"
        rows, written = fingerprint(with_plain_lines(self._files[name])), self._checksums[name]
        if written and rows["rows"] < written["rows"]:
            change = "lacks rows that the run wrote"
        raise self._error(f"{self._run / name} {change}.")

    def _file(self, name: str) -> bytes:
        try:
            return (self._run / name).read_bytes()
        except OSError as error:
            raise self._error(f"cannot read {error.filename}: {error.strerror}.") from None

    def _as_written(self, name: str) -> bytes | None:
        content = self._files[name]
        if fingerprint(content) != self._checksums[name]:
            content = with_plain_lines(content).rstrip(b"\n") + b"\n"
        return content if fingerprint(content) == self._checksums[name] else None

    def _error(self, problem: str) -> ConfigError:
        command = f"jaxtune sweep {shlex.quote(str(self._run))}"
        return ConfigError(f"{problem} To write it again from the checkpoint, run: {command}")
