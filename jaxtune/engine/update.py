"""The loop of an update, for one block of policies."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp

from jaxtune.core.arrays import is_static
from jaxtune.core.types import PyTree
from jaxtune.engine.fusing.graph import rewritten
from jaxtune.engine.fusing.rules import FOR_LEARNING
from jaxtune.engine.fusing.scan import fused_scan
from jaxtune.engine.lanes import Iterations, Lanes
from jaxtune.engine.member import Buffers, Traced, Workload
from jaxtune.learners.protocol import Update

Learning = tuple[PyTree, Update]
"""A block's agents and their updates under way."""

# Changing a block's members copies their buffers, so it happens at most this often, in pieces.
_SHORTEST_TURN = 8


@dataclass(frozen=True)
class Updater:
    """Lets a block's policies learn from their rollouts.

    Attributes:
        is_shared: more policies than the block holds take turns in it.
        rings: the device's replay buffers, if it has any.
    """

    workload: Workload
    block: Lanes
    is_shared: bool
    rings: PyTree = None

    def learn(
        self, state: Learning, inputs: tuple[Traced, Buffers], left: jax.Array
    ) -> tuple[Learning, jax.Array, Iterations]:
        """Some of the pieces that each policy has `left`."""
        workload, block, (traced, buffers) = self.workload, self.block, inputs
        n_pieces = workload.learner.n_pieces(workload.hp(traced))
        is_same = is_static(n_pieces)
        may_rest = workload.may_lack_rows or state[1].finished is not None
        is_masked = block.on_accelerator or not is_same or may_rest

        def is_live(nth: int | jax.Array, update: Update) -> jax.Array:
            return nth < left if update.finished is None else (nth < left) & ~update.finished

        def learn(nth: jax.Array, state: Learning) -> Learning:
            def one_piece(
                state: Learning, traced: Traced, buffers: Buffers, done: jax.Array
            ) -> Learning:
                piece = nth if is_same else done + nth
                return workload.learn(state[0], traced, buffers, state[1], piece, self.rings)

            learnt = block.map(one_piece)(state, traced, buffers, n_pieces - left)
            return block.keep(is_live(nth, state[1]), learnt, state) if is_masked else learnt

        def fused(first: int | jax.Array, count: int, state: Learning) -> Learning:
            def step(state: Learning, nth: jax.Array) -> tuple[Learning, None]:
                return learn(nth, state), None

            if count == 1 and self.rings is not None:  # nothing to compute ahead
                return rewritten(partial(learn, jnp.int32(first)), FOR_LEARNING)(state)
            pieces, ahead = first + jnp.arange(count), block.width * workload.bytes_ahead
            return fused_scan(step, state, pieces, ahead, is_learning=True)[0]

        def next_pieces(carry: tuple[jax.Array, Learning]) -> tuple[jax.Array, Learning]:
            made, state = carry
            if block.on_accelerator:
                return made + workload.pieces_per_loop, fused(made, workload.pieces_per_loop, state)
            return made + 1, learn(made, state)

        most = n_pieces if is_same else workload.few_pieces
        if most == 0:
            made = 0
        elif most and block.on_accelerator:
            made, state = most, fused(0, most, state)
        elif not is_masked:
            made, state = n_pieces, jax.lax.fori_loop(0, n_pieces, learn, state)
        else:
            bound = left.max()
            if self.is_shared and not is_same:
                # Stop when a lane falls idle, so that a waiting member can take it.
                bound = jnp.maximum(jnp.where(left > 0, left, bound).min(), _SHORTEST_TURN)
            made, state = jax.lax.while_loop(
                lambda carry: (carry[0] < bound) & is_live(carry[0], carry[1][1]).any(),
                next_pieces,
                (jnp.int32(0), state),
            )
        still_left = jnp.where(is_live(made, state[1]), left - made, 0)
        return state, still_left, Iterations(pieces=made)
