"""A run folder as a tracker's runs: a parent, and one for each trial."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import pandas as pd

from jaxtune.config.compared_settings import envs_text, learner_text, metric_text
from jaxtune.core.types import JsonObject, Row
from jaxtune.store import folder
from jaxtune.store.csv_files import rows_of
from jaxtune.store.run_data import RunData, experiment_of, seeds_of, tasks_of
from jaxtune.trackers.protocol import Point, TrackedRun


def parent_run(result: RunData, status: str) -> TrackedRun:
    """Once the run has finished, it has the winner and the report."""
    experiment = experiment_of(result)
    config = {"env": envs_text(experiment), "algo": learner_text(experiment)}
    config |= {"metric": metric_text(experiment), "seed": experiment["seed"]}
    config |= {"seeds": experiment["seeds"], "folder": str(result.path)}
    if status != "finished":
        return TrackedRun(None, status, config, [], {})
    summary = {name: result.summary[name] for name in ("best", "best_agent", "env_steps")}
    summary["tasks"] = {
        task["name"]: {name: task[name] for name in ("validation", "best_agent", "metrics")}
        for task in result.summary["tasks"] or ()
    }
    summary["warnings"] = "\n".join(result.summary["warnings"]) or None
    if result.best:
        summary["best"] = summary["best"] | {"feasible": result.best.feasible}
    files = [result.path / name for name in (folder.REPORT, folder.BEST, folder.CONFIG)]
    return TrackedRun(None, status, config, [], _flat(summary), [x for x in files if x.exists()])


def trial_runs(result: RunData, status: str, rows: int) -> Iterator[TrackedRun]:
    """With so many first `rows` of metrics.csv. Once the run has finished, each has its results."""
    metrics = result.metrics.head(rows)
    points = _points(result, metrics)
    first_rows = {row["trial"]: row for row in rows_of(metrics.drop_duplicates("trial"))}
    # A member may have been replaced before its first score.
    for copy in rows_of(result.lineage.drop_duplicates("trial")):
        if copy["trial"] in first_rows:
            old = {name: copy[f"{name}_old"] for name in result.varied if f"{name}_old" in copy}
            first_rows[copy["trial"]] |= old
    summaries = _summaries(result) if status == "finished" else {}
    for trial in sorted(first_rows.keys() | summaries.keys()):
        summary = summaries.get(trial, {})
        config = _config(result, trial, first_rows.get(trial, summary))
        has_failed = bool(summary) and not summary["seeds"]
        own_status = "failed" if has_failed else status
        yield TrackedRun(trial, own_status, config, points[trial], _flat({"result": summary}))


def _summaries(result: RunData) -> dict[int, Row]:
    """The leaderboard's row of each trial that has begun."""
    trials = result.trials.assign(rank=range(1, len(result.trials) + 1))
    has_begun = trials[["steps", "diverged", "failed"]].sum(axis=1) > 0
    return {row["trial"]: row for row in rows_of(trials[has_begun])}


def _config(result: RunData, trial: int, first_row: Row) -> JsonObject:
    """The values that the trial began with. A schedule is given whole."""
    drawn = {name: None if pd.isna(x := first_row[name]) else x for name in result.varied}
    experiment = experiment_of(result)
    listed = experiment["include"][trial] if trial < len(experiment["include"]) else {}
    written = experiment["hparams"] | listed
    schedules = {name: form for name, form in written.items() if _is_a_schedule(form)}
    return {"trial": trial} | written | drawn | schedules


def _is_a_schedule(form: object) -> bool:
    return isinstance(form, dict) and "schedule" in form


def _points(result: RunData, metrics: pd.DataFrame) -> dict[int, list[Point]]:
    """By trial. Several seeds have curves of their own, and the last one's row adds their mean."""
    at, seeds = ["trial", *tasks_of(result).columns, "step"], seeds_of(result)
    measured = metrics.drop(columns=[*at, "seed", *result.varied]).astype(float)
    changing = metrics[_changing_hparams(result)].select_dtypes("number")
    is_the_twins = metrics.index < result.summary["twin_rows"]  # whose last steps come again
    by_step = measured.groupby([is_the_twins, *(metrics[name] for name in at)])
    # A mean without the seeds that have diverged would flatter the trial.
    means = by_step.transform("mean").where(by_step.transform("count") == seeds)
    means = means.assign(is_last=by_step.cumcount() == seeds - 1)

    points = defaultdict(list)
    tables = metrics[[*at, "seed"]], measured.join(changing.add_prefix("hparams/")), means
    for who, own, mean in zip(*map(rows_of, tables), strict=True):
        if seeds > 1:
            own = {f"seed-{who['seed']}": own} | (mean if mean.pop("is_last") else {})
        values = _flat({who["task"]: own} if "task" in who else own)
        points[who["trial"]].append(Point(who["step"], values))
    return points


def _changing_hparams(result: RunData) -> list[str]:
    """Those that a scheduler or a schedule may change within a trial."""
    if result.summary["clones"]:
        return result.varied
    experiment = experiment_of(result)
    configs = [experiment["hparams"], *experiment["include"]]
    return [name for name in result.varied if any(_is_a_schedule(x.get(name)) for x in configs)]


def _flat(nested: Mapping[str, object], prefix: str = "") -> JsonObject:
    """With names such as best/validation/mean, and without the values that are missing."""
    flat: JsonObject = {}
    for name, value in nested.items():
        if isinstance(value, dict) and not _is_a_schedule(value):
            flat |= _flat(value, f"{prefix}{name}/")
        elif value is not None and value == value:
            flat[f"{prefix}{name}"] = value
    return flat
