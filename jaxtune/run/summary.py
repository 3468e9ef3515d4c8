"""What summary.json and best.yaml say of a run."""

import functools
import math
import platform
from importlib.metadata import version

import numpy as np

from jaxtune.config.schema import Experiment, Search, Stop
from jaxtune.config.writing import as_data
from jaxtune.core import VERSION
from jaxtune.core.hyperparameters import Hyperparameter
from jaxtune.core.types import JsonObject
from jaxtune.run.leaders import Winner
from jaxtune.run.state import RunState
from jaxtune.selection.candidates import best_member
from jaxtune.selection.estimates import (
    FEWEST_SEEDS,
    Collapses,
    Measured,
    by_leader,
    interval_of,
    is_clearly_ahead,
    measured,
)
from jaxtune.selection.tasks import Scale
from jaxtune.setup.spec import Spec, ValidationPlan
from jaxtune.space.env_hparams import nested

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "gymnax", "numpy")
_LONGEST_NAME = 45  # characters, which leaves room for "-best" in any script


def best_experiment(spec: Spec, winner: Winner, scale: Scale) -> Experiment:
    """The config or schedule to reuse, as an experiment of one trial."""
    experiment = spec.experiment
    one_trial = {
        "name": f"{str(experiment.name)[:_LONGEST_NAME]}-best",
        "trials": 1,
        "seed": (experiment.seed + 1) % 2**32,  # or a winning trial 0 would repeat its luck
        "space": None,
        "hparams": spec.space.without_idle_settings(winner.leader.config),
        "include": [],
        "search": Search(type="sobol"),
        "scheduler": None,
        "validation": None,
        "stop": Stop(),
    }
    if experiment.tasks:  # so that its scores are on this run's scale
        ranges = np.column_stack([scale.low, scale.high]).tolist()
        pairs = zip(experiment.tasks, ranges, strict=True)
        one_trial["tasks"] = [task.model_copy(update={"range": ends}) for task, ends in pairs]
    return experiment.model_copy(update=one_trial)


def summary_of(
    spec: Spec, state: RunState, winner: Winner | None, validation: ValidationPlan
) -> JsonObject:
    members, objective, space = state.members, state.job.objective, spec.space
    scheduler, budget = spec.written["scheduler"], spec.budget
    tasks = _tasks(state, winner) if members.tasks.are_named else []
    agent = {"best_agent": None, "play_off": None} if tasks else _agent(state, winner, 0)
    return {
        "name": spec.experiment.name,
        "train": None,
        "mode": objective.mode,
        "rank_by": objective.rank_by,
        "record": list(objective.record),
        "constraints": {x.metric: {"min": x.min, "max": x.max} for x in objective.bounds},
        "noise": members.noise,
        "cut_short": state.cut_short,
        "budget": budget and " + ".join([*budget["earlier"], budget["time"]]),
        "scheduler": scheduler and scheduler["type"],
        "clones": spec.scheduler.clones,
        "varied": space.varied,
        "limits": {name: _limits(space.declared[name]) for name in space.varied},
        "env_steps": state.env_steps,
        "revived": state.revived,
        "twin_rows": state.twin_rows,
        "warnings": spec.warnings,
        **{f"{name}_seconds": round(spent, 4) for name, spent in state.timers.totals().items()},
        "versions": _versions(),
        "validation": _validation(state, winner, validation.baseline) if state.retrained else None,
        "best": winner and _best(spec, state, winner),
        **agent,
        "tasks": tasks or None,
    }


def _agent(state: RunState, winner: Winner | None, task: int) -> JsonObject:
    """A task's `best_agent`, and the `play_off` if one has chosen it."""
    members, play_off = state.members, dict(state.play_offs[task] or {})
    if play_off:
        return {"best_agent": play_off.pop("best_agent"), "play_off": play_off}
    among = np.arange(len(members))
    if winner and members.tasks.are_named:
        among = members.rows_of([winner.leader.trial])
    top = best_member(members, state.job.objective, among[members.task[among] == task])
    if top is None or not state.job.keeps_agents:
        return {"best_agent": None, "play_off": None}
    trial, seed = (int(x) for x in members.trial_and_seed(np.array(top)))
    agent: JsonObject = {"trial": trial, "seed": seed, "score": members.score[top]}
    if recorded := {name: x[top].reshape(1, 1) for name, x in members.recorded.items()}:
        agent["metrics"] = _measured(recorded, state)
    return {"best_agent": agent, "play_off": None}


def _tasks(state: RunState, winner: Winner | None) -> list[JsonObject]:
    """Each one's scale, and how the winner does on it, in its own units."""
    scale, entries = state.members.scale, []
    tuning = _in_tuning(state, winner) if winner else {}
    validation = _in_validation(state, winner) if winner else {}
    for task, name in enumerate(state.members.tasks.names):
        entry: JsonObject = {"name": name, "score": None, "validation": None}
        entry |= {"range": [scale.low[task], scale.high[task]], "normalised": None, "metrics": {}}
        if winner:
            columns = {key: x[:, task] for key, x in (validation or tuning).items()}
            scores = columns.pop("score")
            entry["score"] = float(np.nanmean(tuning["score"][:, task]))
            if validation:
                low, high = interval_of(scores) if len(scores) >= FEWEST_SEEDS else (None, None)
                entry["validation"] = {"mean": float(scores.mean()), "low": low, "high": high}
            entry["normalised"] = float(np.nanmean(scale.normalised(scores, task)))
            recorded = {key: x[~np.isnan(scores), None] for key, x in columns.items()}
            entry["metrics"] = _measured(recorded, state, is_fresh=bool(validation))
        entries.append(entry | _agent(state, winner, task))
    return entries


def _in_tuning(state: RunState, winner: Winner) -> dict[str, np.ndarray]:
    """The last score and recorded metrics of the winner's members, each [seeds, tasks]."""
    members, candidates = state.members, state.job.candidates
    rows = candidates.rows(members)[candidates.number_of(winner.leader.who)]
    rows = rows.reshape(len(members.tasks), -1).T
    return {name: x[rows] for name, x in ({"score": members.score} | members.recorded).items()}


def _in_validation(state: RunState, winner: Winner) -> dict[str, np.ndarray]:
    """As `_in_tuning`, of its retrainings that have a score on each task. Empty if it has none."""
    if not winner.validated:
        return {}
    rows = sorted(by_leader(state.retrained)[winner.leader.who], key=lambda row: row["seed"])
    columns = {
        name: np.reshape([row[name] for row in rows], (-1, len(state.job.tasks)))
        for name in ("score", *state.job.objective.record)
    }
    return {name: x[~np.isnan(columns["score"]).any(axis=1)] for name, x in columns.items()}


def _measured(values: dict[str, np.ndarray], state: RunState, is_fresh: bool = False) -> JsonObject:
    """Values that have helped to pick a winner flatter it, so they get no interval."""
    found = {name: measured(x, state.job.objective.bound_on(name)) for name, x in values.items()}
    if not is_fresh:
        found = {name: Measured(x.mean, is_met=x.is_met) for name, x in found.items()}
    return {name: x._asdict() for name, x in found.items()}


@functools.cache
def _versions() -> dict[str, str]:
    own = {"jaxtune": VERSION, "python": platform.python_version()}
    return own | {name: version(name) for name in _LIBRARIES}


def _limits(declared: Hyperparameter) -> JsonObject:
    ends = {"low": declared.low, "high": declared.high}
    return {side: end if math.isfinite(end) else None for side, end in ends.items()}


def _validation(state: RunState, winner: Winner | None, baseline: int | None) -> JsonObject:
    leaders = winner.validated if winner else []
    return {
        "steps": sum(row["steps"] for row in state.retrained) + state.earlier_validation_steps,
        "trainings": Collapses(**state.collapses).trainings + len(state.retrainings),
        "clearly_ahead": is_clearly_ahead(leaders, state.job.objective),
        "baseline": baseline,
        "leaders": [leader.as_data() for leader in leaders],
    }


def _best(spec: Spec, state: RunState, winner: Winner) -> JsonObject:
    if winner.validated:
        data = winner.validated[0].as_data()
        validation, metrics = {key: data[key] for key in ("mean", "low", "high")}, data["metrics"]
    else:
        ranking, number = state.ranking(), state.job.candidates.number_of(winner.leader.who)
        recorded = {name: x[number].reshape(1, 1) for name, x in ranking.recorded.items()}
        validation, metrics = None, _measured(recorded, state)
    return {
        "trial": winner.leader.trial,
        "seed": winner.leader.seed,
        "hparams": nested(as_data(best_experiment(spec, winner, state.members.scale).hparams)),
        "score": winner.leader.score,
        "validation": validation,
        **({"metrics": metrics} if metrics else {}),
    }
