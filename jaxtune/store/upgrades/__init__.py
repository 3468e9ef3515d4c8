"""Bringing the folders of earlier releases up to date, as they are read. Nothing here writes.

Each file is stamped with its format, and takes the steps from there to today's. A step gives what
the file lacks the value that keeps the run's old behaviour. No other package knows of old formats.
"""

from collections.abc import Callable
from types import ModuleType

import numpy as np

from jaxtune.core.types import JsonObject
from jaxtune.store.manifest import Conventions, Manifest
from jaxtune.store.upgrades import format_1, format_2
from jaxtune.store.upgrades.format_2 import Sections

FORMAT = 3
_STEPS = {1: format_1, 2: format_2}  # each leads to the next format


def _steps_for(stored: JsonObject) -> list[ModuleType]:
    # Checkpoints had no stamp before format 3.
    return [step for number, step in _STEPS.items() if number >= stored.get("format", 1)]


def summary(stored: JsonObject) -> JsonObject:
    for step in _steps_for(stored):
        stored = step.summary(stored)
    return {"twin_rows": 0, "tasks": None, "record": [], "constraints": {}, "train": None} | stored


def manifest(stored: JsonObject) -> JsonObject:
    if stored["format"] == 3 and "began_in" not in stored:  # from before format 3 was complete
        stored = stored | {"format": 2}
    for step in _steps_for(stored):
        stored = step.manifest(stored)
    experiment = {"tasks": None, "train": None} | stored["experiment"]
    experiment["eval"] = {"record": [], "constraints": {}} | experiment["eval"]
    budget = stored["budget"] and {"earlier": []} | stored["budget"]
    # Sobol was the default search, so a run that has it may never have named it.
    known = [*stored["given"], *stored["old_defaults"]]
    if experiment["search"]["type"] == "sobol" and "search.type" not in known:
        stored = stored | {"old_defaults": [*stored["old_defaults"], "search.type"]}
    return {"twins": {}, "waves": None} | stored | {"experiment": experiment, "budget": budget}


def checkpoint(notes: JsonObject, sections: Sections, read: Callable[[int], Sections]) -> None:
    """Update both in place. `read` gives the sections of another checkpoint, by its number."""
    for step in _steps_for(notes):
        step.checkpoint(notes, sections, read)
    notes.setdefault("envs", {})
    if state := notes.get("ledger"):
        state.setdefault("twin_rows", 0)
        state.setdefault("earlier_validation_steps", 0)
        state.setdefault("play_offs", [state.pop("play_off", None)])
        if state["metrics"] and "task" not in state["metrics"]:
            columns = sections["metrics"]
            columns[str(len(columns))] = np.zeros(len(columns["0"]), int)
            state["metrics"].append("task")


def conventions_of(stored: Manifest | None) -> Conventions:
    """Those of the release that started the run."""
    step = _STEPS.get(stored["began_in"]) if stored else None
    return step.CONVENTIONS if step else Conventions()
