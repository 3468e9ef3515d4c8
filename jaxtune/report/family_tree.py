"""The family tree of a PBT run's winning population."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from jaxtune.core.types import Row
from jaxtune.report import plotly_json
from jaxtune.report.plotly_json import FAINT, MOST_POINTS, WINNER, Figure, Trace, spread_out
from jaxtune.selection.lineage import ancestry
from jaxtune.store.csv_files import rows_of
from jaxtune.store.run_data import RunData, objective_of, ranked_candidates

_MOST_MEMBERS, _LEAVES, _MOST_COPIES = 32, 24, 3000
_COPY = "rgba(90,90,90,0.5)"
_WINNERS_PATH = "the winner's weights"
_LEGEND = {"orientation": "h", "y": 1, "yanchor": "bottom"}


def family_tree(result: RunData) -> Figure | None:
    if result.best is None or result.lineage.empty:
        return None
    family = _Family(result, result.best.trial, result.best.seed or 0)
    return family.whole() if len(family.members) <= _MOST_MEMBERS else family.of_the_leaders()


class _Family:
    def __init__(self, result: RunData, winner: int, seed: int) -> None:
        self._winner, self._seed = winner, seed
        self._colours = plotly_json.score_colours(objective_of(result))
        self._interval = result.lineage["donor_step"].max() / result.lineage["round"].max()
        tables = ranked_candidates(result), result.lineage, result.metrics.dropna(subset="score")
        self.members, copies, self._scores = (table[table["seed"] == seed] for table in tables)
        self._copies = rows_of(copies)

    def whole(self) -> Figure:
        """A line for each trial, and each copy slanting from its donor's."""
        end, trials = self.members["steps"].max(), self.members["trial"]
        slant = 0.25 * self._interval

        def slanting(copy: Row) -> tuple[list[float], list[int]]:
            return [copy["donor_step"], copy["donor_step"] + slant], [copy["donor"], copy["trial"]]

        chain = ancestry(self._copies, self._winner, self._seed)
        steps, holders = [0.0], [chain[0]["donor"] if chain else self._winner]
        for x, y in map(slanting, chain):
            steps, holders = steps + x, holders + y
        data = [
            plotly_json.lines([([0, end], [trial] * 2) for trial in trials], FAINT),
            plotly_json.lines([*map(slanting, self._copies[-_MOST_COPIES:])], _COPY, name="a copy"),
            plotly_json.line(
                [*steps, end], [*holders, self._winner], WINNER, 4, name=_WINNERS_PATH
            ),
            self._evaluations(self._scores.assign(y=self._scores["trial"])),
        ]
        y_axis = {"title": {"text": "trial"}, "dtick": 1}
        return self._figure(data, y_axis, len(trials))

    def of_the_leaders(self) -> Figure:
        """Only the ancestors of the best members, where a line for each trial could not be read."""
        leaders = [*dict.fromkeys([self._winner, *self.members["trial"]])][:_LEAVES]
        paths = {trial: pd.concat(self._evaluations_along(trial)) for trial in leaders}
        # Weights that share an evaluation share all before it, so in this order no lines cross.
        leaves = sorted(leaders, key=lambda trial: paths[trial].index.tolist())
        rows = pd.concat(paths[trial].assign(y=nth) for nth, trial in enumerate(leaves))
        nodes = rows.groupby(level=0).agg(
            {"trial": "first", "step": "first", "score": "first", "y": "mean"}
        )

        def branch(trial: int) -> tuple[np.ndarray, np.ndarray]:
            its = nodes.loc[paths[trial].index]
            return np.r_[0, its["step"]], np.r_[its["y"][:1], its["y"]]

        branches = {trial: branch(trial) for trial in leaves if len(paths[trial])}
        name = f"the ancestors of the best {len(leaves)} of {len(self.members):,} members"
        data = [
            plotly_json.lines([*branches.values()], _COPY, name=name),
            plotly_json.line(*branches[self._winner], WINNER, 4, name=_WINNERS_PATH),
            self._evaluations(nodes),
        ]
        names = [f"trial {trial}" for trial in leaves]
        y_axis = {"side": "right", "tickvals": [*range(len(leaves))], "ticktext": names}
        return self._figure(data, y_axis, len(leaves))

    def _evaluations_along(self, trial: int) -> Iterator[pd.DataFrame]:
        """The evaluations of a member's weights, in each of the trials that have held them."""
        chain, scores = ancestry(self._copies, trial, self._seed), self._scores
        arrivals = [0, *(copy["step"] for copy in chain)]
        departures = [*((copy["donor"], copy["donor_step"]) for copy in chain), (trial, np.inf)]
        for after, (holder, until) in zip(arrivals, departures, strict=True):
            yield scores[(scores["trial"] == holder) & scores["step"].between(after + 1, until)]

    def _evaluations(self, rows: pd.DataFrame) -> Trace:
        rows = rows.iloc[spread_out(len(rows), MOST_POINTS)]
        marker = {"color": rows["score"].tolist(), "size": 8, **self._colours}
        marker["colorbar"] |= {"xref": "container", "x": 1, "xanchor": "right"}
        hover = "trial %{customdata}, step %{x}: %{marker.color}<extra></extra>"
        return plotly_json.points(
            rows["step"], rows["y"], marker, customdata=rows["trial"].tolist(), hovertemplate=hover
        )

    @staticmethod
    def _figure(data: list[Trace], y_axis: Mapping[str, object], rows: int) -> Figure:
        y_axis = {**y_axis, "autorange": "reversed", "showgrid": False}
        return plotly_json.figure(data, "steps", y_axis, 220 + 15 * rows, legend=_LEGEND)
