"""Reading a run folder. It needs neither JAX nor the user's code."""

import io
import json
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxtune.errors import ConfigError
from jaxtune.store import folder
from jaxtune.store.ranking import rank_trials

if TYPE_CHECKING:
    import pandas as pd

_MEMBER_COLUMNS = ("trial", "seed", "status", "steps", "score")


@dataclass(frozen=True)
class Best:
    """The config to reuse. `hparams` is whole, and can be passed to `tune` as it is."""

    trial: int
    seed: int | None
    hparams: dict[str, Any]
    score: float
    validation: dict[str, float] | None


@dataclass(frozen=True)
class BestAgent:
    """The best trained member."""

    trial: int
    seed: int
    score: float


class Result:
    """A run, as its folder held it when it was opened.

    Attributes:
        path: the run folder.
        summary: summary.json.
        best, best_agent: None if no member has a score.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.summary = _read_summary(path)
        best, agent = self.summary["best"], self.summary["best_agent"]
        self.best = best and Best(**best | {"hparams": _with_whole_steps(best["hparams"])})
        self.best_agent = agent and BestAgent(**agent)
        self._tables = {
            name: (path / name).read_bytes() for name in (folder.RESULTS, folder.METRICS)
        }

    def __repr__(self) -> str:
        best = f"trial {self.best.trial} scored {self.best.score:.6g}" if self.best else "no score"
        return f"<Result {self.path}: {self.summary['status']}, {best}>"

    @cached_property
    def members(self) -> "pd.DataFrame":
        """results.csv: a row for each member."""
        return self._table(folder.RESULTS)

    @cached_property
    def metrics(self) -> "pd.DataFrame":
        """metrics.csv: a row for each evaluation of each member."""
        return self._table(folder.METRICS)

    @property
    def varied(self) -> list[str]:
        """The names of the hyperparameters that were searched, listed or scheduled."""
        return [name for name in self.members.columns if name not in _MEMBER_COLUMNS]

    @cached_property
    def trials(self) -> "pd.DataFrame":
        """A row for each trial, with the spread over its seeds; the best first."""
        members = self.members
        by_trial = (members["trial"].nunique(), -1)
        status = members["status"].to_numpy(str).reshape(by_trial)
        score = members["score"].to_numpy(float).reshape(by_trial)
        standings = rank_trials(status, score, self.summary["mode"])
        trials = members.groupby("trial").agg(
            score_std=("score", "std"),
            score_min=("score", "min"),
            score_max=("score", "max"),
            seeds=("score", "count"),
            steps=("steps", "max"),
        )
        trials.insert(0, "score", standings.score)
        trials.insert(5, "diverged", (status == "diverged").sum(axis=1))
        hparams = members.drop_duplicates("trial").set_index("trial")[self.varied]
        return trials.join(hparams).iloc[standings.order].reset_index()

    def _table(self, name: str) -> "pd.DataFrame":
        import pandas as pd  # slow to import

        raw = self._tables[name]
        whole_lines = raw[: raw.rfind(b"\n") + 1]  # a live run may be writing the last
        return pd.read_csv(io.BytesIO(whole_lines), float_precision="round_trip")


def load(path: str | os.PathLike[str]) -> Result:
    """Open a run folder, finished or not."""
    return Result(Path(path).expanduser())


def _read_summary(path: Path) -> dict[str, Any]:
    try:
        summary = json.loads((path / folder.SUMMARY).read_bytes())
        written_in = summary["format"]
    except (OSError, ValueError, KeyError, TypeError):
        problem = f"{path} is no run folder: it has no readable {folder.SUMMARY}."
        raise ConfigError(f"{problem} Name the folder that a sweep wrote.") from None
    if written_in != folder.FORMAT:
        raise ConfigError(
            f"{path} is in format {written_in}, and this jaxtune reads format {folder.FORMAT}. "
            "Upgrade jaxtune."
        )
    return summary


def _with_whole_steps(hparams: dict[str, Any]) -> dict[str, Any]:
    """JSON turns a schedule's steps into text."""
    return {
        name: {"schedule": {int(step): v for step, v in value["schedule"].items()}}
        if isinstance(value, dict) and "schedule" in value
        else value
        for name, value in hparams.items()
    }
