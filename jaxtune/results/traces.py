"""The parts that figures are made of, as Plotly's JSON. Its classes would take seconds."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxtune.results.axes import label, numbers

Figure = dict[str, Any]
Trace = dict[str, Any]

# Okabe and Ito's colours, which stay apart for the colour-blind.
COLOURS = ("213,94,0", "0,114,178", "0,158,115", "204,121,167", "230,159,0")
WINNER, PLAIN, FAINT = f"rgb({COLOURS[0]})", f"rgb({COLOURS[1]})", "rgba(130,130,130,0.3)"
MOST_POINTS = 5000


def figure(data: list[Trace], x: Any, y: Any, height: int = 340, **layout: Any) -> Figure:
    """`x` and `y` are the axes' titles, or their whole layouts."""

    def axis(given: Any) -> Any:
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


def _scatter(x: Any, y: Any, mode: str, more: Trace) -> Trace:
    """Only a trace with a name is in the legend."""
    shown = {"type": "scatter", "mode": mode, "showlegend": "name" in more}
    return shown | {"x": numbers(x), "y": numbers(y)} | more


def line(
    x: Any, y: Any, colour: str, width: float = 2, shape: str = "linear", **more: Any
) -> Trace:
    return _scatter(x, y, "lines", more) | {
        "line": {"color": colour, "width": width, "shape": shape}
    }


def lines(each: Sequence[tuple[Any, Any]], colour: str, width: float = 1, **more: Any) -> Trace:
    """As one trace with gaps, which a browser draws much faster."""
    x, y = ([value for one in each for value in [*one[nth], np.nan]] for nth in (0, 1))
    return line(x, y, colour, width, hoverinfo="skip", **more)


def points(x: Any, y: Any, marker: dict[str, Any], **more: Any) -> Trace:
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


def score_colours(mode: str) -> dict[str, Any]:
    """Yellow is best."""
    bar = {"title": {"text": "score"}, "thickness": 15}
    return {"colorscale": "Viridis", "reversescale": mode == "min", "colorbar": bar}


def spread_out(n: int, most: int) -> np.ndarray:
    """At most `most` of range(n), with the first and the last."""
    return np.unique(np.linspace(0, n - 1, min(n, most)).round().astype(int))
