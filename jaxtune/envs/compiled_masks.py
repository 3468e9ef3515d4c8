"""Finding the action mask of a JAX environment, wherever it offers one."""

import math
from collections.abc import Callable, Iterator, Mapping

import jax
import jax.numpy as jnp

from jaxtune.core.signatures import signature
from jaxtune.core.types import PyTree
from jaxtune.envs.arguments import fields_of
from jaxtune.envs.masks import (
    MaskSource,
    Meaning,
    is_single,
    mask_names,
    meaning_of,
    needed_arguments,
)
from jaxtune.envs.outputs import numbers_in
from jaxtune.envs.spaces import Discrete, Spaces

_NOT_THE_STATE = ("obs", "observation", "action", "key", "rng", "agent")


def call_with_params(method: Callable[..., PyTree], state: PyTree, params: PyTree) -> PyTree:
    """Call an environment's method that takes the state and the params, or only some of them."""
    names = [*signature(method).parameters]
    return method(params) if names == ["params"] else method(*(state, params)[: len(names)])


def mask_member_of(env: object) -> str | None:
    """The name of the method, or else of the constant attribute, that gives its mask."""
    constants = []
    for meaning, name in mask_names(["action_masks"]) + mask_names(dir(env)):
        member = getattr(env, name, None)
        if not callable(member):
            constants += [name] if _is_a_constant_mask(meaning, member) else []
            continue
        needed = needed_arguments(member)
        takes_state = len(needed) <= 2 and not {*needed} & {*_NOT_THE_STATE}
        if needed[:1] == ["state"] if meaning == Meaning.MAYBE else takes_state:
            return name
    return next(iter(constants), None)


def _is_a_constant_mask(meaning: Meaning, member: object) -> bool:
    array = None if is_single(member) else numbers_in(member, jnp)
    if array is None or meaning == Meaning.MAYBE:
        return False
    # Under a name such as valid_actions, numbers may be a table of what each action does.
    return meaning != Meaning.ACTIONS or array.dtype == bool


def own_mask(env: object, state: PyTree, params: PyTree, spaces: Spaces | None = None) -> PyTree:
    """What the member that `mask_member_of` names gives, as flags."""
    name = mask_member_of(env) or "action_masks"
    member = getattr(env, name)
    given = call_with_params(member, state, params) if callable(member) else member
    return as_flags(spaces or Spaces.of_env(env), name, given)


def as_flags(spaces: Spaces, name: str, given: PyTree) -> PyTree:
    """Turn the legal actions [..., k] into flags [..., n], and leave anything else as it is.

    Numbers outside the space are padding.
    """
    space = spaces.action
    if meaning_of(name) != Meaning.ACTIONS or not isinstance(space, Discrete):
        return given
    if isinstance(given, Mapping) or not (listed := jnp.asarray(given)).ndim:
        return given
    if listed.dtype.kind not in "iu" or (listed.shape[-1] == space.n <= 2):
        return given
    counts = (listed[..., None] == space.start + jnp.arange(space.n)).sum(axis=-2)
    # Flags of the wrong size repeat 0 or 1. They allow nothing, which the checks refuse.
    flags = (counts == 1) & (counts <= 1).all(axis=-1, keepdims=True)
    if listed.shape[-1] != space.n:
        return flags
    are_flags = ((listed == 0) | (listed == 1)).all(axis=-1, keepdims=True)
    return jnp.where(are_flags, listed == 1, flags)


def mask_entries(place: str, tree: PyTree, size: int) -> Iterator[MaskSource]:
    """The fields of a traced observation, state or info that hold a mask of `size` flags."""
    fields = fields_of(tree)
    for meaning, name in mask_names(fields):
        shapes = [getattr(leaf, "shape", ()) for leaf in jax.tree.leaves(fields[name])]
        found = sum(math.prod(shape) for shape in shapes)
        # A count or a switch may have such a name.
        is_mask = meaning == Meaning.STANDARD or found > 1 or any(shapes)
        if shapes and (found == size if meaning == Meaning.MAYBE else is_mask):
            yield MaskSource(place, name)
