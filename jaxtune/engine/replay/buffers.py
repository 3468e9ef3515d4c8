"""Replay buffers on a device: a circular one for each environment of each policy, written in place.

They are no part of a member's state, which is selected and copied whole. A member holds only its
cursor, and its learner reads the buffers where they lie.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.core.types import PyTree
from jaxtune.engine.member import Cursor
from jaxtune.learners.protocol import Learner
from jaxtune.learners.replay import Replay


class Place(NamedTuple):
    """Where one policy's rows are, among those of its device."""

    policy: jax.Array
    cursor: Cursor


def _capacity_of(replay: PyTree) -> int:
    return jax.tree.leaves(replay)[0].shape[2]


def rows_of(learner: Learner, rollout: PyTree, length: PyTree) -> tuple[PyTree, jax.Array]:
    """The rows [N, E, ...] that a rollout of `length` steps adds, and which of them to keep."""
    each = jax.vmap(learner.to_replay)(rollout)
    rows, kept = jax.tree.map(lambda *x: jax.lax.collapse(jnp.stack(x, 1), 0, 2), *each)
    return rows, kept & (jnp.arange(len(kept))[:, None] // len(each) < length)


def appended(replay: PyTree, places: Place, rows: PyTree, kept: jax.Array) -> tuple[PyTree, Cursor]:
    """Add `rows` [policies, N, E, ...] to `replay` [all, E, capacity, ...], where `kept`."""
    capacity, (start, filled) = _capacity_of(replay), places.cursor
    counts = kept.astype(jnp.int32)
    # A sum of few terms fuses into one kernel, and a cumulative sum does not.
    earlier = np.tri(counts.shape[1], k=-1, dtype=bool)[..., None]
    is_short = counts.shape[1] <= 8
    before = (earlier * counts[:, None]).sum(2) if is_short else counts.cumsum(1) - counts
    added = counts.sum(axis=1, dtype=jnp.int32)
    if kept.shape[1] > capacity:  # only the last may be written, or two would take one place
        kept &= before >= added[:, None] - capacity
    # Rows that are not kept get places of their own past the end, so that all places are unique.
    # A GPU's deterministic scatter would otherwise sort them first.
    nowhere = capacity + np.arange(kept.shape[1], dtype=np.int32)[:, None]
    at = jnp.where(kept, (start[:, None] + before) % capacity, nowhere)
    index = places.policy[:, None, None], jnp.arange(kept.shape[2]), at

    def written(buffer: jax.Array, new: jax.Array) -> jax.Array:
        return buffer.at[index].set(
            new, mode="drop", unique_indices=True, wrap_negative_indices=False
        )

    cursor = Cursor((start + added) % capacity, jnp.minimum(filled + added, capacity))
    return jax.tree.map(written, replay, rows), cursor


def view(replay: PyTree, place: Place, buffer_size: int | jax.Array) -> Replay:
    """What one policy's learner reads."""
    start, filled = map(jnp.asarray, place.cursor)
    most = jnp.clip(buffer_size // len(filled), 1, _capacity_of(replay))
    return Replay(jnp.minimum(filled, most), filled >= most, replay, place.policy, start)
