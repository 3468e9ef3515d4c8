"""The border between an environment and the rest: fixed shapes, fixed types, a time limit."""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from jaxtune.envs.protocol import Box, Discrete, Env, PyTree, Space, Step
from jaxtune.errors import ConfigError, users_code


class Episode(NamedTuple):
    """One episode under way."""

    state: PyTree
    obs: jax.Array  # [*observation shape]
    reward_sum: jax.Array  # float32 []
    length: jax.Array  # int32 []


def example_of(space: Space, *batch: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((*batch, *space.shape), _dtype_of(space))


def _dtype_of(space: Space) -> Any:
    return jnp.int32 if isinstance(space, Discrete) else jnp.float32


class CheckedEnv:
    """An environment that has been traced once and found to follow the protocol."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self.observation_space = _checked_space(env, "observation_space")
        self.action_space = _checked_space(env, "action_space")
        self.max_steps: int | None = getattr(env, "max_steps", None)
        self.params: PyTree = getattr(env, "params", None)
        self._state_types = self._settle_state_types()

    def start(self, key: jax.Array, params: PyTree) -> Episode:
        state, obs = self._env.reset(key, params)
        return Episode(self._typed(state), self._observation(obs), jnp.float32(0), jnp.int32(0))

    def step(
        self, key: jax.Array, episode: Episode, action: jax.Array, params: PyTree
    ) -> tuple[Episode, jax.Array, jax.Array, jax.Array]:
        """Returns the episode one step on, the reward, `terminated` and `truncated`."""
        chex.assert_shape(action, self.action_space.shape)
        step = self._env.step(key, episode.state, action, params)
        reward = jnp.asarray(step.reward, jnp.float32).reshape(())
        terminated = jnp.asarray(step.terminated, bool).reshape(())
        truncated = jnp.asarray(step.truncated, bool).reshape(())
        length = episode.length + 1
        if self.max_steps is not None:
            truncated |= length >= self.max_steps
        obs = self._observation(step.obs)
        episode = Episode(self._typed(step.state), obs, episode.reward_sum + reward, length)
        return episode, reward, terminated, truncated

    def _observation(self, obs: Any) -> jax.Array:
        return jnp.asarray(obs, _dtype_of(self.observation_space))

    def _typed(self, state: PyTree) -> PyTree:
        return jax.tree.map(_cast, state, self._state_types)

    def _settle_state_types(self) -> PyTree:
        """Types that hold the state after `reset` and after any step, which may be wider."""
        key = jax.eval_shape(jax.random.key, 0)
        with users_code("the environment's reset"):
            state, obs = jax.eval_shape(self._env.reset, key, self.params)
        self._check_observation("reset", obs)
        types = jax.tree.map(_widest, state, state)
        while True:
            with users_code("the environment's step"):
                action = example_of(self.action_space)
                step = jax.eval_shape(self._env.step, key, types, action, self.params)
            self._check_step(step, types)
            before, types = types, jax.tree.map(_widest, types, step.state)
            if jax.tree.leaves(before) == jax.tree.leaves(types):
                return types

    def _check_observation(self, method: str, obs: Any) -> None:
        declared = tuple(self.observation_space.shape)
        if getattr(obs, "shape", None) != declared:
            raise ConfigError(
                f"{method} gives an observation of shape {getattr(obs, 'shape', type(obs))}, but "
                f"observation_space says {declared}. Make them agree."
            )

    def _check_step(self, step: Any, state: PyTree) -> None:
        if not isinstance(step, Step):
            raise ConfigError("step must return jaxtune.Step(state, obs, reward, terminated).")
        self._check_observation("step", step.obs)
        for field in ("reward", "terminated", "truncated"):
            if getattr(getattr(step, field), "size", None) != 1:
                raise ConfigError(f"step must give a single number as {field}.")
        if len({jax.tree.structure(tree) for tree in (state, step.state)}) > 1:
            raise ConfigError("reset and step give states with different fields. Make them agree.")
        stepped = jax.tree.leaves(step.state)
        for (path, before), after in zip(jax.tree.leaves_with_path(state), stepped, strict=True):
            if before.shape != after.shape:
                raise ConfigError(
                    f"state{jax.tree_util.keystr(path)} has shape {before.shape} after reset and "
                    f"{after.shape} after step. Make them agree."
                )


def _checked_space(env: Env, name: str) -> Space:
    space = getattr(env, name, None)
    if not isinstance(space, Box | Discrete):
        raise ConfigError(
            f"{name} is {type(space).__name__}. It must be a jaxtune.Box or a jaxtune.Discrete."
        )
    return space


def is_key(leaf: jax.ShapeDtypeStruct) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _widest(a: jax.ShapeDtypeStruct, b: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
    dtype = a.dtype if is_key(a) else jnp.promote_types(a.dtype, b.dtype)
    return jax.ShapeDtypeStruct(a.shape, dtype)


def _cast(leaf: Any, like: jax.ShapeDtypeStruct) -> jax.Array:
    return leaf if is_key(like) else jnp.asarray(leaf, like.dtype)
