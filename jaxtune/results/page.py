"""report.html: one file that needs no network. All text passes through `escape`."""

import importlib.util
import json
from collections.abc import Iterable
from html import escape
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING

from jaxtune.core.text import brief, counted
from jaxtune.results.axes import edge_notes
from jaxtune.results.outcome import (
    answer,
    cut_short,
    leaderboard,
    retrain_command,
    time_advice,
    why_no_winner,
)
from jaxtune.results.run_data import RunData, is_pbt, seeds_of
from jaxtune.results.traces import Figure
from jaxtune.store import folder

if TYPE_CHECKING:
    import pandas as pd

_MOST_ROWS, _MOST_TRACEBACK_CHARACTERS = 2000, 20_000
_UNFINISHED = {
    "running": "This run has not finished: it is still going, or it was killed.",
    "interrupted": "This run was interrupted, and can be resumed.",
    "failed": "This run failed.",
}


def write_report(result: RunData) -> None:
    folder.RunFolder(result.path).write(folder.REPORT, page(result))


def page(result: RunData) -> str:
    from jaxtune.results.figures import Figures  # imports pandas

    figures, drawn = Figures(result), list[Figure]()

    def plots(*some: Figure | None) -> str:
        shown = [figure for figure in some if figure]
        places = [f'<div id="plot{len(drawn) + nth}"></div>' for nth in range(len(shown))]
        drawn.extend(shown)
        return f'<div class="plots">{"".join(places)}</div>' if shown else ""

    last = " at the end" if is_pbt(result) else ""
    sections = {
        "Leaderboard": _table(leaderboard(result)),
        "Learning curves": plots(figures.curves()),
        "Family tree": plots(figures.family_tree()),
        "The winner's schedule": plots(*dict(figures.schedules()).values()),
        "The grid": plots(figures.heat_map()),
        f"Score against each hyperparameter{last}": plots(
            *map(figures.score_against, figures.axes)
        ),
        f"All hyperparameters together{last}": plots(figures.parallel()),
        "What matters": plots(None if is_pbt(result) else figures.importances()),
        "What diverged or failed": _losses(result),
        "Where the time went": plots(figures.time()) + _paragraphs(time_advice(result.summary)),
    }
    body = "".join(f"<h2>{escape(title)}</h2>{part}" for title, part in sections.items() if part)
    notes = edge_notes(figures.entries, figures.axes)
    return Template(Path(__file__).with_name("page.html").read_text(encoding="utf-8")).substitute(
        title=escape(result.summary["name"]),
        body=_opening(result, notes) + body,
        # In a script, only "<" can end the text early.
        figures=json.dumps(drawn, default=lambda x: x.item()).replace("<", "\\u003c"),
        plotly=_plotly_js(),
    )


def _plotly_js() -> str:
    spec = importlib.util.find_spec("plotly")
    assert spec is not None
    return (Path(str(spec.origin)).parent / "package_data" / "plotly.min.js").read_text("utf-8")


def _paragraphs(lines: Iterable[str], kind: str = "") -> str:
    return "".join(f'<p class="{kind}">{escape(line)}</p>' for line in lines)


def _opening(result: RunData, notes: list[str]) -> str:
    summary, best = result.summary, result.best
    seeds = seeds_of(result)
    size = counted(len(result.trials), "trial") + (f" on {seeds:,} seeds" if seeds > 1 else "")
    state = [_UNFINISHED[summary["status"]]] if summary["status"] in _UNFINISHED else []
    head = _paragraphs([f"{size}, {summary['env_steps']:,} steps"], "size")
    head += _paragraphs(
        [*cut_short(result), *state, *(f"Warning: {text}" for text in summary["warnings"])], "note"
    )
    if best is None:
        why = why_no_winner(result) if result.best_agent else "No trial has a score."
        return f'{head}<div class="answer">{_paragraphs([why], "verdict")}</div>'
    first, *more = answer(result)
    values = "".join(
        f"<span>{escape(name)} <b>{escape(_value(best.hparams[name]))}</b></span>"
        for name in result.varied
    )
    return (
        f'{head}<div class="answer">{_paragraphs([first], "verdict")}{_paragraphs(more)}'
        f'<p class="values">{values}</p><p class="size">To retrain it:</p>'
        f"<pre>{escape(retrain_command(result))}</pre></div>"
        f"{_paragraphs(notes, 'note')}"
    )


def _value(value: object) -> str:
    if isinstance(value, dict) and "schedule" in value:
        values = [*value["schedule"].values()]
        return f"{brief(values[0])} → {brief(values[-1])}"
    return brief(value)


def _table(frame: "pd.DataFrame") -> str:
    def cell(value: object) -> str:
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        key = f' data-number="{value}"' if is_number else ""
        return f"<td{key}>{escape(f'{value:,}' if type(value) is int else brief(value))}</td>"

    shown = frame.head(_MOST_ROWS).astype(object)
    head = "".join(f"<th><button>{escape(name)}</button></th>" for name in shown.columns)
    rows = "".join(f"<tr>{''.join(map(cell, row))}</tr>" for row in shown.itertuples(index=False))
    rest = len(frame) - len(shown)
    more = [f"{rest:,} more are in {folder.RESULTS}."] if rest else []
    table = f"<table><thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table>"
    return f'<div class="scroll">{table}</div>{_paragraphs(more)}'


def _losses(result: RunData) -> str:
    """Who diverged or failed. Those that came back as clones are in the lineage, unscored."""
    import pandas as pd

    members, copies = result.members, result.lineage
    columns = ["trial", "seed", "status", "steps", *result.varied]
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
    text = _table(pd.concat(parts).reindex(columns=columns).sort_values("steps"))
    if (path := result.path / folder.FAILURES).exists():
        told = path.read_text(encoding="utf-8")[:_MOST_TRACEBACK_CHARACTERS]
        text += f"<details><summary>{folder.FAILURES}</summary><pre>{escape(told)}</pre></details>"
    return text
