"""What a run found, as text."""

import shlex

from jaxtune.report.text import brief, counted, duration, plain, table
from jaxtune.store import folder
from jaxtune.store.result import Result

_ROWS = 10


def outcome(result: Result) -> str:
    sections = [_leaderboard(result), "\n".join([*_verdict(result), *_costs(result)])]
    return "\n\n".join(sections)


def _leaderboard(result: Result) -> str:
    has_seeds = len(result.members) > len(result.trials)
    if result.summary["scheduler"]:
        is_lower_better = result.summary["mode"] == "min"
        ranked = result.members.sort_values("score", ascending=is_lower_better, kind="stable")
        columns = ["trial", *["seed"] * has_seeds, "score"]
    else:
        ranked = result.trials
        has_lost = bool(ranked["diverged"].head(_ROWS).any())
        columns = ["trial", "score", *["score_std"] * has_seeds, *["diverged"] * has_lost]
    shown = ranked.head(_ROWS)[[*columns, "steps", *result.varied]]
    text = plain(table(list(shown.columns), shown.astype(object).itertuples(index=False)))
    more = len(ranked) - len(shown)
    return f"{text}\n... and {more:,} more in {folder.RESULTS}" if more else text


def _verdict(result: Result) -> list[str]:
    lines = []
    if diverged := int((result.members["status"] == "diverged").sum()):
        lines.append(f"{counted(diverged, 'member')} diverged; {folder.RESULTS} gives the steps.")
    if result.best is None:
        return [*lines, "No trial gave a score. Try a lower learning_rate, and check the rewards."]
    best, retrain = result.best, shlex.quote(str(result.path / folder.BEST))
    seed = "" if best.seed is None else f", seed {best.seed}"
    lines.append(f"Best: trial {best.trial}{seed}, scoring {brief(best.score)}.")
    if result.summary["scheduler"]:
        lines.append(f"Its history: jaxtune lineage {shlex.quote(str(result.path))}")
    return [*lines, f"Retrain it: python -m jaxtune.sweep {retrain}"]


def _costs(result: Result) -> list[str]:
    summary = result.summary
    steps, training = summary["env_steps"], summary["train_seconds"]
    rate = f" ({steps / training:,.0f} a second)" if training else ""
    compiling, evaluating = (duration(summary[f"{name}_seconds"]) for name in ("compile", "eval"))
    return [
        f"Trained {steps:,} steps in {duration(training)}{rate}; compiling took {compiling} and "
        f"evaluating {evaluating}.",
        f"Run folder: {result.path}",
    ]
