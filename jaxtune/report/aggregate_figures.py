"""Figures of the statistics that compare runs over several tasks. Each is None without a run.

They take what `jaxtune.results.aggregates` gives, by run name. A run's colour follows from its
place in the mapping, so give each figure the runs in the same order.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from jaxtune.core.types import JsonObject
from jaxtune.report import plotly_json
from jaxtune.report.plotly_json import Figure, Trace, label, nth_colour, nth_dash, spread_out
from jaxtune.report.y_range import fences

Interval = tuple[float, float, float]  # the estimate, low and high
Profile = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # thresholds, then as above
_MOST_POINTS, _MARGIN = 500, 0.06


def iqm_intervals(means: Mapping[str, Interval], tuning_steps: Mapping[str, int]) -> Figure | None:
    """Each run's interquartile mean, beside the environment steps that its tuning took."""
    if not means:
        return None
    left, right = _span(np.ravel([*means.values()]))
    data, notes = [], [_beside("tuning steps", 1, yref="paper", yanchor="bottom")]
    for row, (name, mean) in enumerate(means.items()):
        data += _interval(mean, row, nth_colour(row), left)
        notes.append(_beside(f"{tuning_steps[name]:,}", row, yref="y"))
    x = {"title": {"text": "interquartile mean,<br>with its 95% interval"}, "range": [left, right]}
    margin = {"l": 60, "r": 130, "t": 45, "b": 50}
    return _rows(data, [*map(label, means)], x, annotations=notes, margin=margin)


def improvement_intervals(chances: Mapping[str, Mapping[str, Interval]]) -> Figure | None:
    """A row for each ``chances[run][other]``: the probability that the run beats the other."""
    data, names = list[Trace](), list[str]()
    for nth, (name, over) in enumerate(chances.items()):
        for other, chance in over.items():
            data += _interval(chance, len(names), nth_colour(nth), 0)
            names.append(f"{label(name)} over {label(other)}")
    title = {"text": "probability of improvement,<br>with its 95% interval"}
    x = {"title": title, "range": [-0.02, 1.02], "dtick": 0.25}
    even = {"type": "line", "x0": 0.5, "x1": 0.5, "yref": "paper", "y0": 0, "y1": 1}
    even |= {"line": {"color": "#777", "width": 1, "dash": "dash"}}
    return _rows(data, names, x, shapes=[even]) if names else None


def profile_curves(profiles: Mapping[str, Profile]) -> Figure | None:
    """Each run's performance profile, with its band. One that starts below 1 has diverged seeds."""
    if not profiles:
        return None
    thresholds = np.concatenate([profile[0] for profile in profiles.values()])
    finite = thresholds[np.isfinite(thresholds)]
    floor, ceiling = fences(finite, np.empty(0))
    first, last = _span(finite)
    bands, lines = [], []
    for nth, (name, profile) in enumerate(profiles.items()):
        points = np.array(profile)[:, spread_out(len(profile[0]), _MOST_POINTS)]
        xs, fractions, low, high = _as_steps(points, first, last)
        outline = [*xs, *xs[::-1]], [*high, *low[::-1]]
        fill = {"fill": "toself", "fillcolor": nth_colour(nth, 0.15), "legendgroup": str(nth)}
        bands.append(plotly_json.lines([outline], nth_colour(nth), 0) | fill)
        line = plotly_json.line(xs, fractions, nth_colour(nth), name=label(name))
        line["line"]["dash"] = nth_dash(nth)
        lines.append(line | {"legendgroup": str(nth)})
    in_view = _span(finite[(floor <= finite) & (finite <= ceiling)])
    x = {"title": {"text": "normalised score"}, "range": [*in_view]}
    y = {"title": {"text": "fraction of retrainings above it"}, "range": [-0.02, 1.02]}
    legend = {"orientation": "h", "y": 1.02, "yanchor": "bottom"}
    toolbar = {"orientation": "v"}  # along the top, it would cover a legend of two rows
    return plotly_json.figure([*bands, *lines], x, y, 400, legend=legend, modebar=toolbar)


def _span(values: np.ndarray) -> tuple[float, float]:
    """The ends of an axis that has room for the finite ones."""
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 1.0)
    margin = _MARGIN * (high - low or 1)
    return low - margin, high + margin


def _interval(interval: Interval, row: int, colour: str, left: float) -> list[Trace]:
    """A point on a bar. What is -inf ends in an arrowhead at the `left` edge."""
    estimate, low, high = np.maximum(interval, left)
    hover = {"text": ["{:.3g} ({:.3g} to {:.3g})".format(*interval)], "hoverinfo": "text"}
    traces = [plotly_json.lines([([low, high], [row, row])], colour, 3)]
    if interval[0] > -np.inf:
        traces.append(plotly_json.points([estimate], [row], {"color": colour, "size": 11}, **hover))
    if interval[1] == -np.inf:
        arrow = {"color": colour, "size": 12, "symbol": "triangle-left"}
        note = {"mode": "markers+text", "text": ["−∞: seeds diverged"], "textposition": "top right"}
        note |= {"hovertext": hover["text"], "hoverinfo": "text"}
        traces.append(plotly_json.points([left], [row], arrow, cliponaxis=False) | note)
    return traces


def _rows(data: list[Trace], names: Sequence[str], x: JsonObject, **layout: object) -> Figure:
    """A figure with a row for each name, from the top."""
    y = {"tickvals": [*range(len(names))], "ticktext": [f"{name}  " for name in names]}
    y |= {"range": [len(names) - 0.5, -0.7]}
    return plotly_json.figure(data, x, y, 140 + 34 * len(names), **layout)


def _beside(text: str, y: float, **more: object) -> JsonObject:
    """A cell of a column to the right of a figure."""
    place = {"xref": "paper", "x": 1, "xanchor": "right", "xshift": 120, "y": y}
    return {"text": text, "showarrow": False, **place, **more}


def _as_steps(points: np.ndarray, first: float, last: float) -> np.ndarray:
    """The corners of a profile's steps. It is known up to `last` if it has fallen to 0."""
    xs = np.clip(points[0], first, last)
    ends = np.append(xs[1:], last if points[1, -1] == 0 else xs[-1])
    return np.vstack([np.column_stack([xs, ends]).ravel(), np.repeat(points[1:], 2, axis=1)])
