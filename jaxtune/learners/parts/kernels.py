"""The computations of the built-in learners that have another form on an accelerator.

These are the plain forms, which are also the fastest on a CPU. accelerator_kernels.py has the
others, and the tests hold both to the same NumPy reference.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
from jax.flatten_util import ravel_pytree

from jaxtune.core.arrays import is_static
from jaxtune.core.types import PyTree
from jaxtune.learners.parts.advantages import advantages, bootstrap_values
from jaxtune.learners.parts.moments import Moments
from jaxtune.learners.parts.networks import Network

T = TypeVar("T")
Flag = bool | jax.Array

_REPLAY_TILE = 64


class Kernels:
    """A learner holds one, which `suit_accelerator` replaces."""

    advantages = staticmethod(advantages)

    def bootstrap_values(
        self,
        cut: jax.Array,
        of_rows: Callable[[jax.Array], jax.Array],
        of_all: Callable[[], jax.Array],
    ) -> jax.Array:
        """The value of the final observation where `cut` [S, E] holds, and 0 elsewhere.

        `of_rows` values one row [E] of each environment, and `of_all` the whole span [S, E].
        """
        return bootstrap_values(cut, of_rows)

    def advantage_moments(
        self, kept: Callable[[], Moments], anew: Callable[[], Moments], tiles: int, is_whole: bool
    ) -> Moments:
        """Those of a minibatch of up to so many `tiles`: `kept` from its first, or found `anew`."""
        return kept()

    def step_if(self, is_due: Flag, step: Callable[[Flag], T], unchanged: T) -> T:
        """``step(is_due)``, which gives `unchanged` where it is not due."""
        if is_static(is_due):
            return step(is_due)
        return jax.lax.cond(is_due, lambda: step(True), lambda: unchanged)

    def replay_tile(self, largest_batch: int) -> int:
        """The samples of a replay buffer to take at a time, where members' minibatches differ."""
        return min(largest_batch, _REPLAY_TILE)

    # The layout of an actor-critic. Its optimiser works on one flat vector.

    def network(self, network: Network) -> Network:
        return network

    def like_moments(self, params: PyTree) -> PyTree:
        """Weights or their gradient, as the optimiser takes them."""
        return ravel_pytree(params)[0]

    def like_params(self, params: PyTree, step: PyTree) -> PyTree:
        """Undoes `like_moments`."""
        return ravel_pytree(params)[1](step)

    def moments_for_learning(self, params: PyTree, optimiser: PyTree) -> PyTree:
        """The optimiser's state as it is during an update. In between, it is always flat."""
        return optimiser

    def moments_after_learning(self, params: PyTree, optimiser: PyTree) -> PyTree:
        return optimiser
