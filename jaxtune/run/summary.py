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
from jaxtune.selection.estimates import Collapses, is_clearly_ahead
from jaxtune.setup.spec import Spec, ValidationPlan
from jaxtune.space.env_hparams import nested

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "gymnax", "numpy")
_LONGEST_NAME = 45  # characters, which leaves room for "-best" in any script


def best_experiment(spec: Spec, winner: Winner) -> Experiment:
    """The config or schedule to reuse, as an experiment of one trial."""
    experiment = spec.experiment
    one_trial = {
        "name": f"{str(experiment.name)[:_LONGEST_NAME]}-best",
        "trials": 1,
        "seed": (experiment.seed + 1) % 2**32,  # or a winning trial 0 would repeat its luck
        "space": None,
        "hparams": spec.space.without_idle_settings(winner.leader.config),
        "include": [],
        "search": Search(),
        "scheduler": None,
        "validation": None,
        "stop": Stop(),
    }
    return experiment.model_copy(update=one_trial)


def summary_of(
    spec: Spec, state: RunState, winner: Winner | None, validation: ValidationPlan
) -> JsonObject:
    members, objective, space = state.members, state.job.objective, spec.space
    top = best_member(members, objective, np.arange(len(members)))
    highest = None if top is None else members.identity(top) | {"score": members.score[top]}
    play_off, scheduler = dict(state.play_off or {}), spec.written["scheduler"]
    best_agent = play_off.pop("best_agent", highest)
    return {
        "name": spec.experiment.name,
        "mode": objective.mode,
        "rank_by": objective.rank_by,
        "noise": members.noise,
        "cut_short": state.cut_short,
        "budget": spec.budget and spec.budget["time"],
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
        "best": winner and _best(spec, winner),
        "best_agent": best_agent,
        "play_off": play_off or None,
    }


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
        "steps": sum(row["steps"] for row in state.retrained),
        "trainings": Collapses(**state.collapses).trainings + len(state.retrained),
        "clearly_ahead": is_clearly_ahead(leaders, state.job.objective),
        "baseline": baseline,
        "leaders": [leader._asdict() for leader in leaders],
    }


def _best(spec: Spec, winner: Winner) -> JsonObject:
    validation = None
    if winner.validated:
        validation = {key: getattr(winner.validated[0], key) for key in ("mean", "low", "high")}
    return {
        "trial": winner.leader.trial,
        "seed": winner.leader.seed,
        "hparams": nested(as_data(best_experiment(spec, winner).hparams)),
        "score": winner.leader.score,
        "validation": validation,
    }
