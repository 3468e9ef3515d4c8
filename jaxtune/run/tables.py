"""A run state as the text of its folder's tables."""

from collections.abc import Sequence

import numpy as np

from jaxtune.core.types import Row
from jaxtune.run.state import RunState
from jaxtune.store import folder
from jaxtune.store.csv_files import cells_of, csv_text, lines_of


class Tables:
    """Each row of metrics.csv is turned into text once, however often the file is written."""

    def __init__(self, state: RunState) -> None:
        self._state = state
        job = state.job
        self._columns = ["trial", *job.tasks.columns, "seed", "step", "score"]
        self._columns += [*job.objective.record, *state.metric_names]
        self._header = csv_text([*self._columns, *job.space.varied], [])
        self._tasks = np.array(job.tasks.names, object)
        self._lines: list[str] = []
        self._cells: list[list[str]] = []

    def metrics(self, first_batch: int = 0) -> str:
        """metrics.csv, or only the rows of the later evaluations."""
        metrics = self._state.metrics
        self._cells += map(cells_of, metrics.hparams[len(self._cells) :])
        for batch in metrics.batches[len(self._lines) :]:
            hparams = (self._cells[nth] for nth in batch["hparams"].tolist())
            columns = {**batch, **self._task_column(batch["task"])}
            self._lines.append(lines_of([columns[name] for name in self._columns], hparams))
        return "".join([self._header, *self._lines[first_batch:]])

    def _task_column(self, tasks: np.ndarray) -> dict[str, np.ndarray]:
        return {"task": self._tasks[tasks]} if len(self._tasks) else {}

    def by_name(self, is_over: bool) -> dict[str, str]:
        """All that the run has."""
        state, job = self._state, self._state.job
        tables = {folder.RESULTS: _text(self._results(is_over)), folder.METRICS: self.metrics()}
        if columns := job.candidates.lineage_columns(job.inherited):
            tables[folder.LINEAGE] = csv_text(columns, state.copies)
        if state.retrained:
            first = state.retrained[0]  # whose population is None if trials are ranked
            tables[folder.VALIDATION] = csv_text(
                [name for name in first if first[name] is not None], state.retrained
            )
        if state.failures:
            tables[folder.FAILURES] = "\n".join(map(_failure_text, state.failures))
        return tables

    def _results(self, is_over: bool) -> list[Row]:
        state, members = self._state, self._state.members
        names = ["win_rate"] * ("win_rate" in state.metric_names)
        names += ["rung"] * members.survivors_first
        trial, seed = members.trial_and_seed(np.arange(len(members)))
        columns = {"trial": trial, **self._task_column(members.task), "seed": seed}
        columns |= {"status": state.status(is_over), "steps": members.steps}
        columns |= {name: getattr(members, name) for name in state.job.objective.score_columns}
        columns |= members.recorded
        columns |= {name: getattr(members, name) for name in names}
        cells = zip(*(column.tolist() for column in columns.values()), strict=True)
        return [
            dict(zip(columns, its, strict=True)) | state.varied_values(row)
            for row, its in enumerate(cells)
        ]


def _failure_text(row: Row) -> str:
    task = f" on {row['task']}" if "task" in row else ""
    who = f"Trial {row['trial']}{task}, seed {row['seed']}"
    return f"{who}, after {row['step']:,} steps:\n{row['reason']}"


def _text(rows: Sequence[Row]) -> str:
    return csv_text(list(rows[0]), rows)
