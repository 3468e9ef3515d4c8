"""Who plays the teams that do not learn. Worker processes import this, but not JAX."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from jaxtune.core.types import Array, PyTree
from jaxtune.envs.spaces import Spaces

BUILT_IN = ("random", "scripted")


class Players(Protocol):
    """Trained policies for O agents of one environment.

    Attributes:
        agents: int [O], their numbers.
        rescaled: as in the `Spaces` that they were trained with.
    """

    agents: np.ndarray
    rescaled: bool

    def initial_memory(self) -> PyTree: ...

    def act(
        self, key: Array, memory: PyTree, obs: Array, mask: "Array | None"
    ) -> tuple[Array, PyTree]:
        """Actions [O, ...] as a learner chooses them, and the next memory."""


class HasTeams(Protocol):
    spaces: Spaces
    teams: Mapping[str, int]

    def has_like_teams(self, one: str, other: str) -> bool: ...


class TrainedOpponent(Protocol):
    def players(self, env: HasTeams, playing: Sequence[str]) -> Players | None:
        """For all teams but those `playing`, if there are any. Raises ConfigError if it cannot."""


Opponent = str | TrainedOpponent
"""One of the words `BUILT_IN`, or the agent of an earlier run."""
