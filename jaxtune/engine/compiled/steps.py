"""One member's steps in JAX environments."""

import jax
import jax.numpy as jnp

from jaxtune.core.arrays import select
from jaxtune.core.types import PyTree
from jaxtune.engine.experience import Experience
from jaxtune.engine.lanes import IfAny, always
from jaxtune.engine.member import Member, Traced, is_stuck
from jaxtune.engine.steps import Steps
from jaxtune.envs.episodes import CompiledEnv, Episode, Outcome


def start_episodes(env: CompiledEnv, keys: jax.Array, params: PyTree) -> Episode:
    return jax.vmap(env.start, (0, None))(keys, params)


def step_episodes(
    env: CompiledEnv, keys: jax.Array, episodes: Episode, actions: jax.Array, params: PyTree
) -> Outcome:
    return jax.vmap(env.step, (0, 0, 0, None))(keys, episodes, actions, params)


class CompiledSteps(Steps):
    def __init__(self, experience: Experience, env: CompiledEnv) -> None:
        super().__init__(experience)
        self.env = env

    def own_params(self, env_params: PyTree, traced: Traced) -> PyTree:
        """The params of one member's environments, with its values of ``hparams.env``."""
        return self.env.params_for(env_params, self.workload.hp(traced))

    def first_episodes(
        self, keys: jax.Array, traced: Traced, env_params: PyTree, obs: PyTree
    ) -> Episode:
        return start_episodes(self.env, keys, self.own_params(env_params, traced))

    def example_step(self, member: Member, traced: Traced, env_params: PyTree) -> PyTree:
        return self.take_step(member, traced, jnp.int32(0), env_params)

    def take_step(
        self,
        member: Member,
        traced: Traced,
        t: jax.Array,
        env_params: PyTree,
        if_any: IfAny = always,
    ) -> tuple[Member, PyTree]:
        """Step `t` of a rollout, and the row that records it."""
        keys = self.step_keys(member.key)
        action, pending = self.choose(member, traced, t, keys[1])
        params = self.own_params(env_params, traced)
        outcome, episodes = self.advance(keys[2:], member.episodes, action, params, if_any)
        return self.record(member._replace(key=keys[0]), traced, t, pending, outcome, episodes)

    def advance(
        self, keys: jax.Array, episodes: Episode, action: jax.Array, params: PyTree, if_any: IfAny
    ) -> tuple[Outcome, Episode]:
        """Step the environments with `keys` [2 × n_envs], and restart the episodes that end."""
        step_keys, reset_keys = keys.reshape(2, self.workload.n_envs)
        outcome = step_episodes(self.env, step_keys, episodes, action, params)
        done = outcome.terminated | outcome.truncated

        def restarted() -> Episode:
            restart = jax.vmap(self.env.restart, (0, 0, None, 0))
            fresh = restart(reset_keys, outcome.episode, params, done)
            return select(done, fresh, outcome.episode)

        after = if_any(done, restarted, outcome.episode)
        if episodes.mask is not None:  # an empty mask stays, for `end_update` to find
            stuck = is_stuck(self.env, episodes)
            after = after._replace(mask=select(stuck, episodes.mask, after.mask))
        return outcome, after
