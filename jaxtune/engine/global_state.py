"""What a central critic sees besides its agent's own observation."""

from dataclasses import dataclass
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.core.errors import ConfigError
from jaxtune.envs.agents import agents_of
from jaxtune.envs.base import Environment
from jaxtune.envs.episodes import Episode
from jaxtune.envs.spaces import Discrete, width_of


class GlobalState(Protocol):
    """`size` numbers for each agent. `source` says in words what they are."""

    @property
    def size(self) -> int: ...

    @property
    def source(self) -> str: ...

    def of(self, episodes: Episode) -> jax.Array:
        """float32 [E, *agent_axis, size]."""


@dataclass(frozen=True)
class OfEnvironment:
    size: int
    agent_axis: tuple[int, ...]
    source: str = "the global state"

    def of(self, episodes: Episode) -> jax.Array:
        assert episodes.global_state is not None
        state = jnp.expand_dims(episodes.global_state, range(1, 1 + len(self.agent_axis)))
        return jnp.broadcast_to(state, (len(state), *self.agent_axis, self.size))


class TeamObservations:
    """In the agents' order. The dead, and the places that a smaller team lacks, are zeros."""

    source = "its team's observations"

    def __init__(self, env: Environment) -> None:
        assert env.policy_agents is not None
        self._observed, agents = env.spaces.observed, env.policy_agents.ravel().tolist()
        row_of = {agent: row for row, agent in enumerate(agents)}
        teams = [team.tolist() for team in agents_of(env.teams).values() if team[0] in row_of]
        # [P × S, the largest team], into the rows of all policies and then one of zeros.
        rows = np.full((len(agents), max(map(len, teams))), len(agents))
        for team in teams:
            rows[[row_of[agent] for agent in team], : len(team)] = [row_of[x] for x in team]
        self._rows, self.largest_team = rows, rows.shape[1]
        self.size = self.largest_team * width_of(self._observed)

    def of(self, episodes: Episode) -> jax.Array:
        obs, alive = episodes.obs, episodes.alive
        assert alive is not None
        if isinstance(self._observed, Discrete):
            obs = jax.nn.one_hot(obs, self._observed.n, dtype=jnp.float32)
        flat = jnp.where(alive[..., None], obs.reshape(*alive.shape, -1), 0)
        padded = jnp.pad(jax.lax.collapse(flat, 1, 3), [(0, 0), (0, 1), (0, 0)])
        return padded[:, self._rows].reshape(*alive.shape, self.size)


def global_state_in(env: Environment) -> GlobalState:
    """`env` is from `with_global_state`. Raises ConfigError if a critic would see nothing more."""
    if env.spaces.global_size:
        return OfEnvironment(env.spaces.global_size, env.agent_axis)
    if env.teams and (observations := TeamObservations(env)).largest_team > 1:
        return observations
    raise ConfigError(
        "central has no effect, as the environment has no global state, and no agent has a "
        "teammate. Give the environment a method global_state, or use local.",
        ("critic",),
    )
