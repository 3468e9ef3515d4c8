"""The names under which environments offer action masks. Worker processes import this."""

import inspect
import re
from collections.abc import Callable, Iterable
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

_LEGAL = "(valid|legal|avail|available|allowed|feasible|admissible)"
_GET = "((get|compute|current)_?)?"


class Meaning(IntEnum):
    """What a name says of its value. Where an environment has several, the first is read."""

    STANDARD = 0  # action_mask or action_masks
    MASK = 1  # such as legal_action_mask: flags
    ACTIONS = 2  # such as legal_moves: flags, or the legal actions themselves
    MAYBE = 3  # such as mask: flags if it has their form, and otherwise something else
    UNCLEAR = 4  # such as invalid_action_mask, whose ones could mean either


_PATTERNS = {
    Meaning.STANDARD: "action_masks?",
    Meaning.MASK: f"{_GET}({_LEGAL}_?)?(action|move)s?_?masks?",
    Meaning.ACTIONS: f"{_GET}{_LEGAL}_?(actions|moves)",
    Meaning.MAYBE: f"{_GET}({_LEGAL}_?)?masks?",
    Meaning.UNCLEAR: r"(?!_)\w*actions?_?masks?",
}


@lru_cache(maxsize=4096)
def meaning_of(name: object) -> Meaning | None:
    for meaning, pattern in _PATTERNS.items():
        if isinstance(name, str) and re.fullmatch(pattern, name, re.IGNORECASE):
            return meaning
    return None


def mask_names(names: Iterable[object]) -> list[tuple[Meaning, str]]:
    """Those that can be read as a mask, the likeliest first."""
    found = [(meaning, str(name)) for name in names if (meaning := meaning_of(name)) is not None]
    return sorted(each for each in found if each[0] != Meaning.UNCLEAR)


class MaskSource(NamedTuple):
    """Where an environment offers its mask."""

    place: str  # observation, method, info, attribute or state
    name: str

    def __str__(self) -> str:
        if self.place in ("observation", "info"):
            return f"{self.place}[{self.name!r}]"
        return f"{self.name}()" if self.place == "method" else f"{self.place} {self.name}"


def needed_arguments(method: Callable[..., object]) -> list[str]:
    """The names of the parameters that have no default."""
    try:
        parameters = inspect.signature(method).parameters.values()
    except ValueError:  # as for one that is written in C
        return []
    packs = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
    return [x.name for x in parameters if x.default is x.empty and x.kind not in packs]
