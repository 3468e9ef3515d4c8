"""Craftax's environments in jaxtune's protocol."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.core.errors import ConfigError
from jaxtune.core.types import PyTree
from jaxtune.envs.adapters.layers import inherits
from jaxtune.envs.arguments import changed
from jaxtune.envs.protocol import Env, Step
from jaxtune.envs.spaces import Box

_LIMIT = "max_timesteps"


def is_craftax(env: object) -> bool:
    return inherits(env, "craftax", "EnvironmentAutoReset", "EnvironmentNoAutoReset")


class CraftaxEnv(Env):
    """Adapts a Craftax environment, with or without its automatic reset.

    It calls `reset_env` and `step_env`, so that jaxtune alone resets episodes. Its `own_params`
    are constants of the program, and not arguments.
    """

    def __init__(self, env: Any, changes: Mapping[str, object]) -> None:
        for name in ("step", "reset"):
            if not _is_craftaxs(env, name):
                problem = f"it overrides {name}, which jaxtune never calls."
                raise ConfigError(f"{problem} Move that code into {name}_env.")
        self._env, self.own_params = env, changed(env.default_params, changes)
        self.max_steps = int(getattr(self.own_params, _LIMIT))
        if self.max_steps < 1:
            raise ConfigError("must be at least 1.", ("params", _LIMIT))
        self.action_space = env.action_space(self.own_params)
        # It declares 0 to 1, which its counts of items can leave.
        self.observation_space = Box(-np.inf, np.inf, env.observation_space(self.own_params).shape)

    def reset(self, key: jax.Array, params: None) -> tuple[PyTree, PyTree]:
        obs, state = self._env.reset_env(key, self.own_params)
        return state, obs

    def step(self, key: jax.Array, before: PyTree, action: jax.Array, params: None) -> Step:
        env, own = self._env, self.own_params
        if _is_craftaxs(env, "step_env"):
            # Its info has achievements only once time is up or the player is dead. With no time at
            # all it has them always, so an episode that `eval.max_steps` cuts short keeps its own.
            obs, state, reward, _, info = env.step_env(key, before, action, self._with_limit(0))
            done = env.is_terminal(state, own)
            info = {**info, "discount": env.discount(state, own)}
        else:
            obs, state, reward, done, info = env.step_env(key, before, action, own)
        is_over = env.is_terminal(state, self._with_limit(int(self.max_steps or 0) + 1))
        done, is_over = jnp.asarray(done, bool), jnp.asarray(is_over, bool)
        truncated = done & env.is_terminal(state, own) & ~is_over
        return Step(state, obs, reward, done & ~truncated, truncated, info)

    def _with_limit(self, steps: int) -> PyTree:
        return changed(self.own_params, {_LIMIT: steps})


def _is_craftaxs(env: object, method: str) -> bool:
    """Whether no subclass of the user's overrides that method."""
    owner = next(kind for kind in type(env).__mro__ if method in vars(kind))
    return owner.__module__.partition(".")[0] == "craftax"
