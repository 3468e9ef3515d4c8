"""Reading the runs that ``search.warm_start`` names."""

import json
from collections.abc import Collection
from pathlib import Path

import numpy as np

from jaxtune.config.compared_settings import differing, scoring_of, texts_of, training_of
from jaxtune.config.references import wherever_it_is
from jaxtune.config.schema import Experiment
from jaxtune.config.writing import as_data
from jaxtune.core.errors import ConfigError, under, warn
from jaxtune.core.types import JsonObject
from jaxtune.search.samplers.warm_start import EarlierRun, is_in_reach, trials_of
from jaxtune.selection.ranking import rank_trials
from jaxtune.space.env_names import PREFIX
from jaxtune.space.search_space import SearchSpace, is_searched
from jaxtune.store import migrate
from jaxtune.store.folder import located_run
from jaxtune.store.run_data import RunData, experiment_of, is_pbt


def with_earlier_runs(
    experiment: Experiment, space: SearchSpace, start: Path, stored: JsonObject | None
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
    now, settings = _settings(ours, clones=False), run["settings"]
    changed = differing(now, settings)
    if "algo" in changed or (theirs := settings.get("hparams")) is None:
        return changed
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
    found = experiment["env"]["kwargs"] | experiment["env"]["params"]
    for key in name.removeprefix(PREFIX).split("."):
        found = found.get(key) if isinstance(found, dict) else None
    return found


def _same(one: object, other: object) -> bool:
    return wherever_it_is(one) == wherever_it_is(other)


def _settings(experiment: JsonObject, clones: bool) -> JsonObject:
    # The score of a clone is not that of its last hyperparameters alone.
    return training_of(experiment) | scoring_of(experiment) | {"cloning members": clones}


def _read(path: Path, space: SearchSpace, by_curve: bool) -> EarlierRun:
    run = RunData(path)
    experiment, trials = experiment_of(run), run.trials.set_index("trial")
    is_lost = trials["diverged"] + trials["failed"] > 0
    counts = is_lost | (trials["steps"] >= experiment["total_steps"])
    if run.summary["status"] == "finished" and not run.summary["cut_short"]:
        is_stopped = run.members["status"].eq("stopped").groupby(run.members["trial"]).all()
        counts |= is_stopped & (trials["steps"] > 0) & bool(experiment["scheduler"])
    for trial, listed in enumerate(experiment["include"]):
        # An included trial may owe its score to a value that the others do not share.
        is_apart = [
            not _same(value, form) and not is_searched(form) and name not in space.drawn
            for name, value in listed.items()
            for form in [experiment["hparams"][name]]
        ]
        counts[trial] &= not any(is_apart)
    trials = trials[counts].sort_index()
    if trials["score"].isna().all():
        raise ConfigError(f"no trial of {path} has trained to the end. Finish it, or remove it.")

    merit = trials["score"]
    if by_curve and not is_pbt(run):  # from the metrics, as older folders have no curve_score
        metrics = run.metrics.assign(weighted=lambda rows: rows["step"] * rows["score"])
        sums = metrics.groupby("trial")[["weighted", "step"]].sum()
        merit = (sums["weighted"] / sums["step"]).reindex(trials.index).where(merit.notna())
    rung = trials["rung"] if "rung" in trials else 0 * trials["steps"]
    lost, scores, rungs = (np.c_[x] for x in (is_lost[trials.index], merit.astype(float), rung))
    ranking = rank_trials(lost, scores, run.summary["mode"], rungs)
    sign = 1 if run.summary["mode"] == "max" else -1

    forms = {name: x for name in space.declared if (x := _form_in(experiment, name)) is not None}
    newer = {name: d.default for name, d in space.declared.items() if not name.startswith(PREFIX)}
    newer |= migrate.new_hyperparameters(experiment["hparams"], space.declared)
    forms = as_data(newer) | forms | experiment["hparams"]
    names = [name for name in space.drawn if name in forms and not _is_schedule(forms[name])]
    texts = texts_of(experiment)
    return EarlierRun(
        path=str(path),
        settings=_settings(experiment, is_pbt(run)) | {"hparams": forms},
        is_comparable=False,
        varied={x: _values(trials[x].tolist(), texts.get(x, ())) for x in names if x in run.varied},
        fixed={name: forms[name] for name in names if name not in run.varied},
        scores=[None if np.isnan(score) else sign * score for score in merit.tolist()],
        ranks=ranking.rank.tolist(),
    )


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
