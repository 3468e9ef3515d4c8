"""Every evaluation of every member, which metrics.csv shows."""

from collections.abc import Mapping, Sequence

import numpy as np

from jaxtune.selection.tasks import Scale

Columns = Mapping[str, np.ndarray]

OWN_COLUMNS = ("trial", "task", "seed", "step", "score", "length", "hparams")


class Metrics:
    """A table that grows by a batch of rows at each evaluation.

    It has OWN_COLUMNS, and whatever the trainer measures. `task` is a number, and `length` is the
    episodes' mean. `hparams` is an index into the attribute of that name, whose entries are values
    of what varies.
    """

    def __init__(
        self, columns: Columns | None = None, hparams: Sequence[list[object]] = ()
    ) -> None:
        self.batches = [columns] if columns else []
        self._rows = len(columns["step"]) if columns else 0
        self.hparams = list(hparams)
        self._index_of = {repr(values): nth for nth, values in enumerate(hparams)}

    def __len__(self) -> int:
        return self._rows

    def __getitem__(self, name: str) -> np.ndarray:
        return np.concatenate([batch[name] for batch in self.batches] or [np.empty(0, int)])

    def columns(self) -> dict[str, np.ndarray]:
        return {name: self[name] for name in self.batches[0]} if self.batches else {}

    def add(self, batch: Columns) -> None:
        if len(batch["step"]):
            self.batches.append(batch)
            self._rows += len(batch["step"])

    def only(self, rows: slice | np.ndarray) -> "Metrics":
        return Metrics({name: x[rows] for name, x in self.columns().items()}, self.hparams)

    def normalised(self, scale: Scale) -> "Metrics":
        scores = {"score": scale.normalised(self["score"], self["task"])} if self.batches else {}
        return Metrics(self.columns() | scores, self.hparams)

    def index_of(self, hparams: list[object]) -> int:
        """Of the entry with those values, which is added if it is new."""
        index = self._index_of.setdefault(repr(hparams), len(self.hparams))
        if index == len(self.hparams):
            self.hparams.append(hparams)
        return index

    def first_rows_from(self, step: int) -> np.ndarray:
        """Each member's first row that has a score at or past `step`, in the table's order."""
        rows = np.flatnonzero((self["step"] >= step) & ~np.isnan(self["score"]))
        who = np.column_stack([self["trial"][rows], self["seed"][rows]])
        return rows[np.sort(np.unique(who, axis=0, return_index=True)[1])]

    def mean_scores(self, trials: int) -> np.ndarray:
        """[trials]: of all of each one's evaluations, or NaN."""
        has_score = ~np.isnan(self["score"])
        trial, score = self["trial"][has_score], self["score"][has_score]
        counts = np.bincount(trial, minlength=trials)
        return np.bincount(trial, score, trials) / np.where(counts, counts, np.nan)
