"""Bringing the folders of earlier releases up to date, as they are read. Nothing here writes.

Each file is stamped with its format, and takes the steps from there to today's. A step gives what
the file lacks the value that keeps the run's old behaviour. No other package knows of old formats.
"""

from collections.abc import Callable
from types import ModuleType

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
    return stored


def manifest(stored: JsonObject) -> JsonObject:
    for step in _steps_for(stored):
        stored = step.manifest(stored)
    return stored


def checkpoint(notes: JsonObject, sections: Sections, read: Callable[[int], Sections]) -> None:
    """Update both in place. `read` gives the sections of another checkpoint, by its number."""
    for step in _steps_for(notes):
        step.checkpoint(notes, sections, read)


def conventions_of(stored: Manifest | None) -> Conventions:
    """Those of the release that started the run."""
    step = _STEPS.get(stored["began_in"]) if stored else None
    return step.CONVENTIONS if step else Conventions()
