"""The computations of the built-in learners that have other forms on some hardware.

These are the plain forms, which XLA runs on a CPU. native_kernels.py and accelerator_kernels.py
have the others, and the tests hold all to the same NumPy reference.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from jaxtune.core.arrays import choose, is_static
from jaxtune.core.types import PyTree
from jaxtune.learners.parts.minibatches import Size, shuffled
from jaxtune.learners.parts.moments import Moments
from jaxtune.learners.parts.optimising import Descent, Direction, Stepped
from jaxtune.learners.protocol import Hparams

T = TypeVar("T")
Flag = bool | jax.Array

_REPLAY_TILE = 64


class GaeInputs(NamedTuple):
    """What GAE reads of a span. All are [S, E]."""

    reward: jax.Array
    value: jax.Array
    ended: jax.Array
    bootstrap: jax.Array  # the value of all that follows a step which `ended`


class NextStep(NamedTuple):
    """The next step's value and advantage, which GAE carries backwards in time. Both are [E]."""

    value: jax.Array
    advantage: jax.Array


class Kernels:
    """A learner holds one, which `suit_native_kernels` or `suit_accelerator` replaces."""

    def advantages(
        self, hp: Hparams, steps: GaeInputs, after: NextStep
    ) -> tuple[jax.Array, NextStep]:
        """GAE (Schulman et al. 2016), [S, E], and the carry for the span before."""

        def step_back(after: NextStep, step: GaeInputs) -> tuple[NextStep, jax.Array]:
            future = after.value + hp["gae_lambda"] * after.advantage
            future = jnp.where(step.ended, step.bootstrap, future)
            advantage = step.reward + hp["gamma"] * future - step.value
            return NextStep(step.value, advantage), advantage

        first, advantages = jax.lax.scan(step_back, after, steps, reverse=True)
        return advantages, first

    def bootstrap_values(
        self,
        cut: jax.Array,
        of_rows: Callable[[jax.Array], jax.Array],
        of_all: Callable[[], jax.Array],
    ) -> jax.Array:
        """The value of the final observation where `cut` [S, E] holds, and 0 elsewhere.

        `of_rows` values one row [E] of each environment, and `of_all` the whole span [S, E].
        Cuts are rare, so this finds them one by one, in place of a second pass of the critic.
        """

        def one_cut_each(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            left, values = carry
            rows = jnp.argmax(left, axis=0)
            chosen = left & (jnp.arange(len(cut))[:, None] == rows)
            return left & ~chosen, jnp.where(chosen, of_rows(rows), values)

        start = (cut, jnp.zeros(cut.shape, jnp.float32))
        return jax.lax.while_loop(lambda carry: carry[0].any(), one_cut_each, start)[1]

    def shuffled(self, positions: jax.Array, n: Size, seed: jax.Array, epoch: Size) -> jax.Array:
        return shuffled(positions, n, seed, epoch)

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

    def descend(
        self, direction: Direction, params: PyTree, state: PyTree, gradient: PyTree, how: Descent
    ) -> Stepped:
        """Clip the mean gradient, and take a step.

        If the direction `is_flat`, the `gradient` is from `for_optimiser`, and else like `params`.
        """
        gradient, norm = how.clipped(gradient)
        scaled, new_state = direction.rule.in_optax().update(gradient, state)
        change = optax.tree.scale(how.rate, scaled)
        if direction.is_flat and isinstance(change, jax.Array):
            change = ravel_pytree(params)[1](change)
        params = choose(how.goes, lambda: optax.tree.sub(params, change), params)
        return Stepped(params, choose(how.goes, lambda: new_state, state), norm)

    # An actor-critic's Adam or RMSprop works on one flat vector.

    def for_optimiser(self, gradient: PyTree) -> PyTree:
        return ravel_pytree(gradient)[0]

    def for_learning(self, agent: PyTree) -> PyTree:
        """With the optimiser's state as it is during an update. In between, it is always flat."""
        return agent

    def after_learning(self, agent: PyTree) -> PyTree:
        return agent
