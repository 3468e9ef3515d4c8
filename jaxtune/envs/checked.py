"""Checking a JAX environment, and giving it fixed shapes, fixed dtypes and a time limit."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jaxtune.core.errors import ConfigError, users_code
from jaxtune.core.keys import is_key
from jaxtune.core.parsing import shown
from jaxtune.core.types import PyTree
from jaxtune.envs.arguments import fields_of
from jaxtune.envs.compiled_masks import (
    as_flags,
    call_with_params,
    mask_entries,
    mask_member_of,
    own_mask,
)
from jaxtune.envs.episodes import CompiledEnv, Episode, Outcome, example_of
from jaxtune.envs.hoisting import Hoisted
from jaxtune.envs.masks import (
    OR_NO_MASKS,
    MaskSource,
    Meaning,
    as_mask,
    has_legal_action,
    meaning_of,
)
from jaxtune.envs.match import Match
from jaxtune.envs.opponents import Opponent
from jaxtune.envs.outputs import check_observation, flat_global_state, kind_of, numbers_in
from jaxtune.envs.protocol import Env, Step
from jaxtune.envs.spaces import Spaces, parts_of


class CheckedEnv(CompiledEnv):
    """An environment that has been traced and found to follow the protocol.

    Attributes:
        unwrapped: the user's environment, from behind any adapter.
        mask_offers: where it offers action masks. The first is the one to apply.
    """

    def __init__(self, env: Env, hoisted: Hoisted | None = None) -> None:
        self.original, self.unwrapped = env, _unwrapped(env)
        self.name = type(self.unwrapped).__name__
        self.spaces = Spaces.of_env(env)
        self.max_steps = getattr(env, "max_steps", None)
        self.teams = _checked_teams(getattr(env, "teams", None))
        # Only the JaxMARL adapter says so: in SMAX, a team's reward goes to its dead too.
        self.pays_the_dead = getattr(env, "_pays_the_dead", False)
        self.agent_axis = (sum(self.teams.values()),) if self.teams else ()

        own, (key, chosen) = getattr(env, "params", None), self.key_and_action()
        self.hoisted = hoisted = hoisted or Hoisted()
        with users_code("the environment's reset"):
            self._reset, (state, _, raw, entries) = hoisted.traced(self._plain_reset, key, own)
        self._gives_bytes = [part.dtype == np.uint8 for part in raw]
        # The state's types are widened until they hold it after `reset` and after any step.
        action = jax.eval_shape(self.spaces.act, chosen)
        types = jax.tree.map(_widest, state, state)
        while True:
            with users_code("the environment's step"):
                self._step, step = hoisted.traced(self._plain_step, key, types, action, own)
            _check_state(types, step.state)
            before, types = types, jax.tree.map(_widest, types, step.state)
            if jax.tree.leaves(before) == jax.tree.leaves(types):
                break
        self._state_types, self.info = types, step.info
        self.spaces = self.spaces.with_bytes(self._gives_bytes)
        self.mask_offers = self._find_masks(entries) if self.spaces.options else []
        self.mask_source = self.mask_offers[0].place if self.mask_offers else None
        if self.mask_source == "observation":
            self.spaces = replace(self.spaces, mask_entry=self.mask_offers[0].name)
        self.params = (own, hoisted.arrays)
        with users_code("the environment's alive"):
            jax.eval_shape(self._alive, types, self.params)

    def key_and_action(self) -> tuple[jax.ShapeDtypeStruct, jax.ShapeDtypeStruct]:
        """Their shapes, for tracing a step."""
        return jax.eval_shape(jax.random.key, 0), example_of(self.spaces.action, *self.agent_axis)

    def _find_masks(self, entries: Mapping[str, PyTree]) -> list[MaskSource]:
        """`entries` are those of an observation that are named like a mask."""
        size = self.spaces.mask_size * sum(self.agent_axis or [1])
        offers = [*mask_entries("observation", entries, size)]
        if member := mask_member_of(self.original):
            # An adapter tells the name that its environment uses.
            offers.append(MaskSource("method", getattr(self.original, "mask_name", None) or member))
        offers.sort(key=lambda offer: offer.name not in ("action_mask", "action_masks"))
        offers += mask_entries("state", self._state_types, size)
        offers += mask_entries("info", self.info, size)  # which comes too late for the first action
        return sorted(offers, key=lambda offer: meaning_of(offer.name) == Meaning.MAYBE)

    def apply_masks(self) -> None:
        """From now on, episodes hold the mask that it offers."""
        if not self.mask_offers:
            raise ConfigError(f"it offers no action mask. Give it one. {OR_NO_MASKS}")
        source = self.mask_offers[0]
        if source.place == "observation" and not self.spaces.mask_columns:
            mend = "Declare it there, as a MultiBinary or a Box."
            raise ConfigError(f"its {source} is no mask in observation_space. {mend} {OR_NO_MASKS}")
        self.spaces = replace(self.spaces, masked=True)
        key, action = self.key_and_action()
        with users_code(f"the environment's {source}"):
            episode = jax.eval_shape(self.start, key, self.params)
            jax.eval_shape(self.step, key, episode, action, self.params)

    def with_global_state(self, timeout: float) -> "CheckedEnv":
        if not callable(getattr(self.original, "global_state", None)):
            return self
        with users_code("the environment's global_state"):
            # Unlike `params`, these have a place for each member's values of hparams.env.
            params = getattr(self.original, "params", None), self.params[1]
            found = jax.eval_shape(self._global_state, self._state_types, params)
        env = copy.copy(self)
        env.spaces = replace(self.spaces, global_size=found.size)
        return env

    def _global_state(self, state: PyTree, params: PyTree) -> jax.Array:
        return flat_global_state(
            call_with_params(self.original.global_state, state, params[0]), jnp
        )

    def _with_global_state(self, episode: Episode, params: PyTree) -> Episode:
        if not self.spaces.global_size:
            return episode
        return episode._replace(global_state=self._global_state(episode.state, params))

    def has_like_teams(self, one: str, other: str) -> bool:
        shapes = getattr(self.original, "_shapes_by_team", {})  # of an adapter that pads them
        return shapes.get(one) == shapes.get(other)

    def with_policies(self, playing: Sequence[str], policies: str, opponent: Opponent) -> Match:
        return Match(self, playing, policies, opponent)

    def check_scripted_opponent(self) -> None:
        with users_code("the environment's scripted"):
            if not hasattr(self.original, "scripted"):
                raise ConfigError("the environment has no scripted method. Add one, or use random.")
            key, action = self.key_and_action()
            state = jax.eval_shape(self.start, key, self.params).state
            found = jax.eval_shape(self.original.scripted, key, state, self.params[0]).shape
        if found != (wanted := action.shape):
            raise ConfigError(f"scripted must give actions of shape {wanted}, and gives {found}.")

    def last_info(self, longest: int, timeout: float) -> Mapping[str, object]:
        return self.info or {}

    def start(self, key: jax.Array, params: PyTree) -> Episode:
        state, obs, *_ = self._reset(params[1], key, params[0])
        state, nothing = self._typed(state), jnp.zeros(self.agent_axis, jnp.float32)
        episode = Episode(state, obs, nothing, jnp.int32(0), self._alive(state, params))
        return self._with_mask(self._with_global_state(episode, params), None, False, params)

    def step(self, key: jax.Array, episode: Episode, action: jax.Array, params: PyTree) -> Outcome:
        chex.assert_shape(action, self.agent_axis + self.spaces.action.shape)
        step = self._step(params[1], key, episode.state, self.spaces.act(action), params[0])
        state, length, truncated = self._typed(step.state), episode.length + 1, step.truncated
        if self.max_steps is not None:
            truncated |= length >= self.max_steps
        reward = step.reward
        if episode.alive is not None and not self.pays_the_dead:
            reward = jnp.where(episode.alive, reward, 0)
        alive = self._alive(state, params)
        episode = Episode(state, step.obs, episode.reward_sum + reward, length, alive)
        episode = self._with_global_state(episode, params)
        episode = self._with_mask(episode, step.info, step.terminated | truncated, params)
        return Outcome(episode, reward, step.terminated, truncated, step.info)

    def _with_mask(
        self, episode: Episode, info: Mapping[str, PyTree] | None, ended: ArrayLike, params: PyTree
    ) -> Episode:
        """Where no action is needed, an empty mask is filled. Any that stays empty is a fault."""
        spaces = self.spaces
        if not spaces.masked:
            return episode
        place, name = self.mask_offers[0]
        if place == "observation":
            given = episode.obs[..., spaces.mask_columns]
        elif place == "method":
            given = own_mask(self.original, episode.state, params[0], spaces)
        elif fields := fields_of(episode.state if place == "state" else info):
            given = as_flags(spaces, name, fields[name])
        else:  # reset has no info
            given = jnp.ones((*self.agent_axis, spaces.mask_size))
        mask = as_mask(spaces, given, jnp, self.agent_axis)
        is_idle = ended if episode.alive is None else ended | ~episode.alive
        return episode._replace(mask=mask | (is_idle & ~has_legal_action(spaces, mask))[..., None])

    def _alive(self, state: PyTree, params: PyTree) -> jax.Array | None:
        if not self.teams:
            return None
        alive = self.original.alive(state, params[0]) if hasattr(self.original, "alive") else True
        return jnp.broadcast_to(jnp.asarray(alive, bool), self.agent_axis)

    def _typed(self, state: PyTree) -> PyTree:
        return jax.tree.map(_cast, state, self._state_types)

    def _plain_reset(self, key: jax.Array, params: PyTree) -> tuple[PyTree, ...]:
        """The state, the observation, its parts as they were given, and its possible masks."""
        started = self.original.reset(key, params)
        if not isinstance(started, tuple | list) or len(started) != 2:
            raise ConfigError("reset must return the state and the observation.")
        state, raw = started
        obs = self._observed("reset", raw)
        parts = [jnp.asarray(x) for *_, x in parts_of(self.spaces.observation, raw)]
        entries = {name: x for name, x in fields_of(raw).items() if meaning_of(name) is not None}
        return state, obs, parts, entries

    def _plain_step(self, key: jax.Array, state: PyTree, action: jax.Array, params: PyTree) -> Step:
        step = self.original.step(key, state, action, params)
        if not isinstance(step, Step):
            raise ConfigError("step must return jaxtune.Step(state, obs, reward, terminated).")
        obs, parts = self._observed("step", step.obs), parts_of(self.spaces.observation, step.obs)
        for nth, (*_, part) in enumerate(parts):
            self._gives_bytes[nth] &= getattr(part, "dtype", None) == np.uint8
        return Step(
            step.state,
            obs,
            _numbers("reward", step.reward, jnp.float32, self.agent_axis),
            _numbers("terminated", step.terminated, bool),
            _numbers("truncated", step.truncated, bool),
            step.info,
        )

    def _observed(self, method: str, obs: PyTree) -> jax.Array:
        try:
            check_observation(self.spaces.observation, obs, jnp)
            return self.spaces.observe(obs, jnp, self.agent_axis)
        except ConfigError as error:
            raise ConfigError(f"after {method}, {error.problem}") from None


def _unwrapped(env: Any) -> object:
    while type(env).__module__.startswith("jaxtune.") and hasattr(env, "_env"):
        env = env._env
    return env


def _checked_teams(teams: object) -> dict[str, int]:
    if teams is None:
        return {}
    if not isinstance(teams, Mapping) or not teams or not all(int(n) > 0 for n in teams.values()):
        raise ConfigError(
            f'teams must be names and sizes, such as {{"red": 2}}, got {shown(teams)}.'
        )
    return {str(name): int(size) for name, size in teams.items()}


def _numbers(
    name: str, given: ArrayLike, dtype: DTypeLike, shape: tuple[int, ...] = ()
) -> jax.Array:
    array = numbers_in(given, jnp)
    if array is None or (array.shape != shape and (shape or array.size != 1)):
        wanted = f"{shape[0]} numbers, one an agent," if shape else "a single number"
        found = kind_of(given) if array is None else f"shape {array.shape}"
        raise ConfigError(f"step must give {wanted} as {name}, and gives {found}.")
    return jnp.asarray(given, dtype).reshape(shape)


def _check_state(started: PyTree, stepped: PyTree) -> None:
    if len({jax.tree.structure(tree) for tree in (started, stepped)}) > 1:
        raise ConfigError("reset and step give states with different fields. Make them agree.")
    pairs = zip(jax.tree.leaves_with_path(started), jax.tree.leaves(stepped), strict=True)
    for (path, before), after in pairs:
        if before.shape != after.shape:
            raise ConfigError(
                f"state{jax.tree_util.keystr(path)} has shape {before.shape} after reset and "
                f"{after.shape} after step. Make them agree."
            )


def _widest(a: jax.ShapeDtypeStruct, b: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
    dtype = a.dtype if is_key(a) else jnp.promote_types(a.dtype, b.dtype)
    return jax.ShapeDtypeStruct(a.shape, dtype)


def _cast(leaf: jax.Array, like: jax.ShapeDtypeStruct) -> jax.Array:
    return leaf if is_key(like) else jnp.asarray(leaf, like.dtype)
