"""What a learner learns from: its latest rollout, as here, or a replay buffer (see `replay`)."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import ClassVar, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.core.arrays import ceil_div
from jaxtune.core.types import PyTree
from jaxtune.engine.lanes import Iterations, Lanes, take_turns
from jaxtune.engine.member import Buffers, Cursor, Member, Traced
from jaxtune.engine.phase import Phase
from jaxtune.engine.shapes import joined, measure
from jaxtune.engine.slots import Slots
from jaxtune.engine.workload import Workload
from jaxtune.learners.protocol import Hparams

Rewrite = Callable[[Callable[..., PyTree]], Callable[..., PyTree]]
"""Gives a function that computes the same, faster on some hardware."""

Write = Callable[[list[jax.Array], np.ndarray, np.ndarray, np.ndarray], None]
"""Saves leaves [slots × policies, ...], given each slot's member or -1, and a `Cursor`'s arrays."""

Fill = Callable[[list[np.ndarray], np.ndarray], None]
"""Fills empty leaves [slots, policies, ...] for the member in each slot, where that is not -1."""


class Collected(NamedTuple):
    """A group's policies after a rollout, each in one of the `lanes`."""

    lanes: Lanes
    nth_group: int | jax.Array
    agent: PyTree
    traced: Traced
    buffers: Buffers
    cursor: PyTree
    active: jax.Array


class Prepared(NamedTuple):
    """What those policies can now learn from, and what has changed on the way."""

    source: Buffers
    cursor: PyTree
    replay: PyTree
    iterations: Iterations


class Experience(ABC):
    """Takes rollouts to a learner's updates. The defaults are for keeping nothing between those.

    `replay` is always what it does keep on a device, or None.
    """

    traced: ClassVar[Mapping[str, jax.ShapeDtypeStruct]] = {}
    """What its learners find in `hp` besides their hyperparameters."""
    cheap_steps = 2_000_000
    """So many training steps usually take seconds."""
    steps_between_waits = 1
    """The steps that an accelerator takes, at least, before the host looks whether more are due."""
    shortest_scan = 1
    """With fewer pieces than this, an accelerator computes nothing ahead of them."""
    pins_members = False
    """Whether members must stay in their slots."""
    skips_updates = False
    """Whether its learners leave out some updates, such as those before `learning_starts`."""
    may_be_empty = False
    """Whether an update can find nothing to learn from."""

    def __init__(self, workload: Workload, total_steps: int) -> None:
        self.workload, self._total_steps = workload, total_steps

    @abstractmethod
    def shapes(self, agent: PyTree, rollout: PyTree) -> tuple[Buffers, PyTree, int]:
        """From one policy's shapes: its buffers, a member's `replay`, and the bytes to review."""

    @abstractmethod
    def prepare(self, group: Collected, replay: PyTree, block: Lanes, rewrite: Rewrite) -> Prepared:
        """Make rollouts ready to learn from. Any reviewing runs in blocks of the width given."""

    def source(self, buffers: Buffers, nth_policy: jax.Array, cursor: PyTree) -> Buffers:
        """What a policy of a device takes into the loop of an update."""
        return buffers

    def read(self, source: Buffers, replay: PyTree, hp: Hparams) -> Buffers:
        """One policy's `source`, as its learner takes it."""
        return source

    def with_rows(self, active: jax.Array, cursor: PyTree) -> jax.Array:
        """The `active` policies that have something to learn from."""
        return active

    def hp_at(self, member: Member, traced: Traced, t: int | jax.Array) -> Hparams:
        """At step `t` of a rollout."""
        return self.workload.hp(traced)

    def first_cursor(self) -> Cursor | None:
        return None

    def after_cloning(self, before: Member, clones: Member, slots: PyTree) -> Member:
        """`slots` are those of each member's donor, and of the member itself."""
        return clones

    def phases(self, shapes: PyTree, slots: int) -> list[Phase]:
        """Those that `start` needs. `shapes` are of one member's `replay`."""
        return []

    def start(
        self, phase: Callable[[str], jax.stages.Compiled], shared: PyTree, slots: Slots
    ) -> PyTree:
        """An empty `replay` for all slots."""
        return None

    def save(self, replay: PyTree, cursor: PyTree, members: np.ndarray, write: Write) -> None:
        return

    def load(
        self, shapes: PyTree, members: np.ndarray, sharding: jax.NamedSharding, fill: Fill
    ) -> PyTree:
        return None


class RolloutBuffers(Experience):
    """On policy: a rollout is reviewed, for values and advantages, learnt from, and forgotten."""

    def shapes(self, agent: PyTree, rollout: PyTree) -> tuple[Buffers, PyTree, int]:
        workload = self.workload

        def first_span(agent: PyTree, traced: Traced, rollout: PyTree) -> PyTree:
            span = jax.tree.map(lambda column: column[: workload.span], rollout)
            carry = jax.tree.map(jnp.asarray, self._begin_review(agent, traced))
            return self._review(agent, traced, span, carry)

        (reviewed, _), peak = measure(first_span, agent, workload.traced, rollout)
        chex.assert_tree_shape_prefix(reviewed, (workload.span, workload.width))
        return Buffers(rollout, joined(reviewed, workload.n_spans)), None, peak

    def _begin_review(self, agent: PyTree, traced: Traced) -> PyTree:
        return self.workload.learner.begin_review(agent, self.workload.hp(traced))

    def _review(self, agent: PyTree, traced: Traced, span: PyTree, carry: PyTree) -> PyTree:
        return self.workload.learner.review(agent, self.workload.hp(traced), span, carry)

    def prepare(self, group: Collected, replay: PyTree, block: Lanes, rewrite: Rewrite) -> Prepared:
        workload, review = self.workload, rewrite(block.map(self._review))

        def turn(reviewed: PyTree, inputs: PyTree, left: jax.Array) -> PyTree:
            agent, traced, rollout = inputs
            n_spans = ceil_div(workload.length_of_all or left.max(), workload.span)

            def look_back(nth: jax.Array, carry: PyTree) -> PyTree:
                reviewed, ahead = carry
                first = (n_spans - 1 - nth) * workload.span
                span = block.rows(rollout, first, workload.span)
                columns, ahead = review(agent, traced, span, ahead)
                return block.write(reviewed, columns, first), ahead

            ahead = block.map(self._begin_review)(agent, traced)
            reviewed, _ = jax.lax.fori_loop(0, n_spans, look_back, (reviewed, ahead))
            return reviewed, jnp.zeros_like(left), Iterations(spans=n_spans)

        left = jnp.where(group.active, workload.length(group.traced), 0).astype(jnp.int32)
        rollout, reviewed = group.buffers
        inputs = group.agent, group.traced, rollout
        reviewed, iterations = take_turns(group.lanes, block, turn, reviewed, inputs, left)
        return Prepared(Buffers(rollout, reviewed), None, None, iterations)
