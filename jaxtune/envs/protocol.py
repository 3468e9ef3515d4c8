"""What jaxtune asks of an environment that is written in JAX."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import jax
from jax.typing import ArrayLike

from jaxtune.core.types import PyTree


class Step(NamedTuple):
    """The result of one step of an environment.

    Attributes:
        obs: the observation of `state`, also when the episode has ended.
        reward: a scalar.
        terminated: the task is over, so no further reward could follow.
        truncated: the episode is cut short, so learners bootstrap from `obs`.
        info: metrics of your own, which ``eval.metric: info.<key>`` can score by.
    """

    state: PyTree
    obs: PyTree
    reward: ArrayLike
    terminated: ArrayLike
    truncated: ArrayLike = False
    info: Mapping[str, PyTree] | None = None


class Env(Protocol):
    """One environment as pure functions. jaxtune batches it, and resets it when an episode ends.

    It may also have ``action_masks(state, params)``, which gives a flag for each discrete action:
    true where it is legal. With many agents, there is a row of them for each.

    And it may have ``global_state(state, params)``, which gives an array, or a dict of arrays, that
    a central critic sees in training and no policy does. With many agents, it is one for all.

    Attributes:
        observation_space: a space of jaxtune, Gymnasium or gymnax, or a dict or tuple of them.
        action_space: a Discrete, MultiDiscrete, MultiBinary or Box.
        max_steps: jaxtune truncates episodes at this length. None sets no limit.
        params: what all copies share. It reaches `reset` and `step` as an argument, and an
            experiment's ``env.params`` can change it.
    """

    observation_space: Any
    action_space: Any
    max_steps: int | None = None
    params: PyTree = None

    def reset(self, key: jax.Array, params: PyTree) -> tuple[PyTree, PyTree]:
        """Start an episode, and return its state and first observation."""

    def step(self, key: jax.Array, state: PyTree, action: jax.Array, params: PyTree) -> Step:
        """Take one action. The state keeps the shapes that `reset` gave it."""


class MultiAgentEnv(Env, Protocol):
    """An environment with A agents, who all act at every step.

    The spaces are those of one agent. Observations, actions and rewards have a leading axis [A],
    while `terminated` and `truncated` stay scalars, and end the episode for all. The dead keep
    their places: their actions mean nothing, and nothing is learnt from what they observe.

    Three further parts are optional:

    - ``info["winner"]`` at an episode's last step: a team's number, or -1. It gives `win_rate`.
    - ``scripted(key, state, params)``: actions [A] for ``eval.opponent: scripted``.
    - ``render(state)``: a uint8 image [height, width, 3] of a NumPy state, for ``--gif``.

    Attributes:
        teams: each team's name and size. Agents are numbered team by team, in this order.
    """

    teams: Mapping[str, int]

    def alive(self, state: PyTree, params: PyTree) -> ArrayLike:
        """Who takes part in the next step, as bool [A]. By default, everyone."""
        return True
