"""The keys that an experiment cannot have beside `train`, and why."""

from functools import reduce

from jaxtune.core.errors import ConfigError, Key
from jaxtune.core.sections import Section

TO_A_LEARNER = "For that, write it as a jaxtune.Learner, or subclass jaxtune.PPO: docs/learners.md."

_MAKES_ITS_OWN = "has no effect beside train, whose function makes its own environment and learner."
_SCORES_ITSELF = "has no effect beside train, whose function gives the score. Remove it."
_REASONS = {
    "env tasks algo policies train_teams mask_actions run.compile_env run.process_per_env "
    "run.env_timeout": f"{_MAKES_ITS_OWN} Remove it.",
    "eval.episodes eval.deterministic eval.aggregate eval.max_steps eval.env "
    "eval.opponent": _SCORES_ITSELF,
    "space": "a training function has no default space. Give its ranges under hparams.",
    "scheduler": "a training function runs to its end in one call, so nothing can stop or clone it "
    f"on the way. {TO_A_LEARNER}",
    "init_from": f"a training function draws its own first weights. {TO_A_LEARNER}",
    "budget": "a training function cannot be timed before it has run to its end. Give trials, and "
    "stop.time as a limit.",
}
NOT_BESIDE_TRAIN: dict[Key, str] = {
    tuple(key.split(".")): reason for keys, reason in _REASONS.items() for key in keys.split()
}


def refuse_what_a_function_lacks(experiment: Section) -> None:
    for key, reason in NOT_BESIDE_TRAIN.items():
        *path, name = map(str, key)
        section = reduce(getattr, path, experiment)
        unset = None if name == "algo" else type(section).model_fields[name].default
        if getattr(section, name) != unset:
            raise ConfigError(reason, key)
