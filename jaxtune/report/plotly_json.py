"""Building blocks of figures, as Plotly's JSON, since Plotly's own classes would take seconds."""

from collections.abc import Iterable, Sequence
from html import escape

import numpy as np
from numpy.typing import ArrayLike

from jaxtune.core.text import brief
from jaxtune.core.types import JsonObject
from jaxtune.selection.objective import Objective

Figure = JsonObject
Trace = JsonObject
_Curve = tuple[Iterable[float], Iterable[float]]  # x and y

# Okabe and Ito's colours, which stay apart for the colour-blind.
COLOURS = ("213,94,0", "0,114,178", "0,158,115", "204,121,167", "230,159,0")
WINNER, PLAIN, FAINT = f"rgb({COLOURS[0]})", f"rgb({COLOURS[1]})", "rgba(130,130,130,0.3)"
_DASHES = ("solid", "dash", "dot", "dashdot")
MOST_POINTS, MOST_LINES = 5000, 200
LAST_DRAWN_FIRST = {"traceorder": "reversed"}


def nth_colour(nth: int, opacity: float = 1) -> str:
    """The colour of the `nth` of some runs, the same in every figure."""
    return f"rgba({COLOURS[nth % len(COLOURS)]},{opacity})"


def nth_dash(nth: int) -> str:
    """What tells a run's line from an earlier one of the same colour."""
    return _DASHES[nth // len(COLOURS) % len(_DASHES)]


def grey(n_lines: int) -> str:
    """The colour of background lines: fainter if there are many, so that the leaders stand out."""
    return FAINT if n_lines <= 50 else "rgba(130,130,130,0.16)"


def label(value: object) -> str:
    """A value as text for Plotly, which reads HTML tags. NaN, an empty cell, stands for null."""
    return "null" if value != value else escape(brief(value), quote=False)


def numbers(values: ArrayLike) -> list[float | None]:
    """Values as a list for Plotly. NaN becomes None, which Plotly leaves out."""
    return [None if x != x else x for x in np.asarray(values, float).tolist()]


def figure(
    data: list[Trace], x: str | JsonObject, y: str | JsonObject, height: int = 340, **layout: object
) -> Figure:
    """A figure in the report's style. `x` and `y` are the axes' titles, or their whole layouts."""

    def axis(given: str | JsonObject) -> JsonObject:
        given = {"title": {"text": given}} if isinstance(given, str) else given
        return {"gridcolor": "#e8e8e8", "zeroline": False, "automargin": True} | given

    defaults = {
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "showlegend": "legend" in layout,
        "hovermode": "closest",
        "xaxis": axis(x),
        "yaxis": axis(y),
        "height": height,
        "margin": {"l": 60, "r": 20, "t": 20, "b": 50},
    }
    return {"data": data, "layout": defaults | layout}


def _scatter(x: ArrayLike, y: ArrayLike, mode: str, more: Trace) -> Trace:
    """A trace of lines or markers. It is in the legend only if it has a name."""
    shown = {"type": "scatter", "mode": mode, "showlegend": "name" in more}
    return shown | {"x": numbers(x), "y": numbers(y)} | more


def line(
    x: ArrayLike, y: ArrayLike, colour: str, width: float = 2, shape: str = "linear", **more: object
) -> Trace:
    style = {"color": colour, "width": width, "shape": shape}
    return _scatter(x, y, "lines", more) | {"line": style}


def lines(each: Sequence[_Curve], colour: str, width: float = 1, **more: object) -> Trace:
    """Many lines as one trace with gaps, which a browser draws much faster than a trace each."""
    x = [value for xs, _ in each for value in (*xs, np.nan)]
    y = [value for _, ys in each for value in (*ys, np.nan)]
    return line(x, y, colour, width, "linear", hoverinfo="skip", **more)


def points(x: ArrayLike, y: ArrayLike, marker: JsonObject, **more: object) -> Trace:
    return _scatter(x, y, "markers", more) | {"marker": marker}


def bars(amounts: dict[str, float], texts: list[str], title: str) -> Figure:
    bar = {
        "type": "bar",
        "orientation": "h",
        "x": [*amounts.values()],
        "y": [*map(label, amounts)],
        "text": texts,
        "textangle": 0,
        "marker": {"color": PLAIN},
        "hoverinfo": "skip",
    }
    x = {"title": {"text": title}, "showticklabels": False, "showgrid": False}
    y = {"autorange": "reversed", "type": "category", "ticksuffix": " ", "showgrid": False}
    return figure([bar], x, y, 80 + 30 * len(amounts))


def score_colours(objective: Objective) -> JsonObject:
    """The colour scale for scores, on which yellow is best."""
    bar = {"title": {"text": "score"}, "thickness": 15}
    return {"colorscale": "Viridis", "reversescale": objective.utility(1.0) < 0, "colorbar": bar}


def spread_out(n: int, most: int) -> np.ndarray:
    """At most `most` evenly spaced indices into `n` items, the first and the last included."""
    return np.unique(np.linspace(0, n - 1, min(n, most)).round().astype(int))
