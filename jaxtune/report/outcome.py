"""What a run found, as text."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jaxtune.config.compared_settings import env_text, metric_text, name_of
from jaxtune.core.text import brief, counted, duration, plain, table
from jaxtune.core.types import JsonObject
from jaxtune.report.advice import what_to_try
from jaxtune.report.answer import answer, best_agent
from jaxtune.report.commands import retrain_command, sweep_command
from jaxtune.store import folder
from jaxtune.store.run_data import (
    RunData,
    experiment_of,
    is_pbt,
    leaders_of,
    ranked_entries,
    seeds_of,
)

if TYPE_CHECKING:
    import pandas as pd

_ROWS = 10
_UNFINISHED = ("running", "interrupted")


def outcome(result: RunData) -> str:
    parts = [cut_short(result), heading(result), [_leaderboard(result)]]
    parts.append([*_verdict(result), *_costs(result)])
    if advice := what_to_try(result):
        parts.append(["What to try next:", *(f"- {line}" for line in advice)])
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def heading(result: RunData) -> list[str]:
    """The learner, the environment, the metric and the budget."""
    experiment, seeds = experiment_of(result), seeds_of(result)
    learner, env = name_of(experiment["algo"]), env_text(experiment["env"])
    size = f"{counted(len(result.trials), 'trial')} of {experiment['total_steps']:,} steps"
    size += f" on {seeds:,} seeds" if seeds > 1 else ""
    size += f", sized for {result.summary['budget']}" if result.summary["budget"] else ""
    if origin := experiment["init_from"]:
        size += f", starting from trial {origin['trial']} of {Path(origin['run']).name}"
    env += " with action masks" if experiment["mask_actions"] is True else ""
    return [f"{learner} on {env}, scored by {metric_text(experiment)}.", f"{size}."]


def cut_short(result: RunData) -> list[str]:
    """A line that says how far the run had got, if `stop.time` ended it."""
    if (stage := result.summary["cut_short"]) is None:
        return []
    experiment, members = experiment_of(result), result.members
    finished = int((members["status"] == "finished").sum())
    how_far = "before its winner was validated"
    if stage == "tuning" and finished:
        how_far = f"when {finished:,} of {counted(len(members), 'member')} had finished"
    elif stage == "tuning":
        how_far = f"at step {members['steps'].max():,} of {experiment['total_steps']:,}"
    mend = "Raise it and resume the run, or give a budget, which sizes a run to its time."
    return [f"stop.time cut this run short {how_far}. {mend}"]


def leaderboard(result: RunData) -> "pd.DataFrame":
    """The trials (under PBT, the members), best first, with the columns that apply to this run."""
    ranked = ranked_entries(result)
    columns = ["trial", "score"]
    if seeds_of(result) > 1:
        columns = ["trial", "seed", "score"] if is_pbt(result) else ["trial", "score", "score_std"]
    if result.summary["rank_by"] == "curve":
        columns.append("curve_score")
    if "win_rate" in result.members:
        columns.append("win_rate")
    if not is_pbt(result):
        columns += [name for name in ("diverged", "failed") if ranked[name].any()]
    if "validated" in ranked:
        columns.insert(columns.index("score"), "validated")
    leaders = leaders_of(result)
    counts = {"retrained": [x.seeds + x.lost for x in leaders], "lost": [x.lost for x in leaders]}
    is_telling = {"retrained": len(set(counts["retrained"])) > 1, "lost": any(counts["lost"])}
    for name in filter(is_telling.get, counts):
        others = [np.nan] * (len(ranked) - len(leaders))
        ranked = ranked.assign(**{name: np.array([*counts[name], *others], object)})
        columns.insert(columns.index("score"), name)
    shown = ranked[[*columns, "steps", *result.varied]].copy()
    for name in result.varied:  # an empty cell is null, unless the trial is yet to be drawn
        is_null = shown[name].isna() & (shown["steps"] > 0)
        shown[name] = shown[name].astype(object).mask(is_null, "null")
    return shown


def _leaderboard(result: RunData) -> str:
    ranked = leaderboard(result)
    shown = ranked.head(_ROWS)
    text = plain(table(list(shown.columns), shown.astype(object).itertuples(index=False)))
    more = len(ranked) - len(shown)
    return f"{text}\n... and {more:,} more in {folder.RESULTS}" if more else text


def _verdict(result: RunData) -> list[str]:
    status = result.summary["status"]
    lines = [f"Warning: {text}" for text in result.summary["warnings"]]
    if status in _UNFINISHED:
        resume = f"If it has stopped, resume it: {sweep_command(result.path)}"
        lines[:0] = [f"The run is not finished; its status is {status}.", resume]
    if result.best is None:
        return [*lines, why_no_winner(result)]
    lines += [*_losses(result), *answer(result)]
    if is_pbt(result):
        member = f"--trial {result.best.trial} --seed {result.best.seed}"
        lines.append(f"Its history: jaxtune lineage {shlex.quote(str(result.path))} {member}")
    return [*lines, f"Retrain it: {retrain_command(result)}", *best_agent(result)]


def why_no_winner(result: RunData) -> str:
    if result.best_agent:
        return (
            "There is no winner, as stop.time came before any trial had trained for a fifth of "
            "total_steps. Scores so early say too little of the end."
        )
    advice = ""
    if (result.members["status"] == "diverged").any():
        advice = (
            " The environment may give NaN or huge numbers, which jaxtune check-env looks for. If "
            "it does not, try a lower learning_rate."
        )
    return "\n".join([*_losses(result), f"No trial gave a score.{advice}"])


def _losses(result: RunData) -> list[str]:
    lines, counts = [], result.members["status"].value_counts()
    if diverged := int(counts.get("diverged", 0)):
        lines.append(f"{counted(diverged, 'member')} diverged; {folder.RESULTS} gives the steps.")
    if (path := result.path / folder.FAILURES).exists():
        last_line = path.read_text(encoding="utf-8").strip().splitlines()[-1]
        failed = int(counts.get("failed", 0))
        who = counted(failed, "member") if failed else "Some clones or retrainings"
        lines.append(f"{who} failed; {path} has the tracebacks. The last says:")
        lines.append(f"  {brief(last_line)}")
    return lines


def _costs(result: RunData) -> list[str]:
    summary = result.summary
    steps, training = summary["env_steps"], summary["train_seconds"]
    rate = f" ({steps / training:,.0f} a second)" if training else ""
    in_all = f" With validation, {all_steps(summary):,}." if summary["validation"] else ""
    spent = time_spent(summary)
    about = {"environment": "about "} if not summary["env_on_host"] else {}
    parts = [f"{name} {about.get(name, '')}{duration(seconds)}" for name, seconds in spent.items()]
    return [
        f"Trained {steps:,} steps in {duration(training)}{rate}.{in_all}",
        f"Time: {', '.join(parts)}.",
        *time_advice(summary),
        f"Report: {result.path / folder.REPORT}",
    ]


def all_steps(summary: JsonObject) -> int:
    """The training steps of tuning and of validation."""
    return summary["env_steps"] + (summary["validation"] or {}).get("steps", 0)


def time_advice(summary: JsonObject) -> list[str]:
    on_host = summary["eval_env_seconds"]
    if summary["env_on_host"]:
        on_host += summary["env_seconds"]
    share = on_host / max(summary["train_seconds"] + summary["eval_seconds"], 1e-9)
    advice = (
        f"Stepping the environment in Python took {share:.0%} of training and evaluating, and "
        'no GPU can speed that up. To port it to JAX, see "Porting" in docs/environments.md.'
    )
    return [advice] if share > 0.5 and summary["env_steps"] else []


def time_spent(summary: JsonObject) -> dict[str, float]:
    """Seconds by activity. A compiled environment runs inside training, so that is an estimate."""
    environment = min(summary["env_seconds"], summary["train_seconds"])
    spent = {
        "compiling": summary["compile_seconds"],
        "environment": environment,
        "learning": summary["train_seconds"] - environment,
        "evaluating": summary["eval_seconds"],
        "searching": summary["search_seconds"],
        "validating": summary["validate_seconds"],
        "play-off": summary["play_off_seconds"],
        "saving": summary["save_seconds"],
    }
    optional = ("searching", "validating", "play-off")
    return {name: seconds for name, seconds in spent.items() if seconds or name not in optional}
