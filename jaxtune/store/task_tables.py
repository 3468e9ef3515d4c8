"""Reading the tables of a run that has several tasks: by task, and with the tasks together."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxtune.config.compared_settings import name_of
from jaxtune.core.errors import ConfigError, suggest
from jaxtune.core.parsing import shown
from jaxtune.core.types import JsonObject
from jaxtune.selection.members import Members
from jaxtune.selection.tasks import Scale, Tasks

if TYPE_CHECKING:
    import pandas as pd

_OVER_TASKS = {
    "steps": "sum",
    "diverged": "sum",
    "failed": "sum",
    "rung": "max",
    "win_rate": "mean",
}


def task_number(tasks: Sequence[JsonObject], wanted: object) -> int:
    """Of the one among an experiment's `tasks` that has this name, number or environment."""
    names = [task["name"] for task in tasks]
    if wanted is None and len(tasks) <= 1:
        return 0
    if not tasks:
        raise ConfigError("this run has one environment. Drop `task`.")
    if wanted is None:
        raise ConfigError(
            f"this run has several tasks. Name one, with task= or --task: {', '.join(names)}."
        )
    ids = [(task["env"]["id"], name_of(task["env"]["id"])) for task in tasks]
    with_the_id = [nth for nth, its in enumerate(ids) if wanted in its]
    if wanted in names:
        return names.index(wanted)
    if len(with_the_id) == 1:
        return with_the_id[0]
    if str(wanted).isdecimal() and int(str(wanted)) < len(tasks):
        return int(str(wanted))
    mend = f"{suggest(wanted, names)} A number from 0 to {len(tasks) - 1} will do too."
    raise ConfigError(f"there is no task {shown(wanted)}. {mend}")


def task_table(summary: JsonObject, members: Members) -> "pd.DataFrame":
    """The winner's scores in each task's own units. `normalised` is of the validated, if any."""
    import pandas as pd

    rows = []
    for nth, task in enumerate(summary["tasks"] or ()):
        found = task["validation"] or dict.fromkeys(("mean", "low", "high"))
        metrics = [task["metrics"].get(name, {}).get("mean") for name in summary["record"]]
        scores = [*found.values(), task["normalised"], task["score"], *metrics, *task["range"]]
        rows.append([task["name"], *np.array(scores, float), members.tasks.steps[nth]])
    scores = ["validated", "low", "high", "normalised", "score", *summary["record"]]
    return pd.DataFrame(rows, columns=["task", *scores, "range_low", "range_high", "total_steps"])


def normalised(table: "pd.DataFrame", names: Sequence[str], scale: Scale) -> "pd.DataFrame":
    """A table with a `task` column of those `names`, with its scores on that `scale`."""
    tasks = table["task"].map({name: nth for nth, name in enumerate(names)}).to_numpy(int)
    scores = table.columns.intersection(["score", "curve_score"])
    return table.assign(**{name: scale.normalised(table[name], tasks) for name in scores})


def taken_together(results: "pd.DataFrame", members: Members) -> "pd.DataFrame":
    """A row for each seed of each trial. It has a score if each of its tasks has one."""
    grouped = normalised(results, members.tasks.names, members.scale).groupby(["trial", "seed"])
    scores = grouped[[*results.columns.intersection(["score", "curve_score"])]]
    means = scores.mean().where(scores.count() == len(members.tasks))
    others = grouped.agg({name: how for name, how in _OVER_TASKS.items() if name in results})
    return means.join(others).reset_index()


def score_curves(metrics: "pd.DataFrame", tasks: Tasks, scale: Scale) -> "pd.DataFrame":
    """The `trial`, `seed`, `step` and `score` of each evaluation, as if there were one task.

    The steps are those of the longest task. Each other task gives its score at the nearest share
    of its own steps.
    """
    import pandas as pd

    if not tasks.names or metrics.empty:
        return metrics
    rows = normalised(metrics[["trial", "task", "seed", "step", "score"]], tasks.names, scale)
    rows = rows.assign(
        share=rows["step"] / rows["task"].map(dict(zip(tasks.names, tasks.steps, strict=True)))
    )
    rows = rows.sort_values("share", kind="stable")
    curves = rows[rows["task"] == tasks.names[np.argmax(tasks.steps)]].drop(
        columns=["task", "score"]
    )
    scores = [
        pd.merge_asof(curves, its, on="share", by=["trial", "seed"], direction="nearest")["score"]
        for _, its in rows.groupby("task")
    ]
    mean = np.mean(scores, axis=0) if len(scores) == len(tasks) else np.nan
    return curves.assign(score=mean).drop(columns="share").sort_index()
