"""report.html: what a run found, on one page."""

from collections.abc import Iterable
from html import escape

from jaxtune.core.text import brief
from jaxtune.report.advice import what_to_try
from jaxtune.report.commands import retrain_command
from jaxtune.report.costs import time_advice
from jaxtune.report.feasibility import nothing_feasible
from jaxtune.report.html_parts import document, paragraphs, plots, table
from jaxtune.report.leaderboard import leaderboard
from jaxtune.report.plotly_json import Figure
from jaxtune.report.terminal import cut_short, heading, why_no_winner
from jaxtune.report.verdict import answer, best_agent
from jaxtune.store import folder
from jaxtune.store.agents import has_a_score
from jaxtune.store.run_data import RunData, tasks_of

_MOST_TRACEBACK_CHARACTERS, _MOST_TASKS, _MOST_BOUNDS = 20_000, 8, 4
_UNFINISHED = {
    "running": "This run has not finished: it is still going, or it was killed.",
    "interrupted": "This run was interrupted, and can be resumed.",
    "failed": "This run failed.",
}


def write_report(result: RunData) -> None:
    folder.RunFolder(result.path).write(folder.REPORT, page(result))


def page(result: RunData) -> str:
    from jaxtune.report.figures import Figures  # imports pandas

    figures, tasks = Figures(result), tasks_of(result).names
    has_copies = not result.lineage.empty  # so a score is not that of the last values alone
    last = " at the end" if has_copies else ""
    sections = {
        "Leaderboard": table(leaderboard(result)),
        "The winner on each task": table(result.tasks) if tasks and result.best else "",
        "Score against each recorded metric": plots(*dict(figures.trade_offs()).values()),
        "Learning curves": plots(figures.curves()),
        "The leaders' losses": "" if tasks else _losses(dict(figures.losses()).values()),
        **{
            f"Curves and losses on {task}": plots(figures.curves(task))
            + _losses(dict(figures.losses(task)).values())
            for task in tasks[:_MOST_TASKS]
        },
        "Family tree": plots(figures.family_tree()),
        "The winner's schedule": plots(*dict(figures.schedules()).values()),
        "The grid": plots(figures.heat_map()),
        f"Score against each hyperparameter{last}": plots(
            *map(figures.score_against, figures.axes)
        ),
        **{
            f"{name} against each hyperparameter{last}": plots(
                *(figures.score_against(axis, name) for axis in figures.axes)
            )
            for name in [*result.summary["constraints"]][:_MOST_BOUNDS]
        },
        f"All hyperparameters together{last}": plots(figures.parallel()),
        "What matters": _what_matters(result) if figures.axes else "",
        "What diverged or failed": _diverged_or_failed(result),
        "Where the time went": plots(figures.time()) + paragraphs(time_advice(result.summary)),
        "What to try next": paragraphs(what_to_try(result), "note"),
    }
    return document(result.summary["name"], _opening(result), sections)


def _opening(result: RunData) -> str:
    summary, best = result.summary, result.best
    state = [_UNFINISHED[summary["status"]]] if summary["status"] in _UNFINISHED else []
    head = paragraphs(nothing_feasible(result) + cut_short(result), "note") + paragraphs(
        heading(result), "size"
    )
    head += paragraphs([*state, *(f"Warning: {text}" for text in summary["warnings"])], "note")
    if best is None:
        why = why_no_winner(result) if has_a_score(result) else "No trial has a score."
        return f'{head}<div class="answer">{paragraphs([why], "verdict")}</div>'
    first, *more = answer(result) + best_agent(result)
    values = "".join(
        f"<span>{escape(name)} <b>{escape(value_text(best.hparams[name]))}</b></span>"
        for name in result.varied
    )
    return (
        f'{head}<div class="answer">{paragraphs([first], "verdict")}{paragraphs(more)}'
        f'<p class="values">{values}</p><p class="size">To retrain it:</p>'
        f"<pre>{escape(retrain_command(result))}</pre></div>"
    )


def value_text(value: object) -> str:
    if isinstance(value, dict) and "schedule" in value:
        values = [*value["schedule"].values()]
        return f"{brief(values[0])} → {brief(values[-1])}"
    return brief(value)


def _losses(figures: Iterable[Figure]) -> str:
    """Side by side, they have no room for a legend each."""
    row = plots(*(x | {"layout": x["layout"] | {"showlegend": False}} for x in figures))
    note = "Of the last update before each evaluation, in the colours of the learning curves."
    return row and paragraphs([note], "size") + row


def _what_matters(result: RunData) -> str:
    from jaxtune.report.importance_bars import importance_bars  # imports pandas
    from jaxtune.report.importances import importances

    found = importances(result)
    if found.table.empty:
        return paragraphs([found.caption])
    note = "Those that are unclear could be chance, so their order says little."
    notes = [] if found.table["matters"].all() else [note]
    shown = table(found.as_text(), sort_by=found.table)
    both = f'<div class="pair">{shown}{plots(importance_bars(found))}</div>'
    return paragraphs([found.caption], "size") + both + paragraphs(notes, "size")


def _diverged_or_failed(result: RunData) -> str:
    """Who diverged or failed. Those that came back as clones are in the lineage, unscored."""
    import pandas as pd

    members, copies = result.members, result.lineage
    columns = ["trial", *tasks_of(result).columns, "seed", "status", "steps", *result.varied]
    lost = members[members["status"].isin(["diverged", "failed"])][columns]
    names = {"step": "steps", **{f"{name}_old": name for name in result.varied}}
    replaced = copies[copies["trial_score"].isna()].rename(columns=names).assign(status="replaced")
    revived = result.summary["revived"]
    when = {(x["trial"], x["seed"], x["round"]): x["diverged_at"] for x in revived}
    who = replaced[["trial", "seed", "round", "steps"]].itertuples(index=False)
    replaced["steps"] = [when.get((trial, seed, nth), steps) for trial, seed, nth, steps in who]
    parts = [part for part in (replaced[replaced.columns.intersection(columns)], lost) if len(part)]
    if not parts:
        return ""
    text = table(pd.concat(parts).reindex(columns=columns).sort_values("steps"))
    if (path := result.path / folder.FAILURES).exists():
        tracebacks = path.read_text(encoding="utf-8")[:_MOST_TRACEBACK_CHARACTERS]
        text += f"<details><summary>{path.name}</summary><pre>{escape(tracebacks)}</pre></details>"
    return text
