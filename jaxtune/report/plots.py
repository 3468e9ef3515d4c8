"""``result.plot``: the report's figures as Plotly objects, which show in a notebook."""

from typing import TypeVar

import plotly.graph_objects as go

from jaxtune.core.errors import ConfigError, suggest
from jaxtune.report.comparison_page import Runs, statistics_figures
from jaxtune.report.figures import Figures
from jaxtune.report.importance_bars import importance_bars
from jaxtune.report.importances import importances
from jaxtune.report.plotly_json import Figure
from jaxtune.store.run_data import RunData, experiment_of, tasks_of
from jaxtune.store.task_tables import task_number

T = TypeVar("T")


def _shown(figure: Figure | None, needs: str) -> go.Figure:
    if figure is None:
        raise ConfigError(f"this figure needs {needs}, which the run does not have.")
    return go.Figure(figure).update_layout(template="none")


def _picked(name: str, known: dict[str, T], what: str) -> T:
    if name not in known:
        raise ConfigError(f"{name} {what}. {suggest(name, known) if known else ''}".strip())
    return known[name]


class Plots:
    """The figures of one run. Each method returns a ``plotly.graph_objects.Figure``."""

    def __init__(self, result: RunData) -> None:
        self._result, self._figures = result, Figures(result)

    def curves(self, task: int | str | None = None) -> go.Figure:
        """Scores over steps, with bands over the leaders' seeds; of one `task`, or of all."""
        named = None if task is None else self._name_of(task)
        return _shown(self._figures.curves(named), "an evaluation")

    def losses(self, name: str, task: int | str | None = None) -> go.Figure:
        """One of the learner's columns of metrics.csv over steps, for the leaders."""
        known = dict(self._figures.losses(self._name_of(task)))
        return _shown(_picked(name, known, "is not among the leaders' losses"), "an update")

    def _name_of(self, task: int | str | None) -> str | None:
        nth = task_number(experiment_of(self._result)["tasks"] or [], task)
        return tasks_of(self._result).name_of(nth)

    def trade_off(self, metric: str) -> go.Figure:
        """Scores against a recorded metric, with its bound and the Pareto front."""
        known = dict(self._figures.trade_offs())
        return _shown(_picked(metric, known, "was not recorded"), "a score")

    def score(self, name: str) -> go.Figure:
        """Scores against one hyperparameter."""
        axis = _picked(name, {axis.name: axis for axis in self._figures.axes}, "did not vary")
        return _shown(self._figures.score_against(axis), "a score")

    def heat_map(self) -> go.Figure:
        """Scores over a two-way grid."""
        return _shown(self._figures.heat_map(), "a grid over two hyperparameters")

    def parallel(self) -> go.Figure:
        """Parallel coordinates."""
        return _shown(self._figures.parallel(), "two scores and two varied hyperparameters")

    def importances(self) -> go.Figure:
        """The rows of ``result.importances`` as bars, or else the reason why it has none."""
        return _shown(importance_bars(importances(self._result)), "trials")

    def family_tree(self) -> go.Figure:
        """Who copied whom under PBT."""
        return _shown(self._figures.family_tree(), "a copy made by PBT")

    def schedule(self, name: str) -> go.Figure:
        """The values of one hyperparameter that the winner's weights went through."""
        known = dict(self._figures.schedules())
        return _shown(_picked(name, known, "did not change for the winner"), "a winner")

    def time(self) -> go.Figure:
        """Where the time went."""
        return _shown(self._figures.time(), "timings")


class StatisticsPlots:
    """The figures of a comparison over tasks. Each method returns a Plotly figure."""

    _NEEDS = "tasks, and three fresh seeds on each"

    def __init__(self, runs: Runs) -> None:
        self._iqm, self._improvement, self._profiles = statistics_figures(runs)

    def iqm(self) -> go.Figure:
        """Each run's interquartile mean, with its interval."""
        return _shown(self._iqm, self._NEEDS)

    def improvement(self) -> go.Figure:
        """The probability that one run beats another, with its interval."""
        return _shown(self._improvement, self._NEEDS)

    def profiles(self) -> go.Figure:
        """Performance profiles."""
        return _shown(self._profiles, self._NEEDS)
