"""What matters, as bars with their intervals."""

import textwrap

from jaxtune.report import plotly_json
from jaxtune.report.importances import Importances
from jaxtune.report.plotly_json import PLAIN, Figure, label

_UNCLEAR = "#c4c4c4"


def importance_bars(found: Importances) -> Figure:
    """Those that do not clearly matter are grey. With nothing ranked, the figure says why."""
    table = found.table
    shares = table["importance"]
    intervals = {
        "type": "data",
        "array": plotly_json.numbers(table["high"] - shares),
        "arrayminus": plotly_json.numbers(shares - table["low"]),
        "color": "#333",
        "thickness": 1.5,
    }
    bar = {
        "type": "bar",
        "orientation": "h",
        "x": plotly_json.numbers(shares),
        "y": [*map(label, table["hyperparameter"])],
        "error_x": intervals,
        "marker": {"color": [PLAIN if matters else _UNCLEAR for matters in table["matters"]]},
        "hoverinfo": "x+y",
    }
    if table.empty:
        text = "<br>".join(map(label, textwrap.wrap(found.caption, 70)))
        note = {"text": text, "showarrow": False, "xref": "paper", "yref": "paper"}
        hidden = {"visible": False}
        return plotly_json.figure([bar], hidden, hidden, 140, annotations=[note])
    title = {"text": "share of the variance in rank, with its 95% interval"}
    x = {"title": title, "tickformat": ".0%", "rangemode": "nonnegative"}
    y = {"autorange": "reversed", "type": "category", "ticksuffix": " ", "showgrid": False}
    return plotly_json.figure([bar], x, y, 90 + 27 * len(table))
