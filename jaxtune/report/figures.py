"""The report's figures. Each is None where the run has nothing for it to show."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from jaxtune.core.text import duration
from jaxtune.report import plotly_json
from jaxtune.report.axes import Axis, axes_of
from jaxtune.report.costs import time_spent
from jaxtune.report.curves import learning_curves, loss_curves, loss_names
from jaxtune.report.family_tree import family_tree
from jaxtune.report.plotly_json import COLOURS, MOST_LINES, PLAIN, WINNER, Figure, label, spread_out
from jaxtune.report.trade_off import INFEASIBLE, bound_lines, trade_off
from jaxtune.store.csv_files import rows_of
from jaxtune.store.run_data import (
    RunData,
    candidates_of,
    curves_of,
    objective_of,
    trained_candidates,
)

_MOST_IN_COLOUR = 25


class Figures:
    """Those of one run, as Plotly's JSON. `axes` are the hyperparameters that took two values."""

    def __init__(self, result: RunData) -> None:
        self._result, self._objective = result, objective_of(result)
        self._ranked, candidates = trained_candidates(result), candidates_of(result)
        self.axes = axes_of(result, self._ranked)
        self._candidates, self._key = candidates, [*candidates.key]
        rows = rows_of(self._ranked[self._key])
        self._names = [candidates.name_of((row["trial"], row.get("seed"))) for row in rows]

    def curves(self, task: str | None = None) -> Figure | None:
        """Of the normalised scores where there are tasks, unless one is named."""
        metrics = curves_of(self._result) if task is None else self._metrics_on(task)
        return learning_curves(metrics, "score", self._ranked, self._candidates)

    def _metrics_on(self, task: str | None) -> pd.DataFrame:
        metrics = self._result.metrics
        return metrics if task is None else metrics[metrics["task"] == task]

    def trade_offs(self) -> Iterator[tuple[str, Figure]]:
        """A figure for each recorded metric."""
        has_winner = self._result.best is not None
        for name in self._objective.record:
            if figure := trade_off(self._ranked, self._names, name, self._objective, has_winner):
                yield name, figure

    def losses(self, task: str | None = None) -> Iterator[tuple[str, Figure]]:
        """A figure for each of the learner's columns in which a leader has a number."""
        metrics = self._metrics_on(task)
        for name in loss_names(self._result):
            if figure := loss_curves(metrics, name, self._ranked, self._candidates):
                yield name, figure

    def score_against(self, axis: Axis, column: str = "score") -> Figure:
        """Scores, or a recorded metric, against one hyperparameter.

        Trials without one are crosses along the bottom, and the infeasible are rings.
        """
        kept = spread_out(len(self._ranked), plotly_json.MOST_POINTS)
        shown, names = self._ranked.iloc[kept], np.array(self._names)[kept]
        has_score, size = shown[column].notna().to_numpy(), 8 if len(kept) < 200 else 4
        winner = [getattr(self._result.best, key, -1) for key in self._key]
        is_winner = has_score & (shown[self._key] == winner).all(axis=1).to_numpy()
        is_feasible = np.asarray(shown.get("feasible", True), bool)

        def points(which: np.ndarray, **marker: object) -> plotly_json.Trace:
            x, y = axis.plotted(shown[axis.name][which]), shown[column][which].fillna(0.03)
            return plotly_json.points(x, y, marker, text=names[which].tolist())

        crosses = points(~has_score, color="#666", size=size, symbol="x")
        data = [
            points(has_score & ~is_winner & is_feasible, color=PLAIN, size=size, opacity=0.6),
            points(is_winner, color=WINNER, size=14, symbol="star"),
            crosses | {"yaxis": "y2", "hoverinfo": "x+text"},
        ]
        if not is_feasible.all():
            data.insert(0, points(has_score & ~is_winner & ~is_feasible, size=size, **INFEASIBLE))
        floor = {"overlaying": "y", "range": [0, 1], "visible": False, "fixedrange": True}
        shapes = bound_lines(self._objective.bound_on(column), "y", shown[column].to_numpy(float))
        x = axis.layout(shown[axis.name])
        return plotly_json.figure(data, x, label(column), 280, yaxis2=floor, shapes=shapes)

    def heat_map(self) -> Figure | None:
        """Scores over a two-way grid. Where more is varied, a cell holds its best score."""
        grids = [axis for axis in self.axes if "grid" in axis.form]
        if len(grids) != 2 or self._ranked["score"].isna().all():
            return None
        cells = self._ranked.groupby([axis.name for axis in grids], dropna=False)["score"]
        table = cells.agg(self._objective.mode).unstack()
        scores = [plotly_json.numbers(row) for row in table.to_numpy()]
        heat = {
            "type": "heatmap",
            "z": scores,
            "text": [["none" if x is None else label(x) for x in row] for row in scores],
            "texttemplate": "%{text}",
            "hoverinfo": "text",
            "xgap": 2,
            "ygap": 2,
            **plotly_json.score_colours(self._objective),
        }
        y, x = (
            {"title": {"text": label(axis.name)}, "showgrid": False}
            | {"tickvals": [*range(len(values))], "ticktext": [*map(label, values.tolist())]}
            for axis, values in zip(grids, (table.index, table.columns), strict=True)
        )
        return plotly_json.figure([heat], x, y, 400)

    def parallel(self) -> Figure | None:
        """Parallel coordinates, drawn as plain lines since Plotly's own kind needs WebGL."""
        needed = ["score", *(axis.name for axis in self.axes if axis.options is None)]
        shown = self._ranked.dropna(subset=needed)
        if len(self.axes) < 2 or len(shown) < 2:
            return None
        axes, heights, ticks = [*self.axes, Axis("score", {}, False, None)], [], []
        for nth, axis in enumerate(axes):
            places, values = axis.coordinates(shown[axis.name]), shown[axis.name].tolist()
            heights.append((places - places.min()) / (np.ptp(places) or 1))
            labelled = [places.argmin(), places.argmax()]
            if axis.options is not None or "choice" in axis.form or "grid" in axis.form:
                labelled = list(np.unique(places, return_index=True)[1])
            for row in labelled:
                style = {"showarrow": False, "xanchor": "left", "bgcolor": "rgba(255,255,255,0.8)"}
                ticks.append({"x": nth, "y": heights[-1][row], "text": label(values[row])} | style)
        each = [(range(len(axes)), row) for row in np.transpose(heights)]
        top = min(max(len(each) // 10, 2), _MOST_IN_COLOUR)
        rest = [each[top + nth] for nth in spread_out(len(each) - top, MOST_LINES)]
        # The winner is missing if it has null where the others have a range.
        winner = each[:1] if shown.index[0] == 0 else []
        leaders = each[len(winner) : top]
        data = [
            plotly_json.lines(
                rest, plotly_json.grey(len(rest)), name="others", showlegend=bool(rest)
            ),
            plotly_json.lines(leaders, f"rgba({COLOURS[1]},0.6)", 1.5, name=f"the top {top}"),
            plotly_json.lines(winner, WINNER, 3, name="the winner", showlegend=bool(winner)),
        ]
        x = {
            "tickvals": [*range(len(axes))],
            "ticktext": [label(axis.name) for axis in axes],
            "gridcolor": "#555",
            "range": [-0.1, len(axes) - 0.6],
        }
        y, legend = {"visible": False}, plotly_json.LAST_DRAWN_FIRST
        return plotly_json.figure(data, x, y, 400, annotations=ticks, legend=legend)

    def family_tree(self) -> Figure | None:
        return family_tree(self._result)

    def schedules(self) -> Iterator[tuple[str, Figure]]:
        """A figure for each hyperparameter that changed while the winner's weights trained."""
        best, end = self._result.best, self._result.members["steps"].max()
        hparams = {name: best.hparams[name] for name in self._result.varied} if best else {}
        forms = {axis.name: axis.form for axis in self.axes}
        for name, value in hparams.items():
            if isinstance(value, dict) and "schedule" in value:
                starts, levels = zip(*value["schedule"].items(), strict=True)
                values = pd.Series([*levels, levels[-1]])  # the last holds to the end
                axis = Axis.of(name, forms.get(name), values)
                stairs = plotly_json.line([*starts, end], axis.plotted(values), WINNER, 2, "hv")
                yield name, plotly_json.figure([stairs], "steps", axis.layout(values), 240)

    def time(self) -> Figure:
        spent = time_spent(self._result.summary)
        return plotly_json.bars(spent, [*map(duration, spent.values())], "")
