"""gymnax's environments in jaxtune's protocol."""

import dataclasses
import importlib
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import jax
import numpy as np

from jaxtune.envs.protocol import Box, Discrete, Env, PyTree, Space, Step
from jaxtune.errors import ConfigError, suggest, under
from jaxtune.parsing import as_declared

_PLOTTING_MODULES = ("matplotlib.pyplot", "seaborn")


class _ImportedOnUse(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), name)


def import_gymnax() -> ModuleType:
    """Import gymnax, which starts the JAX backend.

    It imports two plotting libraries that only its `render` methods use. They take most of its
    import time, so it is handed stand-ins that import them when first touched.
    """
    stand_ins = {n: _ImportedOnUse(n) for n in _PLOTTING_MODULES if n not in sys.modules}
    sys.modules.update(stand_ins)
    try:
        return importlib.import_module("gymnax")
    finally:
        for name, stand_in in stand_ins.items():
            if sys.modules.get(name) is stand_in:
                del sys.modules[name]


def is_gymnax(env: Any) -> bool:
    return hasattr(env, "step_env") and hasattr(env, "reset_env")


class GymnaxEnv(Env):
    """Calls `reset_env` and `step_env`, so that jaxtune alone resets episodes."""

    def __init__(self, env: Any, changed_params: Mapping[str, Any]) -> None:
        self._env = env
        with under("params"):
            params = _changed(env.default_params, changed_params)
        self.observation_space = _space(env.observation_space(params))
        self.action_space = _space(env.action_space(params))

        base = import_gymnax().environments.environment.Environment
        self._has_own_limit = type(env).is_truncated is not base.is_truncated
        self.max_steps = None if self._has_own_limit else int(params.max_steps_in_episode)
        if self.max_steps is not None and self.max_steps < 1:
            raise ConfigError("must be at least 1.", ("params", "max_steps_in_episode"))

        # Scalars stay constants, which XLA folds. Arrays may be large, so they are passed in.
        self._all_params = params
        self.params = [leaf for leaf in jax.tree.leaves(params) if np.ndim(leaf)]

    def _whole(self, arrays: PyTree) -> Any:
        passed = iter(arrays)
        return jax.tree.map(lambda leaf: next(passed) if np.ndim(leaf) else leaf, self._all_params)

    def reset(self, key: jax.Array, params: PyTree) -> tuple[PyTree, jax.Array]:
        obs, state = self._env.reset_env(key, self._whole(params))
        return state, obs

    def step(self, key: jax.Array, state: PyTree, action: jax.Array, params: PyTree) -> Step:
        params = self._whole(params)
        obs, state, reward, terminated, info = self._env.step_env(key, state, action, params)
        truncated = self._has_own_limit and self._env.is_truncated(state, params)
        return Step(state, obs, reward, terminated, truncated, info)


def _changed(params: Any, changes: Mapping[str, Any]) -> Any:
    fields = {field.name: field.type for field in dataclasses.fields(params)}
    for name, value in changes.items():
        with under(name):
            if name not in fields:
                raise ConfigError(f"the environment has no such parameter. {suggest(name, fields)}")
            if isinstance(value, list):
                value = np.asarray(value)
            params = params.replace(
                **{name: as_declared(value, fields[name], getattr(params, name))}
            )
    return params


def _space(space: Any) -> Space:
    if hasattr(space, "n"):
        return Discrete(int(space.n))
    if hasattr(space, "low"):
        shape = tuple(int(size) for size in np.atleast_1d(space.shape))
        return Box(np.asarray(space.low, np.float32), np.asarray(space.high, np.float32), shape)
    raise ConfigError(f"{type(space).__name__} spaces are not supported. Use Box or Discrete.")
