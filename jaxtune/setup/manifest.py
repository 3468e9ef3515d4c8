"""What a run was started with, and whether an experiment may resume it."""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxtune.config.references import (
    digest_of,
    is_in_memory,
    name_in_memory,
    references_in,
    source_of,
    wherever_it_is,
)
from jaxtune.config.schema import Experiment
from jaxtune.config.unsaved_code import code_digest
from jaxtune.config.writing import objects_in
from jaxtune.core.errors import ConfigError, Key, dotted
from jaxtune.core.kept_code import source_at
from jaxtune.core.parsing import shown
from jaxtune.core.types import JsonObject
from jaxtune.search.checked_scheduler import CheckedScheduler
from jaxtune.setup.draws import Draws, draws_as_data
from jaxtune.setup.study import Study
from jaxtune.space.search_space import SearchSpace
from jaxtune.store import migrate

_FREE = ("run", "stop", "validate")
_ABSENT = "nothing"
_CODE_OF = "the code of "
_ROUNDS_COMPARED = 1000


def manifest_of(study: Study, draws: Draws) -> JsonObject:
    """The draws are kept, since another version of SciPy or NumPy might not repeat them."""
    return {
        "experiment": study.written,
        "draws": draws_as_data(study.space, draws.configs[len(study.space.included) :]),
        "sampler_states": draws.sampler_states,
        "rounds": list(study.scheduler.rounds[:_ROUNDS_COMPARED]),
        "races": study.races_by_default,
        "tie_breaks": study.holds_tie_breaks,
        "budget": study.budget,
        "earlier": study.sampler.earlier,
        "exact_env_hparams": study.stored is None or study.stored["exact_env_hparams"],
        "mask_sources": study.stored["mask_sources"] if study.stored else None,  # None is all
        "conventions": study.cohorts[0].conventions.as_data(),
        **study.digests,
    }


def newer_hparams(before: JsonObject, declared: Collection[str]) -> JsonObject:
    """The stored run's values of the hyperparameters that may be newer than it."""
    return migrate.new_hyperparameters({**before["hparams"], "": before["include"]}, declared)


def check_all_agree(manifests: Sequence[JsonObject]) -> None:
    """Refuse processes that differ in their manifests or their versions."""
    for process, manifest in enumerate(manifests):
        if changes := list(_differences(manifests[0], manifest)):
            lines = [f"  {dotted(key)}: {shown(a)} and {shown(b)}" for key, a, b in changes[:20]]
            raise ConfigError(
                "\n".join([f"processes 0 and {process} were given different experiments:", *lines])
                + "\nStart them alike. For runs of their own, give each --num-processes 1."
            )


def _obstacles(space: SearchSpace, scheduler: CheckedScheduler) -> dict[str, str]:
    """Why `total_steps` and `trials` may not be raised, where they may not."""
    obstacles = {"total_steps": "", "trials": ""}
    for name, what in [("clip_schedule", "clip range"), ("lr_schedule", "learning rate")]:
        if name in space.declared and "linear" in space.reach(name):
            obstacles["total_steps"] = f"the {what} has been annealed towards the old end"
    if "exploration_fraction" in space.declared:
        obstacles["total_steps"] = "exploration has been annealed over a share of the old steps"
    if scheduler.spec:
        obstacles["trials"] = "a scheduler's population is fixed"
    if scheduler.stops:
        obstacles["total_steps"] = f"{scheduler.name} has stopped trials by the old rungs"
    return obstacles


def check_resumes(
    written: JsonObject, space: SearchSpace, scheduler: CheckedScheduler, stored: JsonObject
) -> None:
    """Refuse any change but more steps or trials, `run`, `stop` and `validate`."""
    before, now = dict(stored["experiment"]), json.loads(json.dumps(written))
    before["hparams"] = before["hparams"] | newer_hparams(before, space.declared)
    obstacle = _obstacles(space, scheduler)
    changes = []
    for key, old, new in _differences(before, now):
        is_raised = key[0] in obstacle and new > old
        if key[0] in _FREE or (is_raised and not obstacle[str(key[0])]):
            continue
        if _is_the_tasks(key, old, new, stored["task"]):
            continue
        reason = f" ({obstacle[str(key[0])]})" if is_raised else ""
        changes.append(f"  {dotted(key)}: {shown(old)} → {shown(new)}{reason}")
    rounds = stored["rounds"]
    if not changes and list(scheduler.rounds[: len(rounds)]) != rounds:
        changes.append(f"  the scheduler's rounds: {shown(rounds)} → {shown(scheduler.rounds)}")
    if changes:
        raise ConfigError(
            "\n".join(["the run folder holds another experiment:", *changes[:20]])
            + "\nUndo these changes to resume the run, or name another folder."
        )


def _is_the_tasks(key: Key, old: object, new: object, task: JsonObject | None) -> bool:
    """Whether only an object's or a file's contents can tell if this difference is one."""
    if task is None or key[0] not in ("env", "eval", "algo"):
        return False
    if not (isinstance(old, str) and isinstance(new, str)):
        return False
    if is_in_memory(old) and is_in_memory(new):
        return name_in_memory(old) == name_in_memory(new)
    has_moved = Path(old).name == Path(new).name and not os.path.lexists(old)
    return Path(old).is_absolute() and (dotted(key) in task["data"] or has_moved)


def changed_files(digests: Mapping[str, str], stored: JsonObject) -> list[str]:
    """By `code_digests`, which is all that can be compared in a folder that has kept no task."""
    return [name for name, digest in digests.items() if stored["files"].get(name, digest) != digest]


def _differences(old: object, new: object, key: Key = ()) -> Iterator[tuple[Key, Any, Any]]:
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _differences(old.get(name, _ABSENT), new.get(name, _ABSENT), (*key, name))
    elif wherever_it_is(old) != wherever_it_is(new) and (old == old or new == new):  # not both NaN
        yield key, old, new


def code_digests(experiment: Experiment, written: JsonObject) -> dict[str, str]:
    """Of the user's files, by their names alone, and of the objects that are in no file."""
    digests: dict[str, hashlib._Hash] = defaultdict(hashlib.sha256)
    for path in map(source_of, references_in(written)):
        if path and path.is_file():
            digests[path.name].update(source_at(path))
    for reference, thing in objects_in(experiment).items():
        if is_in_memory(reference):
            digests[_CODE_OF + name_in_memory(reference)].update(code_digest(thing).encode())
    for key in ("search", "scheduler"):
        if written[key] and is_in_memory(written[key]["type"]):
            settings = digest_of(getattr(experiment, key).type, private=True)
            digests[f"the object given as {key}"].update(settings.encode())
    return {name: digest.hexdigest() for name, digest in digests.items()}
