"""Members side by side in the lanes of a block, and more members than lanes taking turns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.core.arrays import select
from jaxtune.core.types import Array, PyTree

T = TypeVar("T")

_AXIS = "lanes"


class Iterations(NamedTuple):
    """A count of the turns of the innermost loops, each as wide as its block, padding included."""

    steps: "int | Array" = 0
    spans: "int | Array" = 0
    pieces: "int | Array" = 0

    def plus(self, other: "Iterations") -> "Iterations":
        return Iterations(*(a + b for a, b in zip(self, other, strict=True)))


NO_ITERATIONS = Iterations(*np.zeros(3, np.int32))


@dataclass(frozen=True)
class Lanes:
    """A block of `width` members. If it is not vmapped, it has one member and no axis for it."""

    width: int
    is_vmapped: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.width,) if self.is_vmapped else ()

    def map(self, function: Callable[..., PyTree]) -> Callable[..., PyTree]:
        return jax.vmap(function, axis_name=_AXIS, axis_size=self.width) if self.shape else function

    def if_any(self, flags: jax.Array, then: Callable[[], T], otherwise: T) -> T:
        """Inside `map`. All lanes take the same branch, so `vmap` does not make it a select."""
        is_set = jax.lax.pmax(flags.any(), _AXIS) if self.shape else flags.any()
        return jax.lax.cond(is_set, then, lambda: otherwise)

    def keep(self, live: jax.Array, new: T, old: T) -> T:
        """`new` in the live lanes. A block that is not vmapped runs only while it is live."""
        return select(live, new, old) if self.shape else new

    def zeros(self, shapes: PyTree) -> PyTree:
        return jax.tree.map(lambda x: jnp.zeros(self.shape + x.shape, x.dtype), shapes)

    def rows(self, buffer: T, first: jax.Array, count: int) -> T:
        axis = len(self.shape)
        return jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, first, count, axis), buffer)

    def write(self, buffer: T, rows: PyTree, first: int | jax.Array, inner_axes: int = 0) -> T:
        """Put one row, or several, at the same place in every lane's buffer."""
        axis = len(self.shape) + inner_axes
        update = jax.lax.dynamic_update_index_in_dim
        return jax.tree.map(lambda x, new: update(x, new, first, axis), buffer, rows)

    def split(self, tree: T) -> T:
        """Members [n, ...] as blocks [n / width, *shape, ...]."""
        return jax.tree.map(lambda x: x.reshape(-1, *self.shape, *x.shape[1:]), tree)

    def join(self, tree: T) -> T:
        return jax.tree.map(lambda x: x.reshape(-1, *x.shape[1 + len(self.shape) :]), tree)


IfAny = Callable[[jax.Array, Callable[[], PyTree], PyTree], PyTree]
"""(flags, then, otherwise) gives ``then()``, which equals `otherwise` where no flag is set."""


def always(flags: jax.Array, then: Callable[[], T], otherwise: T) -> T:
    """The `IfAny` without a branch."""
    return then()


def reshaped(tree: T, old: tuple[int, ...], new: tuple[int, ...]) -> T:
    """With `new` in place of the leading axes `old`."""
    return jax.tree.map(lambda x: x.reshape(new + x.shape[len(old) :]), tree)


Turn = Callable[[T, PyTree, jax.Array], tuple[T, jax.Array, Iterations]]
"""(state, inputs, work left) to (state, work left, iterations made), for one block."""


def take_turns(
    group: Lanes, block: Lanes, turn: Turn[T], state: T, inputs: PyTree, left: jax.Array
) -> tuple[T, Iterations]:
    """Give `turn` the members with the most work `left`, until none has any.

    So members with like amounts of work share a block, and those with none take no lane.
    """
    if block == group:
        state, _, iterations = turn(state, inputs, left)
        return state, iterations

    def next_turn(carry: tuple[T, jax.Array, Iterations]) -> tuple[T, jax.Array, Iterations]:
        state, left, iterations = carry
        chosen = jnp.argsort(-left)[: block.width].reshape(block.shape)
        taken = jax.tree.map(lambda x: x[chosen], (state, inputs, left))
        *changed, made = turn(*taken)
        # A member with no work left only fills a lane, and is not written back.
        # The places stay unique, which spares a GPU's deterministic scatter a sort.
        places = jnp.where(left[chosen] > 0, chosen, group.width + chosen)
        put = jax.tree.map(
            lambda x, new: x.at[places].set(new, mode="drop", unique_indices=True),
            [state, left],
            changed,
        )
        return put[0], put[1], iterations.plus(made)

    start = (state, left, NO_ITERATIONS)
    state, _, iterations = jax.lax.while_loop(lambda carry: carry[1].any(), next_turn, start)
    return state, iterations
