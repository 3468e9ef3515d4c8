"""A JAX environment some of whose params and constructor arguments differ between members."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr
from jax.typing import ArrayLike

from jaxtune.core.hyperparameters import Hyperparameter
from jaxtune.core.types import PyTree
from jaxtune.envs.arguments import changed
from jaxtune.envs.checked import CheckedEnv, call_with_params, example_of
from jaxtune.envs.constants import LARGE, Hoisted
from jaxtune.envs.gymnax_adapter import GymnaxEnv
from jaxtune.envs.protocol import Env, Step

Values = Mapping[str, PyTree]
Remake = Callable[[Values], Env]
"""Makes the environment again, with changes to its constructor's arguments."""


class VariedEnv(CheckedEnv):
    """The `fixed` environment, with each member's own values of some `arguments` and `params`.

    Both map the environment's names to their declarations. It holds the very same arrays as the
    fixed one, so that training and scoring share one copy on the devices. One that is only tried
    out is given a `hoisted` of its own, and so adds nothing to those.
    """

    def __init__(
        self,
        fixed: CheckedEnv,
        remake: Remake,
        arguments: Mapping[str, Hyperparameter],
        params: Mapping[str, Hyperparameter],
        hoisted: Hoisted | None = None,
    ) -> None:
        self._declared = {**arguments, **params}
        self._shapes = {
            name: jax.ShapeDtypeStruct((), declared.dtype)
            for name, declared in self._declared.items()
        }
        env = _WithValues(fixed, remake, [*arguments], self._shapes)
        super().__init__(env, hoisted or fixed.hoisted)
        self.spaces = replace(self.spaces, masked=fixed.spaces.masked)
        self.params = (fixed.params[0], hoisted.arrays) if hoisted else fixed.params

    def params_for(self, params: PyTree, hp: Mapping[str, ArrayLike]) -> PyTree:
        values = {name: jnp.asarray(hp[d.name], d.dtype) for name, d in self._declared.items()}
        return (params[0], values), params[1]

    def reads_its_values(self) -> bool:
        """Whether any of them can change a state, an observation, a reward or an episode's end."""

        def one_step(values: Values, params: PyTree, key: jax.Array, action: jax.Array) -> PyTree:
            params = (params[0], values), params[1]
            started = self.start(key, params)
            return started, self.step(key, started, action, params)._replace(info=None)

        key = jax.eval_shape(jax.random.key, 0)
        action = example_of(self.spaces.action, *self.agent_axis)
        jaxpr = jax.make_jaxpr(one_step)(self._shapes, self.params, key, action).jaxpr
        _, is_used = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))
        return any(is_used[: len(self._shapes)])


class _WithValues(Env):
    """Its params are a pair: the environment's own, and the values that a member lays over them.

    Where a constructor's argument is among those, the constructor itself is traced.
    """

    def __init__(
        self, fixed: CheckedEnv, remake: Remake, arguments: Sequence[str], shapes: Values
    ) -> None:
        env = self._env = fixed.original
        self._remake, self._arguments = remake, arguments
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.max_steps, self.teams = fixed.max_steps, fixed.teams or None
        self._pays_the_dead, self.params = fixed.pays_the_dead, (fixed.params[0], shapes)
        self.action_masks = self._action_masks if fixed.mask_source == "method" else None

    def _made(self, params: PyTree) -> tuple[PyTree, PyTree]:
        """The member's environment, and the params that it takes."""
        env, (own, values) = self._env, params
        changes = {name: value for name, value in values.items() if name not in self._arguments}
        if self._arguments:
            with jax.ensure_compile_time_eval():  # so that its data stay plain arrays
                env = self._remake({name: values[name] for name in self._arguments})
            own = _sharing(getattr(env, "params", None), self.params[0], own)
        if not isinstance(env, GymnaxEnv):
            return env, changed(own, changes)
        env = copy.copy(env)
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
        return call_with_params(env.action_masks, state, params)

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
