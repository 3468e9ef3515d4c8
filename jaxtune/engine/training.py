"""The training loops of one device.

Groups of members train one after another, through one set of buffers. Within a group, an
update has three phases, collecting, reviewing and learning, and each runs in blocks of its own
width. In the last two a lane holds a policy, of which a member with many agents may have many.

Loops are written around the vmap, never inside it: a vmapped loop with a bound for each member
would select over its whole carry, buffers included, at every turn.
"""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp

from jaxtune.core.arrays import ceil_div
from jaxtune.core.types import PyTree
from jaxtune.engine.fusing.graph import rewritten
from jaxtune.engine.fusing.rules import FOR_LEARNING
from jaxtune.engine.lanes import NO_ITERATIONS, Iterations, take_turns
from jaxtune.engine.layout import Plan
from jaxtune.engine.member import Buffers, Member, Traced, Workload, stacked
from jaxtune.engine.rollout import Collector
from jaxtune.engine.update import Updater

_Groups = tuple[Member, Buffers, Iterations]
_Updates = tuple[int, Member, Buffers, Iterations]


@dataclass(frozen=True)
class Trainer:
    workload: Workload
    plan: Plan
    total_steps: jax.Array
    env_params: PyTree

    def train(self, members: Member, traced: Traced, quota: jax.Array) -> tuple[Member, Iterations]:
        """Give each member `quota` updates, or fewer if it diverges."""
        group = self.plan.lanes(self.plan.group)
        traced, quota = group.split((traced, quota))

        def next_group(nth: jax.Array, carry: _Groups) -> _Groups:
            groups, buffers, iterations = carry
            members, hp, owed = jax.tree.map(lambda x: x[nth], (groups, traced, quota))

            def is_active(carry: _Updates) -> jax.Array:
                return (carry[0] < owed) & ~carry[1].dropped

            def next_update(carry: _Updates) -> _Updates:
                done, members, buffers, iterations = carry
                members, buffers, made = self._update(members, hp, buffers, is_active(carry))
                return done + 1, members, buffers, iterations.plus(made)

            _, members, buffers, iterations = jax.lax.while_loop(
                lambda carry: is_active(carry).any(), next_update, (0, members, buffers, iterations)
            )
            groups = jax.tree.map(lambda x, new: x.at[nth].set(new), groups, members)
            return groups, buffers, iterations

        shapes = stacked(self.workload.buffer_shapes, *self.workload.policies.shape)
        start = group.split(members), group.zeros(shapes), NO_ITERATIONS
        groups, _, iterations = jax.lax.fori_loop(0, self.plan.groups, next_group, start)
        return group.join(groups), iterations

    def _update(
        self, before: Member, traced: Traced, buffers: Buffers, active: jax.Array
    ) -> tuple[Member, Buffers, Iterations]:
        group, block = self.plan.lanes(self.plan.group), self.plan.lanes(self.plan.act_width)
        left = jnp.where(active, self.workload.hp(traced)["n_steps"], 0).astype(jnp.int32)
        collect = Collector(self.workload, block, self.env_params).collect
        (members, rollout), collecting = take_turns(
            group, block, collect, (before, buffers.rollout), traced, left
        )
        if group.on_accelerator:
            members = before = group.keep(active, members, before)
        buffers = buffers._replace(rollout=rollout)
        members, buffers, iterations = self.learn(members, traced, buffers, active)
        if group.on_accelerator:
            # Each piece has left idle agents as they were, which saves a pass over all weights.
            before = before._replace(agent=members.agent)
        return group.keep(active, members, before), buffers, iterations.plus(collecting)

    def learn(
        self, members: Member, traced: Traced, buffers: Buffers, active: jax.Array
    ) -> tuple[Member, Buffers, Iterations]:
        """Review a group's rollouts and learn from them. Only `active` members come out right."""
        workload, plan, group = self.workload, self.plan, self.plan.lanes(self.plan.group)
        lanes = plan.lanes(plan.group * workload.policies.count)
        by_member = group.shape + workload.policies.shape

        def reshaped(tree: PyTree, old: tuple[int, ...], new: tuple[int, ...]) -> PyTree:
            return jax.tree.map(lambda x: x.reshape(new + x.shape[len(old) :]), tree)

        begin = partial(workload.begin_update, total_steps=self.total_steps)
        members, update = group.map(begin)(members, traced)
        repeated = group.map(lambda *tree: workload.policies.map(lambda: tree)())(traced, active)
        agent, update, by_policy, (values, active) = reshaped(
            (members.agent, update, buffers, repeated), by_member, lanes.shape
        )
        hp = workload.hp(values)

        left = jnp.where(active, hp["n_steps"], 0).astype(jnp.int32)
        inputs: PyTree = (agent, values, by_policy.rollout)
        reviewed, reviewing = take_turns(
            lanes, plan.lanes(plan.review_width), self._review, by_policy.reviewed, inputs, left
        )
        left = jnp.where(active, workload.learner.n_pieces(hp), 0).astype(jnp.int32)
        inputs = (values, by_policy._replace(reviewed=reviewed))
        block = plan.lanes(plan.learn_width)
        turn = Updater(workload, block, is_shared=block != lanes).learn
        state = lanes.map(workload.for_learning)(agent), update
        (agent, update), learning = take_turns(lanes, block, turn, state, inputs, left)
        learnt = lanes.map(workload.after_learning)(agent), update

        (agent, update), reviewed = reshaped((learnt, reviewed), lanes.shape, by_member)
        members = group.map(workload.end_update)(members, traced, agent, update)
        return members, buffers._replace(reviewed=reviewed), reviewing.plus(learning)

    def _review(
        self, reviewed: PyTree, inputs: PyTree, left: jax.Array
    ) -> tuple[PyTree, jax.Array, Iterations]:
        workload, block = self.workload, self.plan.lanes(self.plan.review_width)
        agent, traced, rollout = inputs
        n_spans = ceil_div(workload.constants.get("n_steps") or left.max(), workload.span)
        review = block.map(workload.review)
        if block.on_accelerator:
            review = rewritten(review, FOR_LEARNING)

        def look_back(nth: jax.Array, carry: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
            reviewed, ahead = carry
            first = (n_spans - 1 - nth) * workload.span
            span = block.rows(rollout, first, workload.span)
            columns, ahead = review(agent, traced, span, ahead)
            return block.write(reviewed, columns, first), ahead

        ahead = block.map(workload.begin_review)(agent, traced)
        reviewed, _ = jax.lax.fori_loop(0, n_spans, look_back, (reviewed, ahead))
        return reviewed, jnp.zeros_like(left), Iterations(spans=n_spans)
