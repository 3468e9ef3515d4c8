"""One member's steps: the pure functions that join its learner to its environments."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.core.keys import key_of
from jaxtune.core.types import PyTree
from jaxtune.engine import counter
from jaxtune.engine.experience import Experience
from jaxtune.engine.member import Buffers, Member, Pending, Tally, Traced, is_stuck
from jaxtune.engine.policies import Policies
from jaxtune.engine.shapes import Shapes, measure, stacked
from jaxtune.envs.episodes import Episode, Outcome
from jaxtune.learners.protocol import Transition, Update, masked_by

IDENTITY = jax.ShapeDtypeStruct((3,), jnp.uint32)
"""The experiment's seed, the trial and the member's seed. Its random stream follows from these."""


class Steps(ABC):
    """Each driver has a subclass, which knows how its environments are started and stepped."""

    first_obs_shape: jax.ShapeDtypeStruct | None = None
    """Of what `init` must be told of environments that the program does not start itself."""

    def __init__(self, experience: Experience) -> None:
        self.experience, self.workload = experience, experience.workload

    @abstractmethod
    def first_episodes(
        self, keys: jax.Array, traced: Traced, env_params: PyTree, obs: PyTree
    ) -> Episode: ...

    @abstractmethod
    def example_step(self, member: Member, traced: Traced, env_params: PyTree) -> PyTree:
        """The member after a step, and the row that records it. Only their shapes matter."""

    @cached_property
    def shapes(self) -> Shapes:
        workload, params = self.workload, self.workload.env.params
        member = jax.eval_shape(self.init, IDENTITY, workload.traced, params, self.first_obs_shape)
        (_, row), acting = measure(self.example_step, member, workload.traced, params)
        agent, row = jax.eval_shape(workload.policies.one, (member.agent, row))
        rollout = stacked(row, workload.n_spans * workload.span)
        buffers, replay, reviewing = self.experience.shapes(agent, rollout)
        learning = measure(self._first_piece, member, workload.traced, buffers, replay)[1]
        return Shapes(member, buffers, replay, acting, reviewing, learning)

    def _first_piece(
        self, member: Member, traced: Traced, buffers: Buffers, replay: PyTree
    ) -> PyTree:
        learner, experience = self.workload.learner, self.experience
        agent, cursor = self.workload.policies.one((member.agent, member.cursor))
        hp, first = experience.hp_at(member, traced, 0), jnp.int32(0)
        update = learner.begin_update(agent, hp, member.key, jnp.float32(1))
        # As a loop hands it on. Arithmetic on a Python number would leave no trace.
        state = jax.tree.map(jnp.asarray, (learner.for_learning(agent), update))
        return self.learn(state, traced, experience.source(buffers, first, cursor), first, replay)

    def init(
        self,
        identity: jax.Array,
        traced: Traced,
        env_params: PyTree,
        obs: PyTree = None,
        over_policies: Callable[..., PyTree] = Policies.in_turn,
    ) -> Member:
        workload, policies = self.workload, self.workload.policies
        keys = jax.random.split(key_of(identity), 3 + workload.n_envs)
        episodes = self.first_episodes(keys[3:], traced, env_params, obs)

        def new_agent(key: jax.Array, obs: jax.Array, alive: jax.Array | None) -> PyTree:
            seen = (obs,) if alive is None else (obs, alive)
            return workload.learner.init(key, workload.hp(traced), *seen)

        seen = map(policies.by_policy, (episodes.obs, episodes.alive))
        return Member(
            agent=over_policies(policies, new_agent)(policies.keys(keys[2]), *seen),
            memory=workload.initial_memory(),
            episodes=episodes,
            key=keys[0],
            eval_key=keys[1],
            steps=counter.zero(),
            dropped=jnp.bool_(False),
            tally=Tally(jnp.float32(0), jnp.int32(0)),
            losses=jnp.zeros(len(workload.learner.loss_names), jnp.float32),
            cursor=self.experience.first_cursor(),
        )

    def step_keys(self, key: jax.Array) -> jax.Array:
        """The member's next key, one to act with, and two for each environment."""
        return jax.random.split(key, 2 + 2 * self.workload.n_envs)

    def choose(
        self, member: Member, traced: Traced, t: int | jax.Array, key: jax.Array
    ) -> tuple[jax.Array, Pending]:
        """The actions for step `t` of a rollout."""
        learner, policies = self.workload.learner, self.workload.policies
        hp = self.experience.hp_at(member, traced, t)

        def act(agent: PyTree, memory: PyTree, key: jax.Array, obs: PyTree, mask: PyTree) -> PyTree:
            return learner.act(agent, hp, memory, obs, key, **masked_by(mask))

        seen = map(policies.by_policy, (member.episodes.obs, member.episodes.mask))
        action, *pending = policies.map(act)(member.agent, member.memory, policies.keys(key), *seen)
        return policies.by_env(action), Pending(*pending)

    def record(
        self,
        member: Member,
        traced: Traced,
        t: jax.Array,
        pending: Pending,
        outcome: Outcome,
        episodes: Episode,
    ) -> tuple[Member, PyTree]:
        """Show the learner an `outcome`, after which `episodes` go on, and get a rollout's row."""
        workload, policies, stepped = self.workload, self.workload.policies, outcome.episode
        hp = self.experience.hp_at(member, traced, t)
        terminated = policies.spread(outcome.terminated)
        if stepped.alive is not None:
            terminated |= ~policies.by_policy(stepped.alive)
        truncated = policies.spread(outcome.truncated)
        if outcome.left is not None:
            truncated |= policies.by_policy(outcome.left)
        seen = (stepped.obs, episodes.obs, member.episodes.alive, episodes.alive, stepped.mask)
        transition = Transition(
            policies.by_policy(outcome.reward),
            terminated,
            truncated,
            jnp.broadcast_to(t == workload.length(traced) - 1, policies.shape),
            *map(policies.by_policy, seen),
        )
        if workload.learner.pads_actions and workload.env.used_actions is not None:
            used = np.tile(workload.env.used_actions, (1, workload.n_envs, 1))
            transition = transition._replace(final_mask=jnp.asarray(used))
        if shown := workload.global_state:
            before, after = (policies.by_policy(shown.of(x)) for x in (member.episodes, stepped))
            transition = transition._replace(global_state=before, final_global_state=after)

        def observe(agent: PyTree, pending: Pending, transition: Transition) -> PyTree:
            return workload.learner.observe(agent, hp, pending.memory, pending.note, transition)

        agent, memory, row = policies.map(observe)(member.agent, pending, transition)
        chex.assert_tree_shape_prefix(row, (*policies.shape, workload.width))
        done = outcome.terminated | outcome.truncated
        tally = Tally(
            member.tally.reward_sum + jnp.where(done, stepped.reward_sum, 0).sum(),
            member.tally.episodes + done.sum(dtype=jnp.int32),
        )
        return member._replace(agent=agent, memory=memory, episodes=episodes, tally=tally), row

    def begin_update(
        self, member: Member, traced: Traced, total_steps: jax.Array
    ) -> tuple[Member, Update]:
        workload, (key, update_key) = self.workload, jax.random.split(member.key)
        share_left = jnp.maximum(1 - counter.to_float(member.steps) / total_steps, 0)

        def begin(agent: PyTree, key: jax.Array) -> Update:
            hp = self.experience.hp_at(member, traced, workload.length(traced))
            update = workload.learner.begin_update(agent, hp, key, share_left)
            return jax.tree.map(jnp.asarray, update)  # a learner may start a count at a plain 0

        update = workload.policies.map(begin)(member.agent, workload.policies.keys(update_key))
        return member._replace(key=key), update

    def learn(
        self,
        state: tuple[PyTree, Update],
        traced: Traced,
        source: Buffers,
        piece: jax.Array,
        replay: PyTree,
    ) -> tuple[PyTree, Update]:
        """One piece of one policy's update."""
        hp, (agent, update) = self.workload.hp(traced), state
        rollout, reviewed = self.experience.read(source, replay, hp)
        return self.workload.learner.learn(agent, hp, rollout, reviewed, update, piece)

    def end_update(self, member: Member, traced: Traced, agent: PyTree, update: Update) -> Member:
        workload, dropped = self.workload, ~jnp.isfinite(update.losses).all()
        if member.episodes.mask is not None:
            dropped |= is_stuck(workload.env, member.episodes).any()
        return member._replace(
            agent=agent,
            steps=counter.add(member.steps, workload.length(traced) * workload.n_envs),
            dropped=dropped,
            losses=workload.policies.mean_losses(update.losses),
        )
