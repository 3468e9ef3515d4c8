"""The score against a recorded metric, with its bound and the Pareto front."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxtune.core.types import JsonObject
from jaxtune.report import plotly_json
from jaxtune.report.plotly_json import COLOURS, PLAIN, WINNER, Figure, label, spread_out
from jaxtune.selection.constraints import Bound, pareto_front
from jaxtune.selection.objective import Objective

if TYPE_CHECKING:
    import pandas as pd

INFEASIBLE = {"color": "#888", "symbol": "circle-open"}
_FRONT = f"rgb({COLOURS[2]})"


def trade_off(
    ranked: "pd.DataFrame",
    names: Sequence[str],
    metric: str,
    objective: Objective,
    has_winner: bool,
) -> Figure | None:
    """`ranked` has a row for each candidate, which has one of the `names`. The winner is first."""
    # A leader's metrics are those of its retrainings, so its score must be too.
    scores = (
        ranked["validated"].fillna(ranked["score"]) if "validated" in ranked else ranked["score"]
    )
    x, y = ranked[metric].to_numpy(float), scores.to_numpy(float)
    is_known = np.isfinite(x) & np.isfinite(y)
    if not is_known.any():
        return None
    bound, utility = objective.bound_on(metric), objective.utility(y)
    if bound:
        costs = bound.excess(x)
    else:  # nothing says which way is better, so the front is where it trades against the score
        trend = np.sum(
            (x - x[is_known].mean()) * (utility - utility[is_known].mean()), where=is_known
        )
        costs = x if trend >= 0 else -x
    front = pareto_front(np.where(is_known, utility, np.nan), costs)
    is_shown = np.isin(np.arange(len(x)), [*spread_out(len(x), plotly_json.MOST_POINTS), *front])
    is_feasible = ranked["feasible"].to_numpy(bool) if objective.bounds else np.ones(len(x), bool)
    is_winner, size = (np.arange(len(x)) == 0) & has_winner, 8 if len(x) < 200 else 4

    def points(name: str, which: np.ndarray, **marker: object) -> list[plotly_json.Trace]:
        which = which & is_known & is_shown
        text = np.array(names)[which].tolist()
        return [plotly_json.points(x[which], y[which], marker, text=text, name=name)] * bool(text)

    others, usual = ~is_winner, "feasible" if objective.bounds else "the others"
    data = [
        plotly_json.line(x[front], y[front], _FRONT, 1.5, name="Pareto front", hoverinfo="skip"),
        *points("infeasible", others & ~is_feasible, size=size, **INFEASIBLE),
        *points(usual, others & is_feasible, color=PLAIN, size=size, opacity=0.6),
        *points("the winner", is_winner, color=WINNER, size=14, symbol="star"),
    ]
    shapes = bound_lines(bound, "x", x)
    legend = {"orientation": "h", "y": 1.02, "yanchor": "bottom"} | plotly_json.LAST_DRAWN_FIRST
    layout = {"legend": legend, "shapes": shapes, "modebar": {"orientation": "v"}}
    return plotly_json.figure(data, label(metric), "score", 360, **layout)


def bound_lines(bound: Bound | None, axis: str, values: np.ndarray) -> list[JsonObject]:
    """Plotly's shapes for its ends, on the `axis` x or y, labelled on the side of the `values`."""
    across, ends, shapes = "xy".replace(axis, ""), bound._asdict() if bound else {}, []
    for side in (side for side in ("min", "max") if ends.get(side) is not None):
        end, text = ends[side], {"textposition": "start", "textangle": 0}
        is_below = np.nanmax(values, initial=-np.inf) - end < end - np.nanmin(
            values, initial=np.inf
        )
        text |= {"text": f"{side} {label(end)}", "xanchor": "left", "yanchor": "bottom"}
        if is_below:
            text |= {"xanchor": "right"} if axis == "x" else {"yanchor": "top"}
        place = {
            f"{axis}0": end,
            f"{axis}1": end,
            f"{across}ref": "paper",
            f"{across}0": 0,
            f"{across}1": 1,
        }
        style = {"color": "#444", "width": 1.5, "dash": "dash"}
        shapes.append({"type": "line", **place, "line": style, "label": text})
    return shapes
