"""A replacement for `jax.lax.scan` over all lanes at once, which launches few kernels a step."""

from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp

from jaxtune.core.types import PyTree
from jaxtune.engine.fusing.packing import is_small, pack, unpack, width_of
from jaxtune.engine.fusing.rules import FOR_ACTING, FOR_LEARNING
from jaxtune.engine.graph import Graph, Known, Operation
from jaxtune.engine.shapes import bytes_of

Carry = TypeVar("Carry")
_Packed = tuple[jax.Array | None, list[jax.Array]]  # the small arrays as one, and the large ones

# Unrolled steps share the loop's own kernels, but each copy must be compiled.
_MOST_UNROLLED_STEPS = 5
_MOST_OPERATIONS_TO_UNROLL = 500

# These cost nothing inside the kernel that reads them, and their results may be large.
_VIEWS = {"broadcast_in_dim", "iota", "reshape", "squeeze", "slice", "transpose", "unstack"}


class _When(IntEnum):
    """The soonest that an array can be computed."""

    BEFORE_THE_LOOP = 0  # from what no step changes
    AHEAD = 1  # from that and the step's `x`
    IN_THE_STEP = 2


def fused_scan(
    step: Callable[[Carry, PyTree], tuple[Carry, PyTree]],
    carry: Carry,
    xs: PyTree,
    most_bytes: int,
    is_learning: bool = False,
) -> tuple[Carry, PyTree]:
    """`jax.lax.scan`, for a carry and results whose leaves all start with an axis of lanes.

    Whatever needs nothing from earlier steps is computed ahead, for as many steps at once as fit
    in `most_bytes`. Given keys as `xs`, that is action noise and fresh episodes. Given the numbers
    of minibatches, it is shuffling and gathering them.

    The steps of an environment are light, so they are also unrolled, and their small arrays are
    packed into one. A step that `is_learning` would gain little from either.
    """
    rules = FOR_LEARNING if is_learning else FOR_ACTING
    x = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), xs)
    graph = Graph(step, carry, x, rules=rules)
    if _types(carry) != _types(graph.result[0]):
        # JAX's own scan widens a Python number in the carry, and explains any other mismatch.
        widened, _ = jax.eval_shape(partial(jax.lax.scan, step), carry, xs)
        carry = jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), carry, widened)
        graph = Graph(step, carry, x, rules=rules)
    loop = _Loop(graph, carry, packs=not is_learning)
    length = len(jax.tree.leaves(xs)[0])
    chunk = _largest_divisor(length, most_bytes // max(loop.bytes_ahead, 1))
    may_unroll = loop.is_short and not is_learning
    unroll = _largest_divisor(chunk, _MOST_UNROLLED_STEPS) if may_unroll else 1

    def unrolled_steps(ahead: Known, state: _Packed, first: jax.Array) -> tuple[_Packed, _Packed]:
        results = []
        for nth in range(unroll):
            take = partial(
                jax.lax.dynamic_index_in_dim,
                index=first + nth,
                keepdims=False,
                allow_negative_indices=False,
            )
            state, result = loop.step(state, jax.tree.map(take, ahead))
            results.append(result)
        return state, jax.tree.map(lambda *steps: jnp.stack(steps), *results)

    def chunk_of_steps(state: _Packed, xs: PyTree) -> tuple[_Packed, _Packed]:
        # Without the barrier, XLA would fuse this work back into the steps.
        ahead = jax.lax.optimization_barrier(jax.vmap(loop.look_ahead)(xs))
        # And if it saw that they follow the loop's counter, it would copy out each step's share.
        firsts = jax.lax.optimization_barrier(jnp.arange(0, chunk, unroll))
        state, results = _scan(partial(unrolled_steps, ahead), state, firsts, len(firsts))
        return state, _joined(results)

    state, results = _scan(chunk_of_steps, loop.start(), _split(xs, chunk), length // chunk)
    return loop.finish(state, _joined(results))


def _types(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x: (x.shape, x.dtype), tree)


def _scan(step: Callable[..., PyTree], state: _Packed, xs: PyTree, length: int) -> PyTree:
    return jax.lax.scan(step, state, xs, length, unroll=length == 1)


def _largest_divisor(number: int, most: int) -> int:
    return next(n for n in range(max(min(most, number), 1), 0, -1) if number % n == 0)


def _split(tree: PyTree, size: int) -> PyTree:
    return jax.tree.map(lambda x: x.reshape(len(x) // size, size, *x.shape[1:]), tree)


def _joined(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), tree)


class _Loop:
    """A step, traced and sorted by when its parts can be computed.

    Its *state* is the leaves of the carry that change: the small ones packed, and the others.
    """

    def __init__(self, graph: Graph, carry: PyTree, packs: bool) -> None:
        self._graph, self._packs = graph, packs
        leaves = jax.tree.leaves(carry)
        n = len(leaves)
        self._carried, self._x = graph.inputs[:n], graph.inputs[n:]
        self._results = graph.outputs[n:]
        self._first = dict(zip(self._carried, leaves, strict=True))
        pairs = zip(self._carried, graph.outputs[:n], strict=True)
        self._next = {old: new for old, new in pairs if new != old}
        self._small_state, self._large_state = self._by_size(self._next)
        self._small_results, self._large_results = self._by_size(self._results)

        self._results_width = sum(width_of(graph.types[n]) for n in self._small_results)

        when = self._soonest()
        # Effects, such as printing, happen in their step even if nothing uses their results.
        effects = [op for op in graph.operations if op.equation.effects]
        wanted = [*self._next.values(), *self._results, *(n for op in effects for n in op.inputs)]
        self._in_step = self._operations(wanted, when, _When.IN_THE_STEP, effects)
        self._kept_ahead = self._read_by(self._in_step, wanted, when, _When.AHEAD)
        self._ahead = self._operations(self._kept_ahead, when, _When.AHEAD)
        fixed = self._read_by(self._ahead + self._in_step, wanted, when, _When.BEFORE_THE_LOOP)
        unchanged = {number: x for number, x in self._first.items() if number not in self._next}
        self._fixed = graph.run(graph.needed_for(fixed), unchanged)

    def _by_size(self, numbers: Iterable[int]) -> tuple[list[int], list[int]]:
        small = {number: self._packs and is_small(self._graph.types[number]) for number in numbers}
        return [n for n in small if small[n]], [n for n in small if not small[n]]

    def _soonest(self) -> dict[int, _When]:
        graph = self._graph
        when = dict.fromkeys([*graph.constants, *self._carried], _When.BEFORE_THE_LOOP)
        when |= dict.fromkeys(self._x, _When.AHEAD) | dict.fromkeys(self._next, _When.IN_THE_STEP)
        for equation, inputs, outputs in graph.operations:
            soonest = max((when[number] for number in inputs), default=_When.BEFORE_THE_LOOP)
            when |= dict.fromkeys(outputs, _When.IN_THE_STEP if equation.effects else soonest)
        # Views are left out, so that whichever part reads one computes it.
        for equation, _, outputs in graph.operations:
            if equation.primitive.name in _VIEWS:
                for number in outputs:
                    del when[number]
        return when

    def _operations(
        self, wanted: list[int], when: dict[int, _When], now: _When, also: Sequence[Operation] = ()
    ) -> list[Operation]:
        """The operations that lead to the `wanted` arrays from what is known before `now`."""
        sooner = [number for number in when if when[number] < now]
        needed = {*map(id, self._graph.needed_for(wanted, sooner)), *map(id, also)}
        return [operation for operation in self._graph.operations if id(operation) in needed]

    @staticmethod
    def _read_by(
        operations: list[Operation], wanted: list[int], when: dict[int, _When], time: _When
    ) -> list[int]:
        read = {*wanted, *(number for operation in operations for number in operation.inputs)}
        return sorted(number for number in read if when.get(number) == time)

    @property
    def is_short(self) -> bool:
        has_loops = any(
            op.equation.primitive.name in ("scan", "while", "cond")
            and op.equation.params.get("length") != 1
            for op in self._in_step
        )
        return len(self._in_step) <= _MOST_OPERATIONS_TO_UNROLL and not has_loops

    @property
    def bytes_ahead(self) -> int:
        """The memory to compute one step ahead: what it keeps, and twice its largest temporary."""
        types = self._graph.types
        passing = [
            bytes_of(types[number])
            for equation, _, outputs in self._ahead
            for number in outputs
            if equation.primitive.name not in _VIEWS
        ]
        return bytes_of([types[n] for n in self._kept_ahead]) + 2 * max(passing, default=0)

    def look_ahead(self, x: PyTree) -> Known:
        given = dict(zip(self._x, jax.tree.leaves(x), strict=True))
        known = self._graph.run(self._ahead, self._fixed | given)
        return {number: known[number] for number in self._kept_ahead}

    def start(self) -> _Packed:
        first, types = self._first, self._graph.types
        blank = [jnp.zeros(types[n].shape, types[n].dtype) for n in self._small_results]
        packed = pack([*(first[number] for number in self._small_state), *blank])
        return packed, [first[number] for number in self._large_state]

    def _unpacked(self, state: _Packed) -> Known:
        packed, large = state
        small = unpack(packed, [self._graph.types[number] for number in self._small_state])
        return dict(zip(self._small_state + self._large_state, small + large, strict=True))

    def step(self, state: _Packed, ahead: Known) -> tuple[_Packed, _Packed]:
        known = self._graph.run(self._in_step, self._fixed | ahead | self._unpacked(state))
        small = [*(self._next[number] for number in self._small_state), *self._small_results]
        # The barrier keeps XLA from undoing the packing where the next step unpacks.
        packed = jax.lax.optimization_barrier(pack([jnp.asarray(known[n]) for n in small]))
        state = packed, [known[self._next[number]] for number in self._large_state]
        results = [known[number] for number in self._large_results]
        small_results = packed[:, -self._results_width :] if self._results_width else None
        return state, (small_results, results)

    def finish(self, state: _Packed, results: _Packed) -> tuple[PyTree, PyTree]:
        last = self._first | self._unpacked(state)
        packed, large = results
        stacked = dict(zip(self._large_results, large, strict=True))
        small = unpack(packed, [self._graph.types[number] for number in self._small_results])
        stacked |= zip(self._small_results, small, strict=True)
        leaves = [*(last[n] for n in self._carried), *(stacked[n] for n in self._results)]
        return self._graph.as_result(leaves)
