"""A column of metrics.csv over the steps, with a curve for each candidate.

`metrics` is that table or some of its rows, and `ranked` has a row for each candidate, best first.
"""

from typing import TYPE_CHECKING

import numpy as np

from jaxtune.report import plotly_json
from jaxtune.report.plotly_json import COLOURS, FAINT, MOST_LINES, Figure, Trace, label, spread_out
from jaxtune.report.y_range import readable
from jaxtune.selection.candidates import Candidates
from jaxtune.store.csv_files import FIXED_COLUMNS
from jaxtune.store.run_data import RunData, tasks_of

if TYPE_CHECKING:
    import pandas as pd

_POINTS_A_LEADER, _POINTS_A_LOSS, _POINTS_A_LINE = 1000, 250, 100
_Curves = list[tuple[str, "pd.DataFrame"]]  # each one's name, and its mean, min and max by step


def learning_curves(
    metrics: "pd.DataFrame", column: str, ranked: "pd.DataFrame", candidates: Candidates
) -> Figure | None:
    """The leaders' means, with a band from the lowest seed to the highest, over the others'."""
    ranked = _evaluated(metrics, ranked, candidates)
    rest = ranked.iloc[len(COLOURS) :]
    shown = rest.iloc[spread_out(len(rest), MOST_LINES)]
    others = _curves(metrics, column, shown, candidates, _POINTS_A_LINE)
    name = "the others" if len(shown) == len(rest) else f"{len(shown)} of the others"
    each = [(curve["step"], curve["mean"]) for _, curve in others]
    behind = [plotly_json.lines(each, plotly_json.grey(len(each)), name=name)] if each else []
    leaders = _curves(metrics, column, ranked.head(len(COLOURS)), candidates, _POINTS_A_LEADER)
    return _figure(leaders, behind, column, height=420, most_markers=50)


def loss_curves(
    metrics: "pd.DataFrame", column: str, ranked: "pd.DataFrame", candidates: Candidates
) -> Figure | None:
    """The leaders alone, in the colours that they have in the learning curves."""
    leaders = _evaluated(metrics, ranked, candidates).head(len(COLOURS))
    curves = _curves(metrics, column, leaders, candidates, _POINTS_A_LOSS)
    return _figure(curves, [], column, height=280, most_markers=10)


def loss_names(result: RunData) -> list[str]:
    """The columns that the learner reports: its losses, and others such as KL and entropy."""
    others = {*FIXED_COLUMNS, *tasks_of(result).columns, *result.varied, *result.summary["record"]}
    return [name for name in result.metrics.columns if name not in others]


def _evaluated(
    metrics: "pd.DataFrame", ranked: "pd.DataFrame", candidates: Candidates
) -> "pd.DataFrame":
    key = [*candidates.key]
    return ranked[key].merge(metrics[key].drop_duplicates().astype(int))


def _curves(
    metrics: "pd.DataFrame", column: str, shown: "pd.DataFrame", candidates: Candidates, most: int
) -> _Curves:
    key = [*candidates.key]
    rows = metrics[[*key, "step", column]].merge(shown)
    rows[column] = rows[column].astype(float).replace([np.inf, -np.inf], np.nan)
    by_step = rows.groupby([*key, "step"])[column].agg(["mean", "min", "max"]).reset_index()
    whole, curves = dict(iter(by_step.groupby(key))), []
    for who in shown.itertuples(index=False, name=None):
        name = candidates.name_of((who[0], who[1] if len(who) > 1 else None))
        curves.append((name, whole[who].iloc[spread_out(len(whole[who]), most)]))
    return curves


def _figure(
    leaders: _Curves, behind: list[Trace], column: str, height: int, most_markers: int
) -> Figure | None:
    if not behind and all(curve["mean"].isna().all() for _, curve in leaders):
        return None
    data = [*behind]
    for (name, curve), rgb in reversed([*zip(leaders, COLOURS, strict=False)]):
        if (curve["max"] > curve["min"]).any():
            known = curve.dropna()  # a gap would cut the band's outline in two
            steps = known["step"]
            band = [*steps, *steps[::-1]], [*known["max"], *known["min"][::-1]]
            fill = {"fill": "toself", "fillcolor": f"rgba({rgb},0.15)", "legendgroup": name}
            data.append(plotly_json.lines([band], FAINT, 0) | fill)
        mean = plotly_json.line(
            curve["step"], curve["mean"], f"rgb({rgb})", name=name, legendgroup=name
        )
        data.append(mean | {"mode": "lines+markers" if len(curve) <= most_markers else "lines"})
    legend = plotly_json.LAST_DRAWN_FIRST
    figure = plotly_json.figure(data, "steps", label(column), height, legend=legend)
    return readable(figure, leaders[0][1]["mean"].dropna().tail(1))
