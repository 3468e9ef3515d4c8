"""The update of one group of members, from their finished rollouts.

A lane holds a policy here, of which a member with many agents may have many.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxtune.core.types import PyTree
from jaxtune.engine.experience import Collected, Prepared
from jaxtune.engine.lanes import Iterations, Lanes, reshaped, take_turns
from jaxtune.engine.layout import Layout
from jaxtune.engine.member import Buffers, Member, Traced
from jaxtune.engine.steps import Steps
from jaxtune.engine.strategy import Learning, Strategy, UpdateLoop


class Held(NamedTuple):
    """What a device's groups use in turn, or in place."""

    buffers: Buffers
    replay: PyTree  # the replay buffers of all its policies, [policies, ...], or None


@dataclass(frozen=True)
class Updater:
    steps: Steps
    strategy: Strategy
    layout: Layout

    @property
    def group(self) -> Lanes:
        return self.strategy.lanes(self.layout.group)

    def update(
        self,
        members: Member,
        traced: Traced,
        held: Held,
        active: jax.Array,
        total_steps: jax.Array,
        nth_group: int | jax.Array = 0,
    ) -> tuple[Member, tuple[Held, Iterations]]:
        """Only the `active` members come out right."""
        steps, strategy, group = self.steps, self.strategy, self.group
        policies = steps.workload.policies
        lanes = strategy.lanes(group.width * policies.count)
        by_member = group.shape + policies.shape

        begin = partial(steps.begin_update, total_steps=total_steps)
        members, update = group.map(begin)(members, traced)
        repeated = group.map(lambda *tree: policies.map(lambda: tree)())(traced, active)
        agent, update, cursor, buffers, (values, active) = reshaped(
            (members.agent, update, members.cursor, held.buffers, repeated), by_member, lanes.shape
        )
        collected = Collected(lanes, nth_group, agent, values, buffers, cursor, active)
        block = strategy.lanes(self.layout.review_width)
        prepared = steps.experience.prepare(collected, held.replay, block, strategy.rewritten)
        learnt, learning = self._learn(collected, prepared, update)

        (agent, update), reviewed, cursor = reshaped(
            (learnt, prepared.source.reviewed, prepared.cursor), lanes.shape, by_member
        )
        members = group.map(steps.end_update)(members, traced, agent, update)
        held = Held(held.buffers._replace(reviewed=reviewed), prepared.replay)
        return members._replace(cursor=cursor), (held, prepared.iterations.plus(learning))

    def _learn(
        self, group: Collected, prepared: Prepared, update: PyTree
    ) -> tuple[Learning, Iterations]:
        workload, learner = self.steps.workload, self.steps.workload.learner
        lanes, block = group.lanes, self.strategy.lanes(self.layout.learn_width)

        def turn(state: Learning, inputs: PyTree, left: jax.Array) -> PyTree:
            loop = UpdateLoop(self.steps, block, block != lanes, inputs, prepared.replay, left)
            has_none = 0 in (loop.count, workload.loops.most_pieces)
            made, state = (0, state) if has_none else self.strategy.learn(loop, state)
            still_left = jnp.where(loop.is_live(made, state), left - made, 0)
            return state, still_left, Iterations(pieces=made)

        n_pieces = learner.n_pieces(workload.hp(group.traced))
        active = self.steps.experience.with_rows(group.active, prepared.cursor)
        left = jnp.where(active, n_pieces, 0).astype(jnp.int32)
        state = lanes.map(learner.for_learning)(group.agent), update
        inputs = group.traced, prepared.source
        (agent, update), iterations = take_turns(lanes, block, turn, state, inputs, left)
        return (lanes.map(learner.after_learning)(agent), update), iterations
