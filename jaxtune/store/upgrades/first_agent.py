"""The notes in a run's copy of its ``init_from`` agent, which have no stamp of their own."""

from collections.abc import Callable

from jaxtune.core.types import JsonObject


def upgraded_notes(
    stored: JsonObject, is_resumed: bool, starts_of_its_run: Callable[[], JsonObject]
) -> JsonObject:
    """Version 0.2.0 noted no starting values, as it took the whole agent whatever they were.

    So does such a run when it is resumed. Its best.yaml does if it leaves those values as they are.
    """
    if stored.get("starts") is not None:
        return stored
    return stored | {"starts": None if is_resumed else starts_of_its_run(), "best_starts": {}}
