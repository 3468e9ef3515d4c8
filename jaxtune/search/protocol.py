"""What the loop asks of a scheduler, for one population of n members."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import jax

Values = Mapping[str, jax.Array]
"""Hyperparameters as numbers, each [n]."""


class Decision(NamedTuple):
    donors: jax.Array  # int32 [n]; a member that carries on is its own donor
    values: Values


class Scheduler(Protocol):
    def init(self, n: int) -> Any:
        """The state that `decide` carries from round to round."""

    def decide(
        self, state: Any, key: jax.Array, scores: jax.Array, values: Values
    ) -> tuple[Any, Decision]:
        """Higher `scores` [n] are better, and a member without one has NaN."""
