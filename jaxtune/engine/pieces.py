"""The update of one block of policies, as the pieces that a strategy loops over."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxtune.core.arrays import is_static
from jaxtune.core.types import PyTree
from jaxtune.engine.lanes import Lanes
from jaxtune.engine.member import Buffers, Traced
from jaxtune.engine.steps import Steps
from jaxtune.learners.protocol import Update

Learning = tuple[PyTree, Update]
"""A block's agents and their updates under way."""

# Changing a block's members copies their buffers, so it happens at most this often, in pieces.
_SHORTEST_TURN = 8


class Pieces:
    """Each policy has some `left`. If the block `is_shared`, others wait for its lanes.

    Attributes:
        count: the pieces of an update, if all policies have as many.
    """

    def __init__(
        self,
        steps: Steps,
        block: Lanes,
        is_shared: bool,
        inputs: tuple[Traced, Buffers],
        replay: PyTree,
        left: jax.Array,
    ) -> None:
        self.steps, self.block = steps, block
        self._is_shared, self._inputs, self._replay, self._left = is_shared, inputs, replay, left
        self._n_pieces = steps.workload.learner.n_pieces(steps.workload.hp(inputs[0]))
        self.count: int | None = self._n_pieces if is_static(self._n_pieces) else None

    def is_live(self, nth: int | jax.Array, state: Learning) -> jax.Array:
        finished = state[1].finished
        return nth < self._left if finished is None else (nth < self._left) & ~finished

    def learn(self, nth: jax.Array, state: Learning) -> Learning:
        """The `nth` piece from here on, in every lane."""

        def one(state: Learning, traced: Traced, source: Buffers, done: jax.Array) -> Learning:
            piece = done + nth if self.count is None else nth
            return self.steps.learn(state, traced, source, piece, self._replay)

        return self.block.map(one)(state, *self._inputs, self._n_pieces - self._left)

    def learn_where_live(self, nth: jax.Array, state: Learning) -> Learning:
        learnt = self.learn(nth, state)
        return self.block.keep(self.is_live(nth, state), learnt, state)

    def while_live(
        self, advance: Callable[[jax.Array, Learning], Learning], stride: int, state: Learning
    ) -> tuple[jax.Array, Learning]:
        """Have `advance` take `stride` pieces at a time. Returns how many it took in all."""
        bound = self._left.max()
        if self._is_shared and self.count is None:
            # Stop when a lane falls idle, so that a waiting member can take it.
            bound = jnp.maximum(jnp.where(self._left > 0, self._left, bound).min(), _SHORTEST_TURN)
        return jax.lax.while_loop(
            lambda carry: (carry[0] < bound) & self.is_live(*carry).any(),
            lambda carry: (carry[0] + stride, advance(*carry)),
            (jnp.int32(0), state),
        )
