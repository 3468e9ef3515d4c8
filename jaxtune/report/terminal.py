"""What a run found, as the terminal shows it."""

import shlex
from pathlib import Path

from jaxtune.config.compared_settings import envs_text, learner_text, metric_text
from jaxtune.core.text import brief, counted
from jaxtune.report.advice import what_to_try
from jaxtune.report.commands import retrain_command, sweep_command
from jaxtune.report.costs import cost_lines, counts_steps
from jaxtune.report.feasibility import nothing_feasible
from jaxtune.report.leaderboard import frame_text, leaderboard
from jaxtune.report.verdict import answer, best_agent
from jaxtune.store import folder
from jaxtune.store.agents import has_a_score
from jaxtune.store.run_data import (
    RunData,
    experiment_of,
    has_tasks,
    objective_of,
    seeds_of,
    steps_of_a_training,
    tasks_of,
    tuned_a_function,
)

_ROWS = 10
_UNFINISHED = ("running", "interrupted")


def outcome(result: RunData) -> str:
    page = result.path / folder.REPORT
    report = [f"Report: {page}"] if page.exists() else []
    parts = [nothing_feasible(result), cut_short(result), heading(result)]
    parts += [_top_of_leaderboard(result), _by_task(result), _what_matters(result)]
    parts.append([*_verdict(result), *cost_lines(result.summary), *report])
    if advice := what_to_try(result):
        parts.append(["What to try next:", *(f"- {line}" for line in advice)])
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def heading(result: RunData) -> list[str]:
    """The learner, the environment, the metric and the budget."""
    experiment, seeds = experiment_of(result), seeds_of(result)
    learner, env = learner_text(experiment), envs_text(experiment)
    size = counted(len(result.trials), "trial")
    size += f" of {steps_of_a_training(result):,} steps" if counts_steps(result.summary) else ""
    size += " over all tasks" if experiment["tasks"] else ""
    size += f" on {seeds:,} seeds" if seeds > 1 else ""
    if folder.read_manifest(result.path)["waves"]:
        size += ", some of them added later"
    elif result.summary["budget"]:
        size += f", sized for {result.summary['budget']}"
    if origin := experiment["init_from"]:
        size += f", starting from trial {origin['trial']} of {Path(origin['run']).name}"
    env += " with action masks" if experiment["mask_actions"] is True else ""
    scored = "ranked" if tuned_a_function(result) else "scored"
    what = learner if tuned_a_function(result) else f"{learner} on {env}"
    return [f"{what}, {scored} by {metric_text(experiment)}.", f"{size}."]


def cut_short(result: RunData) -> list[str]:
    """A line that says how far the run had got, if `stop.time` ended it."""
    if (stage := result.summary["cut_short"]) is None:
        return []
    members = result.members
    finished = int((members["status"] == "finished").sum())
    how_far = "before its winner was validated"
    if stage == "tuning" and finished:
        how_far = f"when {finished:,} of {counted(len(members), 'member')} had finished"
    elif stage == "tuning":
        how_far = f"at step {members['steps'].max():,} of {max(tasks_of(result).steps):,}"
    mend = "Raise it and resume the run"
    mend += "" if tuned_a_function(result) else ", or give a budget, which sizes a run to its time"
    return [f"stop.time cut this run short {how_far}. {mend}."]


def _top_of_leaderboard(result: RunData) -> list[str]:
    ranked = leaderboard(result)
    lines = [frame_text(ranked.head(_ROWS))]
    if len(ranked) > _ROWS:
        lines.append(f"... and {len(ranked) - _ROWS:,} more in {folder.RESULTS}")
    return lines


def _by_task(result: RunData) -> list[str]:
    if not has_tasks(result) or not result.best:
        return []
    shown = result.tasks.dropna(axis="columns", how="all")
    return [f"Trial {result.best.trial} on each task:", frame_text(shown)]


def _verdict(result: RunData) -> list[str]:
    status = result.summary["status"]
    lines = [f"Warning: {text}" for text in result.summary["warnings"]]
    if status in _UNFINISHED:
        resume = f"If it has stopped, resume it: {sweep_command(result.path)}"
        lines[:0] = [f"The run is not finished; its status is {status}.", resume]
    if result.best is None:
        return [*lines, why_no_winner(result)]
    lines += [*_diverged_or_failed(result), *_reached_stop_score(result), *answer(result)]
    if not result.lineage.empty:
        member = f"--trial {result.best.trial} --seed {result.best.seed}"
        lines.append(f"Its history: jaxtune lineage {shlex.quote(str(result.path))} {member}")
    return [*lines, f"Retrain it: {retrain_command(result)}", *best_agent(result)]


def _reached_stop_score(result: RunData) -> list[str]:
    wanted, utility = experiment_of(result)["stop"]["score"], objective_of(result).utility
    if wanted is None or result.best is None or utility(result.best.score) < utility(wanted):
        return []
    has_ended_early = result.members["status"].isin(["stopped", "pending"]).any()
    return [f"The run ended when a trial reached stop.score, {brief(wanted)}."] * int(
        has_ended_early
    )


def _what_matters(result: RunData) -> list[str]:
    from jaxtune.report.importances import importances  # imports pandas

    if not (result.best and result.varied and len(result.trials) > 1):
        return []
    found = importances(result)
    if found.table.empty:
        return [found.caption]
    rest = len(found.table) - _ROWS
    more = [f"... and {rest:,} more"] if rest > 0 else []
    return [found.caption, frame_text(found.as_text().head(_ROWS)), *more]


def why_no_winner(result: RunData) -> str:
    on_all = " on every task" if has_tasks(result) else ""
    if has_a_score(result) and result.summary["cut_short"]:
        return (
            "There is no winner, as stop.time came before any trial had trained for a fifth of "
            f"total_steps{on_all}. Scores so early say too little of the end."
        )
    advice = ""
    if tuned_a_function(result):
        advice = " The last score that train returns is NaN or infinite."
    elif (result.members["status"] == "diverged").any():
        advice = (
            " The environment may give NaN or huge numbers, which jaxtune check-env looks for. If "
            "it does not, try a lower learning_rate."
        )
    return "\n".join([*_diverged_or_failed(result), f"No trial gave a score{on_all}.{advice}"])


def _diverged_or_failed(result: RunData) -> list[str]:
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
