"""The report's figures, as Plotly's JSON. Building them through its classes would take seconds.

Each is None where the run has nothing for it to show.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from jaxtune.report.axes import Axis, axes_of, entries_of, importances, label, numbers
from jaxtune.report.outcome import time_spent
from jaxtune.report.text import duration
from jaxtune.store import lineage
from jaxtune.store.result import Result, is_pbt

Figure = dict[str, Any]

# Okabe and Ito's colours, which stay apart for the colour-blind.
_COLOURS = ("213,94,0", "0,114,178", "0,158,115", "204,121,167", "230,159,0")
_WINNER, _PLAIN, _FAINT = f"rgb({_COLOURS[0]})", f"rgb({_COLOURS[1]})", "rgba(130,130,130,0.3)"
_MOST_LINES, _MOST_POINTS, _MOST_COPIES = 200, 5000, 3000


def _figure(data: list[Any], x: Any, y: Any, height: int = 340, **layout: Any) -> Figure:
    def axis(given: Any) -> Any:
        given = {"title": {"text": given}} if isinstance(given, str) else given
        return {"gridcolor": "#e8e8e8", "zeroline": False, "automargin": True} | given

    plain = {"paper_bgcolor": "white", "plot_bgcolor": "white", "showlegend": False}
    margin = {"l": 60, "r": 20, "t": 20, "b": 50}
    frame = {"xaxis": axis(x), "yaxis": axis(y), "height": height, "margin": margin}
    return {"data": data, "layout": plain | frame | {"hovermode": "closest"} | layout}


def _line(x: Any, y: Any, colour: str, *, width: float = 2, **more: Any) -> Any:
    line = {"color": colour, "width": width} | more.pop("line", {})
    return {
        "type": "scatter",
        "mode": "lines",
        "x": numbers(x),
        "y": numbers(y),
        "line": line,
    } | more


def _many_lines(lines: list[tuple[Any, Any]], colour: str, width: float = 1, **more: Any) -> Any:
    """As one trace with gaps, which a browser draws much faster."""
    x, y = ([value for line in lines for value in [*line[nth], np.nan]] for nth in (0, 1))
    return _line(x, y, colour, width=width, **{"hoverinfo": "skip", "showlegend": False} | more)


def _spread_out(n: int, most: int) -> np.ndarray:
    return np.unique(np.linspace(0, n - 1, min(n, most)).round().astype(int))


class Figures:
    def __init__(self, result: Result) -> None:
        self._result, self.entries = result, entries_of(result)
        self.axes = axes_of(result, self.entries)
        self._key = ["trial", "seed"] if is_pbt(result) else ["trial"]
        shown = self._key if result.members["seed"].max() else ["trial"]
        rows = self.entries[shown].to_dict("records")
        self._names = [", ".join(f"{key} {n}" for key, n in row.items()) for row in rows]

    def _scale(self) -> Any:
        return {"colorscale": "Viridis", "reversescale": self._result.summary["mode"] == "min"}

    def curves(self) -> Figure | None:
        """The leaders' mean scores, with a band from the worst seed to the best."""
        metrics = self._result.metrics
        if metrics.empty:
            return None
        by_step = metrics.groupby([*self._key, "step"])["score"].agg(["mean", "min", "max"])
        its = dict(iter(by_step.reset_index().groupby(self._key)))
        keys = self.entries[self._key].itertuples(index=False, name=None)
        curves = [
            (name, its[key]) for name, key in zip(self._names, keys, strict=True) if key in its
        ]
        rest = curves[len(_COLOURS) :]
        others = [
            (c["step"], c["mean"])
            for _, c in (rest[n] for n in _spread_out(len(rest), _MOST_LINES))
        ]
        name = "the others" if len(others) == len(rest) else f"{len(others)} of the others"
        data = [_many_lines(others, _FAINT, name=name, showlegend=bool(others))]
        for (name, curve), rgb in reversed([*zip(curves, _COLOURS, strict=False)]):
            steps = curve["step"]
            band = [*steps, *steps[::-1]], [*curve["max"], *curve["min"][::-1]]
            fill = {"fill": "toself", "fillcolor": f"rgba({rgb},0.15)", "legendgroup": name}
            data += [_many_lines([band], _FAINT, 0, **fill)] * bool(
                (curve["max"] > curve["min"]).any()
            )
            shown: Figure = {"name": name, "legendgroup": name, "mode": "lines+markers"}
            data.append(_line(steps, curve["mean"], f"rgb({rgb})", **shown))
        return _figure(
            data, "steps", "score", 420, showlegend=True, legend={"traceorder": "reversed"}
        )

    def score_against(self, axis: Axis) -> Figure:
        """Trials without a score are crosses along the bottom."""
        kept = _spread_out(len(self.entries), _MOST_POINTS)
        entries, names = self.entries.iloc[kept], np.array(self._names)[kept]
        has_score, size = entries["score"].notna().to_numpy(), 8 if len(kept) < 200 else 4
        is_winner = has_score & (entries[self._key] == self._winner).all(axis=1).to_numpy()

        def points(which: np.ndarray, **marker: Any) -> Any:
            x, y = axis.plotted(entries[axis.name][which]), entries["score"][which].fillna(0.03)
            text = names[which].tolist()
            return {
                "type": "scatter",
                "mode": "markers",
                "x": x,
                "y": y.tolist(),
                "text": text,
                "marker": marker,
            }

        data = [
            points(has_score & ~is_winner, color=_PLAIN, size=size, opacity=0.6),
            points(is_winner, color=_WINNER, size=14, symbol="star"),
            points(~has_score, color="#666", size=size, symbol="x")
            | {"yaxis": "y2", "hoverinfo": "x+text"},
        ]
        floor = {"overlaying": "y", "range": [0, 1], "visible": False, "fixedrange": True}
        return _figure(data, axis.layout(), "score", 280, yaxis2=floor)

    @property
    def _winner(self) -> list[Any]:
        return [getattr(self._result.best, key, -1) for key in self._key]

    def heat_map(self) -> Figure | None:
        """Of a two-way grid. Where more is varied, a cell holds its best score."""
        grids = [axis for axis in self.axes if "grid" in axis.form]
        if len(grids) != 2 or self.entries["score"].isna().all():
            return None
        cells = self.entries.groupby([axis.name for axis in grids], dropna=False)["score"]
        table = cells.agg(self._result.summary["mode"]).unstack()
        scores = table.to_numpy()
        text = [
            ["none" if np.isnan(score) else label(score) for score in row]
            for row in scores.tolist()
        ]
        heat = {
            "type": "heatmap",
            "z": [*map(numbers, scores)],
            "text": text,
            "xgap": 2,
            "ygap": 2,
        }
        heat |= {
            "texttemplate": "%{text}",
            "hoverinfo": "text",
            "colorbar": {"title": {"text": "score"}},
        }
        y, x = (
            {"title": {"text": label(axis.name)}, "showgrid": False}
            | {"tickvals": [*range(len(values))], "ticktext": [*map(label, values.tolist())]}
            for axis, values in zip(grids, (table.index, table.columns), strict=True)
        )
        return _figure([heat | self._scale()], x, y, 400)

    def parallel(self) -> Figure | None:
        """Drawn as plain lines, since Plotly's own kind needs WebGL."""
        needed = ["score", *(axis.name for axis in self.axes if axis.options is None)]
        entries = self.entries.dropna(subset=needed)
        if len(self.axes) < 2 or len(entries) < 2:
            return None
        axes, heights, ticks = [*self.axes, Axis("score", {}, False, None)], [], []
        for nth, axis in enumerate(axes):
            places = axis.coordinates(entries[axis.name])
            heights.append((places - places.min()) / (np.ptp(places) or 1))
            is_few = axis.options is not None or bool({"choice", "grid"} & {*axis.form})
            for row in (
                np.unique(places, return_index=True)[1]
                if is_few
                else (places.argmin(), places.argmax())
            ):
                tick = {
                    "x": nth,
                    "y": heights[-1][row],
                    "text": label(entries[axis.name].tolist()[row]),
                }
                ticks.append(
                    tick
                    | {"showarrow": False, "xanchor": "left", "bgcolor": "rgba(255,255,255,0.8)"}
                )
        lines = [(range(len(axes)), row) for row in np.transpose(heights)]
        top = min(max(len(lines) // 10, 2), _MOST_LINES // 8)
        rest = [lines[top + nth] for nth in _spread_out(len(lines) - top, _MOST_LINES)]
        data = [
            _many_lines(rest, _FAINT, name="others", showlegend=bool(rest)),
            _many_lines(
                lines[1:top],
                f"rgba({_COLOURS[1]},0.6)",
                1.5,
                name=f"the top {top}",
                showlegend=True,
            ),
            _many_lines(lines[:1], _WINNER, 3, name="the winner", showlegend=True),
        ]
        x: Figure = {
            "tickvals": [*range(len(axes))],
            "ticktext": [label(axis.name) for axis in axes],
        }
        x |= {"gridcolor": "#555", "range": [-0.1, len(axes) - 0.6]}
        legend = {"showlegend": True, "legend": {"traceorder": "reversed"}}
        return _figure(data, x, {"visible": False}, 400, annotations=ticks, **legend)

    def importances(self) -> Figure | None:
        shares = importances(self.entries, self.axes)
        texts = [f"{share:.0%}" for share in shares.values()]
        return _bars(shares, texts, "share in telling the best quarter of the trials from the rest")

    def family_tree(self) -> Figure | None:
        """Of the winner's population: a line for each trial, a copy slanting from its donor."""
        best, copies = self._result.best, self._result.lineage
        if best is None or copies.empty:
            return None
        copies, members = (t[t["seed"] == best.seed] for t in (copies, self._result.members))
        rows = copies.to_dict("records")
        end, slant = members["steps"].max(), 0.25 * copies["step"].max() / copies["round"].max()
        slants = [
            ([c["donor_step"], c["donor_step"] + slant], [c["donor"], c["trial"]]) for c in rows
        ]
        chain = lineage.ancestry(rows, best.trial, best.seed or 0)  # type: ignore[arg-type]
        corners = [(0, chain[0]["donor"] if chain else best.trial)]
        for copy in chain:
            corners += [
                (copy["donor_step"], copy["donor"]),
                (copy["donor_step"] + slant, copy["trial"]),
            ]
        path = np.transpose([*corners, (end, best.trial)])
        scores = self._result.metrics.query(f"seed == {best.seed}").dropna(subset="score")
        scores = scores.iloc[_spread_out(len(scores), _MOST_POINTS)]
        marker: Figure = {"color": scores["score"].tolist(), "size": 8 if len(members) <= 32 else 4}
        marker |= {"colorbar": {"title": {"text": "score"}, "len": 0.7}, **self._scale()}
        data = [
            _many_lines([([0, end], [trial] * 2) for trial in members["trial"]], _FAINT),
            _many_lines(
                slants[-_MOST_COPIES:], "rgba(90,90,90,0.5)", name="a copy", showlegend=True
            ),
            _line(
                path[0],
                path[1],
                _WINNER,
                width=4,
                name="the winner's weights",
            ),
            _line(
                scores["step"],
                scores["trial"],
                _FAINT,
                mode="markers",
                marker=marker,
                showlegend=False,
            )
            | {"hovertemplate": "trial %{y}, step %{x}: %{marker.color}<extra></extra>"},
        ]
        y = {"title": {"text": "trial"}, "autorange": "reversed", "showgrid": False}
        y |= {"dtick": 1} if len(members) <= 32 else {}
        legend = {"showlegend": True, "legend": {"orientation": "h", "y": 1.08}}
        return _figure(data, "steps", y, min(240 + 14 * len(members), 700), **legend)

    def schedules(self) -> Iterator[tuple[str, Figure]]:
        """Each hyperparameter that changed while the winner's weights trained."""
        best, end = self._result.best, self._result.members["steps"].max()
        for name, value in best.hparams.items() if best else ():
            if isinstance(value, dict) and "schedule" in value:
                values = pd.Series([*value["schedule"].values()])
                values = values.iloc[[*range(len(values)), -1]]
                known: Any = next((axis.form for axis in self.axes if axis.name == name), {})
                axis = Axis.of(name, known, values)
                line = _line(
                    [*value["schedule"], end], axis.plotted(values), _WINNER, line={"shape": "hv"}
                )
                yield name, _figure([line], "steps", axis.layout(), 240)

    def time(self) -> Figure | None:
        spent = time_spent(self._result.summary)
        return _bars(spent, [*map(duration, spent.values())], "seconds")


def _bars(amounts: dict[str, float], texts: list[str], title: str) -> Figure | None:
    if not amounts:
        return None
    bar: Figure = {
        "type": "bar",
        "orientation": "h",
        "x": [*amounts.values()],
        "y": [*map(label, amounts)],
    }
    bar |= {"text": texts, "marker": {"color": _PLAIN}, "hoverinfo": "skip", "textangle": 0}
    y = {"autorange": "reversed", "type": "category", "ticksuffix": " "}
    return _figure([bar], title, y, 90 + 30 * len(amounts))
