"""Putting saved replay buffers on a device, through little of the host's memory."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.engine.experience import Fill
from jaxtune.engine.shapes import bytes_of

_BYTES_AT_ONCE = 128 * 2**20


def slots_at_once(member_bytes: int, slots: int) -> int:
    """How many of a device's `slots` have their buffers on the host at one time."""
    return min(max(_BYTES_AT_ONCE // max(member_bytes, 1), 1), slots)


@partial(jax.jit, donate_argnums=0)
def _written(replay: list[jax.Array], rows: list[jax.Array], first: int) -> list[jax.Array]:
    write = partial(jax.lax.dynamic_update_slice_in_dim, start_index=first, axis=0)
    return jax.tree.map(write, replay, rows)


def loaded(
    shapes: Sequence[jax.ShapeDtypeStruct], members: np.ndarray, fill: Fill, device: jax.Device
) -> list[jax.Array]:
    """The leaves [slots × policies, ...] of one device. `shapes` are one member's."""
    slots, policies = len(members), shapes[0].shape[0]
    count = slots_at_once(bytes_of(shapes), slots)

    def rows_from(first: int) -> list[jax.Array]:
        arrays = [np.zeros((count, *x.shape), x.dtype) for x in shapes]
        fill(arrays, members[first : first + count])
        arrays = [x.reshape(-1, *x.shape[2:]) for x in arrays]
        return jax.block_until_ready(jax.device_put(arrays, device, may_alias=False))

    if count == slots:
        return rows_from(0)
    with jax.default_device(device):
        replay = [jnp.zeros((slots * policies, *x.shape[1:]), x.dtype) for x in shapes]
    # The last part overlaps the one before it, so that all have one shape.
    for first in [*range(0, slots - count, count), slots - count]:
        replay = jax.block_until_ready(_written(replay, rows_from(first), first * policies))
    return replay
