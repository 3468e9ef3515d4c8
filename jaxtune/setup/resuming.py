"""Whether a spec may resume a stored run: what differs between the two, and what may."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from jaxtune.config.references import is_in_memory, name_in_memory, wherever_it_is
from jaxtune.core.errors import ConfigError, Key, dotted
from jaxtune.core.parsing import shown
from jaxtune.core.types import JsonObject
from jaxtune.setup.inherited import default_hparams
from jaxtune.setup.spec import Spec
from jaxtune.setup.task_digest import TaskDigest
from jaxtune.store.manifest import FIRST_AGENTS_DIGEST, OPPONENTS_DIGEST, Manifest
from jaxtune.store.upgrades.code_digests import changed_code

_FREE = ("run", "stop", "validate")
_ABSENT = "nothing"
_MOST_NAMED = 20


def refuse_other_settings(stored: Manifest, spec: Spec) -> None:
    """Refuse any change but more steps or trials, `run`, `stop` and `validate`."""
    hparams = default_hparams(spec.space) | stored["experiment"]["hparams"]
    before = stored["experiment"] | {"hparams": hparams}
    obstacles = {"trials": "", "total_steps": ""} | spec.scheduler.obstacles()
    obstacles["total_steps"] = obstacles["total_steps"] or (spec.why_total_steps_is_fixed() or "")
    changes = []
    for key, old, new in _differences(
        *json.loads(json.dumps([*map(_with_own_steps, (before, spec.written))]))
    ):
        size = str(key[2] if key[0] == "tasks" and len(key) == 3 else key[0])
        is_raised = size in obstacles and new > old
        obstacle = obstacles[size] if is_raised else None
        if not (key[0] in _FREE or obstacle == "" or _is_the_tasks(key, old, new, stored["task"])):
            reason = f" ({obstacle})" if obstacle else ""
            changes.append(f"  {dotted(key)}: {shown(old)} → {shown(new)}{reason}")
    rounds, now = stored["rounds"], spec.scheduler.rounds
    if not changes and list(now[: len(rounds)]) != rounds:
        changes.append(f"  the scheduler's rounds: {shown(rounds)} → {shown(now)}")
    if changes:
        raise ConfigError(
            "\n".join(["the run folder holds another experiment:", *changes[:_MOST_NAMED]])
            + "\nUndo these changes to resume the run, or name another folder."
        )


def _with_own_steps(experiment: JsonObject) -> JsonObject:
    """With each task's steps filled in."""
    steps, tasks = experiment["total_steps"], experiment["tasks"]
    own = [task | {"total_steps": task["total_steps"] or steps} for task in tasks or ()]
    return experiment | {"tasks": own or None}


def _is_the_tasks(key: Key, old: object, new: object, task: JsonObject | None) -> bool:
    """Whether only an object's or a file's contents can tell if this difference is one."""
    if task is None or key[0] not in ("env", "tasks", "eval", "algo", "train"):
        return False
    if not (isinstance(old, str) and isinstance(new, str)):
        return False
    if is_in_memory(old) and is_in_memory(new):
        return name_in_memory(old) == name_in_memory(new)
    has_moved = Path(old).name == Path(new).name and not os.path.lexists(old)
    return Path(old).is_absolute() and (dotted(key) in task["data"] or has_moved)


def changed_files(stored: Manifest, spec: Spec) -> list[str]:
    """Other runs' agents, and whole files where the manifest has no digests of the task."""
    before, now = stored["files"], spec.origin["files"]
    changed = [
        name
        for name in (FIRST_AGENTS_DIGEST, OPPONENTS_DIGEST)
        if before.get(name) != now.get(name)
    ]
    return changed + ([] if stored["task"] else changed_code(spec.experiment, spec.written, before))


def changes_to(task: TaskDigest, stored: Manifest | None, accepts: bool) -> list[str]:
    """They are refused before the task is checked, as its checks would hide the cause."""
    changed = task.changes_since(stored["task"]) if stored and stored["task"] else []
    refuse_another_task(changed, accepts)
    return changed


def refuse_another_task(changed: list[str], accepts: bool) -> None:
    if changed and not accepts:
        lines = [f"  {name} has changed" for name in _some_of(changed)]
        raise ConfigError(
            "\n".join(["the run folder holds another experiment, as its task differs:", *lines])
            + "\nUndo these changes to resume the run, or name another folder. To go on with "
            "scores of both versions side by side, set run.accept_changes=true."
        )


def notes_on(changed: list[str], removed: list[str]) -> list[str]:
    """What the results say, for good, of the changes that a resume has accepted."""
    mixed = "since this run began, so its results may be the old version's, or mix both."
    kept = "was removed when this run was resumed, and the run has kept its first value."
    notes = [f"{name} has changed {mixed}" for name in _some_of(changed)]
    return notes + [f"{key} {kept}" for key in removed]


def _some_of(names: list[str]) -> list[str]:
    rest = names[_MOST_NAMED:]
    return [*names[:_MOST_NAMED], f"each of {len(rest):,} others"] if rest[1:] else names


def check_all_agree(specs: Sequence[JsonObject]) -> None:
    """Refuse processes that differ in their specs or their versions."""
    for process, spec in enumerate(specs):
        if changes := list(_differences(specs[0], spec))[:_MOST_NAMED]:
            lines = [f"  {dotted(key)}: {shown(a)} and {shown(b)}" for key, a, b in changes]
            raise ConfigError(
                "\n".join([f"processes 0 and {process} were given different experiments:", *lines])
                + "\nStart them alike. For runs of their own, give each --num-processes 1."
            )


def _differences(old: object, new: object, key: Key = ()) -> Iterator[tuple[Key, Any, Any]]:
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _differences(old.get(name, _ABSENT), new.get(name, _ABSENT), (*key, name))
    elif wherever_it_is(old) != wherever_it_is(new) and (old == old or new == new):  # not both NaN
        yield key, old, new
