"""JaxMARL's environments in jaxtune's protocol."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.core.errors import ConfigError
from jaxtune.core.types import PyTree
from jaxtune.envs.agents import AgentSpaces, agents_of
from jaxtune.envs.compiled_masks import as_flags, call_with_params
from jaxtune.envs.masks import Meaning, mask_names, needed_arguments
from jaxtune.envs.outputs import check_by_agent, check_count, kind_of, numbers_in
from jaxtune.envs.protocol import MultiAgentEnv, Step
from jaxtune.envs.spaces import Box, Spaces, describe

_LIMITS = (
    "max_steps",
    "max_episode_steps",
    "episode_length",
    "max_cycles",
    "time_limit",
    "horizon",
)


def is_jaxmarl(env: object) -> bool:
    return hasattr(env, "step_env") and hasattr(env, "agents") and not hasattr(env, "reset_env")


class State(NamedTuple):
    inner: PyTree
    alive: jax.Array
    time: jax.Array


class JaxMarlEnv(MultiAgentEnv):
    """Adapts a JaxMARL environment. Without `teams`, names such as ``adversary_0`` give them."""

    _pays_the_dead = True

    def __init__(self, env: Any, teams: Mapping[str, Sequence[object]] | None = None) -> None:
        steppers = [kind.__module__ for kind in type(env).__mro__ if "step" in vars(kind)]
        if "step" in vars(env) or (len(steppers) > 1 and not steppers[0].startswith("jaxmarl.")):
            problem = "it overrides step, which jaxtune never calls."
            raise ConfigError(f"{problem} Move that code into step_env.")
        self._env = env = _without_auto_reset(env)
        self._mask_method = _mask_method_of(env)
        self.action_masks = self._available if self._mask_method else None
        self.mask_name = self._mask_method and f"JaxMARL's {self._mask_method}"

        # The declared observation spaces are not always those of the observations.
        started = jax.eval_shape(env.reset, jax.random.key(0))
        check_count(started, "reset", "observations", "state")
        _check_observations(obs := started[0], "reset", env.agents)
        self.global_state = _world_state_of(env, obs)
        shape = np.max([obs[agent].shape for agent in env.agents], axis=0)
        self.observation_space = Box(-np.inf, np.inf, tuple(shape))
        agents = SimpleNamespace(
            possible_agents=env.agents,
            observation_space=lambda agent: self.observation_space,
            action_space=env.action_space,
        )
        agent_spaces = AgentSpaces.of_env(agents, teams)
        self._agents, self.teams, spaces = agent_spaces.names, agent_spaces.teams, agent_spaces.own
        self._shapes_by_team = {
            team: {obs[self._agents[nth]].shape for nth in its}
            for team, its in agents_of(self.teams).items()
        }
        self.action_space = spaces[0].action
        for agent, own in zip(self._agents, spaces, strict=True):
            if not own.suits(spaces[0]):
                raise ConfigError(
                    f"all agents must have one action space, but {self._agents[0]} has "
                    f"{describe(self.action_space)} and {agent} has {describe(own.action)}."
                )

    def _stacked(self, obs: PyTree) -> jax.Array:
        """All agents' observations as one array. Shorter ones are padded with zeros."""

        def padded(x: jax.Array) -> jax.Array:
            sizes = zip(self.observation_space.shape, x.shape, strict=True)
            return jnp.pad(x, [(0, wanted - size) for wanted, size in sizes])

        return jnp.stack([padded(obs[agent]) for agent in self._agents])

    def reset(self, key: jax.Array, params: None) -> tuple[State, jax.Array]:
        obs, inner = self._env.reset(key)
        return State(inner, jnp.ones(len(self._agents), bool), jnp.int32(0)), self._stacked(obs)

    def step(self, key: jax.Array, state: State, action: jax.Array, params: None) -> Step:
        actions = dict(zip(self._agents, action, strict=True))
        stepped = self._env.step_env(key, state.inner, actions)
        check_count(stepped, "step_env", "observations", "state", "rewards", "dones", "infos")
        obs, inner, rewards, dones, info = stepped
        _check_observations(obs, "step_env", self._agents)
        check_by_agent(rewards, "rewards", "step_env", self._agents)
        check_by_agent(dones, "dones", "step_env", [*self._agents, "__all__"])
        reward, done = (jnp.stack([each[a] for a in self._agents]) for each in (rewards, dones))
        # Its `done` includes the time limit, at which nobody dies.
        time = state.time + 1
        on_time = dones["__all__"] & self._is_out_of_time(time, info)
        state = State(inner, jnp.where(on_time, state.alive, ~done.astype(bool)), time)
        return Step(state, self._stacked(obs), reward, dones["__all__"] & ~on_time, on_time, info)

    def _is_out_of_time(self, time: jax.Array, info: PyTree) -> jax.Array:
        env = self._env
        if isinstance(info, Mapping) and hasattr(info.get("truncation"), "shape"):  # as in Brax
            return jnp.any(info["truncation"] > 0)
        if hasattr(env, "num_inner_steps") and hasattr(env, "num_outer_steps"):  # a repeated game
            return time >= env.num_inner_steps * env.num_outer_steps
        limits = (numbers_in(getattr(env, name, None), jnp) for name in _LIMITS)
        return time >= next((limit for limit in limits if limit is not None), np.inf)

    def _available(self, state: State) -> jax.Array:
        name, spaces = str(self._mask_method), Spaces.of_env(self)
        by_agent = call_with_params(getattr(self._env, name), state.inner, None)
        if not isinstance(by_agent, Mapping):  # a row for each
            by_agent = dict(zip(self._env.agents, by_agent, strict=True))
        return jnp.stack([as_flags(spaces, name, by_agent[agent]) for agent in self._agents])

    def alive(self, state: State, params: None) -> jax.Array:
        return state.alive


def _world_state_of(env: Any, obs: Mapping[str, PyTree]) -> Callable[[State], PyTree] | None:
    if callable(getattr(env, "get_world_state", None)):
        return lambda state: env.get_world_state(state.inner)
    if hasattr(env, "map_global_obs_to_agents"):  # MABrax, whose agents each see a part of it
        return lambda state: state.inner.obs
    if "world_state" in obs:
        return lambda state: _among_observations(env, state.inner)
    return None


def _among_observations(env: Any, inner: PyTree) -> PyTree:
    with suppress(AttributeError, NotImplementedError, KeyError):
        return env.get_obs(inner)["world_state"]
    problem = "its observations have a world_state, which get_obs(state) does not give."
    raise ConfigError(f"{problem} Give it a method get_world_state(state).")


def _without_auto_reset(env: Any) -> Any:
    """MABrax's inner environment resets itself, and would hide an episode's last observation."""
    if type(vars(env).get("env")).__name__ != "AutoResetWrapper":
        return env
    env = copy.copy(env)
    env.env = env.env.env
    return env


def _mask_method_of(env: Any) -> str | None:
    """The base class's `get_avail_actions` only raises."""
    owners = [env, *(kind for kind in type(env).__mro__ if kind.__name__ != "MultiAgentEnv")]
    names = [name for owner in owners for name in vars(owner)]
    for meaning, name in sorted(mask_names(names), key=lambda x: x[1] != "get_avail_actions"):
        if callable(method := getattr(env, name)):
            needed = needed_arguments(method)
            if needed == ["state"] or (len(needed) == 1 and meaning != Meaning.MAYBE):
                return name
    return None


def _check_observations(obs: PyTree, method: str, agents: Sequence[object]) -> None:
    check_by_agent(obs, "observations", method, agents)
    for agent in agents:
        if not hasattr(obs[agent], "shape"):
            problem = f"{method} gives {kind_of(obs[agent])} as the observation of {agent}."
            raise ConfigError(f"{problem} Give one array, and any mask by get_avail_actions.")
