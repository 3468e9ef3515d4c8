"""How a kind of hardware lays members out, and how it loops over their steps."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.core.arrays import ceil_div, is_static
from jaxtune.core.types import PyTree
from jaxtune.engine.lanes import IfAny, Lanes
from jaxtune.engine.layout import Layout
from jaxtune.engine.member import Buffers, Member, Traced
from jaxtune.engine.memory import Footprint
from jaxtune.engine.steps import Steps
from jaxtune.engine.workload import Workload
from jaxtune.learners.protocol import Hparams, Learner, Update

T = TypeVar("T")

Step = Callable[[jax.Array, T], T]
"""The body of a loop, which is given the number of its turn."""

Learning = tuple[PyTree, Update]
"""A block's agents and their updates under way."""

# Changing a block's members copies their buffers, so it happens at most this often, in pieces.
_SHORTEST_TURN = 8
_TILES = (16, 32, 64, 128, 256, 512)


class RolloutLoop(NamedTuple):
    """One block's rollout, as the steps that a strategy loops over.

    Attributes:
        step: takes the step's number and the members, and gives them and the rollout's row.
        left: the steps that each member has to take. The most is `n_steps`.
    """

    steps: Steps
    block: Lanes
    step: Callable[[jax.Array, Member], tuple[Member, PyTree]]
    left: jax.Array
    n_steps: int | jax.Array

    def step_and_write(self, t: jax.Array, state: tuple[Member, PyTree]) -> tuple[Member, PyTree]:
        members, row = self.step(t, state[0])
        return members, self.block.write(state[1], row, t, len(self.steps.workload.policies.shape))


class UpdateLoop:
    """One block's update, as the pieces that a strategy loops over.

    Each policy has some `left`. If the block `is_shared`, others wait for its lanes.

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


class Strategy(ABC):
    """All strategies compute the same, to rounding. The loops here are the plain ones.

    Loops are written around the vmap, never inside it: a vmapped loop with a bound for each member
    would select over its whole carry, buffers included, at every turn.
    """

    name: str
    """What `run.plan` calls it."""
    kernels = "xla"
    """What `run.kernels` calls those that it runs on."""
    piece_overhead: int
    """A piece of an update costs about this many samples on top of its own."""
    narrowest_group = 1
    """A narrower group would take about as long."""
    shortest_span = 1
    fewest_repeats = 2
    """`repeat` is asked for a multiple of this."""
    free_members = 1
    """So many members take little longer than one."""
    leaves_the_cores = False
    """Whether the host's cores are free for Python environments while it runs."""

    batch_bytes = math.inf
    """Beyond so many on a device, a wider batch of whole training functions gains little."""

    @abstractmethod
    def largest_tile(self, observed: int) -> int:
        """For observations of `observed` numbers."""

    @abstractmethod
    def layout(self, steps: Steps, devices: int, per_device: int, widest: int) -> Layout:
        """In groups of at most about `widest` members."""

    @abstractmethod
    def layout_acting_together(self, steps: Steps, devices: int, per_device: int) -> Layout:
        """For a driver under which one call acts for all members."""

    def choose_tile(
        self, make: Callable[[int], Learner], probes: Hparams, length: str, observed: int
    ) -> int:
        """The tile that wastes least, between padding and overhead, over `probes` of the space."""
        largest = self.largest_tile(observed)
        if is_static(make(largest).n_pieces(probes)):
            return largest

        def cost_per_step(tile: int) -> float:
            pieces = np.mean(make(tile).n_pieces(probes) / probes[length])
            return pieces * (tile + self.piece_overhead)

        return min((tile for tile in _TILES if tile <= largest), key=cost_per_step)

    def update_cost(self, workload: Workload, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """Roughly how long a rollout and its update take, in samples learnt from."""
        pieces = np.asarray(workload.learner.n_pieces({**values, **workload.constants}), float)
        learning = pieces * (workload.loops.tile + self.piece_overhead)
        return learning + 2.0 * values[workload.length_name] * workload.width

    def widest_for(self, fewest: int, devices: int) -> int:
        """A group costs as much half empty as full, so stopping members saves only whole groups."""
        return max(ceil_div(fewest, devices), self.narrowest_group)

    def side_by_side(self, layout: Layout) -> int:
        """The members that take no longer together than the slowest of them would alone."""
        return 1

    def on_devices(self, devices: int) -> "Strategy":
        """This strategy, for a program that keeps so many devices busy."""
        return self

    def adapt(self, learner: Learner) -> None:
        return

    def phase(self, function: Callable[..., PyTree]) -> Callable[..., PyTree]:
        """A phase's function, as it is to be compiled."""
        return function

    def footprint(self, steps: Steps, plain: Footprint) -> Footprint:
        """With whatever its loops hold besides one step."""
        return plain

    def lanes(self, width: int) -> Lanes:
        """A block of one has no member axis and no vmap, so its branches stay real ones."""
        return Lanes(width, is_vmapped=width > 1)

    def if_any(self, block: Lanes) -> IfAny:
        """How a block skips work that none of its members needs, such as resets."""
        return block.if_any

    def start(self, init: Callable[..., Member], inputs: PyTree, group: int) -> Member:
        """Map `init` over a device's `inputs`. Its keywords are passed on to `Steps.init`."""
        # In turn, since on a CPU the batched QR of vmapped orthogonal initialisers can deadlock.
        return jax.lax.map(init, inputs)

    def collect(self, loop: RolloutLoop, state: T) -> tuple[T, int | jax.Array]:
        """The members and their filled buffers, and the steps that this took, padding included."""
        return jax.lax.fori_loop(0, loop.n_steps, loop.step_and_write, state), loop.n_steps

    def rewritten(self, function: Callable[..., PyTree]) -> Callable[..., PyTree]:
        """A function of a whole block, in the form that runs fastest over large batches."""
        return function

    def learn(self, loop: UpdateLoop, state: Learning) -> tuple[int | jax.Array, Learning]:
        """Some of the pieces that are left, and how many those were."""
        may_rest = loop.steps.experience.may_be_empty or state[1].finished is not None
        if loop.count is None or may_rest:
            return loop.while_live(loop.learn_where_live, 1, state)
        return loop.count, jax.lax.fori_loop(0, loop.count, loop.learn, state)

    def update_active(
        self,
        keep: Callable[[Member, Member], Member],
        before: Member,
        collected: Member,
        update: Callable[[Member], tuple[Member, T]],
    ) -> tuple[Member, T]:
        """`update` a group, and leave its idle members as they were `before` the rollout.

        `keep` takes the active members from its first argument, and the others from its second.
        """
        members, rest = update(collected)
        return keep(members, before), rest

    def updates_per_loop(self, steps: Steps) -> int:
        """The updates between two looks at whether any member has more to do."""
        return 1

    def play_on(
        self, block: Lanes, step: Step[T], limit: int, t: jax.Array, state: T
    ) -> tuple[jax.Array, T]:
        """Some steps of an evaluation from step `t` on, and the step after them."""
        return t + 1, step(t, state)

    def repeat(self, steps: Steps, block: Lanes, step: Step[T], count: jax.Array, state: T) -> T:
        """Step a block's environments `count` times, in the way that a rollout would."""
        return jax.lax.fori_loop(0, count, step, state)
