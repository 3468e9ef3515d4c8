"""Reading the runs that ``search.warm_start`` names."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jaxtune.config.compared_settings import differing, envs_of, scoring_of, texts_of, training_of
from jaxtune.config.references import wherever_it_is
from jaxtune.config.schema import Experiment
from jaxtune.config.writing import as_data
from jaxtune.core.errors import ConfigError, under, warn
from jaxtune.core.types import JsonObject
from jaxtune.search.samplers.warm_start import EarlierRun, is_in_reach, trials_of
from jaxtune.selection.candidates import Candidates
from jaxtune.selection.constraints import below_the_feasible
from jaxtune.selection.members import Members
from jaxtune.setup.inherited import default_hparams
from jaxtune.space.env_hparams import PREFIX
from jaxtune.space.search_space import SearchSpace, is_searched
from jaxtune.store.folder import located_run
from jaxtune.store.manifest import Manifest
from jaxtune.store.run_data import (
    RunData,
    curves_of,
    experiment_of,
    objective_of,
    steps_of_a_training,
)

if TYPE_CHECKING:
    import pandas as pd


def with_earlier_runs(
    experiment: Experiment, space: SearchSpace, start: Path, stored: Manifest | None
) -> tuple[Experiment, list[EarlierRun], list[str]]:
    """The experiment with absolute paths, what it learns from, and the warnings given."""
    if not (written := experiment.search.warm_start):
        return experiment, [], []
    kept = {run["path"]: run for run in stored["earlier"]} if stored else {}
    before = [*kept, *[None] * len(written)]
    paths = list(dict.fromkeys(map(located_run, written, [start] * len(written), before)))
    ours = json.loads(json.dumps(as_data(experiment)))
    runs, warnings = list[EarlierRun](), []
    with under("search", "warm_start"):
        if not space.drawn:
            raise ConfigError("has no effect, as no hyperparameter has a range or a choice.")
        for path in paths:
            run = kept.get(path) or _read(Path(path), space, experiment.eval.rank_by != "last")
            changed = _changed(run, ours, space)
            runs.append({**run, "is_comparable": not changed})
            if not {*run["varied"]} & {*space.drawn}:
                raise ConfigError(f"{path} varied none of {', '.join(space.drawn)}. Remove it.")
            if not trials_of(run, space.drawn):
                problem = f"no trial of {path} lies in or near this search space."
                raise ConfigError(f"{problem} Widen the ranges, or remove it.")
            if changed:
                problem = f"{path} differs from this run in {', '.join(changed)}"
                warnings.append(f"search.warm_start: {problem}, so only its ranks count.")
                warn(warnings[-1])
    search = experiment.search.model_copy(update={"warm_start": paths})
    return experiment.model_copy(update={"search": search}), runs, warnings


def _changed(run: EarlierRun, ours: JsonObject, space: SearchSpace) -> list[str]:
    """What keeps an earlier run's scores from being those of the same configs here."""
    now, settings = _settings(ours, has_copies=False), run["settings"]
    changed = differing(now, settings)
    if not all(task["range"] for task in ours["tasks"] or ()):  # each run then finds its own
        changed = [*dict.fromkeys([*changed, "the tasks' ranges"])]
    if "algo" in changed or (theirs := settings.get("hparams")) is None:
        return changed
    theirs = default_hparams(space) | theirs  # a stored run may have read it before a name existed
    for name in dict.fromkeys([*ours["hparams"], *theirs]):
        if name not in space.drawn:
            is_same = _same(_form_in(ours, name), theirs.get(name))
        else:
            is_near = name not in run["fixed"] or is_in_reach(space.drawn[name], run["fixed"][name])
            is_same = is_near and not _is_schedule(theirs.get(name))
        changed += [] if is_same else [f"hparams.{name}"]
    return changed


def _form_in(experiment: JsonObject, name: str) -> object:
    """What a hyperparameter is set to. The environment's may be among its arguments."""
    if name in experiment["hparams"] or not name.startswith(PREFIX):
        return experiment["hparams"].get(name)
    env = envs_of(experiment)[0]
    found = env["kwargs"] | env["params"]
    for key in name.removeprefix(PREFIX).split("."):
        found = found.get(key) if isinstance(found, dict) else None
    return found


def _same(one: object, other: object) -> bool:
    return wherever_it_is(one) == wherever_it_is(other)


def _settings(experiment: JsonObject, has_copies: bool) -> JsonObject:
    # The score of a clone is not that of its last hyperparameters alone.
    return training_of(experiment) | scoring_of(experiment) | {"cloning members": has_copies}


def _read(path: Path, space: SearchSpace, by_curve: bool) -> EarlierRun:
    run = RunData(path)
    experiment, trials = experiment_of(run), _trials_that_count(run, space)
    if trials["score"].isna().all():
        raise ConfigError(f"no trial of {path} has trained to the end. Finish it, or remove it.")
    has_copies = not run.lineage.empty
    if by_curve and not has_copies and not run.summary["twin_rows"]:
        # From the metrics, as that run may have had no curve_score.
        metrics = curves_of(run).assign(weighted=lambda rows: rows["step"] * rows["score"])
        sums = metrics.groupby("trial")[["weighted", "step"]].sum()
        curve = (sums["weighted"] / sums["step"]).reindex(trials.index)
        trials["score"] = curve.where(trials["score"].notna())
    # Each trial is ranked as if it were one member.
    objective = objective_of(run).by_last_score()
    known = trials.filter(["score", "rung", *objective.record]).columns
    status = np.where(trials["diverged"] + trials["failed"], "diverged", "finished")
    columns = {name: trials[name].to_numpy() for name in known} | {"status": status}
    members = Members.from_results(columns | {"seed": np.zeros(1)}, record=objective.record)
    ranking = Candidates(seeds=1).rank(members, objective)
    scores = below_the_feasible(ranking.utility, ranking.violation)

    forms = {name: x for name in space.declared if (x := _form_in(experiment, name)) is not None}
    forms = default_hparams(space) | forms | experiment["hparams"]
    names = [name for name in space.drawn if name in forms and not _is_schedule(forms[name])]
    texts = texts_of(experiment)
    return EarlierRun(
        path=str(path),
        settings=_settings(experiment, has_copies) | {"hparams": forms},
        is_comparable=False,
        varied={x: _values(trials[x].tolist(), texts.get(x, ())) for x in names if x in run.varied},
        fixed={name: forms[name] for name in names if name not in run.varied},
        scores=[None if np.isnan(score) else score for score in scores.tolist()],
        ranks=ranking.rank.tolist(),
    )


def _trials_that_count(run: RunData, space: SearchSpace) -> "pd.DataFrame":
    """Those whose training is over, by their numbers."""
    experiment, trials = experiment_of(run), run.trials.set_index("trial")
    is_lost = trials["diverged"] + trials["failed"] > 0
    counts = is_lost | (trials["steps"] >= steps_of_a_training(run))
    if run.summary["status"] == "finished" and not run.summary["cut_short"]:
        is_stopped = run.members["status"].eq("stopped").groupby(run.members["trial"]).all()
        counts |= is_stopped & (trials["steps"] > 0) & bool(experiment["scheduler"])
    for trial, listed in enumerate(experiment["include"]):
        # An included trial may owe its score to a value that the others do not share.
        for name in listed.keys() - space.drawn.keys():
            form = experiment["hparams"][name]
            if not is_searched(form) and not _same(listed[name], form):
                counts[trial] = False
    return trials[counts].sort_index()


def _is_schedule(form: object) -> bool:
    return isinstance(form, dict) and "schedule" in form


def _values(cells: list[object], texts: Collection[str]) -> list[object]:
    """A column's cells as the experiment wrote them. A list or a mapping is JSON there."""

    def value(cell: object) -> object:
        if not isinstance(cell, str):
            return None if cell != cell else cell
        try:
            return cell if cell in texts else json.loads(cell)
        except ValueError:
            return cell

    return [*map(value, cells)]
