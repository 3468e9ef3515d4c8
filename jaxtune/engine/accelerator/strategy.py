"""The plan `vmap`: wide blocks, few kernels, and few waits.

A branch, or each turn of a loop of unknown length, makes the host wait for the card. So loops have
fixed lengths, and steps past a member's own are masked.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.core.arrays import ceil_div, select
from jaxtune.core.types import PyTree
from jaxtune.engine.accelerator.layout import lay_out
from jaxtune.engine.accelerator.rollout import packed_row_bytes, take_steps
from jaxtune.engine.fusing import switch
from jaxtune.engine.fusing.rules import FOR_ACTING, FOR_LEARNING, FOR_STARTING
from jaxtune.engine.lanes import IfAny, Lanes, always
from jaxtune.engine.layout import Layout
from jaxtune.engine.member import Member
from jaxtune.engine.memory import Footprint
from jaxtune.engine.policies import Policies
from jaxtune.engine.shapes import bytes_of
from jaxtune.engine.steps import Steps
from jaxtune.engine.strategy import Learning, RolloutLoop, Step, Strategy, T, UpdateLoop
from jaxtune.engine.workload import Workload
from jaxtune.learners.protocol import Learner

_LARGEST_TILE = 4096
_LEAST_BYTES_AHEAD = 256 * 2**10
# Between two waits: an evaluation's steps, and the pieces of an update of unknown length.
_STEPS_PLAYED, _MOST_PIECES = 32, 8
_FEWEST_WAITS = 4  # in such an update, as its last pieces are padding


class Accelerator(Strategy):
    """For a card of `cores` multiprocessors."""

    name = "vmap"
    piece_overhead = 128  # from the counts of a piece's kernels and bytes
    narrowest_group = free_members = 1024
    shortest_span = 16  # where rollouts differ, the host waits once a span
    fewest_repeats = 64
    leaves_the_cores = True

    def __init__(self, cores: int) -> None:
        self._cores, self._fusing = cores, switch.chosen()

    def largest_tile(self, observed: int) -> int:
        return _LARGEST_TILE

    def layout(self, steps: Steps, devices: int, per_device: int, widest: int) -> Layout:
        groups = ceil_div(per_device, widest)
        return lay_out(steps.workload, devices, groups, ceil_div(per_device, groups), self._cores)

    def layout_acting_together(self, steps: Steps, devices: int, per_device: int) -> Layout:
        return replace(self.layout(steps, devices, per_device, per_device), act_width=per_device)

    def side_by_side(self, layout: Layout) -> int:
        return min(layout.learn_width, layout.group)

    def if_any(self, block: Lanes) -> IfAny:
        return always  # a branch would make the host wait

    def adapt(self, learner: Learner) -> None:
        learner.suit_accelerator()

    def footprint(self, steps: Steps, plain: Footprint) -> Footprint:
        """What a loop computes ahead is a part of each of its steps, up to a limit."""
        workload, ahead = steps.workload, _bytes_ahead(steps)
        acting, learning, evaluating = plain.acting, plain.learning, plain.evaluating
        pieces = workload.pieces_of_all or pieces_per_loop(workload)
        n_steps = workload.length_of_all or workload.span
        acting += min(n_steps * acting, workload.policies.count * ahead)
        return replace(
            plain,
            acting=acting + n_steps * packed_row_bytes(steps),
            learning=learning + min(pieces * learning, ahead),
            evaluating=evaluating + min(_STEPS_PLAYED * evaluating, _LEAST_BYTES_AHEAD),
        )

    def lanes(self, width: int) -> Lanes:
        """A lone member is vmapped too, which turns its branches into selects."""
        return Lanes(width, is_vmapped=True)

    def start(self, init: Callable[..., Member], inputs: PyTree, group: int) -> Member:
        init = self._fusing.rewritten(partial(init, over_policies=Policies.map), FOR_STARTING)
        return jax.lax.map(init, inputs, batch_size=group)

    def collect(self, loop: RolloutLoop, state: PyTree) -> tuple[PyTree, int | jax.Array]:
        workload = loop.steps.workload
        if workload.length_of_all == 1:  # nothing to compute ahead, or to pack
            step = partial(loop.step_and_write, jnp.int32(0))
            return self._fusing.rewritten(step, FOR_ACTING)(state), 1
        take = partial(take_steps, loop, self._scan_of_steps(loop.steps, loop.block))
        if workload.length_of_all or workload.n_spans == 1:
            length = workload.length_of_all or workload.span
            return take(0, length, state), length
        n_spans, span = ceil_div(loop.n_steps, workload.span), workload.span
        state = jax.lax.fori_loop(0, n_spans, lambda nth, x: take(nth * span, span, x), state)
        return state, n_spans * span

    def _scan_of_steps(self, steps: Steps, block: Lanes) -> Callable[..., PyTree]:
        policies = block.width * steps.workload.policies.count
        return partial(self._fusing.scan, most_bytes=policies * _bytes_ahead(steps))

    def rewritten(self, function: Callable[..., PyTree]) -> Callable[..., PyTree]:
        return self._fusing.rewritten(function, FOR_LEARNING)

    def learn(self, loop: UpdateLoop, state: Learning) -> tuple[int | jax.Array, Learning]:
        steps, learn = loop.steps, loop.learn_where_live

        def take(first: int | jax.Array, state: Learning, count: int) -> Learning:
            if count < steps.experience.shortest_scan:
                return self.rewritten(partial(learn, jnp.int32(first)))(state)
            numbers, ahead = first + jnp.arange(count), loop.block.width * _bytes_ahead(steps)
            return self._fusing.scan(_scanned(learn), state, numbers, ahead, is_learning=True)[0]

        bound = steps.workload.loops.most_pieces
        if count := loop.count or (bound if bound and bound <= _MOST_PIECES else None):
            return count, take(0, state, count)
        stride = pieces_per_loop(steps.workload)
        return loop.while_live(partial(take, count=stride), stride, state)

    def update_active(
        self,
        keep: Callable[[Member, Member], Member],
        before: Member,
        collected: Member,
        update: Callable[[Member], tuple[Member, T]],
    ) -> tuple[Member, T]:
        members, rest = update(before := keep(collected, before))
        # Each piece has left idle agents as they were, which saves a pass over all weights.
        return keep(members, before._replace(agent=members.agent)), rest

    def updates_per_loop(self, steps: Steps) -> int:
        return ceil_div(steps.experience.steps_between_waits, steps.workload.largest_n_steps)

    def play_on(
        self, block: Lanes, step: Step[T], limit: int, t: jax.Array, state: T
    ) -> tuple[jax.Array, T]:
        count, ahead = min(limit, _STEPS_PLAYED), block.width * _LEAST_BYTES_AHEAD

        def within_limit(t: jax.Array, state: T) -> T:
            stepped = step(t, state)
            return select(t < limit, stepped, state) if limit % count else stepped

        scan = partial(self._fusing.scan, _scanned(within_limit))
        return t + count, scan(state, t + jnp.arange(count), ahead)[0]

    def repeat(self, steps: Steps, block: Lanes, step: Step[T], count: jax.Array, state: T) -> T:
        length, scan = self.fewest_repeats, self._scan_of_steps(steps, block)

        def take(nth: jax.Array, state: T) -> T:
            return scan(_scanned(step), state, nth * length + jnp.arange(length))[0]

        return jax.lax.fori_loop(0, count // length, take, state)


def _scanned(step: Step[T]) -> Callable[[T, jax.Array], tuple[T, None]]:
    return lambda state, nth: (step(nth, state), None)


def _bytes_ahead(steps: Steps) -> int:
    """The bytes for each policy that may be filled with work done ahead of a loop."""
    return max(bytes_of(steps.shapes.buffers) // 2, _LEAST_BYTES_AHEAD)


def pieces_per_loop(workload: Workload) -> int:
    """Where members' updates differ, the pieces before the host looks who has more to do."""
    typical = int(np.median(workload.loops.pieces))
    return min(max(typical // _FEWEST_WAITS, 1), _MOST_PIECES)
