"""The keys whose stored values a resumed run keeps, unless it was started with them set.

Leaving out a key that was set is a change. Leaving out one that never was must not be, though its
default may have changed with the run's size or with a release.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from jaxtune.config.references import is_reference
from jaxtune.config.schema import Algorithm, Experiment
from jaxtune.config.writing import as_data
from jaxtune.core.errors import dotted
from jaxtune.core.sections import Section
from jaxtune.core.types import JsonObject
from jaxtune.store import migrate

# Their defaults follow from the run's size, which may have changed since.
_KEPT = [
    ("eval", "every"),
    ("scheduler", "interval"),
    ("scheduler", "min_steps"),
    ("search", "wave"),
]


def _kept_keys() -> list[tuple[str, ...]]:
    newer = [key for key, old in migrate.NEW_KEYS.items() if old is not None and key[0] != "run"]
    return [*_KEPT, *newer]


def _is_given(section: Section | None, key: str) -> bool:
    is_set = section is not None and key in section.model_fields_set
    return is_set and getattr(section, key) is not None


def given_keys(experiment: Experiment) -> list[str]:
    """Those that an experiment sets, as it is written, of the keys that a resumed run may keep."""
    given = [f"hparams.{x}" for x in migrate.NEW_HYPERPARAMETERS if x in experiment.hparams]
    for *sections, key in _kept_keys():
        if _is_given(getattr(experiment, sections[0]) if sections else experiment, key):
            given.append(dotted((*sections, key)))
    return given + ["scheduler"] * ("scheduler" in experiment.model_fields_set)


def with_stored_defaults(
    experiment: Experiment, before: JsonObject, removed: list[str]
) -> Experiment:
    """Give keys that are left out the values that the stored run had, but for those `removed`."""

    def kept(section: Section, stored: JsonObject, key: str) -> Any:
        # Only a built-in scheduler has defaults of ours, and they suit no other.
        is_other = type(section) is Algorithm and (
            is_reference(stored["type"]) or str(section.type).strip().lower() != stored["type"]
        )
        if _is_given(section, key) or is_other or key not in stored:
            return section
        return section.model_copy(update={key: stored[key]})

    is_left_out = "scheduler" not in {*experiment.model_fields_set, *removed}
    if before["search"]["type"] == "auto" and is_left_out:
        chosen = (
            before["scheduler"] if (before["scheduler"] or {}).get("type") == "halving" else None
        )
        experiment = experiment.model_copy(update={"scheduler": chosen and Algorithm(**chosen)})
    for *sections, key in [("name",), *(x for x in _kept_keys() if dotted(x) not in removed)]:
        if not sections:
            experiment = kept(experiment, before, key)
        elif (section := getattr(experiment, sections[0])) and before[sections[0]]:
            update = {sections[0]: kept(section, before[sections[0]], key)}
            experiment = experiment.model_copy(update=update)
    return experiment


def changed_by_removal(
    removed: list[str], before: JsonObject, defaults: Mapping[str, object]
) -> Iterator[str]:
    """Those of the `removed` hyperparameters whose `defaults` differ from their stored values."""
    for name, default in defaults.items():
        key, stored = f"hparams.{name}", before["hparams"].get(name)
        if key in removed and json.loads(json.dumps(as_data(default))) != stored:
            yield key
