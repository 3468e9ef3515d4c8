"""Jumanji's environments in jaxtune's protocol."""

import copy
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.core.errors import ConfigError
from jaxtune.core.types import PyTree
from jaxtune.envs.adapters.layers import inherits, layers_of
from jaxtune.envs.arguments import fields_of
from jaxtune.envs.protocol import Env, Step
from jaxtune.envs.spaces import MASK_ENTRY, Box, Discrete, MultiDiscrete, NestedSpace, Space

_TRAINING_WRAPPERS = ("AutoResetWrapper", "VmapWrapper", "VmapAutoResetWrapper")


def is_jumanji(env: object) -> bool:
    return inherits(env, "jumanji", "Environment")


class JumanjiEnv(Env):
    """Adapts a Jumanji environment that pays one reward. Its extras are `info`."""

    allows_empty_masks = True  # as for a snake that is trapped, and has yet to make its last move

    def __init__(self, env: Any) -> None:
        layers = layers_of(env, is_jumanji)
        for layer in layers:
            if inherits(layer, "jumanji", *_TRAINING_WRAPPERS):
                raise ConfigError(
                    f"this Jumanji environment is wrapped in {type(layer).__name__}, but jaxtune "
                    "batches and resets environments itself. Leave that wrapper out."
                )
        first = jax.eval_shape(env.reset, jax.random.PRNGKey(0))[1]
        if first.reward.shape:
            raise ConfigError(
                f"{type(layers[-1]).__name__} pays each of its agents a reward of its own. Put it "
                "in jumanji.wrappers.MultiToSingleWrapper, so that one policy acts for all agents "
                "and is paid their sum, or write a jaxtune.MultiAgentEnv round it."
            )
        self._env, self._with_more_time = env, _with_more_time(env)
        self.max_steps = min(filter(None, map(_own_limit, layers)), default=None)
        if self.max_steps and any("step" in vars(layer) for layer in layers):
            raise ConfigError(
                "its step was replaced on the object, so jaxtune cannot tell its time limit from "
                "the task's end. Leave step as it is: jaxtune compiles it."
            )
        self.observation_space = _space_of(first.observation)
        spec, mask = env.action_spec, fields_of(first.observation).get(MASK_ENTRY)
        self._action_dtype, self._lowest = spec.dtype, getattr(spec, "minimum", 0)
        self.action_space = _action_space(spec, mask)
        self._combined: tuple[int, ...] = ()
        # A mask of whole combinations, such as a board's cells, cannot be applied choice by choice.
        # But for two agents with two actions each, a row for each agent has that shape too.
        is_one_agent = not hasattr(env, "num_agents")
        if mask is not None and is_one_agent and _masks_combinations(self.action_space, mask):
            self._combined, self.action_space = mask.shape, Discrete(mask.size)

    def reset(self, key: jax.Array, params: None) -> tuple[PyTree, PyTree]:
        state, timestep = self._env.reset(jax.random.key_data(key))
        return state, timestep.observation

    def step(self, key: jax.Array, before: PyTree, action: jax.Array, params: None) -> Step:
        if self._combined:
            action = jnp.stack(jnp.unravel_index(action, self._combined)) + self._lowest
        action = action.astype(self._action_dtype)
        state, timestep = self._env.step(_copy_of(before), action)
        # Most give a discount of 0 at their time limit too, so ask what it would be with more time.
        unhurried = timestep
        if self.max_steps:
            unhurried = self._with_more_time.step(_copy_of(before), action)[1]
        terminated = timestep.last() & unhurried.last() & jnp.all(unhurried.discount == 0)
        truncated = timestep.last() & ~terminated
        extras = timestep.extras
        return Step(state, timestep.observation, timestep.reward, terminated, truncated, extras)


def _copy_of(state: PyTree) -> PyTree:
    """Some environments assign to the fields of the state that they are given."""
    return jax.tree.map(jnp.asarray, state)


def _own_limit(layer: Any) -> int | None:
    """`dir` does not list what a wrapper only passes on."""
    return int(layer.time_limit or 0) or None if "time_limit" in dir(layer) else None


def _with_more_time(env: Any) -> Any:
    """A copy whose time limit comes one step later."""
    later = copy.copy(env)
    vars(later).update({name: _with_more_time(x) for name, x in vars(env).items() if is_jumanji(x)})
    if limit := _own_limit(env):
        later.time_limit = limit + 1
    return later


def _space_of(obs: PyTree) -> NestedSpace:
    """By the shapes alone, as observations leave the bounds in some environments' specs."""
    if fields := fields_of(obs):
        return {name: _space_of(part) for name, part in fields.items() if part is not None}
    if isinstance(obs, tuple | list):
        return tuple(map(_space_of, obs))
    return Box(-np.inf, np.inf, obs.shape)


def _action_space(spec: Any, mask: jax.ShapeDtypeStruct | None) -> Space:
    bounds = getattr(spec, "minimum", -np.inf), getattr(spec, "maximum", np.inf)
    low, high = (np.broadcast_to(bound, spec.shape) for bound in bounds)
    if jnp.issubdtype(spec.dtype, jnp.floating):
        return Box(low, high, spec.shape)
    if not np.isfinite([low, high]).all():
        raise ConfigError("its action_spec has integers without bounds. Use a BoundedArray.")
    options = high.astype(int) - low + 1
    if not spec.shape:
        return Discrete(int(options), int(low))
    space = MultiDiscrete(options, low)
    if mask is not None and mask.shape[:-1] == spec.shape and not _masks_combinations(space, mask):
        # MultiCVRP's spec has one option more than its mask, and than it has nodes.
        return MultiDiscrete(np.minimum(options, mask.shape[-1]), low)
    return space


def _masks_combinations(space: Space, mask: jax.ShapeDtypeStruct) -> bool:
    """Whether the mask has an axis for each choice, and not a row."""
    return isinstance(space, MultiDiscrete) and list(mask.shape) == space.nvec.tolist()
