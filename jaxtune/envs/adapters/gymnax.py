"""gymnax's environments in jaxtune's protocol."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from jaxtune.core.errors import ConfigError
from jaxtune.core.types import PyTree
from jaxtune.envs.arguments import changed
from jaxtune.envs.compiled_masks import call_with_params, mask_member_of, own_mask
from jaxtune.envs.outputs import check_count
from jaxtune.envs.protocol import Env, Step
from jaxtune.envs.spaces import Spaces

_LIMIT = "max_steps_in_episode"


def is_gymnax(env: object) -> bool:
    return hasattr(env, "step_env") and hasattr(env, "reset_env")


class GymnaxEnv(Env):
    """Adapts an environment written for gymnax 1.x or 0.0.9.

    It calls `reset_env` and `step_env`, so that jaxtune alone resets episodes. Its `own_params`
    are constants of the program, and not arguments.
    """

    def __init__(self, env: Any, changes: Mapping[str, object]) -> None:
        from gymnax.environments import environment as base  # which starts the JAX backend

        def defines(method: str) -> bool:
            inherited = getattr(base.Environment, method)
            return getattr(type(env), method, inherited) is not inherited

        # gymnax's own DeepSea overrides `step` only to keep statistics across episodes.
        for name in ("step", "reset"):
            if not getattr(type(env), name, base.Environment).__module__.startswith("gymnax."):
                problem = f"it overrides {name}, which jaxtune never calls."
                raise ConfigError(f"{problem} Move that code into {name}_env.")
        self._env = env = copy.copy(env)
        if defines("is_terminal") and not defines("is_terminated"):
            env.is_terminated = env.is_terminal  # which the base class's `discount` now calls
        self.own_params = params = changed(env.default_params, changes)
        self.observation_space = env.observation_space(params)
        self.action_space = env.action_space(params)
        self.mask_name = mask_member_of(env)
        self.ignores_the_carts_mass = (
            type(env).__module__ == "gymnax.environments.classic_control.cartpole"
            and "total_mass" not in changes
            and "masscart" in changes
        )

        self._has_own_limit = defines("is_truncated")
        limit = getattr(params, _LIMIT, None)
        declared_by = [kind for kind in type(params).__mro__ if _LIMIT in vars(kind)]
        # The base class's limit of 1 is a placeholder, which 0.0.9 never applied.
        is_unset = limit == 1 and declared_by == [base.EnvParams] and _LIMIT not in changes
        has_limit = limit is not None and not is_unset and not self._has_own_limit
        self.max_steps = int(limit or 0) if has_limit else None
        if self.max_steps is not None and self.max_steps < 1:
            raise ConfigError("must be at least 1.", ("params", _LIMIT))
        is_old_style = defines("is_terminal") or not defines("is_terminated")
        self._may_end_on_time = has_limit and is_old_style

    @property
    def _params(self) -> PyTree:
        """The params. Arrays become JAX's, for traced indices; XLA folds the constant scalars."""
        return jax.tree.map(lambda x: jnp.asarray(x) if jnp.ndim(x) else x, self.own_params)

    @property
    def action_masks(self) -> Callable[[PyTree], PyTree] | None:
        if not self.mask_name:
            return None
        return lambda state: own_mask(self._env, state, self._params, Spaces.of_env(self))

    @property
    def global_state(self) -> Callable[[PyTree], PyTree] | None:
        if not callable(method := getattr(self._env, "global_state", None)):
            return None
        return lambda state: call_with_params(method, state, self._params)

    def reset(self, key: jax.Array, params: None) -> tuple[PyTree, PyTree]:
        started = self._env.reset_env(key, self._params)
        check_count(started, "reset_env", "observation", "state")
        obs, state = started
        return state, obs

    def step(self, key: jax.Array, before: PyTree, action: jax.Array, params: None) -> Step:
        stepped = self._env.step_env(key, before, action, self._params)
        check_count(stepped, "step_env", "observation", "state", "reward", "done", "info")
        obs, state, reward, done, info = stepped
        if self._may_end_on_time:
            done = jnp.asarray(done, bool)
            terminated = done & self._ends_without_limit(key, before, action)
            return Step(state, obs, reward, terminated, done & ~terminated, info)
        truncated = self._env.is_truncated(state, self._params) if self._has_own_limit else False
        return Step(state, obs, reward, done, truncated, info)

    def _ends_without_limit(self, key: jax.Array, state: PyTree, action: jax.Array) -> jax.Array:
        """Whether this step ends the task itself, as 0.0.9's `done` includes the time limit."""
        # XLA shares this step's work with the real one.
        later = changed(self._params, {_LIMIT: int(self.max_steps or 0) + 2})
        try:
            return jnp.asarray(self._env.step_env(key, state, action, later)[3], bool)
        except (TypeError, ValueError):  # shapes follow from the limit, so it is part of the task
            return jnp.bool_(True)
