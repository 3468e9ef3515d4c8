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
    trials = result.trials
    spread = ["score_std"] if len(result.members) > len(trials) else []
    lost = ["diverged"] if trials["diverged"].head(_ROWS).any() else []
    shown = trials.head(_ROWS)[["trial", "score", *spread, *lost, "steps", *result.varied]]
    text = plain(table(list(shown.columns), shown.astype(object).itertuples(index=False)))
    more = len(trials) - len(shown)
    return f"{text}\n... and {more:,} more in {folder.RESULTS}" if more else text


def _verdict(result: Result) -> list[str]:
    lines = []
    if diverged := int((result.members["status"] == "diverged").sum()):
        lines.append(f"{counted(diverged, 'member')} diverged; {folder.RESULTS} gives the steps.")
    if result.best is None:
        return [*lines, "No trial gave a score. Try a lower learning_rate, and check the rewards."]
    retrain = shlex.quote(str(result.path / folder.BEST))
    return [
        *lines,
        f"Best: trial {result.best.trial}, scoring {brief(result.best.score)}.",
        f"Retrain it: python -m jaxtune.sweep {retrain}",
    ]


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
