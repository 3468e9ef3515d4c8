"""What evaluating a member takes and gives, in any kind of environment."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxtune.core.types import Array, PyTree
from jaxtune.engine.member import Member, Traced
from jaxtune.engine.policies import Policies
from jaxtune.envs.base import Environment
from jaxtune.envs.episodes import Episode
from jaxtune.learners.protocol import Learner, masked_by

Frame = tuple[object, float]
"""An image, and for how many milliseconds it is shown."""
FRAME_MS = 80


@dataclass(frozen=True, eq=False)
class Scoring:
    """How members are evaluated. The `info_keys` are read from each episode's last info."""

    env: Environment
    episodes: int
    deterministic: bool
    max_steps: int
    info_keys: tuple[str, ...] = ()


class EvalAgent(NamedTuple):
    """The part of a member that an evaluation reads."""

    agent: PyTree
    eval_key: jax.Array
    steps: Array

    @classmethod
    def of(cls, member: Member) -> "EvalAgent":
        return cls(member.agent, member.eval_key, member.steps)

    def as_row(self) -> "EvalAgent":
        """As a population of one."""
        return jax.tree.map(lambda x: x[None], self)

    @property
    def key(self) -> jax.Array:
        """By the step count, so that a score does not depend on the evaluations before it."""
        return jax.random.fold_in(jax.random.fold_in(self.eval_key, self.steps[0]), self.steps[1])


class EpisodeStats(NamedTuple):
    """One member's evaluation; arrays are [episodes] unless they are scalars."""

    returns: Array
    lengths: Array
    cut: Array  # still going at `eval.max_steps`
    agent_is_finite: Array
    info: Mapping[str, Array] = {}  # of the last step, under the `info_keys`
    won: "Array | None" = None  # where the environment names a winner
    stuck: "Array | None" = None  # where actions are masked: a mask allowed none
    fault: "Array | None" = None  # where episodes can have one


@dataclass(frozen=True)
class EvalPolicy:
    """A learner as it acts in an evaluation. `constants` are its untraced hyperparameters."""

    learner: Learner
    constants: Traced
    scoring: Scoring

    @property
    def policies(self) -> Policies:
        return Policies.of(self.scoring.env.agent_axis)

    def initial_memory(self, episodes: int) -> PyTree:
        width = episodes * self.policies.agents
        return self.policies.map(lambda: self.learner.initial_memory(width))()

    def decide(
        self, agent: PyTree, traced: Traced, memory: PyTree, episodes: Episode, key: jax.Array
    ) -> tuple[jax.Array, PyTree]:
        def predict(
            agent: PyTree, memory: PyTree, key: PyTree, obs: PyTree, mask: PyTree
        ) -> PyTree:
            hp = {**self.constants, **traced}
            return self.learner.predict(agent, hp, memory, obs, key, **masked_by(mask))

        policies = self.policies
        keys = policies.keys(None if self.scoring.deterministic else key)
        seen = map(policies.by_policy, (episodes.obs, episodes.mask))
        action, memory = policies.map(predict)(policies.first(agent), memory, keys, *seen)
        return policies.by_env(action), memory


def all_finite(tree: PyTree) -> jax.Array:
    floats = [x.ravel() for x in jax.tree.leaves(tree) if jnp.issubdtype(x.dtype, jnp.floating)]
    return jnp.isfinite(jnp.concatenate(floats)).all() if floats else jnp.bool_(True)
