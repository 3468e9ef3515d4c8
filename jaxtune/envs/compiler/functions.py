"""A traced reset or step, as a function that a program in 32 bits can call."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxtune.core.types import PyTree
from jaxtune.envs.compiler.graphs import Graph
from jaxtune.envs.compiler.liveness import Liveness
from jaxtune.envs.compiler.outputs import Seen
from jaxtune.envs.compiler.precision import in_64_bits
from jaxtune.envs.compiler.stream import seed_of
from jaxtune.envs.compiler.symbolic.values import Data
from jaxtune.envs.compiler.symbolic.words import from_words, to_words
from jaxtune.envs.compiler.tracing import Inputs, Results
from jaxtune.envs.hoisting import LARGE, Hoisted

_HEAVY_RESET = 20_000  # elements computed; so much is not worth doing at each step, just in case


class Room(NamedTuple):
    """Of a list in the state, with the `fault` of outgrowing it, or 0 if that does no harm."""

    capacity: int
    fault: int


class Function:
    """It takes and gives only the state that is kept, as words. Its large tables are `hoisted`.

    Attributes:
        may_skip: whether it is a reset that is only worth running where some copy needs it.
    """

    def __init__(
        self, traced: Graph, liveness: Liveness, rooms: Mapping[int, Room], hoisted: Hoisted
    ) -> None:
        """`rooms` are by the places of the lengths among the state's leaves."""
        self._liveness, self._rooms = liveness, rooms
        self._graph = traced.only(self._wanted)
        self.work = self._graph.work()
        is_heavy = self.work.loops > 0 or self.work.elements > _HEAVY_RESET
        self.may_skip = traced.takes.action is None and is_heavy
        self._tables = {
            nth: [hoisted.index_of(words) for words in to_words(np.asarray(constant))]
            for nth, constant in enumerate(self._graph.closed.consts)
            if np.size(constant) >= LARGE
        }
        state, seen, fault = self._graph.gives
        self._gives = jax.eval_shape(_as_words, state), seen, fault

    def _wanted(self, results: Results) -> PyTree:
        state = {nth: x for nth, x in enumerate(results.state) if self._liveness.kept[nth]}
        return state, self._liveness.seen_in(results), results.fault

    def __call__(
        self,
        is_active: ArrayLike,
        key: jax.Array,
        params: PyTree,
        words: Sequence[jax.Array] = (),
        action: jax.Array | None = None,
    ) -> tuple[list[jax.Array], Seen, jax.Array]:
        """The state's words, what is seen, and the code of any fault."""
        values, arrays = params
        tables = {nth: [arrays[place] for place in its] for nth, its in self._tables.items()}
        given = jnp.asarray(is_active), jax.random.key_data(key), values, tables, words, action
        args, takes = jax.tree.flatten(given)
        results, gives = jax.tree.flatten(self._gives)
        shapes = tuple(jax.ShapeDtypeStruct(like.shape, like.dtype) for like in results)

        def flat(*args: jax.Array) -> Sequence[jax.Array]:
            return jax.tree.leaves(self._run(*jax.tree.unflatten(takes, args)))

        return jax.tree.unflatten(gives, in_64_bits(flat, shapes, self.may_skip, *args))

    def _run(
        self, is_active: Data, key: Data, values: Data, tables: Data, words: Data, action: Data
    ) -> PyTree:
        constants = [
            from_words(iter(tables[nth]), np.dtype(x.dtype)) if nth in tables else x
            for nth, x in enumerate(self._graph.closed.consts)
        ]
        inputs = Inputs(is_active, seed_of(key), values, self._state_in(words), action)
        state, seen, fault = self._graph(inputs, constants)
        for nth, room in self._rooms.items():
            if nth in state:
                has_outgrown = (fault == 0) & (state[nth] > room.capacity).any()
                fault = jnp.where(has_outgrown, np.int32(room.fault), fault)
                state[nth] = jnp.minimum(state[nth], room.capacity)
        return _as_words(state), seen, fault

    def _state_in(self, words: Sequence[Data]) -> list[Data] | None:
        if (shapes := self._graph.takes.state) is None:
            return None
        given = iter(words)
        return [
            from_words(given, like.dtype) if is_kept else jnp.zeros(like.shape, like.dtype)
            for like, is_kept in zip(shapes, self._liveness.kept, strict=True)
        ]


def _as_words(state: Mapping[int, Data]) -> list[Data]:
    return [word for array in state.values() for word in to_words(array)]
