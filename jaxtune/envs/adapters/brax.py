"""Brax's environments in jaxtune's protocol."""

from typing import Any

import jax
import numpy as np

from jaxtune.core.errors import ConfigError
from jaxtune.core.types import PyTree
from jaxtune.envs.protocol import Env, Step
from jaxtune.envs.spaces import Box


def is_brax(env: object) -> bool:
    return all(hasattr(type(env), name) for name in ("observation_size", "action_size", "backend"))


class BraxEnv(Env):
    """Adapts a Brax environment, which scales actions from -1..1 itself. Its metrics are `info`."""

    def __init__(self, env: Any, episode_length: int = 1000) -> None:
        if hasattr(env, "episode_length"):
            raise ConfigError(
                "this Brax environment has its training wrappers, whose time limit would count as "
                "the task's end. Use brax:<id>, or what brax.envs.get_environment gives."
            )
        self._env, self.max_steps = env, episode_length
        # `observation_size` would find the same by running a whole reset, uncompiled.
        obs = jax.eval_shape(self.reset, jax.random.key(0), None)[1]
        self.observation_space = jax.tree.map(lambda x: Box(-np.inf, np.inf, x.shape), obs)
        self.action_space = Box(-1, 1, (env.action_size,))

    def reset(self, key: jax.Array, params: None) -> tuple[PyTree, PyTree]:
        state = self._env.reset(jax.random.key_data(key))
        return state, state.obs

    def step(self, key: jax.Array, state: PyTree, action: jax.Array, params: None) -> Step:
        # Some of its environments update these two in place.
        state = state.replace(metrics=dict(state.metrics), info=dict(state.info))
        state = self._env.step(state, action)
        done = state.done > 0
        if "truncation" not in state.info:
            return Step(state, state.obs, state.reward, done, info=state.metrics)
        truncated = done & (state.info["truncation"] > 0)  # by a time limit of its own
        return Step(state, state.obs, state.reward, done & ~truncated, truncated, state.metrics)
