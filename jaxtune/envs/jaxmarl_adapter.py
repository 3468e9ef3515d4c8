"""JaxMARL's environments in jaxtune's protocol."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.core.errors import ConfigError
from jaxtune.core.types import PyTree
from jaxtune.envs.protocol import MultiAgentEnv, Step
from jaxtune.envs.roster import Roster
from jaxtune.envs.spaces import Box, describe


def is_jaxmarl(env: object) -> bool:
    return hasattr(env, "step_env") and hasattr(env, "agents") and not hasattr(env, "reset_env")


class State(NamedTuple):
    inner: PyTree
    alive: jax.Array
    time: jax.Array


class JaxMarlEnv(MultiAgentEnv):
    """Adapts a JaxMARL environment.

    Attributes:
        teams_are_guessed: no `teams` were given, so names such as ``adversary_0`` give them.
    """

    _pays_the_dead = True

    def __init__(self, env: Any, teams: Mapping[str, Sequence[object]] | None = None) -> None:
        steppers = [kind.__module__ for kind in type(env).__mro__ if "step" in vars(kind)]
        if "step" in vars(env) or (len(steppers) > 1 and not steppers[0].startswith("jaxmarl.")):
            problem = "it overrides step, which jaxtune never calls."
            raise ConfigError(f"{problem} Move that code into step_env.")
        self._env = env
        maskers = [kind.__name__ for kind in type(env).__mro__ if "get_avail_actions" in vars(kind)]
        self.action_masks = self._available if {*maskers} - {"MultiAgentEnv"} else None

        # The declared observation spaces are not always those of the observations.
        obs = jax.eval_shape(env.reset, jax.random.key(0))[0]
        shape = np.max([obs[agent].shape for agent in env.agents], axis=0)
        self.observation_space = Box(-np.inf, np.inf, tuple(shape))
        agents = SimpleNamespace(
            possible_agents=env.agents,
            observation_space=lambda agent: self.observation_space,
            action_space=env.action_space,
        )
        roster = Roster.of_env(agents, teams)
        self._agents, self.teams, spaces = roster.names, roster.teams, roster.own
        self.teams_are_guessed = not teams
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
        obs, inner, rewards, dones, info = self._env.step_env(key, state.inner, actions)
        reward, done = (jnp.stack([each[a] for a in self._agents]) for each in (rewards, dones))
        # Its `done` includes the time limit, at which nobody dies.
        time = state.time + 1
        on_time = dones["__all__"] & (time >= getattr(self._env, "max_steps", np.inf))
        state = State(inner, jnp.where(on_time, state.alive, ~done.astype(bool)), time)
        return Step(state, self._stacked(obs), reward, dones["__all__"] & ~on_time, on_time, info)

    def _available(self, state: State) -> jax.Array:
        by_agent = self._env.get_avail_actions(state.inner)
        return jnp.stack([by_agent[agent] for agent in self._agents])

    def alive(self, state: State, params: None) -> jax.Array:
        return state.alive
