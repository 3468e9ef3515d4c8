"""The training loops of one device.

Groups of members train one after another, through one set of buffers. Within a group, an
update has three phases, collecting, reviewing and learning, and each runs in blocks of its own
width. In the last two a lane holds a policy, of which a member with many agents may have many.
An off-policy learner's rollout is added to its replay buffer, in place of the review.

Loops are written around the vmap, never inside it: a vmapped loop with a bound for each member
would select over its whole carry, buffers included, at every turn.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxtune.core.arrays import ceil_div
from jaxtune.core.types import PyTree
from jaxtune.engine.fusing.graph import rewritten
from jaxtune.engine.fusing.rules import FOR_LEARNING
from jaxtune.engine.lanes import NO_ITERATIONS, Iterations, take_turns
from jaxtune.engine.layout import Plan
from jaxtune.engine.member import Buffers, Member, Traced, Workload, stacked
from jaxtune.engine.replay import Place, appended
from jaxtune.engine.rollout import Collector
from jaxtune.engine.update import Updater

# A replay learner's updates may come at every step, so an accelerator makes enough of them for
# this many steps before the host looks whether more are due.
_STEPS_PER_LOOP = 64


class Held(NamedTuple):
    """What a device's groups use in turn, or in place."""

    buffers: Buffers
    rings: PyTree  # the replay buffers of all its policies, [policies, ...], or None


_Groups = tuple[Member, Held, Iterations]
_Updates = tuple[int, Member, Held, Iterations]


def updates_per_loop(workload: Workload) -> int:
    """The updates between two looks at whether any member has more to do."""
    if not (workload.on_accelerator and workload.capacity):
        return 1
    return ceil_div(_STEPS_PER_LOOP, workload.largest_n_steps)


@dataclass(frozen=True)
class Trainer:
    workload: Workload
    plan: Plan
    total_steps: jax.Array
    env_params: PyTree

    def train(
        self, members: Member, traced: Traced, quota: jax.Array, rings: PyTree
    ) -> tuple[Member, PyTree, Iterations]:
        """Give each member `quota` updates, or fewer if it diverges."""
        group = self.plan.lanes(self.plan.group)
        traced, quota = group.split((traced, quota))

        def next_group(nth: jax.Array, carry: _Groups) -> _Groups:
            groups, held, iterations = carry
            members, hp, owed = jax.tree.map(lambda x: x[nth], (groups, traced, quota))

            def is_active(carry: _Updates) -> jax.Array:
                return (carry[0] < owed) & ~carry[1].dropped

            def next_update(carry: _Updates) -> _Updates:
                done, members, held, iterations = carry
                members, held, made = self._update(members, hp, held, is_active(carry), nth)
                return done + 1, members, held, iterations.plus(made)

            def next_updates(carry: _Updates) -> _Updates:
                if (count := updates_per_loop(self.workload)) == 1:
                    return next_update(carry)
                return jax.lax.fori_loop(0, count, lambda _, carry: next_update(carry), carry)

            _, members, held, iterations = jax.lax.while_loop(
                lambda carry: is_active(carry).any(), next_updates, (0, members, held, iterations)
            )
            groups = jax.tree.map(lambda x, new: x.at[nth].set(new), groups, members)
            return groups, held, iterations

        shapes = stacked(self.workload.buffer_shapes, *self.workload.policies.shape)
        start = group.split(members), Held(group.zeros(shapes), rings), NO_ITERATIONS
        groups, held, iterations = jax.lax.fori_loop(0, self.plan.groups, next_group, start)
        return group.join(groups), held.rings, iterations

    def _update(
        self, before: Member, traced: Traced, held: Held, active: jax.Array, nth_group: jax.Array
    ) -> tuple[Member, Held, Iterations]:
        group, block = self.plan.lanes(self.plan.group), self.plan.lanes(self.plan.act_width)
        left = jnp.where(active, self.workload.length(traced), 0).astype(jnp.int32)
        collect = Collector(self.workload, block, self.env_params).collect
        (members, rollout), collecting = take_turns(
            group, block, collect, (before, held.buffers.rollout), traced, left
        )
        if group.on_accelerator:
            members = before = group.keep(active, members, before)
        held = held._replace(buffers=held.buffers._replace(rollout=rollout))
        members, held, iterations = self.learn(members, traced, held, active, nth_group)
        if group.on_accelerator:
            # Each piece has left idle agents as they were, which saves a pass over all weights.
            before = before._replace(agent=members.agent)
        return group.keep(active, members, before), held, iterations.plus(collecting)

    def learn(
        self,
        members: Member,
        traced: Traced,
        held: Held,
        active: jax.Array,
        nth_group: int | jax.Array = 0,
    ) -> tuple[Member, Held, Iterations]:
        """Review or store a group's rollouts, and learn. Only `active` members come out right."""
        workload, plan, group = self.workload, self.plan, self.plan.lanes(self.plan.group)
        lanes = plan.lanes(plan.group * workload.policies.count)
        by_member, (buffers, rings) = group.shape + workload.policies.shape, held

        def reshaped(tree: PyTree, old: tuple[int, ...], new: tuple[int, ...]) -> PyTree:
            return jax.tree.map(lambda x: x.reshape(new + x.shape[len(old) :]), tree)

        begin = partial(workload.begin_update, total_steps=self.total_steps)
        members, update = group.map(begin)(members, traced)
        repeated = group.map(lambda *tree: workload.policies.map(lambda: tree)())(traced, active)
        agent, update, cursor, by_policy, (values, active) = reshaped(
            (members.agent, update, members.cursor, buffers, repeated), by_member, lanes.shape
        )

        if rings is None:
            left = jnp.where(active, workload.length(values), 0).astype(jnp.int32)
            inputs: PyTree = (agent, values, by_policy.rollout)
            block = plan.lanes(plan.review_width)
            reviewed, reviewing = take_turns(
                lanes, block, self._review, by_policy.reviewed, inputs, left
            )
            to_learn_from = by_policy._replace(reviewed=reviewed)
        else:
            own = nth_group * lanes.width + jnp.arange(lanes.width).reshape(lanes.shape)
            rows, kept = lanes.map(workload.to_replay)(values, by_policy.rollout)
            new = Place(own, cursor), rows, kept & active[..., None, None]
            rings, cursor = appended(rings, *reshaped(new, lanes.shape, (lanes.width,)))
            cursor = reshaped(cursor, (lanes.width,), lanes.shape)
            to_learn_from, reviewed, reviewing = (
                Buffers(Place(own, cursor), None),
                None,
                Iterations(),
            )

        pieces = workload.learner.n_pieces(workload.hp(values))
        if workload.may_lack_rows:
            active &= cursor.filled.any(axis=-1)
        left, block = jnp.where(active, pieces, 0).astype(jnp.int32), plan.lanes(plan.learn_width)
        turn = Updater(workload, block, block != lanes, rings).learn
        state = lanes.map(workload.for_learning)(agent), update
        (agent, update), learning = take_turns(
            lanes, block, turn, state, (values, to_learn_from), left
        )
        learnt = lanes.map(workload.after_learning)(agent), update

        (agent, update), reviewed, cursor = reshaped(
            (learnt, reviewed, cursor), lanes.shape, by_member
        )
        members = group.map(workload.end_update)(members, traced, agent, update)
        held = Held(buffers._replace(reviewed=reviewed), rings)
        return members._replace(cursor=cursor), held, reviewing.plus(learning)

    def _review(
        self, reviewed: PyTree, inputs: PyTree, left: jax.Array
    ) -> tuple[PyTree, jax.Array, Iterations]:
        workload, block = self.workload, self.plan.lanes(self.plan.review_width)
        agent, traced, rollout = inputs
        n_spans = ceil_div(workload.length_of_all or left.max(), workload.span)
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
