"""The tables and the summary of a run folder. They need neither JAX nor the user's code."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxtune.core.errors import ConfigError
from jaxtune.core.types import JsonObject
from jaxtune.selection import lineage
from jaxtune.selection.estimates import Estimate
from jaxtune.selection.ranking import best_member, merit_of, rank_members, rank_trials
from jaxtune.space.env_names import PREFIX, flattened
from jaxtune.store import folder, migrate
from jaxtune.store.csv_files import read_csv
from jaxtune.store.edited_tables import check_metrics_reach, how_to_restore, read_table

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Best:
    """The config to reuse. `hparams` is whole, and can be passed to `tune` as it is.

    Attributes:
        score: the one that got it picked, which is partly luck.
        validation: the `mean` of its retrainings, between `low` and `high` with 95% confidence.
            Those two are None if the seeds are too few, or if no scores differ.
    """

    trial: int
    seed: int | None
    hparams: JsonObject
    score: float
    validation: dict[str, float] | None


@dataclass(frozen=True)
class BestAgent:
    """The trained agent that the run ships: a member, or a retraining from validation.

    Attributes:
        score: on so many `episodes`, which played no part in choosing it, and between `low` and
            `high` with 95% confidence. Without a play-off, it is the last evaluation.
    """

    trial: int
    seed: int
    score: float
    low: float | None = None
    high: float | None = None
    episodes: int | None = None


class RunData:
    """The data of a Result, from which its text and its figures are made."""

    path: Path
    summary: JsonObject
    best: Best | None
    best_agent: BestAgent | None

    def __init__(self, path: Path) -> None:
        self.path = path
        self.summary = folder.read_json(path, folder.SUMMARY)
        best, agent = self.summary["best"], self.summary["best_agent"]
        self.best = Best(**best | {"hparams": _with_whole_steps(best["hparams"])}) if best else None
        self.best_agent = BestAgent(**agent) if agent else None
        tables = [folder.RESULTS, folder.METRICS]
        if is_pbt(self):
            tables.append(folder.LINEAGE)
        if self.summary["validation"]:
            tables.append(folder.VALIDATION)
        try:
            self._tables = {name: (path / name).read_bytes() for name in tables}
        except OSError as error:
            problem = f"cannot read {error.filename}: {error.strerror}."
            raise ConfigError(f"{problem} {how_to_restore(path)}") from None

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
        metrics = self._table(folder.METRICS)
        if not self.summary["tables"] and self.summary["status"] != "running":
            check_metrics_reach(self.path / folder.METRICS, metrics, self.members)
        return metrics

    @cached_property
    def lineage(self) -> "pd.DataFrame":
        """lineage.csv: a row for each copy that a scheduler made."""
        return self._table(folder.LINEAGE, if_none=",".join(lineage.columns([])))

    @cached_property
    def validation(self) -> "pd.DataFrame":
        """validation.csv: a row for each retraining of a leader."""
        return self._table(folder.VALIDATION, if_none="trial,seed,score,status,steps")

    @property
    def varied(self) -> list[str]:
        """The names of the hyperparameters that were searched, listed or scheduled."""
        return list(self.summary["varied"])

    @cached_property
    def trials(self) -> "pd.DataFrame":
        """A row for each trial, with the spread over its seeds; the best first."""
        members = self.members
        by_trial = (members["trial"].nunique(), -1)
        status = members["status"].to_numpy().reshape(by_trial)
        is_lost = (status == "diverged") | (status == "failed")
        score = members["score"].to_numpy(float).reshape(by_trial)
        mode = self.summary["mode"]
        merit = _merit(self).reshape(by_trial)
        rungs = _rungs(members).reshape(by_trial)
        standings = rank_trials(is_lost, score, mode, rungs, merit, failed=status == "failed")
        if is_pbt(self):  # a trial stands where its best member does, and shows that one's values
            faces = ranked_entries(self).drop_duplicates("trial")
        else:
            faces = _validated_first(self, members.drop_duplicates("trial"), standings.order)
        trials = members.groupby("trial").agg(
            score_std=("score", "std"),
            score_min=("score", "min"),
            score_max=("score", "max"),
            seeds=("score", "count"),
            steps=("steps", "max"),
        )
        trials.insert(0, "score", standings.score)
        trials.insert(5, "diverged", (status == "diverged").sum(axis=1))
        trials.insert(6, "failed", (status == "failed").sum(axis=1))
        if "win_rate" in members:
            trials.insert(1, "win_rate", members.groupby("trial")["win_rate"].mean())
        if self.summary["rank_by"] == "curve":
            trials["curve_score"] = members.groupby("trial")["curve_score"].mean()
        if "rung" in members:
            trials["rung"] = members.groupby("trial")["rung"].max()
        faces = faces.set_index("trial")
        if "validated" in faces:
            trials.insert(0, "validated", faces["validated"])
        return trials.join(faces[self.varied]).loc[faces.index].reset_index()

    def _table(self, name: str, if_none: str = "") -> "pd.DataFrame":
        if name not in self._tables:
            return read_csv(if_none.encode())
        return migrate.table(name, read_table(self.path / name, self._tables[name], self.summary))


def is_pbt(result: RunData) -> bool:
    """Whether members copied each other, and so are ranked in place of trials."""
    return result.summary["clones"]


def seeds_of(result: RunData) -> int:
    """Members for each trial."""
    return result.members["seed"].nunique()


def ranked_entries(result: RunData) -> "pd.DataFrame":
    """What is ranked, best first: trials, or under PBT members."""
    if not is_pbt(result):
        return result.trials
    order = rank_members(_merit(result), result.summary["mode"])
    return _validated_first(result, result.members, order)


def leaders_of(result: RunData) -> list[Estimate]:
    """What validation found, the winner first."""
    return [Estimate(**x) for x in (result.summary["validation"] or {}).get("leaders", [])]


def _validated_first(result: RunData, entries: "pd.DataFrame", order: np.ndarray) -> "pd.DataFrame":
    leaders, each = leaders_of(result), entries["seed"].nunique()
    firsts = [leader.trial * each + (leader.seed or 0) for leader in leaders]
    if result.summary["validation"]:
        # A mean over only the retrainings that survived would flatter a rival.
        means = np.full(len(entries), np.nan)
        means[firsts] = [x.mean if x.is_reliable or x is leaders[0] else np.nan for x in leaders]
        entries = entries.assign(validated=means)
    if result.best:  # which may have reached stop.score, or be the only one to have trained long
        firsts.append(result.best.trial * each + (result.best.seed or 0))
    return entries.iloc[list(dict.fromkeys([*firsts, *order]))]


def experiment_of(result: RunData) -> JsonObject:
    """The run's experiment, with every default filled in, as a file would write it."""
    return folder.read_json(result.path, folder.MANIFEST)["experiment"]


def _merit(result: RunData) -> np.ndarray:
    """What each member is ranked by."""
    score = result.members["score"].to_numpy(float)
    if result.summary["rank_by"] == "last":
        return score
    return merit_of(score, result.members["curve_score"].to_numpy(float), result.summary["noise"])


def _rungs(members: "pd.DataFrame") -> np.ndarray:
    return members["rung"].to_numpy() if "rung" in members else np.zeros(len(members), int)


def pick_agent(result: RunData, trial: int | None, seed: int | None) -> tuple[int, int]:
    """The run's best agent if it has the trial and the seed given, or else the best such member."""
    best = result.best_agent
    if best and trial in (None, best.trial) and seed in (None, best.seed):
        return best.trial, best.seed
    return pick_member(result, trial, seed)


def place_of(result: RunData, trial: int, seed: int) -> tuple[Path, int]:
    """The folder whose checkpoints hold an agent that has been picked, and its number there."""
    if seed < (seeds := seeds_of(result)):
        return result.path, trial * seeds + seed
    retraining = result.summary["play_off"]["retraining"]
    return folder.round_kept(result.path, retraining["round"]), retraining["member"]


def has_diverged(result: RunData, trial: int, seed: int) -> bool:
    status = result.members.set_index(["trial", "seed"])["status"]
    return status.get((trial, seed)) == "diverged"


def pick_member(result: RunData, trial: int | None, seed: int | None) -> tuple[int, int]:
    """The best member of those with the trial and the seed given."""
    members = result.members
    for name, wanted in (("trial", trial), ("seed", seed)):
        if wanted is not None:
            if wanted not in set(members[name]):
                raise ConfigError(
                    f"there is no {name} {wanted}. Choose from 0 to {members[name].max()}."
                )
            members = members[members[name] == wanted]
    best = best_member(members["score"].to_numpy(float), result.summary["mode"], _rungs(members))
    if best is None and trial is None:
        raise ConfigError("no member has a score, so none is the best. Name a trial.")
    picked = members.iloc[best or 0]
    return int(picked["trial"]), int(picked["seed"])


class _Hparams(dict[str, Any]):
    """As an experiment writes them. The environment's can also be read by their columns' names."""

    def __missing__(self, name: str) -> Any:
        if not str(name).startswith(PREFIX):
            raise KeyError(name)
        return flattened(self, whole=[name])[name]


def _with_whole_steps(hparams: JsonObject) -> JsonObject:
    """JSON turns a schedule's steps into text."""

    def restored(value: object) -> object:
        match value:
            case {"schedule": dict(points), **rest} if not rest:
                return {"schedule": {int(step): item for step, item in points.items()}}
            case dict():
                return {name: restored(item) for name, item in value.items()}
        return value

    whole = _Hparams({name: restored(value) for name, value in hparams.items()})
    # A plain dict wherever that will do, as YAML's writers take no other.
    return whole if "env" in whole else dict(whole)
