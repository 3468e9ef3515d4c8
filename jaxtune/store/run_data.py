"""The tables and the summary of a run folder. They need neither JAX nor the user's code."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxtune.core.types import JsonObject
from jaxtune.selection import lineage
from jaxtune.selection.candidates import Candidates
from jaxtune.selection.constraints import Bound
from jaxtune.selection.estimates import Collapses, Estimate, estimates
from jaxtune.selection.members import Members
from jaxtune.selection.objective import Objective
from jaxtune.selection.retrainings import over_tasks
from jaxtune.selection.tasks import Tasks
from jaxtune.space.env_hparams import PREFIX, flattened
from jaxtune.store import folder
from jaxtune.store.checked_tables import CheckedTables
from jaxtune.store.csv_files import csv_text, read_csv, rows_of
from jaxtune.store.task_tables import score_curves, taken_together, task_table

if TYPE_CHECKING:
    import pandas as pd

# Each column of `trials`: the column of results.csv that it sums up, if there is one, and how.
_OVER_MEMBERS = {
    "win_rate": ("win_rate", "mean"),
    "score_std": ("score", "std"),
    "score_min": ("score", "min"),
    "score_max": ("score", "max"),
    "seeds": ("score", "count"),
    "diverged": ("diverged", "sum"),
    "failed": ("failed", "sum"),
    "steps": ("steps", "max"),
    "curve_score": ("curve_score", "mean"),
    "rung": ("rung", "max"),
}


@dataclass(frozen=True)
class Best:
    """The config to reuse. `hparams` is whole, and can be passed to `tune` as it is.

    Attributes:
        score: the one that got it picked, which is partly luck.
        validation: the `mean` of its retrainings, between `low` and `high` with 95% confidence.
            Those two are None if the seeds are too few, or if no scores differ.
        metrics: each recorded metric's `mean`, `low` and `high` over those retrainings, or else
            its `mean` in tuning. With a bound, `is_met` tells whether the mean keeps it, and
            `is_clear` whether all of the interval says the same.
    """

    trial: int
    seed: int | None
    hparams: JsonObject
    score: float
    validation: dict[str, float] | None
    metrics: dict[str, JsonObject] = field(default_factory=dict)

    @property
    def feasible(self) -> bool:
        """Whether it keeps all constraints. If not, no trial has proved to, and it is nearest."""
        return all(x["is_met"] is not False for x in self.metrics.values())


@dataclass(frozen=True)
class BestAgent:
    """The trained agent that the run ships: a member, or a retraining from validation.

    Attributes:
        score: on so many `episodes`, which played no part in choosing it, and between `low` and
            `high` with 95% confidence. Without a play-off, it is the last evaluation.
        metrics: as in `Best`, over the same episodes.
        step: if it is the policy of an earlier evaluation than its last, the step of that one.
    """

    trial: int
    seed: int
    score: float
    low: float | None = None
    high: float | None = None
    episodes: int | None = None
    metrics: dict[str, JsonObject] = field(default_factory=dict)
    step: int | None = None


class RunData:
    """The data of a Result, from which its text and its figures are made.

    A Result inherits every name here. So what only jaxtune needs is in the functions below.
    """

    path: Path
    summary: JsonObject
    best: Best | None
    best_agent: BestAgent | None

    def __init__(self, path: Path) -> None:
        self.path, self._tables = path, CheckedTables(path)
        self.summary = self._tables.summary
        best, agent = self.summary["best"], self.summary["best_agent"]
        self.best = Best(**best | {"hparams": _with_whole_steps(best["hparams"])}) if best else None
        self.best_agent = BestAgent(**agent) if agent else None

    def __repr__(self) -> str:
        best = f"trial {self.best.trial} scored {self.best.score:.6g}" if self.best else "no score"
        return f"<Result {self.path}: {self.summary['status']}, {best}>"

    @cached_property
    def members(self) -> "pd.DataFrame":
        """results.csv: a row for each member."""
        return self._tables.read(folder.RESULTS)

    @cached_property
    def metrics(self) -> "pd.DataFrame":
        """metrics.csv: a row for each evaluation of each member."""
        return self._tables.read(folder.METRICS)

    @cached_property
    def lineage(self) -> "pd.DataFrame":
        """lineage.csv: a row for each copy that a scheduler made."""
        return self._optional(folder.LINEAGE, lineage.columns([]))

    @cached_property
    def validation(self) -> "pd.DataFrame":
        """validation.csv: a row for each retraining of a leader."""
        key, record = ["trial", *tasks_of(self).columns, "seed"], self.summary["record"]
        return self._optional(folder.VALIDATION, [*key, "score", *record, "status", "steps"])

    @cached_property
    def tasks(self) -> "pd.DataFrame":
        """A row for each of the experiment's `tasks`, with how the winner does on it."""
        return task_table(self.summary, self._members)

    @property
    def varied(self) -> list[str]:
        """The names of the hyperparameters that were searched, listed or scheduled."""
        return list(self.summary["varied"])

    @cached_property
    def trials(self) -> "pd.DataFrame":
        """A row for each trial, with the spread over its seeds; the best first."""
        # A trial stands where its best candidate does, and shows that one's values.
        best = self._ranked.drop_duplicates("trial", ignore_index=True)
        scores = self._scores_of(Candidates(seeds_of(self), len(tasks_of(self))))
        trials = best.filter(["trial", "validated"]).merge(scores, how="left", on="trial")
        trials = trials.assign(**{name: best[name] for name in objective_of(self).columns})
        return trials.join(best[self.varied])

    def _optional(self, name: str, columns: list[str]) -> "pd.DataFrame":
        """A table that not every run writes, or else an empty one with these `columns`."""
        if name in self._tables:
            return self._tables.read(name)
        return read_csv(csv_text(columns, []).encode())

    @cached_property
    def _experiment(self) -> JsonObject:
        return folder.stored_experiment(self.path)

    @cached_property
    def _members(self) -> Members:
        columns = {name: self.members[name].to_numpy() for name in self.members.columns}
        summary = self.summary
        return Members.from_results(columns, summary["noise"], tasks_of(self), summary["record"])

    @cached_property
    def _curves(self) -> "pd.DataFrame":
        return score_curves(self.metrics, tasks_of(self), self._members.scale)

    @cached_property
    def _ranked(self) -> "pd.DataFrame":
        candidates, leaders = candidates_of(self), leaders_of(self)
        values = self.members[self.varied].iloc[candidates.rows(self._members)[:, 0]]
        table = self._scores_of(candidates).join(values.reset_index(drop=True))
        firsts = [candidates.number_of(leader.who) for leader in leaders]
        if self.summary["validation"]:
            table["validated"] = np.nan
            for number, leader in zip(firsts, leaders, strict=True):
                # A mean over only the retrainings that survived would flatter a rival.
                if leader.is_reliable or leader is leaders[0]:
                    table.loc[number, "validated"] = leader.mean
                # Retrainings tell more of its metrics than tuning did.
                for name, found in leader.metrics.items():
                    table.loc[number, name] = np.nan if found.mean is None else found.mean
                if "feasible" in table:
                    table.loc[number, "feasible"] = not leader.violation
        if self.best:  # which may have reached stop.score, or be the only one to have trained long
            firsts.append(candidates.number_of((self.best.trial, self.best.seed)))
        order = candidates.rank(self._members, objective_of(self)).order
        return table.iloc[list(dict.fromkeys([*firsts, *order]))].reset_index(drop=True)

    def _scores_of(self, candidates: Candidates) -> "pd.DataFrame":
        """A row for each of them, by their numbers, which sums up its members."""
        import pandas as pd

        status, objective = self.members["status"], objective_of(self)
        members = self.members.assign(diverged=status == "diverged", failed=status == "failed")
        ranking = candidates.rank(self._members, objective)
        shown = {"score": ranking.score, **ranking.recorded}
        if objective.bounds:
            shown["feasible"] = ranking.violation == 0
        if names := tasks_of(self).names:
            by_task = members.groupby(["trial", "task"])["score"].mean().unstack()
            shown |= {f"score.{name}": by_task[name].to_numpy() for name in names}
            members = taken_together(members, self._members)
        columns = {name: how for name, how in _OVER_MEMBERS.items() if how[0] in members}
        table = members.groupby([*candidates.key]).agg(**columns)
        return pd.DataFrame(shown, table.index).join(table).reset_index()


def experiment_of(result: RunData) -> JsonObject:
    """The run's experiment, with every default filled in, as a file would write it."""
    return result._experiment


def seeds_of(result: RunData) -> int:
    """Members for each trial, on each task."""
    return result._members.seeds


def objective_of(result: RunData) -> Objective:
    summary = result.summary
    bounds = tuple(Bound(name, **ends) for name, ends in summary["constraints"].items())
    record = tuple(summary["record"])
    return Objective(summary["mode"], summary["rank_by"], record=record, bounds=bounds)


def tasks_of(result: RunData) -> Tasks:
    return Tasks.of(result._experiment["total_steps"], result._experiment["tasks"])


def has_tasks(result: RunData) -> bool:
    """In place of one `env`."""
    return bool(result.summary["tasks"])


def tuned_a_function(result: RunData) -> bool:
    """In place of a learner. Such a run has no episodes, and keeps no agents."""
    return bool(result.summary["train"])


def curves_of(result: RunData) -> "pd.DataFrame":
    """The `metrics`, or with tasks their normalised mean score at each evaluation."""
    return result._curves


def members_of(result: RunData) -> Members:
    return result._members


def steps_of_a_training(result: RunData) -> int:
    """The `steps` from which on a row of `trials` has trained to the end."""
    return sum(tasks_of(result).steps)


def candidates_of(result: RunData) -> Candidates:
    return Candidates.of(seeds_of(result), result.summary["clones"], len(tasks_of(result)))


def ranked_candidates(result: RunData) -> "pd.DataFrame":
    """A row for each candidate, best first, with the columns of `trials` and its own key."""
    return result._ranked


def trained_candidates(result: RunData) -> "pd.DataFrame":
    """Those of the `ranked_candidates` that have taken a step."""
    return result._ranked[result._ranked["steps"] > 0].reset_index(drop=True)


def leaders_of(result: RunData) -> list[Estimate]:
    """What validation found, the winner first."""
    return [Estimate.from_data(x) for x in (result.summary["validation"] or {}).get("leaders", [])]


def fresh_rows_of(result: RunData) -> "pd.DataFrame":
    """The trainings whose seeds tuning did not use: validation's, or those of a lone trial."""
    is_alone = len(result.trials) == 1 and result.validation.empty
    return result.members if is_alone else result.validation


def winners_estimate(result: RunData) -> Estimate | None:
    """From validation, or from the seeds of a lone trial that has trained to the end."""
    if leaders := leaders_of(result):
        return leaders[0]
    rows, objective = fresh_rows_of(result), objective_of(result)
    if seeds_of(result) < 2 or not rows["status"].isin(["finished", "diverged", "failed"]).all():
        return None
    by_seed = over_tasks(rows_of(rows.assign(population=None)), result._members, objective)
    return next(iter(estimates(by_seed, objective, Collapses())), None)


def retrainings_of(result: RunData) -> int:
    """How many validation has made. Each has a row for each task."""
    return len(result.validation) // len(tasks_of(result))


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
