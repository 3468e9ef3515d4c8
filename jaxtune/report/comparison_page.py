"""The page of a comparison, with its curves."""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxtune.config.compared_settings import envs_text, metric_text
from jaxtune.report import plotly_json
from jaxtune.report.aggregate_figures import (
    Interval,
    Profile,
    improvement_intervals,
    iqm_intervals,
    profile_curves,
)
from jaxtune.report.costs import all_steps
from jaxtune.report.html_parts import document, paragraphs, plots, table
from jaxtune.report.plotly_json import Figure, Trace, label, nth_colour, nth_dash, spread_out
from jaxtune.report.y_range import readable
from jaxtune.selection.estimates import Estimate
from jaxtune.store import folder
from jaxtune.store.run_data import (
    RunData,
    candidates_of,
    experiment_of,
    has_tasks,
    objective_of,
    tasks_of,
)

if TYPE_CHECKING:
    import pandas as pd

_MOST_POINTS = 500
_Curve = tuple[np.ndarray, np.ndarray]


class Plotted(NamedTuple):
    """A run, with its `curves` and its `validated` winner on the scale of those beside it.

    The rest are its statistics over tasks, if it has any.
    """

    run: RunData
    curves: "pd.DataFrame"
    validated: Estimate | None
    iqm: Interval | None = None
    chances: Mapping[str, Interval] | None = None
    profile: Profile | None = None


Runs = Mapping[str, Plotted]


def comparison_page(
    groups: Sequence[Runs], verdict: list[str], tables: Mapping[str, "pd.DataFrame"]
) -> str:
    """Each group of runs that are scored alike has figures of its own."""
    first, *rest = tables
    sections = {first: table(tables[first])}
    for nth, runs in enumerate(groups, start=1):
        experiment = experiment_of(next(iter(runs.values())).run)
        is_named = experiment["eval"]["env"] or experiment["tasks"]  # by `metric_text`
        scored_on = "" if is_named else f" on {envs_text(experiment)}"
        title = f"Group {nth}" if len(groups) > 1 else "Scores"
        sections[f"{title}: {metric_text(experiment)}{scored_on}"] = _over_tasks(runs) + _figures(
            runs
        )
    sections |= {name: table(tables[name]) for name in rest if len(tables[name])}
    opening = f'<div class="answer">{paragraphs(verdict)}</div>'
    return document(f"{sum(map(len, groups))} runs compared", opening, sections)


def statistics_figures(runs: Runs) -> tuple[Figure | None, Figure | None, Figure | None]:
    """Of interquartile means, probabilities of improvement and performance profiles."""
    means = {name: x.iqm for name, x in runs.items() if x.iqm}
    chances = {name: runs[name].chances or {} for name in means}
    profiles = {name: x.profile for name, x in runs.items() if x.profile}
    steps = {name: all_steps(runs[name].run.summary) for name in means}
    return iqm_intervals(means, steps), improvement_intervals(chances), profile_curves(profiles)


def _over_tasks(runs: Runs) -> str:
    *intervals, profiles = statistics_figures(runs)
    return plots(*intervals) + plots(profiles)


def _figures(runs: Runs) -> str:
    best = {name: best_so_far(x.run, x.curves) for name, x in runs.items()}
    timelines = {name: _timeline(x.run) for name, x in runs.items()}
    over_time = {
        name: (np.interp(steps, *(timelines[name] or _even_pace(runs[name].run))), scores)
        for name, (steps, scores) in best.items()
    }
    winners = {name: _winners_curve(x.run, x.curves) for name, x in runs.items()}
    notes = ["The best score so far is one evaluation of one member, so it is partly luck."]
    if untimed := [name for name, timeline in timelines.items() if not timeline]:
        notes.append(f"No timeline is stored for {', '.join(untimed)}, so an even pace is assumed.")
    return (
        plots(_winners(runs), _figure(winners, "the winner's steps", "its score in tuning"))
        + plots(
            _figure(best, "steps of all members", "best score so far", "hv"),
            _figure(over_time, "seconds", "best score so far", "hv"),
        )
        + paragraphs(notes, "size")
    )


def _figure(curves: Mapping[str, _Curve], x: str, y: str, shape: str = "linear") -> Figure | None:
    data: list[Trace] = []
    for nth, (name, (xs, ys)) in enumerate(curves.items()):
        kept = spread_out(len(xs), _MOST_POINTS)
        line = plotly_json.line(xs[kept], ys[kept], nth_colour(nth), 2, shape, name=label(name))
        line["line"]["dash"] = nth_dash(nth)
        data += [line | {"mode": "lines" if len(xs) > 1 else "markers"}] if len(xs) else []
    legend = {"orientation": "h", "y": 1.06, "yanchor": "bottom"}
    toolbar = {"orientation": "v"}  # along the top, it would cover a legend of two rows
    figure = plotly_json.figure(data, x, y, 400, legend=legend, modebar=toolbar)
    return readable(figure, [trace["y"][-1] for trace in data]) if data else None


def _winners(runs: Runs) -> Figure | None:
    """The validated means with their intervals."""
    data, names = [], list[str]()
    for nth, (name, plotted) in enumerate(runs.items()):
        if found := plotted.validated:
            below, above = (
                0 if x is None else abs(x - found.mean) for x in (found.low, found.high)
            )
            bar = {
                "type": "data",
                "array": [above],
                "arrayminus": [below],
                "color": nth_colour(nth),
            }
            marker = {"color": nth_colour(nth), "size": 10}
            data.append(plotly_json.points([found.mean], [len(names)], marker, error_x=bar))
            names.append(label(name))
    y = {"tickvals": [*range(len(names))], "ticktext": names, "range": [len(names) - 0.5, -0.5]}
    x = "validated score, with its 95% interval"
    return plotly_json.figure(data, x, y, 400) if data else None


def best_so_far(run: RunData, metrics: "pd.DataFrame") -> _Curve:
    """The steps that all members had taken, and the best feasible score until then."""
    utility, lengths = objective_of(run).utility, tasks_of(run).steps
    before = metrics.groupby(["trial", "seed"])["step"].shift(fill_value=0)
    steps = (metrics["step"] - before).cumsum().to_numpy(float) * (sum(lengths) / max(lengths))
    scores = metrics["score"].where(_is_feasible(run, metrics)).to_numpy(float)
    best = utility(np.fmax.accumulate(utility(scores)))
    # Members that are evaluated together have all trained before the first of them has a score.
    if timeline := _timeline(run):
        ends = np.append(timeline[0], steps[-1:])
        steps = ends[np.minimum(timeline[0].searchsorted(steps), len(ends) - 1)]
    is_last = np.diff(steps, append=np.inf) != 0
    return steps[is_last], best[is_last]


def _is_feasible(run: RunData, metrics: "pd.DataFrame") -> np.ndarray:
    """For each evaluation. With tasks, it goes by where its trial ended."""
    objective = objective_of(run)
    if objective.bounds and has_tasks(run):
        return metrics["trial"].isin(run.trials["trial"][run.trials["feasible"]]).to_numpy()
    means = {bound.metric: metrics[bound.metric].to_numpy(float) for bound in objective.bounds}
    return objective.violation(means, len(metrics)) == 0


def _winners_curve(run: RunData, rows: "pd.DataFrame") -> _Curve:
    for name in candidates_of(run).key:
        rows = rows[rows[name] == getattr(run.best, name, -1)]
    curve = rows.groupby("step")["score"].mean()
    return curve.index.to_numpy(float), curve.to_numpy(float)


def _timeline(run: RunData) -> _Curve | None:
    """Steps, and the seconds at which they had been evaluated, if the folder has them."""
    try:
        steps, seconds = np.array(json.loads((run.path / folder.TIMELINE).read_bytes()), float).T
    except (OSError, ValueError, TypeError):
        return None
    return steps, seconds


def _even_pace(run: RunData) -> _Curve:
    summary = run.summary
    working = sum(summary[f"{name}_seconds"] for name in ("train", "eval", "search", "save"))
    return np.array([0, summary["env_steps"]]), summary["compile_seconds"] + np.array([0, working])
