"""The keys that a resumed run takes from its manifest, where its experiment leaves them out.

Leaving out a key that was set is a change. Leaving out one that never was must not be, though its
default may have changed with the run's size or with a release.
"""

import json
from collections.abc import Mapping

from jaxtune.config.references import wherever_it_is
from jaxtune.config.schema import Algorithm, Experiment
from jaxtune.config.writing import as_data
from jaxtune.core.hyperparameters import Hyperparameter
from jaxtune.core.types import JsonObject
from jaxtune.space.env_hparams import PREFIX
from jaxtune.space.search_space import SearchSpace
from jaxtune.store.manifest import Manifest

# Their defaults follow from the run's size.
_BY_SIZE = ["scheduler", "eval.every", "search.wave"]
_BY_SIZE += ["scheduler.interval", "scheduler.burn_in", "scheduler.min_steps"]
_OTHERS = ["mask_actions", "eval.rank_by", "search.type", "scheduler.quantile", "scheduler.factors"]


def default_hparams(space: SearchSpace) -> JsonObject:
    """What a stored run has had for any of the learner's hyperparameters that are newer than it."""
    declared = space.declared.items()
    return {name: as_data(its.default) for name, its in declared if not name.startswith(PREFIX)}


def given_keys(experiment: Experiment, declared: Mapping[str, Hyperparameter]) -> list[str]:
    """Those that an experiment sets, as it is written, of the keys that a resume can inherit."""
    keys = [*_BY_SIZE, *_OTHERS, *(f"hparams.{name}" for name in declared)]
    return [key for key in keys if _is_given(experiment, key)]


def _is_given(experiment: Experiment, key: str) -> bool:
    part, _, name = key.partition(".")
    if part == "hparams":
        return name in experiment.hparams
    if not name:
        return key in experiment.model_fields_set
    section = getattr(experiment, part)
    return bool(section and name in section.model_fields_set and getattr(section, name) is not None)


def with_inherited(
    experiment: Experiment, declared: Mapping[str, Hyperparameter], stored: Manifest
) -> tuple[Experiment, list[str]]:
    """The experiment with those values, and the keys among them that had been set.

    Only under `run.accept_changes` is a key that was set inherited.
    """
    before, was_given = stored["experiment"], stored["given"]
    keys = [key for key in ["name", *_BY_SIZE, *stored["old_defaults"]] if key not in was_given]
    removed = []
    if experiment.run.accept_changes:
        left_out = (key for key in was_given if not _is_given(experiment, key))
        removed = [key for key in left_out if not _is_the_default(key, before, declared)]
    for key in sorted([*keys, *removed]):  # a section before its keys
        if not _is_given(experiment, key):
            experiment = _with_stored(experiment, key, before)
    return experiment, removed


def _is_the_default(key: str, before: JsonObject, declared: Mapping[str, Hyperparameter]) -> bool:
    name = key.removeprefix("hparams.")
    if name == key or before["space"]:
        return False
    default = as_data(declared[name].default) if name in declared else before["hparams"][name]
    return bool(json.loads(json.dumps(default)) == before["hparams"][name])


def _with_stored(experiment: Experiment, key: str, before: JsonObject) -> Experiment:
    part, _, name = key.partition(".")
    value: object = before[part]
    if key == "scheduler":  # `auto` chooses halving or none, by the run's size
        is_halving = before[key] and before[key]["type"] == "halving"
        if before["search"]["type"] != "auto" or not (is_halving or before[key] is None):
            return experiment
        value = before[key] and Algorithm(**before[key])
    elif part == "hparams":
        value = {name: before[part][name], **experiment.hparams}
    elif name:
        section, stored = getattr(experiment, part), before[part]
        if section is None or not stored or name not in stored:
            return experiment
        # One scheduler's settings suit no other.
        if type(section) is Algorithm and _kind(as_data(section)["type"]) != _kind(stored["type"]):
            return experiment
        value = section.model_copy(update={name: stored[name]})
    return experiment.model_copy(update={part: value})


def _kind(scheduler: object) -> str:
    return str(wherever_it_is(scheduler)).strip().lower()
