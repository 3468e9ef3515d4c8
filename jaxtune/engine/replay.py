"""Replay buffers on a device: a ring for each environment of each policy, written in place.

They are no part of a member's state, which is selected and copied whole. A member holds only its
cursor, and its learner reads the rings where they lie.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.core.types import Array, PyTree
from jaxtune.learners.replay import Replay


class Cursor(NamedTuple):
    """How far rings have been written. Both are int32 [..., environments]."""

    next: Array
    filled: Array


class Place(NamedTuple):
    """Where one policy's rows are, among those of its device."""

    ring: jax.Array
    cursor: Cursor


def capacity_of(rings: PyTree) -> int:
    return jax.tree.leaves(rings)[0].shape[2]


def appended(rings: PyTree, places: Place, rows: PyTree, kept: jax.Array) -> tuple[PyTree, Cursor]:
    """Add `rows` [policies, N, E, ...] to rings [all policies, E, capacity, ...], where `kept`."""
    capacity, (start, filled) = capacity_of(rings), places.cursor
    counts = kept.astype(jnp.int32)
    # A sum of few terms fuses into one kernel, and a cumulative sum does not.
    earlier = np.tri(counts.shape[1], k=-1, dtype=bool)[..., None]
    is_short = counts.shape[1] <= 8
    before = (earlier * counts[:, None]).sum(2) if is_short else counts.cumsum(1) - counts
    added = counts.sum(axis=1)
    if kept.shape[1] > capacity:  # only the last may be written, or two would take one place
        kept &= before >= added[:, None] - capacity
    # Rows that are not kept get places of their own past the end, so that all places are unique.
    # A GPU's deterministic scatter would otherwise sort them first.
    nowhere = capacity + np.arange(kept.shape[1], dtype=np.int32)[:, None]
    at = jnp.where(kept, (start[:, None] + before) % capacity, nowhere)
    index = places.ring[:, None, None], jnp.arange(kept.shape[2]), at

    def written(ring: jax.Array, new: jax.Array) -> jax.Array:
        return ring.at[index].set(
            new, mode="drop", unique_indices=True, wrap_negative_indices=False
        )

    cursor = Cursor((start + added) % capacity, jnp.minimum(filled + added, capacity))
    return jax.tree.map(written, rings, rows), cursor


def view(rings: PyTree, place: Place, buffer_size: int | jax.Array) -> Replay:
    """What one policy's learner reads."""
    start, filled = map(jnp.asarray, place.cursor)
    most = jnp.clip(buffer_size // len(filled), 1, capacity_of(rings))
    return Replay(jnp.minimum(filled, most), filled >= most, rings, place.ring, start)
