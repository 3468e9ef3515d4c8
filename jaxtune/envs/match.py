"""Multi-agent play in a compiled environment: some agents follow policies, and the rest oppose."""

import copy
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxtune.core.types import PyTree
from jaxtune.envs.agents import EMPTY, agents_of, assign_policies
from jaxtune.envs.episodes import CompiledEnv, Episode, Outcome, random_legal_actions
from jaxtune.envs.opponents import Opponent
from jaxtune.envs.spaces import Box


class Match(CompiledEnv):
    """A multi-agent environment as P policies of S agents each see it, against a fixed opponent.

    Observations, actions, rewards and `alive` are [P, S, ...].
    An episode's `reward_sum` is the mean over the first of the teams `playing`, and its info has
    ``won`` where the environment names a winner.
    """

    def __init__(self, env: CompiledEnv, playing: Sequence[str], policies: str, opponent: Opponent):
        self._env, self._is_scripted = env, opponent == "scripted"
        self.opponents = None if isinstance(opponent, str) else opponent.players(env, playing)
        self.original, self.name, self.info = env.original, env.name, env.info
        self.spaces, self.teams = env.spaces, env.teams
        self.max_steps, self.params = env.max_steps, env.params
        self.policy_agents: np.ndarray = assign_policies(env.teams, playing, policies)
        self.agent_axis = self.policy_agents.shape
        self.has_winner = "winner" in (env.info or {})
        self._team = list(env.teams).index(playing[0])
        self._scored = agents_of(env.teams)[playing[0]]
        self._is_filled = self.policy_agents != EMPTY
        self._row_of = np.full(env.agent_axis, EMPTY)  # each agent's, in [P * S]
        self._row_of[self.policy_agents[self._is_filled]] = np.flatnonzero(self._is_filled)

    def params_for(self, params: PyTree, hp: Mapping[str, ArrayLike]) -> PyTree:
        return self._env.params_for(params, hp)

    def with_global_state(self, timeout: float) -> "Match":
        match, inner = copy.copy(self), self._env.with_global_state(timeout)
        assert isinstance(inner, CompiledEnv)
        match._env, match.spaces = inner, inner.spaces
        return match

    def start(self, key: jax.Array, params: PyTree) -> Episode:
        memory = self.opponents and self.opponents.initial_memory()
        return self._for_policies(self._env.start(key, params), jnp.float32(0), memory)

    def step(self, key: jax.Array, episode: Episode, action: jax.Array, params: PyTree) -> Outcome:
        (state, alive, mask, opponents_see), memory = self._parts_of(episode.state), None
        flat = action.reshape(-1, *action.shape[2:])
        actions = flat[self._row_of]
        if (is_fixed := self._row_of == EMPTY).any():
            key, opponent_key = jax.random.split(key)
            if self.opponents:
                theirs, memory = self.opponents.act(opponent_key, *opponents_see)
                fixed = actions.at[self.opponents.agents].set(theirs)
            else:
                fixed = self._built_in_actions(opponent_key, state, params, mask)
            actions = jnp.where(is_fixed.reshape(-1, *[1] * (actions.ndim - 1)), fixed, actions)
        whole = Episode(state, episode.obs, jnp.float32(0), episode.length, alive)
        outcome = self._env.step(key, whole, actions, params)
        reward_sum = episode.reward_sum + outcome.reward[self._scored].mean()
        # What the dead are paid counts in the score, but they learn nothing from it.
        reward = jnp.where(alive, outcome.reward, 0) if self._env.pays_the_dead else outcome.reward
        info = outcome.info
        if info is not None and self.has_winner:
            info = {**info, "won": info["winner"] == self._team}
        return outcome._replace(
            episode=self._for_policies(outcome.episode, reward_sum, memory),
            reward=self._by_policy(reward),
            info=info,
        )

    def _built_in_actions(
        self, key: jax.Array, state: PyTree, params: PyTree, mask: jax.Array | None
    ) -> jax.Array:
        if not self._is_scripted:
            return random_legal_actions(self.spaces, key, mask, len(self._row_of))
        space, scripted = self.spaces.action, self.original.scripted(key, state, params[0])
        if isinstance(space, Box):
            return jnp.clip(scripted, space.low, space.high)
        chosen = scripted - getattr(space, "start", 0)
        if mask is None:
            return chosen
        # Where the script breaks the rules, the opponent takes a legal action at random.
        options, by_choice = np.array(self.spaces.options), chosen.reshape(len(chosen), -1)
        places = np.cumsum(options) - options + jnp.clip(by_choice, 0, options - 1).astype(int)
        is_legal = jnp.take_along_axis(mask, places, -1) & (by_choice >= 0) & (by_choice < options)
        drawn = random_legal_actions(self.spaces, jax.random.fold_in(key, 1), mask, len(chosen))
        return jnp.where(is_legal.reshape(chosen.shape), chosen, drawn)

    def _by_policy(self, by_agent: jax.Array) -> jax.Array:
        agents, first = self.policy_agents.ravel(), self.policy_agents[0, 0]
        # A slice is free, where a gather would copy every observation.
        is_run = (agents == first + np.arange(len(agents))).all()
        taken = by_agent[first : first + len(agents)] if is_run else by_agent[agents]
        return taken.reshape(*self.agent_axis, *by_agent.shape[1:])

    def _parts_of(self, state: tuple[PyTree, ...]) -> tuple[PyTree, PyTree, PyTree, PyTree]:
        """With None for those that it lacks. Checkpoints name them by their places."""
        mask, opponents_see = state[2] if self.spaces.masked else None, self.opponents and state[-1]
        return state[0], state[1], mask, opponents_see

    def _for_policies(self, whole: Episode, reward_sum: jax.Array, memory: PyTree) -> Episode:
        """Its state is the whole one, who lives, any mask, and what trained opponents act on."""
        assert whole.alive is not None
        state: tuple[PyTree, ...] = whole.state, whole.alive
        if whole.mask is not None:
            state = *state, whole.mask
        if self.opponents:
            theirs = (whole.obs, whole.mask, whole.alive)
            theirs = jax.tree.map(lambda x, at=self.opponents.agents: x[at], theirs)
            state = *state, (memory, *_of_the_living(*theirs))
        alive = self._by_policy(whole.alive) & self._is_filled
        seen = jax.tree.map(self._by_policy, (whole.obs, whole.mask))
        obs, mask = _of_the_living(seen[0], seen[1], alive)
        return whole._replace(state=state, obs=obs, reward_sum=reward_sum, alive=alive, mask=mask)


def _of_the_living(
    obs: jax.Array, mask: jax.Array | None, alive: jax.Array
) -> tuple[jax.Array, jax.Array | None]:
    """Whatever the dead observe, NaN included, must reach no gradient and no action."""
    obs = jnp.where(alive.reshape(*alive.shape, *[1] * (obs.ndim - alive.ndim)), obs, 0)
    return obs, None if mask is None else mask | ~alive[..., None]
