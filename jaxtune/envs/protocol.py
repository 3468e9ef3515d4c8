"""What jaxtune asks of an environment."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
from jax.typing import ArrayLike

PyTree = Any


@dataclass(frozen=True)
class Discrete:
    """The integers ``0 .. n - 1``."""

    n: int

    @property
    def shape(self) -> tuple[int, ...]:
        return ()


@dataclass(frozen=True, eq=False)
class Box:
    """Arrays of `shape`, between bounds that broadcast to it."""

    low: ArrayLike
    high: ArrayLike
    shape: tuple[int, ...]


Space = Discrete | Box


class Step(NamedTuple):
    """What one action led to.

    Attributes:
        obs: the observation of `state`, also when the episode has ended.
        reward: a scalar.
        terminated: the task is over, so no further reward could follow.
        truncated: the episode is cut short, so learners bootstrap from `obs`.
    """

    state: PyTree
    obs: ArrayLike
    reward: ArrayLike
    terminated: ArrayLike
    truncated: ArrayLike = False
    info: Mapping[str, Any] | None = None


class Env(Protocol):
    """One environment as pure functions. jaxtune batches it, and resets it when an episode ends.

    Attributes:
        max_steps: jaxtune truncates episodes at this length. None sets no limit.
        params: arrays that all copies share. They reach `reset` and `step` as an argument, so
            they are held once and not baked into compiled programs.
    """

    observation_space: Space
    action_space: Space
    max_steps: int | None = None
    params: PyTree = None

    def reset(self, key: jax.Array, params: PyTree) -> tuple[PyTree, ArrayLike]:
        """Start an episode, and return its state and first observation."""

    def step(self, key: jax.Array, state: PyTree, action: jax.Array, params: PyTree) -> Step:
        """Take one action. The state keeps the shapes that `reset` gave it."""
