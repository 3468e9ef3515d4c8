"""Moving members between slots, on the devices."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxtune.core import keys
from jaxtune.core.arrays import select
from jaxtune.core.types import PyTree
from jaxtune.engine.layout import Layout
from jaxtune.engine.member import Member
from jaxtune.engine.phase import AXIS, Phase, Shared
from jaxtune.engine.steps import Steps

COPIES = 4
"""Of each member's state, which cloning holds on top of the state itself."""

# A clone also takes over its donor's episodes under way, since its own may hold NaN.
_OWN_FIELDS = ("key", "eval_key", "cursor")


def phase(steps: Steps, layout: Layout) -> Phase:
    def clone(shared: Shared, members: Member, *slots: jax.Array) -> Member:
        return steps.experience.after_cloning(members, _cloned(members, *slots), slots)

    shapes = layout.by_slot(steps.shapes.member, np.int32(0), np.int32(0))
    return Phase("clone", clone, shapes, donated=(1,))


def _passed_on(members: Member, ring: list[tuple[int, int]]) -> Member:
    """Send members to the next device, in one message a dtype: between machines each is slow."""
    leaves, structure = jax.tree.flatten(keys.unwrapped(members))
    for dtype in dict.fromkeys(leaf.dtype for leaf in leaves):
        alike = {nth: leaf for nth, leaf in enumerate(leaves) if leaf.dtype == dtype}
        message, unpack = ravel_pytree(alike)
        for nth, leaf in unpack(jax.lax.ppermute(message, AXIS, ring)).items():
            leaves[nth] = leaf
    return keys.wrapped(jax.tree.unflatten(structure, leaves), members)


def _cloned(members: Member, donor_slots: jax.Array, own_slots: jax.Array) -> Member:
    """Fill this device's slots, each from the slots of its member's donor and of the member.

    The devices pass their members round a ring, so none ever holds the whole population.
    """
    devices, per_device = jax.lax.axis_size(AXIS), len(donor_slots)
    ring = [(device, (device + 1) % devices) for device in range(devices)]

    def take(turn: int | jax.Array, visiting: Member, filled: Member) -> Member:
        origin = (jax.lax.axis_index(AXIS) - turn) % devices

        def field(name: str) -> PyTree:
            device, slot = jnp.divmod(own_slots if name in _OWN_FIELDS else donor_slots, per_device)
            taken = jax.tree.map(lambda x: x[slot], getattr(visiting, name))
            return select(device == origin, taken, getattr(filled, name))

        return Member(*map(field, Member._fields))

    def next_turn(turn: jax.Array, carry: tuple[Member, Member]) -> tuple[Member, Member]:
        visiting = _passed_on(carry[0], ring)
        return visiting, take(turn, visiting, carry[1])

    return jax.lax.fori_loop(1, devices, next_turn, (members, take(0, members, members)))[1]
