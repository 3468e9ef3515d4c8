"""A JAX environment some of whose params and constructor arguments differ between members."""

import copy
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxtune.core.errors import ConfigError
from jaxtune.core.hyperparameters import Hyperparameter
from jaxtune.core.tracing import used_arguments
from jaxtune.core.types import PyTree
from jaxtune.envs.adapters.craftax import CraftaxEnv
from jaxtune.envs.adapters.gymnax import GymnaxEnv
from jaxtune.envs.arguments import changed
from jaxtune.envs.checked import CheckedEnv
from jaxtune.envs.compiled_masks import call_with_params, own_mask
from jaxtune.envs.hoisting import LARGE, Hoisted
from jaxtune.envs.overrides import ArgumentPath, Overrides
from jaxtune.envs.protocol import Env, Step

Values = Mapping[str, PyTree]
Remake = Callable[[Values], Env]
"""Makes the environment again, with changes to its constructor's arguments."""
TASK_INDEX = "task index"
"""Where tasks share a program, the value that tells which of them a member trains on."""


class VariedEnv(CheckedEnv):
    """The `fixed` environment, with each member's own values of the `declared` names.

    It holds the very same arrays as the fixed one, so that training and scoring share one copy on
    the devices. One that is only tried out is given a `hoisted` of its own, and so adds nothing to
    those. `by_task` has params [tasks, ...], of which a member takes the row at its TASK_INDEX.
    """

    def __init__(
        self,
        fixed: CheckedEnv,
        remake: Remake,
        declared: Mapping[str, Hyperparameter],
        overrides: Overrides,
        hoisted: Hoisted | None = None,
        by_task: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self._declared, self._by_task = declared, by_task or {}
        self._shapes = {name: jax.ShapeDtypeStruct((), x.dtype) for name, x in declared.items()}
        for name, table in self._by_task.items():
            self._shapes[name] = jax.ShapeDtypeStruct(table.shape[1:], table.dtype)
        paths = overrides.paths | {name: ArgumentPath("params", name) for name in self._by_task}
        env = _WithValues(fixed, remake, replace(overrides, paths=paths), self._shapes)
        super().__init__(env, hoisted or fixed.hoisted)
        self.spaces = replace(self.spaces, masked=fixed.spaces.masked)
        self.params = (fixed.params[0], hoisted.arrays) if hoisted else fixed.params

    def params_for(self, params: PyTree, hp: Mapping[str, ArrayLike]) -> PyTree:
        values = {name: jnp.asarray(hp[d.name], d.dtype) for name, d in self._declared.items()}
        values |= {name: jnp.asarray(x)[hp[TASK_INDEX]] for name, x in self._by_task.items()}
        return (params[0], values), params[1]

    def reads_its_values(self, or_info: bool = False) -> bool:
        """Whether each of them can change a state, an observation, a reward, an end or a script."""
        env: CheckedEnv = copy.copy(self)
        env.params = (self.params[0], self._shapes), self.params[1]
        env = _with_any_mask(env)

        def one_step(values: Values, params: PyTree, key: jax.Array, action: jax.Array) -> PyTree:
            params = (params[0], values), params[1]
            started, outcome, script = _first_step(env, params, key, action)
            return started, outcome if or_info else outcome._replace(info=None), script

        is_used, *_ = used_arguments(one_step, self._shapes, self.params, *env.key_and_action())
        return all(is_used.values())


def _with_any_mask(env: CheckedEnv) -> CheckedEnv:
    """A copy that applies the mask that it offers, as these checks come before that is settled."""
    masked = copy.copy(env)
    with suppress(ConfigError):
        if masked.mask_source:
            masked.apply_masks()
        return masked
    return env


def _first_step(env: CheckedEnv, params: PyTree, key: jax.Array, action: jax.Array) -> PyTree:
    """All that it computes: a start, a step, and the scripted opponent's actions if it has any."""
    started, script = env.start(key, params), None
    with suppress(Exception):  # a run that needs the script checks it
        script = env.original.scripted(key, started.state, params[0])
    return started, env.step(key, started, action, params), script


def are_alike(one: Env, other: Env) -> bool:
    """Whether two environments compile to the same program, and give it the same params."""
    (text, leaves), (other_text, other_leaves) = _as_compiled(one), _as_compiled(other)
    pairs = zip(leaves, other_leaves, strict=False)
    return text == other_text and all(np.array_equal(a, b, equal_nan=True) for a, b in pairs)


def _as_compiled(original: Env) -> tuple[str, list[np.ndarray]]:
    original = copy.copy(original)
    # Python's floats and JAX's are traced with different types.
    own = jax.tree.map(lambda x: np.asarray(jnp.asarray(x)), getattr(original, "params", None))
    original.params = own
    env = _with_any_mask(CheckedEnv(original))
    step = jax.jit(partial(_first_step, env), keep_unused=True)
    lowered = step.lower(env.params, *env.key_and_action())
    return lowered.as_text(), jax.tree.leaves(env.params)


class _WithValues(Env):
    """Its params are a pair: the environment's own, and the values that a member lays over them.

    Where a constructor's argument is among those, the constructor itself is traced.
    """

    def __init__(
        self, fixed: CheckedEnv, remake: Remake, overrides: Overrides, shapes: Values
    ) -> None:
        env = self._env = fixed.original
        self._remake, self._overrides = remake, overrides
        self._arguments = [name for name in shapes if overrides.paths[name].part == "kwargs"]
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.max_steps, self.teams = fixed.max_steps, fixed.teams or None
        self._pays_the_dead, self.params = fixed.pays_the_dead, (fixed.params[0], shapes)
        self.allows_empty_masks = fixed.spaces.allows_empty_masks
        self.action_masks = self._action_masks if fixed.mask_source == "method" else None
        has_global_state = callable(getattr(env, "global_state", None))
        self.global_state = self._global_state if has_global_state else None

    def _made(self, params: PyTree) -> tuple[PyTree, PyTree]:
        """The member's environment, and the params that it takes."""
        env, (own, values) = self._env, params
        if self._arguments:
            with jax.ensure_compile_time_eval():  # so that its data stay plain arrays
                env = self._remake({name: values[name] for name in self._arguments})
            own = _sharing(getattr(env, "params", None), self.params[0], own)
        env = copy.copy(env)
        if not isinstance(env, GymnaxEnv | CraftaxEnv):
            if changes := self._overrides.changes("params", values, own):
                own = env.params = changed(own, changes)  # as its methods may read either
            return env, own
        changes = self._overrides.changes("params", values, env.own_params)
        env.own_params = changed(env.own_params, changes)
        return env, None

    def reset(self, key: jax.Array, params: PyTree) -> tuple[PyTree, PyTree]:
        env, params = self._made(params)
        return env.reset(key, params)

    def step(self, key: jax.Array, state: PyTree, action: jax.Array, params: PyTree) -> Step:
        env, params = self._made(params)
        return env.step(key, state, action, params)

    def alive(self, state: PyTree, params: PyTree) -> ArrayLike:
        env, params = self._made(params)
        return env.alive(state, params) if hasattr(env, "alive") else True

    def _action_masks(self, state: PyTree, params: PyTree) -> ArrayLike:
        env, params = self._made(params)
        return own_mask(env, state, params)

    def _global_state(self, state: PyTree, params: PyTree) -> PyTree:
        env, params = self._made(params)
        return call_with_params(env.global_state, state, params)

    def scripted(self, key: jax.Array, state: PyTree, params: PyTree) -> jax.Array:
        env, params = self._made(params)
        return env.scripted(key, state, params)


def _sharing(new: PyTree, fixed: PyTree, arguments: PyTree) -> PyTree:
    """The `new` params, with the program's `arguments` for the large arrays that are as `fixed`."""

    def shared(leaf: PyTree, before: PyTree, argument: PyTree) -> PyTree:
        is_large = not isinstance(leaf, jax.core.Tracer) and np.size(leaf) >= LARGE
        if is_large and np.array_equal(leaf, before, equal_nan=True):
            return argument
        return jnp.asarray(leaf)

    leaves, structure = jax.tree.flatten(new)
    alike = zip(leaves, jax.tree.leaves(fixed), jax.tree.leaves(arguments), strict=True)
    return jax.tree.unflatten(structure, [shared(*each) for each in alike])
