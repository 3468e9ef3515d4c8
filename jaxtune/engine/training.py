"""The training loops of one device.

Groups of members train one after another, through one set of scratch buffers. Within a group, an
update has three phases, collecting, reviewing and learning, and each runs in blocks of its own
width. In the last two a lane holds a policy, of which a member with many agents may have many.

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
from jaxtune.envs.checked import Episode, random_actions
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
                return (carry[0] < owed) & ~carry[1].dropped

            def next_update(carry: Any) -> Any:
                done, members, scratch, trips = carry
                members, scratch, made = self._update(members, hp, scratch, is_active(carry))
                return done + 1, members, scratch, trips.plus(made)

            _, members, scratch, trips = jax.lax.while_loop(
                lambda carry: is_active(carry).any(), next_update, (0, members, scratch, trips)
            )
            groups = jax.tree.map(lambda x, new: x.at[nth].set(new), groups, members)
            return groups, scratch, trips

        start = (group.split(members), group.zeros(self.work.member_scratch_shapes), NO_TRIPS)
        groups, _, trips = jax.lax.fori_loop(0, self.plan.groups, next_group, start)
        return group.join(groups), trips

    def step_environments(self, members: Member, steps: jax.Array) -> Episode:
        """Only the environments of one block, to time their share of training."""
        work, block = self.work, Lanes(self.plan.act_width)
        first = jnp.arange(block.width).reshape(block.shape)
        batch = (work.n_envs, *work.env.seats.shape) if work.env.teams else (work.n_envs,)

        def run(key: jax.Array, episodes: Episode) -> Episode:
            action = random_actions(work.env.spaces.chosen, key, *batch)

            def step(_: jax.Array, carry: Any) -> Any:
                keys = jax.random.split(carry[0], 1 + 2 * work.n_envs)
                alone = block.width == 1
                return keys[0], work.advance(keys[1:], carry[1], action, self.env_params, alone)[1]

            return jax.lax.fori_loop(0, steps, step, (key, episodes))[1]

        taken = jax.tree.map(lambda x: x[first], (members.key, members.episodes))
        return block.map(run)(*taken)

    def _update(
        self, before: Member, traced: Traced, scratch: Scratch, active: jax.Array
    ) -> tuple[Member, Scratch, Trips]:
        group, block = Lanes(self.plan.group), Lanes(self.plan.act_width)
        left = jnp.where(active, self.work.hp(traced)["n_steps"], 0).astype(jnp.int32)
        (members, rollout), collecting = take_turns(
            group, block, self._collect, (before, scratch.rollout), traced, left
        )
        members, scratch, trips = self.digest(
            members, traced, scratch._replace(rollout=rollout), active
        )
        return group.keep(active, members, before), scratch, trips.plus(collecting)

    def digest(
        self, members: Member, traced: Traced, scratch: Scratch, active: jax.Array
    ) -> tuple[Member, Scratch, Trips]:
        """Review a group's rollouts and learn from them. Only `active` members come out right."""
        work, plan, group = self.work, self.plan, Lanes(self.plan.group)
        lanes, by_member = self._policy_lanes, group.shape + work.policies.shape

        def reshaped(tree: PyTree, old: tuple[int, ...], new: tuple[int, ...]) -> PyTree:
            return jax.tree.map(lambda x: x.reshape(new + x.shape[len(old) :]), tree)

        begin = partial(work.begin_update, total_steps=self.total_steps)
        members, update = group.map(begin)(members, traced)
        repeated = group.map(lambda *tree: work.policies.map(lambda: tree)())(traced, active)
        agent, update, buffers, (values, active) = reshaped(
            (members.agent, update, scratch, repeated), by_member, lanes.shape
        )
        hp = work.hp(values)

        left = jnp.where(active, hp["n_steps"], 0).astype(jnp.int32)
        inputs: PyTree = (agent, values, buffers.rollout)
        reviewed, reviewing = take_turns(
            lanes, Lanes(plan.review_width), self._review, buffers.reviewed, inputs, left
        )
        left = jnp.where(active, work.learner.n_pieces(hp), 0).astype(jnp.int32)
        inputs = (values, buffers._replace(reviewed=reviewed))
        learnt, learning = take_turns(
            lanes, Lanes(plan.learn_width), self._learn, (agent, update), inputs, left
        )

        (agent, update), reviewed = reshaped((learnt, reviewed), lanes.shape, by_member)
        members = group.map(work.end_update)(members, traced, agent, update)
        return members, scratch._replace(reviewed=reviewed), reviewing.plus(learning)

    @property
    def _policy_lanes(self) -> Lanes:
        return Lanes(self.plan.group * self.work.policies.count)

    def _collect(self, state: tuple[Member, PyTree], traced: Traced, left: jax.Array) -> Any:
        """One rollout for each member of a block."""
        work, block = self.work, Lanes(self.plan.act_width)
        n_steps = work.constants.get("n_steps") or left.max()

        def step(t: jax.Array, carry: tuple[Member, PyTree]) -> tuple[Member, PyTree]:
            members, rollout = carry
            take = partial(work.take_step, t=t, env_params=self.env_params, alone=block.width == 1)
            stepped, row = block.map(take)(members, traced)
            if not is_static(n_steps):
                stepped = block.keep(t < left, stepped, members)
            return stepped, block.write(rollout, row, t, len(work.policies.shape))

        state = jax.lax.fori_loop(0, n_steps, step, state)
        return state, jnp.zeros_like(left), Trips(steps=n_steps)

    def _review(self, reviewed: PyTree, inputs: PyTree, left: jax.Array) -> Any:
        work, block = self.work, Lanes(self.plan.review_width)
        agent, traced, rollout = inputs
        n_spans = ceil_div(work.constants.get("n_steps") or left.max(), work.span)

        def look_back(nth: jax.Array, carry: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
            reviewed, ahead = carry
            first = (n_spans - 1 - nth) * work.span
            span = block.rows(rollout, first, work.span)
            columns, ahead = block.map(work.review)(agent, traced, span, ahead)
            return block.write(reviewed, columns, first), ahead

        ahead = block.map(work.begin_review)(agent, traced)
        reviewed, _ = jax.lax.fori_loop(0, n_spans, look_back, (reviewed, ahead))
        return reviewed, jnp.zeros_like(left), Trips(spans=n_spans)

    def _learn(self, state: tuple[PyTree, Update], inputs: PyTree, left: jax.Array) -> Any:
        """Some pieces of the update of each policy of a block."""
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

        if shared or block == self._policy_lanes:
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
