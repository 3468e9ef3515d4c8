"""What a run found, as text."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jaxtune.config.references import is_in_memory, references_in
from jaxtune.core.text import brief, counted, duration, plain, table
from jaxtune.core.types import JsonObject
from jaxtune.results.advice import what_to_try
from jaxtune.results.estimates import Estimate, difference
from jaxtune.results.run_data import RunData, experiment_of, is_pbt, ranked_entries, seeds_of
from jaxtune.results.settings import env_text, metric_text, name_of
from jaxtune.store import folder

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
    if len(set(counts := _retrainings(result))) > 1:  # or a lucky mean would seem to be the best
        others = [np.nan] * (len(ranked) - len(counts))
        ranked = ranked.assign(retrained=np.array([*counts, *others], object))
        columns.insert(columns.index("score"), "retrained")
    shown = ranked[[*columns, "steps", *result.varied]].copy()
    for name in result.varied:  # an empty cell is null, unless the trial is yet to be drawn
        is_null = shown[name].isna() & (shown["steps"] > 0)
        shown[name] = shown[name].astype(object).mask(is_null, "null")
    return shown


def _retrainings(result: RunData) -> list[int]:
    """How often each leader was retrained, best first."""
    leaders = (result.summary["validation"] or {}).get("leaders", [])
    return [leader["seeds"] + leader["lost"] for leader in leaders]


def _leaderboard(result: RunData) -> str:
    ranked = leaderboard(result)
    shown = ranked.head(_ROWS)
    text = plain(table(list(shown.columns), shown.astype(object).itertuples(index=False)))
    more = len(ranked) - len(shown)
    return f"{text}\n... and {more:,} more in {folder.RESULTS}" if more else text


def sweep_command(config: Path) -> str:
    return f"python -m jaxtune.sweep {shlex.quote(str(config))}"


def retrain_command(result: RunData) -> str:
    """For a shell, or for Python where the run was given objects that no file can name."""
    experiment, best = experiment_of(result), result.path / folder.BEST
    keys = ("env", "algo", "hparams", "eval")
    given = [key for key in keys if any(map(is_in_memory, references_in(experiment[key])))]
    if not given:
        return sweep_command(best)
    return f"jaxtune.tune({str(best)!r}, {', '.join(f'{key}=...' for key in given)})"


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
    return [*lines, f"Retrain it: {retrain_command(result)}", *other_agent(result)]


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


def _named(result: RunData, trial: int, seed: int | None) -> str:
    has_seed = seed is not None and seeds_of(result) > 1
    return f"trial {trial}, seed {seed}" if has_seed else f"trial {trial}"


def _interval(estimate: JsonObject) -> str:
    mean, low, high = (brief(estimate[key]) for key in ("mean", "low", "high"))
    # An interval of no width would pass for certainty.
    return mean if low == high else f"{mean} (95% interval {low} to {high})"


def answer(result: RunData) -> list[str]:
    """Who won, and how sure that is. The first line has the score that can be relied on."""
    best, validation = result.best, result.summary["validation"]
    assert best is not None
    who, score = _named(result, best.trial, best.seed), brief(best.score)
    standing = ranked_entries(result).filter(["score", "rung", "diverged", "failed"])
    ties = int((standing == standing.iloc[0]).all(axis=1).sum()) - 1
    as_others = f", as did {counted(ties, 'other')}" if ties > 0 else ""
    own = result.members[result.members["trial"] == best.trial]
    if (own["status"] == "stopped").any():
        as_others += f", and was stopped at step {own['steps'].max():,}"
    if validation and validation["leaders"]:
        first = validation["leaders"][0]
        lost = f", not counting {first['lost']} that gave no score" if first["lost"] else ""
        lines = [
            f"Best: {who}, scoring {_interval(first)}.",
            f"That is its mean when retrained on {counted(first['seeds'], 'new seed')}{lost}. "
            f"In tuning it scored {score}{as_others}.",
        ]
        if first["seeds"] > 1 and first["low"] == first["high"]:
            lines.append("Its retrainings all scored the same, so no interval can be given.")
        if len(standing) > 1:
            lines += [*_beside_the_baseline(result, validation), _rivalry(result, validation)]
    else:
        lines = [f"Best: {who}, scoring {score}{as_others}."]
        if result.summary["rank_by"] == "curve" and len(standing) > 1:
            lines.append("Trials are ranked by curve_score, a mean over the whole learning curve.")
        if validation:
            lines.append("No retraining of a leader gave a score, so do not rely on it.")
        elif len(result.trials) > 1:
            lines.append("It was not validated, so that score is partly luck.")
    return lines


def other_agent(result: RunData) -> list[str]:
    """A line if `policy()` does not load the winner."""
    best, agent = result.best, result.best_agent
    if not best or not agent or (agent.trial == best.trial and best.seed in (None, agent.seed)):
        return []
    other = f"{_named(result, agent.trial, agent.seed)}, scoring {brief(agent.score)}"
    return [f"The best trained agent is another: {other}. Evaluating and exporting use that one."]


def _beside_the_baseline(result: RunData, validation: JsonObject) -> list[str]:
    """Whether the search has beaten its baseline, if it has one that gave a score."""
    trial, first = validation["baseline"], validation["leaders"][0]
    baseline = next((x for x in validation["leaders"] if x["trial"] == trial), None)
    if baseline is None:
        return []
    who = f"trial {trial}"
    who += "" if experiment_of(result)["include"][trial] else ", with the default values"
    if baseline is first:
        return [f"It is the baseline ({who}): the search found nothing better."]
    gap, reach = difference(Estimate(**first), Estimate(**baseline), chance=0.05)
    gain = gap if result.summary["mode"] == "max" else -gap
    is_clear = reach is not None and gain > reach and not first["lost"]
    verdict = "clearly better than" if is_clear else "not clearly better than"
    lost = f", not counting {baseline['lost']} that gave no score" if baseline["lost"] else ""
    return [f"It is {verdict} the baseline ({who}), which scores {_interval(baseline)}{lost}."]


def _rivalry(result: RunData, validation: JsonObject) -> str:
    first, *rivals = validation["leaders"]
    if not rivals and len(result.validation) > first["seeds"] + first["lost"]:
        return "No retraining of its rivals gave a score."
    if not rivals:
        return "No trial is clearly ahead, as no rival was retrained. Set validate.top to compare."
    second = rivals[0]
    verdict = "It is clearly ahead" if validation["clearly_ahead"] else "No trial is clearly ahead"
    lost = f", and {second['lost']} of its retrainings gave no score" if second["lost"] else ""
    who = _named(result, second["trial"], second["seed"])
    sign = 1 if result.summary["mode"] == "max" else -1
    is_by_curve = (
        sign * second["mean"] > sign * first["mean"] and "curve_score" in result.validation
    )
    why = " So the better learning curve wins." if is_by_curve and not lost else ""
    return f"{verdict}: {who} scores {_interval(second)}{lost}.{why}"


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
    spent = time_spent(summary)
    about = {"environment": "about "} if not summary["env_on_host"] else {}
    parts = [f"{name} {about.get(name, '')}{duration(seconds)}" for name, seconds in spent.items()]
    return [
        f"Trained {steps:,} steps in {duration(training)}{rate}.",
        f"Time: {', '.join(parts)}.",
        *time_advice(summary),
        f"Report: {result.path / folder.REPORT}",
    ]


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
        "saving": summary["save_seconds"],
    }
    optional = ("searching", "validating")
    return {name: seconds for name, seconds in spent.items() if seconds or name not in optional}
