"""Action masks: which of an environment's actions are legal now.

A mask is one flat row of flags, as in sb3-contrib: one for each action of a Discrete, or for each
option of each choice of a MultiDiscrete in turn. Worker processes import this, but not JAX.
"""

import itertools
import re
from collections.abc import Mapping
from inspect import getattr_static
from types import ModuleType
from typing import Any

import numpy as np

from jaxtune.core.errors import ConfigError
from jaxtune.core.types import Array
from jaxtune.envs.spaces import MASK_ENTRY, Box, Spaces, bounds_of, describe


def no_legal_action(env_name: str) -> str:
    return (
        f"The action mask of {env_name} allows no action, though its episode goes on. Give 1 "
        "for each legal action and 0 for the others. If none is legal, end the episode, or allow "
        "an action that does nothing."
    )


WHERE_MASKS_GO = (
    f"A mask is an observation's entry {MASK_ENTRY!r}, a method action_masks(), or "
    f"info[{MASK_ENTRY!r}]."
)


def names_like_a_mask(spaces: Spaces, *objects: object) -> list[str]:
    """The observation's entries and the objects' attributes that may be meant as a mask."""
    entries = spaces.observation if isinstance(spaces.observation, dict) else {}
    is_like = re.compile(r"(?!_)\w*actions?_?masks?", re.IGNORECASE).fullmatch
    names = [name for name in map(str, entries) if is_like(name)]
    for each in objects:
        # An adapter's property is None where it has no mask to pass on.
        if not type(each).__module__.startswith("jaxtune."):
            names += [x for x in dir(each) if is_like(x) and getattr_static(each, x) is not None]
    return names


def as_mask(spaces: Spaces, given: object, xp: ModuleType = np, batch: tuple[int, ...] = ()) -> Any:
    """Check a mask as users write it, and return bool [*batch, spaces.mask_size]."""
    if isinstance(given, list | tuple) and not batch and len({np.shape(x) for x in given}) > 1:
        given = xp.concatenate([xp.ravel(xp.asarray(x)) for x in given])  # a row for each choice
    mask = xp.asarray(given)
    if mask.dtype.kind not in "biuf" or mask.size != np.prod(batch) * spaces.mask_size:
        raise ConfigError(
            f"the action mask is {mask.dtype}{list(mask.shape)}, but {describe(spaces.action)} "
            f"needs flags of shape {[*batch, spaces.mask_size]}. Give true for each legal action, "
            "or set mask_actions: false."
        )
    mask = mask.reshape(*batch, spaces.mask_size)
    if mask.dtype == bool:
        return mask
    # Otherwise a list of the legal actions, or logits of 0 and -inf, would be read as flags.
    are_flags = ((mask == 0) | (mask == 1)).all(axis=-1, keepdims=True)
    if xp is np and not are_flags.all():
        raise ConfigError(
            "the action mask holds numbers other than 0 and 1. Give 1 for each legal action, or "
            "set mask_actions: false."
        )
    return (mask == 1) & are_flags  # compiled code cannot raise, so it allows nothing


def has_legal_action(spaces: Spaces, mask: Array) -> Any:
    """bool [...], from masks [..., mask_size]. Every choice needs a legal option."""
    ends = np.cumsum(spaces.options)
    found = mask[..., : ends[0]].any(axis=-1)
    for start, end in itertools.pairwise(ends):
        found = found & mask[..., start:end].any(axis=-1)
    return found


class BadMask(ConfigError):
    pass


def checked_mask(spaces: Spaces, given: object, owner: str, has_ended: bool) -> np.ndarray | None:
    """A mask that is `given` on the host, if any. After an episode's end it may be empty."""
    if given is None:
        return None
    try:
        mask = as_mask(spaces, given)
    except ConfigError as error:
        raise BadMask(error.problem, place=owner) from None
    if has_legal_action(spaces, mask):
        return mask
    if has_ended:
        return None
    raise BadMask(no_legal_action(owner))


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
        drawn = np.where(
            np.isfinite(uniform), uniform, rng.normal(size=space.shape).clip(low, high)
        )
        return (
            drawn
            if as_chosen
            else np.asarray(drawn.round() if spaces.rounds else drawn, spaces.action_dtype)
        )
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


def offered_mask(spaces: Spaces, method: Any, obs: Any, info: object) -> object:
    """The mask of an environment on the host, as it gives it, or None."""
    if spaces.mask_columns:
        return obs[MASK_ENTRY]
    if method:
        return method()
    return info.get(MASK_ENTRY) if isinstance(info, Mapping) else None
