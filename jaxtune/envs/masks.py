"""Action masks: the names and forms in which environments tell their legal actions.

A mask is one flat row of flags, as in sb3-contrib: one for each action of a Discrete, or for each
option of each choice of a MultiDiscrete in turn. Worker processes import this, but not JAX.
"""

import inspect
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Set
from enum import IntEnum
from functools import lru_cache
from types import ModuleType
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxtune.core.errors import ConfigError
from jaxtune.core.signatures import signature
from jaxtune.core.types import Array
from jaxtune.envs.outputs import kind_of, numbers_in
from jaxtune.envs.spaces import MASK_ENTRY, Box, Discrete, Spaces, bounds_of, describe, has_range

Form = Literal["flags", "actions", "unclear"]
"""How a mask is written. Of two actions, [0, 1] may be flags, or may list both."""

WHERE_MASKS_GO = (
    f"A mask is an observation's entry {MASK_ENTRY!r}, a method action_masks(), or "
    f"info[{MASK_ENTRY!r}]."
)
OR_NO_MASKS = "If policies may take any action, set mask_actions: false."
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
        parameters = signature(method).parameters.values()
    except ValueError:  # as for one that is written in C
        return []
    packs = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
    return [x.name for x in parameters if x.default is x.empty and x.kind not in packs]


def no_legal_action(env_name: str, source: MaskSource | None = None) -> str:
    where = f" in {source}" if source else ""
    return (
        f"The action mask of {env_name} allows no action, though its episode goes on. Give 1 "
        f"for each legal action and 0 for the others{where}. If none is legal, end the episode, "
        f"or allow an action that does nothing. {OR_NO_MASKS}"
    )


def is_single(given: object) -> bool:
    """Whether it is one number, switch or word, and so no mask."""
    return isinstance(given, int | float | str) or getattr(given, "ndim", None) == 0


def names_like_a_mask(spaces: Spaces, *objects: object) -> list[str]:
    """The entries and members that are surely meant as a mask, for when none could be read."""
    entries = spaces.observation if isinstance(spaces.observation, dict) else {}
    sure = Meaning.STANDARD, Meaning.MASK, Meaning.UNCLEAR
    names = [str(name) for name in entries if meaning_of(name) in sure]
    for each in objects:
        # An adapter's property is None where it has no mask to pass on.
        if type(each).__module__.startswith("jaxtune."):
            continue
        for name in dir(each):
            meaning, member = meaning_of(name), inspect.getattr_static(each, name, None)
            if meaning == Meaning.ACTIONS and callable(member):
                names += [name] if needed_arguments(getattr(each, name)) else []
            elif meaning in sure and member is not None and not is_single(member):
                names.append(name)
    return names


def as_mask(spaces: Spaces, given: object, xp: ModuleType = np, batch: tuple[int, ...] = ()) -> Any:
    """Check a mask as users write it, and return bool [*batch, spaces.mask_size]."""
    if isinstance(given, list | tuple) and not batch and len({np.shape(x) for x in given}) > 1:
        given = xp.concatenate([xp.ravel(xp.asarray(x)) for x in given])  # a row for each choice
    mask = numbers_in(given, xp)
    if mask is None or mask.size != np.prod(batch) * spaces.mask_size:
        found = kind_of(given) if mask is None else f"{mask.dtype}{list(mask.shape)}"
        raise ConfigError(
            f"the action mask is {found}, but {describe(spaces.action)} "
            f"needs flags of shape {[*batch, spaces.mask_size]}. Give true for each legal action, "
            "or set mask_actions: false."
        )
    mask = mask.reshape(*batch, spaces.mask_size)
    if mask.dtype == bool:
        return filled(spaces, mask, xp)
    # Otherwise a list of the legal actions, or logits of 0 and -inf, would be read as flags.
    are_flags = ((mask == 0) | (mask == 1)).all(axis=-1, keepdims=True)
    if xp is np and not are_flags.all():
        raise ConfigError(
            "the action mask holds numbers other than 0 and 1. Give 1 for each legal action, or "
            "set mask_actions: false."
        )
    # Compiled code cannot raise, so it allows nothing.
    return filled(spaces, mask == 1, xp) & are_flags


def filled(spaces: Spaces, mask: Array, xp: ModuleType) -> Any:
    """Where the environment `allows_empty_masks`, a choice with no legal option gets them all."""
    if not spaces.allows_empty_masks:
        return mask
    rows = xp.split(mask, np.cumsum(spaces.options)[:-1], axis=-1)
    return xp.concatenate([row | ~row.any(axis=-1, keepdims=True) for row in rows], axis=-1)


def has_legal_action(spaces: Spaces, mask: Array) -> Any:
    """bool [...], from masks [..., mask_size]. Every choice needs a legal option."""
    ends = np.cumsum(spaces.options)
    found = mask[..., : ends[0]].any(axis=-1)
    for start, end in itertools.pairwise(ends):
        found = found & mask[..., start:end].any(axis=-1)
    return found


def read_mask(spaces: Spaces, given: Any, may_list: bool) -> tuple[np.ndarray, Form]:
    """A mask on the host as bool [mask_size], and the form that it was given in.

    If it `may_list` the legal actions, [0, 1] is read as `spaces.mask_lists_actions` says.
    """
    is_set = isinstance(given, Set | range)
    listed = _listed_actions(spaces, given) if may_list or is_set else None
    if listed is None:
        return as_mask(spaces, given), "flags"
    if is_set:
        return listed, "actions"
    try:
        flags = as_mask(spaces, given)
    except ConfigError:
        return listed, "actions"
    return listed if spaces.mask_lists_actions else flags, "unclear"


def _listed_actions(spaces: Spaces, given: Any) -> np.ndarray | None:
    """The flags, if `given` can be the legal actions, or a list of them for each choice."""
    rows = [given] if isinstance(spaces.action, Discrete) else given
    if not isinstance(rows, list | tuple | np.ndarray) or len(rows) != len(spaces.options):
        return None
    starts, flags = np.broadcast_to(bounds_of(spaces.action)[0], spaces.action.shape).ravel(), []
    for row, start, n in zip(rows, starts, spaces.options, strict=True):
        is_list = isinstance(row, Collection) and not isinstance(row, Mapping)
        actions = numbers_in([*row]) if is_list and not is_single(row) else None
        if actions is None or actions.ndim != 1:
            return None
        if actions.size and actions.dtype.kind not in "iu":
            return None
        actions = actions.astype(int)
        while start >= 0 and actions.size and actions[-1] == -1:  # padding, to a fixed length
            actions = actions[:-1]
        flags.append(np.isin(start + np.arange(n), actions))
        if flags[-1].sum() != actions.size:  # one is outside the space, or comes twice
            return None
    return np.concatenate(flags)


def random_action(
    spaces: Spaces,
    rng: np.random.Generator,
    mask: np.ndarray | None = None,
    as_chosen: bool = False,
) -> np.ndarray:
    """A legal one, uniformly, or from a standard normal where the space has no bounds.

    It is as the environment takes it, or `as_chosen` by a learner.
    """
    space, (low, high) = spaces.action, bounds_of(spaces.action)
    if isinstance(space, Box):
        with np.errstate(invalid="ignore", over="ignore"):
            uniform = low + rng.random(space.shape) * (high - low)
        drawn = np.where(has_range(space), uniform, rng.normal(size=space.shape).clip(low, high))
        if as_chosen:
            return drawn
        return np.asarray(drawn.round() if spaces.rounds else drawn, spaces.action_dtype)
    if mask is None or not mask.any():
        chosen = np.reshape([rng.integers(n) for n in spaces.options], space.shape)
    else:
        rows = np.split(mask, np.cumsum(spaces.options)[:-1])
        chosen = np.reshape([rng.choice(np.flatnonzero(row)) for row in rows], space.shape)
    return chosen if as_chosen else spaces.act_in_python(chosen)


def nearest_legal(spaces: Spaces, chosen: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """An action like the `chosen` one that the mask allows, for playing at random."""
    rows = np.split(mask, np.cumsum(spaces.options)[:-1])
    pairs = zip(np.ravel(chosen), rows, strict=True)
    legal = [x if row[x] else np.flatnonzero(row)[x % row.sum()] for x, row in pairs]
    return np.reshape(legal, np.shape(chosen))
