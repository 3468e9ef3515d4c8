"""The range in which a figure of curves opens, so that a few far-off values do not flatten it."""

from collections.abc import Iterable

import numpy as np

from jaxtune.report import plotly_json
from jaxtune.report.plotly_json import Figure

_FAR, _VERY_FAR, _MARGIN = 10, 1000, 0.08
_WORTH_HIDING = 5  # how many times taller the curves in view must get
_INK = "#444"


def readable(figure: Figure, ends: Iterable[float | None]) -> Figure:
    """The figure, with any far-off values out of view and marked at its edge.

    The lines keep those values, so Plotly's autoscale shows them. `ends` always stay in view.
    """
    curves = [np.array([trace["x"], trace["y"]], float) for trace in figure["data"]]
    curves = [xy[:, np.isfinite(xy).all(axis=0)] for xy in curves]
    x, y = np.hstack(curves)
    # Every curve may be far off at its start, which is much of a curve that has few points.
    later = np.concatenate([ys[xs > xs.min(initial=np.inf)] for xs, ys in curves])
    kept = np.array([*ends], float)
    floor, ceiling = fences(later if len(later) else y, kept[np.isfinite(kept)])
    is_near = (floor <= y) & (y <= ceiling)
    if is_near.all() or np.ptp(y) < _WORTH_HIDING * np.ptp(y[is_near]):
        return figure
    low, high = y[is_near].min(), y[is_near].max()
    margin = _MARGIN * (high - low or abs(high))
    data, notes = [*figure["data"]], []
    for side, is_off, edge in (
        ("down", y < floor, low - margin),
        ("up", y > ceiling, high + margin),
    ):
        if is_off.any():
            steps, furthest = _furthest(x[is_off], y[is_off], side)
            marker = {"symbol": f"triangle-{side}", "color": _INK, "size": 9}
            text = [f"{value:.4g}" for value in furthest]
            more = {"text": text, "hoverinfo": "x+text", "cliponaxis": False}
            data.append(plotly_json.points(steps, np.full(len(steps), edge), marker, **more))
            arrow, extreme = ("▼", furthest.min()) if side == "down" else ("▲", furthest.max())
            notes.append(f"{arrow} {side} to {extreme:.3g}")
    note = {"text": f"Off the scale: {', '.join(notes)}", "showarrow": False, "yshift": 3}
    note |= {"xref": "paper", "yref": "paper", "x": 0, "y": 1, "font": {"size": 11, "color": _INK}}
    note |= {"xanchor": "left", "yanchor": "bottom"}
    layout = figure["layout"]
    yaxis = layout["yaxis"] | {"range": [low - margin, high + margin]}
    return {"data": data, "layout": layout | {"yaxis": yaxis, "annotations": [note]}}


def fences(values: np.ndarray, kept: np.ndarray) -> tuple[float, float]:
    """Beyond these, a value is far off from the bulk of the `values` and from those `kept`."""
    if not len(values):
        return -np.inf, np.inf
    inner = np.quantile(values, 0.1, method="higher"), np.quantile(values, 0.9, method="lower")
    bulk = np.array([*kept, *(inner if len(values) > 2 or not len(kept) else ())])
    spread, size = np.ptp(bulk), np.abs(bulk).max()
    # A curve that soon levels off has no spread to speak of, so its size counts too: the climb from
    # -500 to -80 is no outlier. But a spread of 100 around a million must not be flattened.
    by_size = np.clip(_VERY_FAR * spread or np.inf, size, _FAR * size)
    reach = max(_FAR * spread, by_size) or np.inf
    return bulk.min() - reach, bulk.max() + reach


def _furthest(x: np.ndarray, y: np.ndarray, side: str) -> tuple[np.ndarray, np.ndarray]:
    """Each distinct `x`, and the `y` there that is furthest up or down."""
    order = np.argsort(y if side == "down" else -y)
    steps, firsts = np.unique(x[order], return_index=True)
    return steps, y[order][firsts]
