"""Off policy: each rollout is added to a replay buffer, which updates sample from."""

from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.core.arrays import ceil_div, select
from jaxtune.core.types import PyTree
from jaxtune.engine import counter
from jaxtune.engine.devices import distributed
from jaxtune.engine.experience import Collected, Experience, Fill, Prepared, Rewrite, Write
from jaxtune.engine.lanes import Iterations, Lanes, reshaped
from jaxtune.engine.member import Buffers, Cursor, Member, Traced
from jaxtune.engine.phase import Phase, Shared
from jaxtune.engine.replay.buffers import Place, appended, rows_of, view
from jaxtune.engine.replay.loading import loaded
from jaxtune.engine.shapes import joined
from jaxtune.engine.slots import Slots
from jaxtune.engine.workload import Workload
from jaxtune.learners.protocol import Hparams


class ReplayBuffers(Experience):
    """They have a row for each policy of each slot, as XLA may copy what a phase reshapes."""

    traced: ClassVar = {"total_steps": jax.ShapeDtypeStruct((), np.float32)}
    cheap_steps = 50_000
    steps_between_waits = 64  # as updates may come at every step
    shortest_scan = 2
    pins_members = True
    skips_updates = True

    def __init__(self, workload: Workload, total_steps: int) -> None:
        super().__init__(workload, total_steps)
        self.may_be_empty = bool(workload.policies.shape)  # a policy's agents may have yet to act

    def _rows_of(self, traced: Traced, rollout: PyTree) -> tuple[PyTree, jax.Array]:
        return rows_of(self.workload.learner, rollout, self.workload.length(traced))

    def shapes(self, agent: PyTree, rollout: PyTree) -> tuple[Buffers, PyTree, int]:
        workload = self.workload
        rows, kept = jax.eval_shape(self._rows_of, workload.traced, rollout)
        # No more than the run can fill. A step may add many rows, such as an episode's first frame.
        most_steps = ceil_div(self._total_steps, workload.n_envs) + workload.largest_n_steps
        most_rows = most_steps * len(kept) // (workload.n_spans * workload.span)
        capacity = min(max(workload.loops.largest["buffer_size"] // workload.width, 1), most_rows)
        axes = workload.policies.count, workload.width, int(capacity)
        replay = jax.tree.map(lambda x: jax.ShapeDtypeStruct((*axes, *x.shape[2:]), x.dtype), rows)
        return Buffers(rollout, None), replay, 0

    def prepare(self, group: Collected, replay: PyTree, block: Lanes, rewrite: Rewrite) -> Prepared:
        shape, width = group.lanes.shape, group.lanes.width
        own = group.nth_group * width + jnp.arange(width).reshape(shape)
        rows, kept = group.lanes.map(self._rows_of)(group.traced, group.buffers.rollout)
        new = Place(own, group.cursor), rows, kept & group.active[..., None, None]
        replay, cursor = appended(replay, *reshaped(new, shape, (width,)))
        cursor = reshaped(cursor, (width,), shape)
        return Prepared(self.source(group.buffers, own, cursor), cursor, replay, Iterations())

    def source(self, buffers: Buffers, nth_policy: jax.Array, cursor: Cursor) -> Buffers:
        return Buffers(Place(nth_policy, cursor), None)

    def read(self, source: Buffers, replay: PyTree, hp: Hparams) -> Buffers:
        return Buffers(view(replay, source.rollout, hp["buffer_size"]), None)

    def with_rows(self, active: jax.Array, cursor: Cursor) -> jax.Array:
        return active & cursor.filled.any(axis=-1) if self.may_be_empty else active

    def hp_at(self, member: Member, traced: Traced, t: int | jax.Array) -> Hparams:
        step = counter.to_float(member.steps) + t * self.workload.n_envs
        return {**self.workload.hp(traced), "step": step}

    def first_cursor(self) -> Cursor:
        shape = *self.workload.policies.shape, self.workload.width
        return Cursor(jnp.zeros(shape, jnp.int32), jnp.zeros(shape, jnp.int32))

    def after_cloning(self, before: Member, clones: Member, slots: PyTree) -> Member:
        """A buffer stays in its slot, so its last rows do not lead to the donor's episodes.

        That of a member that has diverged may hold anything, and is emptied.
        """
        (donors, own), workload = slots, self.workload
        cursor = select(before.dropped, jax.tree.map(jnp.zeros_like, clones.cursor), clones.cursor)
        fresh = jax.vmap(workload.initial_memory, axis_size=len(own))()
        return clones._replace(cursor=cursor, memory=select(donors != own, fresh, clones.memory))

    def phases(self, shapes: PyTree, slots: int) -> list[Phase]:
        def empty(shared: Shared, own: jax.Array) -> PyTree:
            return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), joined(shapes, len(own)))

        return [Phase("replay", empty, (jax.ShapeDtypeStruct((slots,), np.int32),))]

    def start(
        self, phase: Callable[[str], jax.stages.Compiled], shared: PyTree, slots: Slots
    ) -> PyTree:
        return phase("replay")(shared, slots.put(slots.of_member.astype(np.int32)))

    def save(self, replay: PyTree, cursor: Cursor, members: np.ndarray, write: Write) -> None:
        write(jax.tree.leaves(replay), members, *distributed.fetch(cursor))

    def load(
        self, shapes: PyTree, members: np.ndarray, sharding: jax.NamedSharding, fill: Fill
    ) -> PyTree:
        """A few members at a time, so that the host never holds them all."""
        leaves, structure = jax.tree.flatten(shapes)
        shards = [
            loaded(leaves, members[index], fill, device)
            for device, index in sharding.addressable_devices_indices_map(members.shape).items()
        ]
        whole = [
            jax.make_array_from_single_device_arrays(x.shape, sharding, [*parts])
            for x, *parts in zip(joined(leaves, len(members)), *shards, strict=True)
        ]
        return jax.tree.unflatten(structure, whole)
