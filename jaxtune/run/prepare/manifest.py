"""What a run was started with, and whether an experiment may carry it on."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jaxtune.config.references import references_in, source_of, wherever_it_is
from jaxtune.config.schema import Experiment
from jaxtune.config.space import Config, SearchSpace
from jaxtune.config.writing import as_data
from jaxtune.core.errors import ConfigError, Key, dotted, warn
from jaxtune.core.parsing import shown

Manifest = Mapping[str, Any]

_FREE = ("run", "stop", "validate")
_ABSENT = "nothing"


def manifest_of(
    experiment: Experiment, space: SearchSpace, configs: Sequence[Config]
) -> dict[str, Any]:
    """The draws are kept, since another version of SciPy or NumPy might not repeat them."""
    drawn = configs[len(space.included) :]
    return {
        "experiment": as_data(experiment),
        "draws": draws_as_data(space, drawn),
        "files": _digests(experiment),
    }


def with_stored_defaults(experiment: Experiment, stored: Manifest) -> Experiment:
    """Defaults that follow from the file's name or from the budget stay as they were."""
    before = stored["experiment"]
    every = experiment.eval.every or before["eval"]["every"]
    update = {
        "name": experiment.name or before["name"],
        "eval": experiment.eval.model_copy(update={"every": every}),
    }
    for section, key in [("scheduler", "interval"), ("scheduler", "min_steps"), ("search", "wave")]:
        now, was = getattr(experiment, section), before[section] or {}
        if now and now.type == was.get("type") and key in was and not getattr(now, key):
            update[section] = now.model_copy(update={key: was[key]})
    return experiment.model_copy(update=update)


def draws_as_data(space: SearchSpace, configs: Sequence[Config]) -> dict[str, list[Any]]:
    return {name: [as_data(config[name]) for config in configs] for name in space.drawn}


def use_draws(configs: list[Config], space: SearchSpace, draws: Mapping[str, list[Any]]) -> int:
    """Put `draws_as_data` back into the first of `configs`, and return into how many."""
    for name, form in space.drawn.items():
        listed = getattr(form, "values", None)
        written = [as_data(value) for value in listed or []]
        for config, value in zip(configs, draws.get(name, []), strict=False):
            if listed is None:
                config[name] = value
            elif value in written:
                config[name] = listed[written.index(value)]
            else:  # its file has moved
                config[name] = listed[[*map(wherever_it_is, written)].index(wherever_it_is(value))]
    return max(map(len, draws.values()), default=0)


def check_all_agree(manifests: Sequence[Manifest]) -> None:
    """Those of all processes, each with its versions."""
    for process, manifest in enumerate(manifests):
        if changes := list(_differences(manifests[0], manifest)):
            lines = [f"  {dotted(key)}: {shown(a)} and {shown(b)}" for key, a, b in changes[:20]]
            raise ConfigError(
                "\n".join([f"processes 0 and {process} were given different experiments:", *lines])
                + "\nStart them alike. For runs of their own, give each --num-processes 1."
            )


def check_resumes(experiment: Experiment, space: SearchSpace, stored: Manifest) -> None:
    """Refuse any change but a larger budget, `run`, `stop` and `validate`."""
    before, now = stored["experiment"], json.loads(json.dumps(as_data(experiment)))
    anneals = "lr_schedule" in space.declared and "linear" in space.reach("lr_schedule")
    obstacle = {
        "total_steps": "the learning rate has been annealed towards the old end" if anneals else "",
        "trials": "a scheduler's population is fixed" if experiment.scheduler else "",
    }
    if experiment.halving:
        obstacle["total_steps"] = "halving has stopped trials by the old rungs"
    changes = []
    for key, old, new in _differences(before, now):
        is_raised = key[0] in obstacle and new > old
        if key[0] in _FREE or (is_raised and not obstacle[str(key[0])]):
            continue
        reason = f" ({obstacle[str(key[0])]})" if is_raised else ""
        changes.append(f"  {dotted(key)}: {shown(old)} → {shown(new)}{reason}")
    if changes:
        raise ConfigError(
            "\n".join(["the run folder holds another experiment:", *changes[:20]])
            + "\nUndo these changes to carry the run on, or name another folder."
        )
    for name, digest in _digests(experiment).items():
        if stored["files"].get(name) != digest:
            warn(f"{name} has changed since this run began, so its results may mix both versions.")


def _differences(old: Any, new: Any, key: Key = ()) -> Iterator[tuple[Key, Any, Any]]:
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _differences(old.get(name, _ABSENT), new.get(name, _ABSENT), (*key, name))
    elif wherever_it_is(old) != wherever_it_is(new):
        yield key, old, new


def _digests(experiment: Experiment) -> dict[str, str]:
    """By the file's name alone, so files of one name share a digest."""
    digests: dict[str, Any] = defaultdict(hashlib.sha256)
    for path in map(source_of, references_in(as_data(experiment))):
        if path and path.is_file():
            digests[path.name].update(path.read_bytes())
    return {name: digest.hexdigest() for name, digest in digests.items()}
