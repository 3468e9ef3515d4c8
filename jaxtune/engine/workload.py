"""What the members of one compiled program have in common."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np

from jaxtune.core.arrays import ceil_div, is_static
from jaxtune.core.hyperparameters import by_name, rollout_length
from jaxtune.core.types import PyTree
from jaxtune.engine.evaluate import EvalPolicy, Scoring
from jaxtune.engine.global_state import GlobalState
from jaxtune.engine.member import Traced
from jaxtune.engine.policies import Policies
from jaxtune.envs.base import Environment
from jaxtune.learners.protocol import Hparams, Learner

_TILES_PER_SHARED_SPAN = 2


class LoopSizes(NamedTuple):
    """How long the loops can be. It follows from the declared space, never from the draws.

    Attributes:
        largest: each loop hyperparameter's largest value.
        lengths, pieces: a rollout's steps and an update's pieces, at points all over the space.
        most_pieces: a bound on those, if the learner knows one.
        tile: the most samples that one piece of an update takes.
        shortest_span: the fewest rows that are worth one call of `review`.
    """

    largest: Hparams
    lengths: np.ndarray
    pieces: np.ndarray
    most_pieces: int | None
    tile: int
    shortest_span: int


@dataclass(frozen=True, eq=False)
class Workload:
    """A learner and its environments.

    Attributes:
        constants: the hyperparameters that all members share, as Python values.
        traced: a scalar's type for each of the others.
        global_state: what the learner is shown besides, if it takes that.
    """

    env: Environment
    learner: Learner
    n_envs: int
    constants: Hparams
    traced: Mapping[str, jax.ShapeDtypeStruct]
    loops: LoopSizes
    scoring: Scoring
    global_state: GlobalState | None = None

    def hp(self, traced: Traced) -> Hparams:
        return {**self.constants, **traced}

    def traced_from(
        self, values: Mapping[str, np.ndarray], total_steps: int
    ) -> dict[str, np.ndarray]:
        """The program's arguments, from some members' encoded `values`. Arrays are [members]."""
        values = {"total_steps": np.full(len(values[self.length_name]), total_steps), **values}
        return {name: values[name].astype(like.dtype) for name, like in self.traced.items()}

    @property
    def eval_policy(self) -> EvalPolicy:
        return EvalPolicy(self.learner, self.constants, self.scoring)

    @cached_property
    def policies(self) -> Policies:
        return Policies.of(self.env.agent_axis)

    @property
    def width(self) -> int:
        """Samples that one step gives each policy."""
        return self.n_envs * self.policies.agents

    def initial_memory(self) -> PyTree:
        return self.policies.map(lambda: self.learner.initial_memory(self.width))()

    @cached_property
    def length_name(self) -> str:
        """Of the hyperparameter for a rollout's length."""
        return rollout_length(by_name(self.learner.hyperparameters))

    def length(self, traced: Traced) -> PyTree:
        return self.hp(traced)[self.length_name]

    @property
    def length_of_all(self) -> int | None:
        """A rollout's length, if all members have the same."""
        return self.constants.get(self.length_name)

    @property
    def largest_n_steps(self) -> int:
        return self.loops.largest[self.length_name]

    @property
    def pieces_of_all(self) -> int | None:
        """The pieces of an update, if all members have as many."""
        probe = {name: np.ones(1, shape.dtype) for name, shape in self.traced.items()}
        pieces = self.learner.n_pieces(self.hp(probe))
        return pieces if is_static(pieces) else None

    @property
    def n_spans(self) -> int:
        # Rollouts of one length need no padding, so their spans can be longer, and fewer.
        samples = self.loops.tile * (_TILES_PER_SHARED_SPAN if self.length_of_all else 1)
        return ceil_div(self.largest_n_steps, max(samples // self.width, self.loops.shortest_span))

    @property
    def span(self) -> int:
        """Rows that one call of `review` takes."""
        return ceil_div(self.largest_n_steps, self.n_spans)
