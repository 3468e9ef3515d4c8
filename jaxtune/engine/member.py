"""One member: its state, and the steps that join its learner to its environments."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.core.arrays import ceil_div, is_static, select
from jaxtune.core.hyperparameters import by_name, rollout_length
from jaxtune.core.types import Array, PyTree
from jaxtune.engine import counter, replay
from jaxtune.engine.fusing.scan import LEAST_BYTES_AHEAD
from jaxtune.engine.host_episodes import rows_shape, started
from jaxtune.engine.policies import Policies
from jaxtune.envs.checked import CheckedEnv, Episode, Outcome
from jaxtune.envs.host.factory import HostEnv
from jaxtune.envs.masks import has_legal_action
from jaxtune.envs.match import Match
from jaxtune.learners.protocol import Hparams, Learner, Transition, Update, masked_by

PlayedEnv = CheckedEnv | Match | HostEnv
"""An environment as its learners see it."""

Traced = Mapping[str, PyTree]
"""The hyperparameters that are arguments of the program, not constants in it."""

_FEW_COPIES, _MANY_COPIES, _SMALL_COPY = 4, 16, 200_000  # the last in bytes
_TILES_PER_SHARED_SPAN = 2
# Where rollouts differ, an accelerator's host waits once a span, to learn whether another follows.
_SHORTEST_SPAN_ON_ACCELERATOR = 16


class Tally(NamedTuple):
    """Training episodes that have ended since the last evaluation."""

    reward_sum: Array
    episodes: Array


class Member(NamedTuple):
    """All that changes as one member trains. Checkpoints hold it by its fields' names."""

    agent: PyTree
    memory: PyTree
    episodes: Episode  # [n_envs]
    key: jax.Array
    eval_key: jax.Array  # apart, so that evaluating never moves the training stream
    steps: jax.Array  # see counter.py
    dropped: jax.Array  # diverged, or its environments failed
    tally: Tally
    losses: jax.Array  # of the last update
    cursor: replay.Cursor | None = None  # of its replay buffer, which lies apart


class Buffers(NamedTuple):
    """One policy's buffers [rows, width, ...], which matter only during an update."""

    rollout: PyTree
    reviewed: PyTree


class Pending(NamedTuple):
    """What a learner keeps between choosing actions and seeing what they led to."""

    memory: PyTree
    note: PyTree


@dataclass(frozen=True, eq=False)
class Scoring:
    """How members are evaluated. `info_key` is read from the info of an episode's last step."""

    env: PlayedEnv
    episodes: int
    deterministic: bool
    max_steps: int
    info_key: str | None = None

    @property
    def has_winner(self) -> bool:
        return self.env.has_winner

    @property
    def episodes_at_once(self) -> int:
        """On the host, each is one more copy of the environment for every member."""
        assert isinstance(self.env, HostEnv)
        if self.env.process_bytes is not None:
            return 1
        size = self.env.copy_bytes + bytes_of(rows_shape(self.env, 1))
        return min(self.episodes, _MANY_COPIES if size < _SMALL_COPY else _FEW_COPIES)


def start_episodes(env: PlayedEnv, keys: jax.Array, params: PyTree) -> Episode:
    assert not isinstance(env, HostEnv)
    return jax.vmap(env.start, (0, None))(keys, params)


def step_episodes(
    env: PlayedEnv, keys: jax.Array, episodes: Episode, actions: jax.Array, params: PyTree
) -> Outcome:
    assert not isinstance(env, HostEnv)
    return jax.vmap(env.step, (0, 0, 0, None))(keys, episodes, actions, params)


def is_stuck(env: PlayedEnv, episodes: Episode) -> jax.Array:
    """bool [episodes]: those with a mask that allows no action."""
    assert episodes.mask is not None
    can_act = has_legal_action(env.spaces, episodes.mask)
    return ~can_act.reshape(len(can_act), -1).all(axis=1)


@dataclass(frozen=True, eq=False)
class Workload:
    """All that one compiled program fixes about its members.

    Attributes:
        constants: the hyperparameters that all members share, as Python values.
        traced: a scalar's type for each of the others.
        tile: the most samples that one piece of an update takes.
        on_accelerator: whether it is for the vmap plan, on whatever device.
        pieces_per_loop: where members' updates differ, how many pieces run before the host looks
            who has more to do.
        share_learning: of all members, those that can be learning at one time.
        capacity: the rows of a replay buffer for each environment, or 0 if there is none.
        few_pieces: the most pieces of any member's update, if they differ but one loop runs all.
    """

    env: PlayedEnv
    learner: Learner
    n_envs: int
    largest_n_steps: int
    constants: Hparams
    traced: Mapping[str, jax.ShapeDtypeStruct]
    tile: int
    on_accelerator: bool
    pieces_per_loop: int
    share_learning: float
    scoring: Scoring
    capacity: int = 0
    few_pieces: int | None = None

    @cached_property
    def length_name(self) -> str:
        """Of the hyperparameter for a rollout's length."""
        return rollout_length(by_name(self.learner.hyperparameters))

    @property
    def length_of_all(self) -> int | None:
        """A rollout's length, if all members have the same."""
        return self.constants.get(self.length_name)

    def length(self, traced: Traced) -> PyTree:
        return self.hp(traced)[self.length_name]

    @cached_property
    def policies(self) -> Policies:
        return Policies.of(self.env.agent_axis)

    @property
    def width(self) -> int:
        """Samples that one step gives each policy."""
        return self.n_envs * self.policies.seats

    @property
    def may_lack_rows(self) -> bool:
        """Whether a replay buffer can be empty at an update, as its agents have yet to act."""
        return bool(self.capacity and self.policies.shape)

    @cached_property
    def used_actions(self) -> np.ndarray | None:
        """bool [policies, width, n]: the entries of a padded continuous action that are used."""
        if not self.learner.pads_actions or self.env.used_actions is None:
            return None
        return np.tile(self.env.used_actions, (1, self.n_envs, 1))

    @property
    def n_spans(self) -> int:
        # Rollouts of one length need no padding, so their spans can be longer, and fewer.
        samples = self.tile * (_TILES_PER_SHARED_SPAN if self.length_of_all else 1)
        shortest = _SHORTEST_SPAN_ON_ACCELERATOR if self.on_accelerator else 1
        return ceil_div(self.largest_n_steps, max(samples // self.width, shortest))

    @property
    def span(self) -> int:
        """Rows that one call of `review` takes."""
        return ceil_div(self.largest_n_steps, self.n_spans)

    @property
    def pieces_of_all(self) -> int | None:
        """The pieces of an update, if all members have as many."""
        probe = {name: np.ones(1, shape.dtype) for name, shape in self.traced.items()}
        pieces = self.learner.n_pieces(self.hp(probe))
        return pieces if is_static(pieces) else None

    @property
    def bytes_ahead(self) -> int:
        """The bytes for each policy that an accelerator may fill with work done ahead of a loop."""
        if not self.on_accelerator:
            return 0
        return max(bytes_of(self.buffer_shapes) // 2, LEAST_BYTES_AHEAD)

    def hp(self, traced: Traced) -> Hparams:
        return {**self.constants, **traced}

    def hp_at(self, member: Member, traced: Traced, t: int | jax.Array) -> Hparams:
        """At step `t` of a rollout. A learner that uses replay is also told how far it has got."""
        if not self.capacity:
            return self.hp(traced)
        return {**self.hp(traced), "step": counter.to_float(member.steps) + t * self.n_envs}

    def own_params(self, env_params: PyTree, traced: Traced) -> PyTree:
        """The params of one member's environments, with its values of ``hparams.env``."""
        assert not isinstance(self.env, HostEnv)
        return self.env.params_for(env_params, self.hp(traced))

    def init(
        self, identity: jax.Array, traced: Traced, env_params: PyTree, obs: jax.Array | None = None
    ) -> Member:
        """A new member. Its random stream follows from uint32 (seed, trial, member seed) alone.

        `obs` are the workers' first rows, if the environments are on the host.
        """
        chex.assert_shape(identity, (3,))
        trials_key = jax.random.wrap_key_data(identity[:2], impl="threefry2x32")
        key = jax.random.fold_in(trials_key, identity[2])
        keys, policies = jax.random.split(key, 3 + self.n_envs), self.policies
        if obs is None:
            episodes = start_episodes(self.env, keys[3:], self.own_params(env_params, traced))
        else:
            episodes = started(self.env, obs)

        def new_agent(key: jax.Array, obs: jax.Array, alive: jax.Array | None) -> PyTree:
            seen = (obs,) if alive is None else (obs, alive)
            return self.learner.init(key, self.hp(traced), *seen)

        seen = map(policies.deal, (episodes.obs, episodes.alive))
        # On a CPU, the batched QR of vmapped orthogonal initialisers can deadlock.
        new_agents = (policies.map if self.on_accelerator else policies.in_turn)(new_agent)
        no_rows = (jnp.zeros((*policies.shape, self.width), jnp.int32) for _ in range(2))
        return Member(
            agent=new_agents(policies.keys(keys[2]), *seen),
            memory=self.initial_memory(),
            episodes=episodes,
            key=keys[0],
            eval_key=keys[1],
            steps=counter.zero(),
            dropped=jnp.bool_(False),
            tally=Tally(jnp.float32(0), jnp.int32(0)),
            losses=jnp.zeros(len(self.learner.loss_names), jnp.float32),
            cursor=replay.Cursor(*no_rows) if self.capacity else None,
        )

    def initial_memory(self) -> PyTree:
        return self.policies.map(lambda: self.learner.initial_memory(self.width))()

    def take_step(
        self, member: Member, traced: Traced, t: jax.Array, env_params: PyTree, alone: bool = False
    ) -> tuple[Member, PyTree]:
        """Step `t` of a rollout, and the row that records it. A member `alone` is not vmapped."""
        keys = self.step_keys(member.key)
        action, pending = self.choose(member, traced, t, keys[1])
        params = self.own_params(env_params, traced)
        outcome, episodes = self.advance(keys[2:], member.episodes, action, params, alone)
        return self.record(member._replace(key=keys[0]), traced, t, pending, outcome, episodes)

    def step_keys(self, key: jax.Array) -> jax.Array:
        """The member's next key, one to act with, and two for each environment."""
        return jax.random.split(key, 2 + 2 * self.n_envs)

    def choose(
        self, member: Member, traced: Traced, t: int | jax.Array, key: jax.Array
    ) -> tuple[jax.Array, Pending]:
        hp = self.hp_at(member, traced, t)

        def act(agent: PyTree, memory: PyTree, key: jax.Array, obs: PyTree, mask: PyTree) -> PyTree:
            return self.learner.act(agent, hp, memory, obs, key, **masked_by(mask))

        policies = self.policies
        seen = map(policies.deal, (member.episodes.obs, member.episodes.mask))
        action, *pending = policies.map(act)(member.agent, member.memory, policies.keys(key), *seen)
        return policies.collect(action), Pending(*pending)

    def advance(
        self, keys: jax.Array, episodes: Episode, action: jax.Array, params: PyTree, alone: bool
    ) -> tuple[Outcome, Episode]:
        """Step the environments with `keys` [2 × n_envs], and restart the episodes that end."""
        step_keys, reset_keys = keys.reshape(2, self.n_envs)
        outcome = step_episodes(self.env, step_keys, episodes, action, params)
        done = outcome.terminated | outcome.truncated

        def restarted() -> Episode:
            return select(done, start_episodes(self.env, reset_keys, params), outcome.episode)

        # Under vmap a branch would save nothing, and would copy `params` for every member.
        after = (
            jax.lax.cond(done.any(), restarted, lambda: outcome.episode) if alone else restarted()
        )
        if episodes.mask is not None:  # an empty mask stays, for `end_update` to find
            stuck = is_stuck(self.env, episodes)
            after = after._replace(mask=select(stuck, episodes.mask, after.mask))
        return outcome, after

    def record(
        self,
        member: Member,
        traced: Traced,
        t: jax.Array,
        pending: Pending,
        outcome: Outcome,
        episodes: Episode,
    ) -> tuple[Member, PyTree]:
        """Show the learner an `outcome`, after which `episodes` go on."""
        hp, policies, stepped = self.hp_at(member, traced, t), self.policies, outcome.episode
        terminated = policies.spread(outcome.terminated)
        if stepped.alive is not None:
            terminated |= ~policies.deal(stepped.alive)
        truncated = policies.spread(outcome.truncated)
        if outcome.left is not None:
            truncated |= policies.deal(outcome.left)
        seen = (stepped.obs, episodes.obs, member.episodes.alive, episodes.alive, stepped.mask)
        transition = Transition(
            policies.deal(outcome.reward),
            terminated,
            truncated,
            jnp.broadcast_to(t == self.length(traced) - 1, policies.shape),
            *map(policies.deal, seen),
        )
        if self.used_actions is not None:
            transition = transition._replace(final_mask=jnp.asarray(self.used_actions))

        def observe(agent: PyTree, pending: Pending, transition: Transition) -> PyTree:
            return self.learner.observe(agent, hp, pending.memory, pending.note, transition)

        agent, memory, row = policies.map(observe)(member.agent, pending, transition)
        chex.assert_tree_shape_prefix(row, (*policies.shape, self.width))
        done = outcome.terminated | outcome.truncated
        tally = Tally(
            member.tally.reward_sum + jnp.where(done, stepped.reward_sum, 0).sum(),
            member.tally.episodes + done.sum(dtype=jnp.int32),
        )
        return member._replace(agent=agent, memory=memory, episodes=episodes, tally=tally), row

    # The next six are for one policy.

    def for_learning(self, agent: PyTree) -> PyTree:
        return self.learner.for_learning(agent)

    def after_learning(self, agent: PyTree) -> PyTree:
        return self.learner.after_learning(agent)

    def begin_review(self, agent: PyTree, traced: Traced) -> PyTree:
        return self.learner.begin_review(agent, self.hp(traced))

    def review(self, agent: PyTree, traced: Traced, span: PyTree, carry: PyTree) -> PyTree:
        return self.learner.review(agent, self.hp(traced), span, carry)

    def to_replay(self, traced: Traced, rollout: PyTree) -> tuple[PyTree, jax.Array]:
        """The rows [N, width, ...] that a rollout adds to the replay buffer, and which to keep."""
        each = jax.vmap(self.learner.to_replay)(rollout)
        rows, kept = jax.tree.map(lambda *x: jax.lax.collapse(jnp.stack(x, 1), 0, 2), *each)
        return rows, kept & (jnp.arange(len(kept))[:, None] // len(each) < self.length(traced))

    def learn(
        self,
        agent: PyTree,
        traced: Traced,
        buffers: Buffers,
        update: Update,
        piece: jax.Array,
        rings: PyTree = None,
    ) -> tuple[PyTree, Update]:
        """With the device's replay `rings`, `buffers` holds the policy's place among them."""
        hp, (rollout, reviewed) = self.hp(traced), buffers
        if rings is not None:
            rollout = replay.view(rings, rollout, hp["buffer_size"])
        return self.learner.learn(agent, hp, rollout, reviewed, update, piece)

    def begin_update(
        self, member: Member, traced: Traced, total_steps: jax.Array
    ) -> tuple[Member, Update]:
        key, update_key = jax.random.split(member.key)
        budget_left = jnp.maximum(1 - counter.to_float(member.steps) / total_steps, 0)

        def begin(agent: PyTree, key: jax.Array) -> Update:
            hp = self.hp_at(member, traced, self.length(traced))
            # A user's learner may start a count at a plain 0.
            return jax.tree.map(jnp.asarray, self.learner.begin_update(agent, hp, key, budget_left))

        update = self.policies.map(begin)(member.agent, self.policies.keys(update_key))
        return member._replace(key=key), update

    def end_update(self, member: Member, traced: Traced, agent: PyTree, update: Update) -> Member:
        dropped = ~jnp.isfinite(update.losses).all()
        if member.episodes.mask is not None:
            dropped |= is_stuck(self.env, member.episodes).any()
        return member._replace(
            agent=agent,
            steps=counter.add(member.steps, self.length(traced) * self.n_envs),
            dropped=dropped,
            losses=self.policies.mean_losses(update.losses),
        )

    def example_step(self, member: Member, traced: Traced, env_params: PyTree) -> PyTree:
        """A step with the right shapes, wherever the environments are."""
        if not self.env.on_host:
            return self.take_step(member, traced, jnp.int32(0), env_params)
        episodes, never = member.episodes, jnp.zeros(self.n_envs, bool)
        _, pending = self.choose(member, traced, 0, member.key)
        outcome = Outcome(episodes, jnp.zeros((self.n_envs, *self.env.agent_axis)), never, never)
        return self.record(member, traced, jnp.int32(0), pending, outcome, episodes)

    @property
    def first_obs_shape(self) -> jax.ShapeDtypeStruct | None:
        return rows_shape(self.env, self.n_envs) if self.env.on_host else None

    @cached_property
    def member_shapes(self) -> Member:
        identity = jax.ShapeDtypeStruct((3,), jnp.uint32)
        arguments = (identity, self.traced, self.env.params, self.first_obs_shape)
        return jax.eval_shape(self.init, *arguments)

    @cached_property
    def buffer_shapes(self) -> Buffers:
        """Of one policy."""

        def one_span(member: Member, traced: Traced, env_params: PyTree) -> Buffers:
            _, row = self.example_step(member, traced, env_params)
            agent, row = self.one_policy((member.agent, row))
            span = jax.tree.map(lambda x: jnp.broadcast_to(x, (self.span, *x.shape)), row)
            if self.capacity:
                return Buffers(span, None)
            reviewed, _ = self.review(agent, traced, span, self.begin_review(agent, traced))
            return Buffers(span, reviewed)

        span = jax.eval_shape(one_span, self.member_shapes, self.traced, self.env.params)
        chex.assert_tree_shape_prefix(span, (self.span, self.width))
        rows = self.n_spans * self.span
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct((rows, *x.shape[1:]), x.dtype), span)

    @property
    def rows_per_step(self) -> int:
        """The most that one step of one environment adds to a replay buffer."""
        _, kept = jax.eval_shape(self.to_replay, self.traced, self.buffer_shapes.rollout)
        return len(kept) // (self.n_spans * self.span)

    @cached_property
    def ring_shapes(self) -> PyTree:
        """Of one member's replay buffers, [policies, width, capacity, ...], or None."""
        if not self.capacity:
            return None
        rows, _ = jax.eval_shape(self.to_replay, self.traced, self.buffer_shapes.rollout)
        axes = self.policies.count, self.width, self.capacity
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct((*axes, *x.shape[2:]), x.dtype), rows)

    def one_policy(self, tree: PyTree) -> PyTree:
        return jax.tree.map(lambda x: x[0], tree) if self.policies.shape else tree


def stacked(shapes: PyTree, *axes: int, sharding: jax.sharding.Sharding | None = None) -> PyTree:
    def leaf(x: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((*axes, *x.shape), x.dtype, sharding=sharding)

    return jax.tree.map(leaf, shapes)


def bytes_of(shapes: PyTree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))
