"""Runs over the same tasks: their scores on one scale, and the statistics that papers report."""

import itertools
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from jaxtune.config.compared_settings import identity_of
from jaxtune.core.text import brief, with_interval
from jaxtune.report.commands import retrain_command
from jaxtune.results.aggregates import (
    Interval,
    interquartile_mean,
    performance_profile,
    probability_of_improvement,
)
from jaxtune.selection.estimates import FEWEST_SEEDS, Estimate, interval_of
from jaxtune.selection.tasks import Scale
from jaxtune.store.run_data import (
    RunData,
    experiment_of,
    fresh_rows_of,
    leaders_of,
    members_of,
    objective_of,
    tasks_of,
)
from jaxtune.store.task_tables import normalised

if TYPE_CHECKING:
    import pandas as pd

_ENOUGH_SEEDS = 10  # for a percentile bootstrap to hold about as often as it says


class OverTasks:
    """For `runs` that have the same tasks, in any order and under any names.

    Attributes:
        scales: each run's, in the order of its own tasks. A task has the same range in all.
        scores: for each run whose winner has fresh scores, those rows of its tables, with `task`
            as the first run names it. `normalised` is higher for the better, and -inf if diverged.
    """

    def __init__(self, runs: Mapping[str, RunData]) -> None:
        self._runs, self._orders = runs, {name: _order_of(run) for name, run in runs.items()}
        common, first = self._common_scale(), next(iter(runs))
        self.scales = {
            name: Scale(*(x[np.argsort(order)] for x in common))
            for name, order in self._orders.items()
        }
        self._names = [tasks_of(runs[first]).names[nth] for nth in self._orders[first]]
        found = {name: self._fresh_scores(name) for name in runs}
        self.scores = {k: x for k, x in found.items() if x["task"].nunique() == len(self._names)}
        arrays = {
            name: [its["normalised"].to_numpy() for _, its in rows.groupby("task")]
            for name, rows in self.scores.items()
        }
        arrays = {name: its for name, its in arrays.items() if _is_feasible(runs[name])}
        self.seeds = {name: min(map(len, its)) for name, its in arrays.items()}
        arrays = {name: its for name, its in arrays.items() if self.seeds[name] >= FEWEST_SEEDS}
        self.means = {name: interquartile_mean(its) for name, its in arrays.items()}
        self.profiles = {name: performance_profile(its) for name, its in arrays.items()}
        self.chances: dict[str, dict[str, Interval]] = {name: {} for name in arrays}
        by_mean = sorted(arrays, key=lambda name: -self.means[name].estimate)
        for one, other in itertools.combinations(by_mean, 2):
            self.chances[one][other] = probability_of_improvement(arrays[one], arrays[other])

    def _common_scale(self) -> Scale:
        """The first range that any run gives a task, or else that of all runs' last scores."""
        ranges, scores = [], []
        for places in zip(*self._orders.values(), strict=True):
            each = [*zip(map(members_of, self._runs.values()), places, strict=True)]
            ranges.append(next(filter(None, (x.tasks.ranges[nth] for x, nth in each)), None))
            scores.append(np.concatenate([x.score[x.task == nth] for x, nth in each]))
        return Scale.of(ranges, scores)

    def _fresh_scores(self, name: str) -> "pd.DataFrame":
        """Its winner's retrainings, or the members of a run of one trial, which picked none."""
        run, names = self._runs[name], tasks_of(self._runs[name]).names
        rows = fresh_rows_of(run)
        is_winner = rows["trial"] == getattr(run.best, "trial", 0)
        rows = rows[is_winner & rows["status"].isin(["finished", "diverged"])]
        scores = normalised(rows, names, self.scales[name])["score"]
        scores = scores if objective_of(run).mode == "max" else 1 - scores
        common = {names[nth]: x for nth, x in zip(self._orders[name], self._names, strict=True)}
        rows = rows.assign(task=rows["task"].map(common), normalised=scores.fillna(-np.inf))
        return rows[["task", "seed", "score", "normalised"]]

    def on_the_common_scale(self, name: str, estimate: Estimate) -> Estimate:
        """A run's validated winner. It stays as it is where that is the run's own scale."""
        run, scale = self._runs[name], self.scales[name]
        if np.array_equal(scale, members_of(run).scale):
            return estimate
        rows = fresh_rows_of(run).query(f"trial == {estimate.trial}")
        by_seed = normalised(rows, tasks_of(run).names, scale).groupby("seed")["score"]
        scores = by_seed.mean()[by_seed.count() == len(self._names)].to_numpy()
        low, high = (None, None) if estimate.low is None else interval_of(scores)
        return estimate._replace(mean=float(scores.mean()), low=low, high=high, scores=[*scores])

    def tuning_score(self, name: str) -> float:
        """Of its winner."""
        scores = self._runs[name].tasks["score"]
        return float(self.scales[name].normalised(scores, np.arange(len(scores))).mean())

    def verdict(self) -> Iterator[str]:
        for one, over in self.chances.items():
            for other, chance in over.items():
                how = "within" if chance.low <= 0.5 <= chance.high else "beyond"
                yield (
                    f"On a random task, {one} beats {other} with a probability of "
                    f"{with_interval(*chance)}, which is {how} noise."
                )
        if few := [name for name, seeds in self.seeds.items() if seeds < _ENOUGH_SEEDS]:
            yield (
                f"With under {_ENOUGH_SEEDS} seeds on a task ({', '.join(few)}), bootstrap "
                f"intervals are too narrow, and under {FEWEST_SEEDS} there are no such statistics."
            )
        if chosen := [name for name in self.seeds if len(leaders_of(self._runs[name])) > 1]:
            yield f"The seeds of {', '.join(chosen)} also chose a winner, so they flatter it."
        for name in dict.fromkeys(few + chosen):
            command = retrain_command(self._runs[name], {"seeds": _ENOUGH_SEEDS})
            yield f"For a paper, compare this run in place of {name}: {command}"
        first, order = next(iter(self._orders.items()))
        scales = ((self.scales[name], members_of(run).scale) for name, run in self._runs.items())
        if not all(np.array_equal(*pair) for pair in scales):
            ends = zip(self._names, *(x[order] for x in self.scales[first][:2]), strict=True)
            ranges = ", ".join(f"{brief(low)} to {brief(high)} on {x}" for x, low, high in ends)
            yield f"These runs had different ranges, so here all are normalised by {ranges}."


def _is_feasible(run: RunData) -> bool:
    return run.best is None or run.best.feasible


def _order_of(run: RunData) -> list[int]:
    """The numbers of its tasks, in an order that all runs over them share."""
    tasks, envs = tasks_of(run), (identity_of(x["env"]) for x in experiment_of(run)["tasks"])
    keys = [*zip(envs, tasks.steps, tasks.names, strict=True)]
    return sorted(range(len(keys)), key=keys.__getitem__)
