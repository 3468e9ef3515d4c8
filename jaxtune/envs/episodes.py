"""Episodes as compiled programs hold them, and the environments that step inside a program."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxtune.core.types import PyTree
from jaxtune.envs.base import Environment
from jaxtune.envs.spaces import Box, Space, Spaces, bounds_of, dtype_of, has_range

IN_WORKERS = (
    "To go on in worker processes, resume the run with run.compile_env=false. Its members go on "
    "from their last checkpoint, and are scored anew there."
)
"""What to do about a twin that has stopped, or that differs from its original."""


class Episode(NamedTuple):
    """The state of a running episode."""

    state: PyTree
    obs: jax.Array  # as a learner sees it
    reward_sum: jax.Array  # float32
    length: jax.Array  # int32 []
    alive: jax.Array | None = None  # where there are many agents
    mask: jax.Array | None = None  # of the legal actions, where it is applied
    fault: jax.Array | None = None  # int32 []: if not 0, the environment cannot go on
    global_state: jax.Array | None = None  # float32 [global_size], where a learner takes it


class Outcome(NamedTuple):
    """The result of a step: the episode after it, its reward, and whether it ended the episode."""

    episode: Episode
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    info: Mapping[str, PyTree] | None = None
    left: jax.Array | None = None  # the agents that are cut short here, while others may go on


class CompiledEnv(Environment, ABC):
    """One copy of an environment as pure functions, with fixed shapes and dtypes.

    Attributes:
        original: the user's environment, or its adapter.
        name: that of the user's class, for messages.
        info: the shapes of a step's info.
        pays_the_dead: whether rewards to dead agents count in the score.
    """

    original: Any
    name: str
    info: Mapping[str, PyTree] | None
    pays_the_dead: bool

    def params_for(self, params: PyTree, hp: Mapping[str, ArrayLike]) -> PyTree:
        """What `start` and `step` take for the member whose hyperparameters are `hp`."""
        return params

    @abstractmethod
    def start(self, key: jax.Array, params: PyTree) -> Episode: ...

    def restart(
        self, key: jax.Array, before: Episode, params: PyTree, has_ended: ArrayLike
    ) -> Episode:
        """The episode after the one `before`. The result is used only where that `has_ended`."""
        return self.start(key, params)

    def stop_at_faults(self, faults: np.ndarray) -> None:
        """Raise RunError, if any of these episodes' `fault` is not 0."""
        raise NotImplementedError

    @abstractmethod
    def step(self, key: jax.Array, episode: Episode, action: jax.Array, params: PyTree) -> Outcome:
        """Take a learner's action. An episode that ends is not started again."""


Choose = Callable[[int, np.ndarray, np.ndarray | None], np.ndarray]
"""A learner's action, from the step's number in its episode, its observation and its mask."""


class TwinEnv(CompiledEnv):
    """A compiled environment that stands in for a Python one.

    Attributes:
        hosted: the original, as workers run it.
        state_digest: a checkpoint's episodes can go on only in a twin that has the same.
        carry_over: in words, how an episode depends on those before it, if it does. It then cannot
            score, as each of an evaluation's episodes would be a copy's first.
    """

    hosted: Environment
    state_digest: str
    carry_over: str | None

    @abstractmethod
    def confirm(self, choose: Choose, hp: Mapping[str, ArrayLike], seed: int) -> None:
        """Raise RunError unless both agree on the episodes of a member with these `hp`."""


def example_of(space: Space, *batch: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((*batch, *space.shape), dtype_of(space))


def random_actions(space: Space, key: jax.Array, *batch: int) -> jax.Array:
    """Sample actions uniformly, or from a standard normal where the space has no bounds."""
    shape, (low, high) = (*batch, *space.shape), bounds_of(space)
    if not isinstance(space, Box):
        return jax.random.randint(key, shape, low, high + 1, jnp.int32)
    uniform = jax.random.uniform(key, shape, jnp.float32, low, high)
    normal = jnp.clip(jax.random.normal(key, shape, jnp.float32), low, high)
    return jnp.where(has_range(space), uniform, normal)


def random_legal_actions(
    spaces: Spaces, key: jax.Array, mask: jax.Array | None, *batch: int
) -> jax.Array:
    """As `random_actions`, but only those that a mask [*batch, mask_size] allows."""
    if mask is None:
        return random_actions(spaces.chosen, key, *batch)
    lots = jnp.where(mask, jax.random.uniform(key, mask.shape), -1)
    by_choice = jnp.split(lots, np.cumsum(spaces.options)[:-1], axis=-1)
    chosen = jnp.stack([each.argmax(axis=-1) for each in by_choice], axis=-1)
    return chosen.reshape(*batch, *spaces.action.shape).astype(jnp.int32)
