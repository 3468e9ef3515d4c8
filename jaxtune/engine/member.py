"""One member: its state, and the steps that join its learner to its environments."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from jaxtune.engine import counter
from jaxtune.envs.checked import CheckedEnv, Episode
from jaxtune.envs.protocol import PyTree
from jaxtune.learners.protocol import Hparams, Learner, Transition, Update
from jaxtune.learners.static import ceil_div, select

Traced = Mapping[str, Any]
"""The hyperparameters that are arguments of the program, not constants in it."""


_TILES_PER_SHARED_SPAN = 2


class Tally(NamedTuple):
    """Training episodes that have ended since the last evaluation."""

    reward_sum: Any
    episodes: Any


class Member(NamedTuple):
    agent: PyTree
    memory: PyTree
    episodes: Episode  # [n_envs]
    key: jax.Array
    eval_key: jax.Array  # apart, so that evaluating never moves the training stream
    steps: jax.Array  # see counter.py
    diverged: jax.Array
    tally: Tally
    losses: jax.Array  # of the last update


class Scratch(NamedTuple):
    """Buffers [rows, n_envs, ...] that matter only during an update."""

    rollout: PyTree
    reviewed: PyTree


@dataclass(frozen=True)
class Scoring:
    episodes: int
    deterministic: bool
    max_steps: int


@dataclass(frozen=True, eq=False)
class Workload:
    """All that one compiled program fixes about its members.

    Attributes:
        constants: the hyperparameters that all members share, as Python values.
        traced: a scalar's type for each of the others.
        tile: the most samples that one piece of an update takes.
    """

    env: CheckedEnv
    learner: Learner
    n_envs: int
    largest_n_steps: int
    constants: Mapping[str, Any]
    traced: Mapping[str, jax.ShapeDtypeStruct]
    tile: int
    scoring: Scoring

    @property
    def n_spans(self) -> int:
        # Rollouts of one length need no padding, so their spans can be longer, and fewer.
        samples = self.tile * (_TILES_PER_SHARED_SPAN if "n_steps" in self.constants else 1)
        return ceil_div(self.largest_n_steps, max(samples // self.n_envs, 1))

    @property
    def span(self) -> int:
        """Rows that one call of `review` takes."""
        return ceil_div(self.largest_n_steps, self.n_spans)

    def hp(self, traced: Traced) -> Hparams:
        return {**self.constants, **traced}

    def start_episodes(self, keys: jax.Array, env_params: PyTree) -> Episode:
        return jax.vmap(self.env.start, (0, None))(keys, env_params)

    def step_episodes(
        self, keys: jax.Array, episodes: Episode, actions: jax.Array, env_params: PyTree
    ) -> tuple[Episode, jax.Array, jax.Array, jax.Array]:
        return jax.vmap(self.env.step, (0, 0, 0, None))(keys, episodes, actions, env_params)

    def init(self, identity: jax.Array, traced: Traced, env_params: PyTree) -> Member:
        """A new member. Its random stream follows from uint32 (seed, trial, member seed) alone."""
        chex.assert_shape(identity, (3,))
        key = jax.random.fold_in(
            jax.random.wrap_key_data(identity[:2], impl="threefry2x32"), identity[2]
        )
        keys = jax.random.split(key, 3 + self.n_envs)
        hp = self.hp(traced)
        episodes = self.start_episodes(keys[3:], env_params)
        agent = self.learner.init(keys[2], hp, episodes.obs)
        return Member(
            agent=agent,
            memory=self.learner.initial_memory(self.n_envs),
            episodes=episodes,
            key=keys[0],
            eval_key=keys[1],
            steps=counter.zero(),
            diverged=jnp.bool_(False),
            tally=Tally(jnp.float32(0), jnp.int32(0)),
            losses=jnp.zeros(len(self.learner.loss_names), jnp.float32),
        )

    def take_step(
        self, member: Member, traced: Traced, t: jax.Array, env_params: PyTree
    ) -> tuple[Member, PyTree]:
        """Step `t` of a rollout, and the row that records it."""
        hp = self.hp(traced)
        keys = jax.random.split(member.key, 2 + 2 * self.n_envs)
        step_keys, reset_keys = keys[2:].reshape(2, self.n_envs)
        action, memory, note = self.learner.act(
            member.agent, hp, member.memory, member.episodes.obs, keys[1]
        )
        stepped, reward, terminated, truncated = self.step_episodes(
            step_keys, member.episodes, action, env_params
        )
        done = terminated | truncated
        # Under vmap this is a select; a member on its own skips resets that nothing needs.
        episodes = jax.lax.cond(
            done.any(),
            lambda: select(done, self.start_episodes(reset_keys, env_params), stepped),
            lambda: stepped,
        )
        last = t == hp["n_steps"] - 1
        transition = Transition(reward, terminated, truncated, last, stepped.obs, episodes.obs)
        agent, memory, row = self.learner.observe(member.agent, hp, memory, note, transition)
        chex.assert_tree_shape_prefix(row, (self.n_envs,))
        tally = Tally(
            member.tally.reward_sum + jnp.where(done, stepped.reward_sum, 0).sum(),
            member.tally.episodes + done.sum(dtype=jnp.int32),
        )
        changes = {"agent": agent, "memory": memory, "episodes": episodes, "tally": tally}
        return member._replace(key=keys[0], **changes), row

    def begin_review(self, agent: PyTree, traced: Traced) -> PyTree:
        return self.learner.begin_review(agent, self.hp(traced))

    def review(self, agent: PyTree, traced: Traced, span: PyTree, carry: PyTree) -> Any:
        return self.learner.review(agent, self.hp(traced), span, carry)

    def begin_update(
        self, member: Member, traced: Traced, total_steps: jax.Array
    ) -> tuple[Member, Update]:
        key, update_key = jax.random.split(member.key)
        budget_left = jnp.maximum(1 - counter.to_float(member.steps) / total_steps, 0)
        update = self.learner.begin_update(member.agent, self.hp(traced), update_key, budget_left)
        return member._replace(key=key), update

    def learn(
        self, agent: PyTree, traced: Traced, scratch: Scratch, update: Update, piece: jax.Array
    ) -> tuple[PyTree, Update]:
        return self.learner.learn(agent, self.hp(traced), *scratch, update, piece)

    def end_update(self, member: Member, traced: Traced, agent: PyTree, update: Update) -> Member:
        return member._replace(
            agent=agent,
            steps=counter.add(member.steps, self.hp(traced)["n_steps"] * self.n_envs),
            diverged=~jnp.isfinite(update.losses).all(),
            losses=update.losses,
        )

    @cached_property
    def member_shapes(self) -> Member:
        identity = jax.ShapeDtypeStruct((3,), jnp.uint32)
        return jax.eval_shape(self.init, identity, self.traced, self.env.params)

    @cached_property
    def scratch_shapes(self) -> Scratch:
        def one_span(member: Member, traced: Traced, env_params: PyTree) -> Scratch:
            _, row = self.take_step(member, traced, jnp.int32(0), env_params)
            span = jax.tree.map(lambda x: jnp.broadcast_to(x, (self.span, *x.shape)), row)
            carry = self.begin_review(member.agent, traced)
            return Scratch(span, self.review(member.agent, traced, span, carry)[0])

        span = jax.eval_shape(one_span, self.member_shapes, self.traced, self.env.params)
        chex.assert_tree_shape_prefix(span, (self.span, self.n_envs))
        rows = self.n_spans * self.span
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct((rows, *x.shape[1:]), x.dtype), span)


def all_finite(tree: PyTree) -> jax.Array:
    floats = [x.ravel() for x in jax.tree.leaves(tree) if jnp.issubdtype(x.dtype, jnp.floating)]
    return jnp.isfinite(jnp.concatenate(floats)).all() if floats else jnp.bool_(True)
