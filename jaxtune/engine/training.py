"""The training loops of one device.

Groups of members train one after another, through one set of scratch buffers. Within a group, an
update has two phases, collecting and learning, and each runs in blocks of its own width.

Loops are written around the vmap, never inside it: a vmapped loop with a bound for each member
would select over its whole carry, buffers included, at every turn.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from jaxtune.engine.lanes import NO_TRIPS, Lanes, Trips, take_turns
from jaxtune.engine.member import Member, Scratch, Traced, Workload
from jaxtune.engine.plan import Plan
from jaxtune.envs.protocol import PyTree
from jaxtune.learners.protocol import Update
from jaxtune.learners.static import ceil_div, is_static

# Changing a block's members copies their buffers, so it happens at most this often, in pieces.
_SHORTEST_TURN = 8


@dataclass(frozen=True)
class Trainer:
    work: Workload
    plan: Plan
    total_steps: jax.Array
    env_params: PyTree

    def train(self, members: Member, traced: Traced, quota: jax.Array) -> tuple[Member, Trips]:
        """Give each member `quota` updates, or fewer if it diverges."""
        group = Lanes(self.plan.group)
        traced, quota = group.split((traced, quota))

        def next_group(nth: jax.Array, carry: Any) -> Any:
            groups, scratch, trips = carry
            members, hp, owed = jax.tree.map(lambda x: x[nth], (groups, traced, quota))

            def is_active(carry: Any) -> jax.Array:
                return (carry[0] < owed) & ~carry[1].diverged

            def next_update(carry: Any) -> Any:
                done, members, scratch, trips = carry
                members, scratch, made = self._update(members, hp, scratch, is_active(carry))
                return done + 1, members, scratch, trips.plus(made)

            _, members, scratch, trips = jax.lax.while_loop(
                lambda carry: is_active(carry).any(), next_update, (0, members, scratch, trips)
            )
            groups = jax.tree.map(lambda x, new: x.at[nth].set(new), groups, members)
            return groups, scratch, trips

        start = (group.split(members), group.zeros(self.work.scratch_shapes), NO_TRIPS)
        groups, _, trips = jax.lax.fori_loop(0, self.plan.groups, next_group, start)
        return group.join(groups), trips

    def _update(
        self, before: Member, traced: Traced, scratch: Scratch, active: jax.Array
    ) -> tuple[Member, Scratch, Trips]:
        work, group = self.work, Lanes(self.plan.group)
        hp = work.hp(traced)

        left = jnp.where(active, hp["n_steps"], 0).astype(jnp.int32)
        (members, scratch), collecting = take_turns(
            group, Lanes(self.plan.act_width), self._collect, (before, scratch), traced, left
        )

        begin = group.map(
            lambda member, traced: work.begin_update(member, traced, self.total_steps)
        )
        members, update = begin(members, traced)
        left = jnp.where(active, work.learner.n_pieces(hp), 0).astype(jnp.int32)
        block, state = Lanes(self.plan.learn_width), (members.agent, update)
        (agent, update), learning = take_turns(
            group, block, self._learn, state, (traced, scratch), left
        )

        members = group.map(work.end_update)(members, traced, agent, update)
        return group.keep(active, members, before), scratch, collecting.plus(learning)

    def _collect(self, state: tuple[Member, Scratch], traced: Traced, left: jax.Array) -> Any:
        """One rollout for each member of a block, and its review."""
        work, block = self.work, Lanes(self.plan.act_width)
        members, (rollout, reviewed) = state
        n_steps = work.constants.get("n_steps") or left.max()

        def step(t: jax.Array, carry: tuple[Member, PyTree]) -> tuple[Member, PyTree]:
            members, rollout = carry
            take_step = block.map(partial(work.take_step, t=t, env_params=self.env_params))
            stepped, row = take_step(members, traced)
            if not is_static(n_steps):
                stepped = block.keep(t < left, stepped, members)
            return stepped, block.write(rollout, row, t)

        members, rollout = jax.lax.fori_loop(0, n_steps, step, (members, rollout))
        n_spans = ceil_div(n_steps, work.span)

        def look_back(nth: jax.Array, carry: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
            reviewed, ahead = carry
            first = (n_spans - 1 - nth) * work.span
            span = block.rows(rollout, first, work.span)
            columns, ahead = block.map(work.review)(members.agent, traced, span, ahead)
            return block.write(reviewed, columns, first), ahead

        ahead = block.map(work.begin_review)(members.agent, traced)
        reviewed, _ = jax.lax.fori_loop(0, n_spans, look_back, (reviewed, ahead))
        trips = Trips(steps=n_steps, spans=n_spans)
        return (members, Scratch(rollout, reviewed)), jnp.zeros_like(left), trips

    def _learn(self, state: tuple[PyTree, Update], inputs: PyTree, left: jax.Array) -> Any:
        """Some pieces of the update of each member of a block."""
        work, block = self.work, Lanes(self.plan.learn_width)
        traced, scratch = inputs
        n_pieces = work.learner.n_pieces(work.hp(traced))
        shared = is_static(n_pieces)

        def learn(nth: jax.Array, state: tuple[PyTree, Update]) -> tuple[PyTree, Update]:
            def one_piece(
                agent: PyTree, update: Update, traced: Traced, scratch: Scratch, done: Any
            ) -> Any:
                return work.learn(agent, traced, scratch, update, nth if shared else done + nth)

            return block.map(one_piece)(*state, traced, scratch, n_pieces - left)

        if shared and state[1].finished is None:
            state = jax.lax.fori_loop(0, n_pieces, learn, state)
            return state, jnp.zeros_like(left), Trips(pieces=n_pieces)

        if shared or block.width == self.plan.group:
            bound = left.max()
        else:
            # Stop when a lane falls idle, so that a waiting member can take it.
            bound = jnp.maximum(jnp.where(left > 0, left, left.max()).min(), _SHORTEST_TURN)

        def is_live(nth: jax.Array, update: Update) -> jax.Array:
            return nth < left if update.finished is None else (nth < left) & ~update.finished

        def next_piece(carry: Any) -> Any:
            nth, state = carry
            return nth + 1, block.keep(is_live(nth, state[1]), learn(nth, state), state)

        made, state = jax.lax.while_loop(
            lambda carry: (carry[0] < bound) & is_live(carry[0], carry[1][1]).any(),
            next_piece,
            (jnp.int32(0), state),
        )
        return state, jnp.where(is_live(made, state[1]), left - made, 0), Trips(pieces=made)
