"""Multi-agent play: each learning agent has a *seat* at a policy, and the rest are opponents."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.core.types import PyTree
from jaxtune.envs.base import Environment
from jaxtune.envs.checked import CheckedEnv, Episode, Outcome, random_legal_actions
from jaxtune.envs.roster import EMPTY, agents_of, seating
from jaxtune.envs.spaces import Box


class Match(Environment):
    """A multi-agent environment as P policies with S seats each see it, against a fixed opponent.

    Observations, actions, rewards and `alive` are [P, S, ...].
    An episode's `reward_sum` is the mean over the first of the teams `playing`, and its info has
    ``won`` where the environment names a winner.
    """

    on_host = False

    def __init__(self, env: CheckedEnv, playing: Sequence[str], policies: str, opponent: str):
        self._env, self._opponent = env, opponent
        self.original, self.spaces, self.teams = env.original, env.spaces, env.teams
        self.max_steps, self.params, self.params_for = env.max_steps, env.params, env.params_for
        self.name, self.seats = env.name, seating(env.teams, playing, policies)
        self.policy_agents, self.agent_axis = self.seats, self.seats.shape
        self.has_winner = "winner" in (env.info or {})
        self._team = list(env.teams).index(playing[0])
        self._scored = agents_of(env.teams)[playing[0]]
        self._seat_of = np.full(env.agent_axis, EMPTY)
        self._seat_of[self.seats[self.seats != EMPTY]] = np.flatnonzero(self.seats != EMPTY)

    def start(self, key: jax.Array, params: PyTree) -> Episode:
        return self._seated(self._env.start(key, params), jnp.float32(0))

    def step(self, key: jax.Array, episode: Episode, action: jax.Array, params: PyTree) -> Outcome:
        state, alive, *mask = episode.state
        flat = action.reshape(-1, *action.shape[2:])
        actions = flat[self._seat_of]
        if (is_fixed := self._seat_of == EMPTY).any():
            key, opponent_key = jax.random.split(key)
            fixed = self._opponents_actions(opponent_key, state, params, *mask)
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
            episode=self._seated(outcome.episode, reward_sum),
            reward=self._in_seats(reward),
            info=info,
        )

    def _opponents_actions(
        self, key: jax.Array, state: PyTree, params: PyTree, mask: jax.Array | None = None
    ) -> jax.Array:
        if self._opponent == "random":
            return random_legal_actions(self.spaces, key, mask, len(self._seat_of))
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

    def _in_seats(self, by_agent: jax.Array) -> jax.Array:
        seated, first = self.seats.ravel(), self.seats[0, 0]
        # A slice is free, where a gather would copy every observation.
        is_run = (seated == first + np.arange(len(seated))).all()
        taken = by_agent[first : first + len(seated)] if is_run else by_agent[seated]
        return taken.reshape(*self.seats.shape, *by_agent.shape[1:])

    def _seated(self, whole: Episode, reward_sum: jax.Array) -> Episode:
        assert whole.alive is not None
        alive = self._in_seats(whole.alive) & (self.seats != EMPTY)
        obs = self._in_seats(whole.obs)
        # Whatever the dead observe, NaN included, must not reach a gradient.
        obs = jnp.where(alive.reshape(*alive.shape, *[1] * (obs.ndim - 2)), obs, 0)
        episode = Episode((whole.state, whole.alive), obs, reward_sum, whole.length, alive)
        if whole.mask is None:
            return episode
        mask = self._in_seats(whole.mask) | ~alive[..., None]
        return episode._replace(state=(*episode.state, whole.mask), mask=mask)
