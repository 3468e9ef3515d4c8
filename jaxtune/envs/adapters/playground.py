"""MuJoCo Playground's environments in jaxtune's protocol."""

import copy
import dataclasses
import importlib
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.core.errors import ConfigError
from jaxtune.core.types import PyTree
from jaxtune.envs.adapters.layers import inherits, layers_of
from jaxtune.envs.protocol import Env, Step
from jaxtune.envs.spaces import Box

LOAD_FOR_JAX = 'Load it with config_overrides={"impl": "jax"}.'
_PRIVILEGED = "privileged_state"


def is_playground(env: Any) -> bool:
    """Also behind Brax's wrappers, which Playground trains with."""
    inner = env.unwrapped if inherits(env, "brax", "Wrapper") else env
    return inherits(inner, "mujoco_playground", "MjxEnv")


class PlaygroundEnv(Env):
    """Adapts a Playground environment, with the `episode_length` and `action_repeat` of its config.

    Its metrics, and the single numbers in its info, are `info`.

    Attributes:
        was_warp: it was loaded for MuJoCo Warp, and runs on MJX's JAX implementation instead.
    """

    def __init__(self, env: Any) -> None:
        for layer in layers_of(env, is_playground):
            if _is_a_training_wrapper(layer):
                raise ConfigError(
                    f"this Playground environment is wrapped in {type(layer).__name__}, but "
                    "jaxtune batches, limits and resets episodes itself. Pass what registry.load "
                    "gives, with any episode_length and action_repeat in its config_overrides."
                )
        config = env.unwrapped._config  # nothing else tells the limit that it was loaded with
        if config.get("vision"):
            raise ConfigError(
                "its images need MuJoCo Warp's renderer, which takes one batch of a fixed size. "
                "Load it without vision."
            )
        length, self._repeats = config.get("episode_length"), int(config.get("action_repeat", 1))
        self.max_steps = math.ceil(length / self._repeats) if length else None
        self.was_warp = env.mjx_model.impl.value == "warp"
        self._env = _without_warp(env) if self.was_warp else env

        self._shapes = jax.eval_shape(self._env.reset, jax.random.PRNGKey(0))
        obs = self._shapes.obs
        self.observation_space = jax.tree.map(lambda x: Box(-np.inf, np.inf, x.shape), _seen(obs))
        self.action_space = Box(-1, 1, (env.action_size,))
        if isinstance(obs, Mapping) and _PRIVILEGED in obs:
            self.global_state = _privileged_state

    def reset(self, key: jax.Array, params: None) -> tuple[PyTree, PyTree]:
        state = self._env.reset(jax.random.key_data(key))
        return _without_empty_arrays(state), _seen(state.obs)

    def step(self, key: jax.Array, state: PyTree, action: jax.Array, params: None) -> Step:
        def once(before: PyTree, _: None) -> tuple[PyTree, jax.Array]:
            after = self._env.step(self._whole(before), action)
            return _without_empty_arrays(after), after.reward

        if self._repeats == 1:
            state, reward = once(state, None)
        else:
            # A scan keeps its types, and a reset may give 0 where a step gives a float.
            types = jax.eval_shape(once, state, None)[0]
            state = jax.tree.map(lambda x, like: x.astype(like.dtype), state, types)
            state, rewards = jax.lax.scan(once, state, length=self._repeats)
            reward = rewards.sum()
        numbers = {name: x for name, x in state.info.items() if getattr(x, "shape", None) == ()}
        return Step(state, _seen(state.obs), reward, state.done > 0, info=numbers | state.metrics)

    def _whole(self, state: PyTree) -> PyTree:
        """With its empty arrays back. It is a copy, whose metrics and info a step may write to."""

        def restored(like: jax.ShapeDtypeStruct, leaf: jax.Array | None) -> jax.Array:
            return jnp.zeros(like.shape, like.dtype) if leaf is None else leaf

        return jax.tree.map(restored, self._shapes, state)


def _without_empty_arrays(state: PyTree) -> PyTree:
    """MJX has one for each kind of part that a model lacks, and a checkpoint can hold none."""
    return jax.tree.map(lambda x: x if jnp.size(x) else None, state)


def _is_a_training_wrapper(layer: object) -> bool:
    of_playground = "BraxAutoResetWrapper", "BraxDomainRandomizationVmapWrapper"
    of_brax = "AutoResetWrapper", "EpisodeWrapper", "VmapWrapper", "DomainRandomizationVmapWrapper"
    return inherits(layer, "mujoco_playground", *of_playground) or inherits(layer, "brax", *of_brax)


def _seen(obs: PyTree) -> PyTree:
    """The part of an observation that a policy may see."""
    if not isinstance(obs, Mapping):
        return obs
    return obs["state"] if "state" in obs else {k: x for k, x in obs.items() if k != _PRIVILEGED}


def _privileged_state(state: PyTree, params: None) -> jax.Array:
    """float [n]: what only a critic may see."""
    return jnp.ravel(state.obs[_PRIVILEGED])


def _without_warp(env: Any) -> Any:
    """A copy whose model is for MJX's JAX implementation.

    Warp keeps all copies' contacts in one buffer, so they could not be reset or cloned one by one.
    """
    mjx, model = importlib.import_module("mujoco.mjx"), env.mjx_model
    if _values_of(model) != _values_of(mjx.put_model(env.mj_model, impl="warp")):
        problem = "it is loaded for MuJoCo Warp, with an mjx_model that differs from its mj_model."
        raise ConfigError(f"{problem} {LOAD_FOR_JAX}")
    return copy.deepcopy(env, {id(model): mjx.put_model(env.mj_model, impl="jax")})


def _values_of(model: Any) -> list[bytes]:
    fields = [x.name for x in dataclasses.fields(model) if not x.name.startswith("_")]
    leaves = jax.tree.leaves([getattr(model, name) for name in fields])
    return [np.asarray(leaf).tobytes() for leaf in leaves]
