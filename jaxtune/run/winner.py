"""The config or schedule to reuse, as an experiment of one trial."""

from typing import NamedTuple

from jaxtune.config.schema import Experiment, Search, Stop
from jaxtune.run.leaders import best_leader
from jaxtune.run.prepare.study import Study
from jaxtune.run.state import RunState
from jaxtune.run.validation import Estimate, estimates

_LONGEST_NAME = 45  # characters, which leaves room for "-best" in any script


class Winner(NamedTuple):
    """The best leader, with its `score` in tuning. `validated` has it first, then its rivals."""

    trial: int
    seed: int | None
    score: float
    experiment: Experiment
    validated: list[Estimate]


def find_winner(study: Study, state: RunState) -> Winner | None:
    experiment = study.experiment
    validated = estimates(state.retrained, experiment.eval.mode)
    best = best_leader(study, state, validated[0][:2] if validated else None)
    if best is None:
        return None
    one_trial = {
        "name": f"{str(experiment.name)[:_LONGEST_NAME]}-best",
        "trials": 1,
        "seed": (experiment.seed + 1) % 2**32,  # or a winning trial 0 would repeat its luck
        "space": None,
        "hparams": study.space.without_idle_settings(best.config),
        "include": [],
        "search": Search(),
        "scheduler": None,
        "validation": None,
        "stop": Stop(),
    }
    return Winner(*best[:3], experiment.model_copy(update=one_trial), validated)
