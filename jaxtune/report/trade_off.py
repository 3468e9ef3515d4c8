"""The score against a recorded metric, with its bound and the Pareto front."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxtune.report import plotly_json
from jaxtune.report.plotly_json import COLOURS, PLAIN, WINNER, Figure, label, spread_out
from jaxtune.selection.constraints import pareto_front
from jaxtune.selection.objective import Objective

if TYPE_CHECKING:
    import pandas as pd

_FRONT, _INFEASIBLE = f"rgb({COLOURS[2]})", "#888"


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
        *points(
            "infeasible", others & ~is_feasible, color=_INFEASIBLE, size=size, symbol="circle-open"
        ),
        *points(usual, others & is_feasible, color=PLAIN, size=size, opacity=0.6),
        *points("the winner", is_winner, color=WINNER, size=14, symbol="star"),
    ]
    ends = {"min": bound.min, "max": bound.max} if bound else {}
    shapes = [_bound_line(side, end) for side, end in ends.items() if end is not None]
    legend = {"orientation": "h", "y": 1.02, "yanchor": "bottom"} | plotly_json.LAST_DRAWN_FIRST
    layout = {"legend": legend, "shapes": shapes, "modebar": {"orientation": "v"}}
    return plotly_json.figure(data, label(metric), "score", 360, **layout)


def _bound_line(side: str, end: float) -> dict[str, object]:
    place = {"type": "line", "x0": end, "x1": end, "yref": "paper", "y0": 0, "y1": 1}
    text = {"text": f"{side} {label(end)}", "textposition": "start", "textangle": 0}
    text |= {"xanchor": "left", "yanchor": "bottom"}
    return place | {"line": {"color": "#444", "width": 1.5, "dash": "dash"}, "label": text}
