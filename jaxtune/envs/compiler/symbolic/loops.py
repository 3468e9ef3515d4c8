"""Loops. Short ones are unrolled, and the others become loops of the compiled program."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.envs.compiler.refusal import Refusal
from jaxtune.envs.compiler.symbolic import garbage, heap, paths
from jaxtune.envs.compiler.symbolic.bounds import integer, most, plus
from jaxtune.envs.compiler.symbolic.carry import Carry, until_stable
from jaxtune.envs.compiler.symbolic.conditions import Path, both, every
from jaxtune.envs.compiler.symbolic.machine import Failure, first_failure, machine
from jaxtune.envs.compiler.symbolic.values import (
    ABSENT,
    Cell,
    Condition,
    Data,
    Int,
    Value,
    data_of,
    is_known,
    next_serial,
)

MOST_TURNS = 100_000
SPARE_ROOM = 128
"""For the items of a list, where nothing tells how many it may get."""

_MOST_UNROLLED = 400  # traced values, each of which is a few operations
_MOST_GROWTH = 4096
_WAY = 0
"""The key of the number, from 1, of the target that a turn has left for. That keys its value."""

Body = Callable[[Int], None]


class _Resized(Exception):
    """A loop that was compiled for a known count changes the size of what it goes through."""


def count_up(size: Callable[[], Int], body: Body) -> None:
    """Run `body` for 0, 1, and so on while that is below `size`, which the body may change."""

    def goes_on(nth: Int) -> Condition:
        now = size()
        room = most(now)
        if isinstance(nth, int) and room is not None and nth >= room:
            return False
        return data_of(nth) < data_of(now)

    _Loop(goes_on, body, size).run()


def repeat_while(goes_on: Callable[[], Condition], body: Callable[[], None]) -> None:
    _Loop(lambda nth: goes_on(), lambda nth: body(), None).run()


class _Loop:
    """One that has a `size` probably takes at most so many turns as that has room for."""

    def __init__(
        self, goes_on: Callable[[Int], Condition], body: Body, size: Callable[[], Int] | None
    ) -> None:
        self._goes_on, self._body, self._size = goes_on, body, size
        self._turns = most(size()) if size else None
        self._left = self._turns
        self._planned: set[int] = set()

    def run(self) -> None:
        paths.until(self, self._unroll)

    def _test(self, nth: Int) -> None:
        paths.branch(self._goes_on(nth), lambda: None, partial(paths.leave, self))

    def _turn(self, nth: Int) -> None:
        self._body(nth)
        self._test(plus(nth, 1))

    def _counted_turn(self, count: int, nth: Int) -> None:
        """It needs no test, as the compiled loop itself counts."""
        self._body(nth)
        if self._known_size() != count:
            raise _Resized

    def _known_size(self) -> int | None:
        size = self._size() if self._size else None
        return size if isinstance(size, int) else None

    def _unroll(self) -> None:
        flow, nth, may_compile = machine().flow, 0, True
        exits, started = len(flow.exits), next_serial()
        self._test(0)
        while True:
            traced, is_open = next_serial() - started - nth, len(flow.exits) > exits
            if may_compile and self._is_too_long(nth, traced, is_open):
                if self._compile_from(nth):
                    return
                may_compile = False
            self._turn(nth)
            garbage.collect(started)
            nth += 1

    def _is_too_long(self, nth: int, traced: int, is_open: bool) -> bool:
        """It `is_open` if some branches have left it, and others go on."""
        if self._turns is None or nth >= self._turns:
            return is_open or traced > _MOST_UNROLLED
        if not nth:
            return is_open and self._turns > 16
        return self._turns - nth > 3 and traced * self._turns > _MOST_UNROLLED * nth

    def _compile_from(self, nth: int) -> bool:
        """False if only unrolling will do, as when the body needs to know its turn."""
        state, flow, start = machine(), machine().flow, paths.here()
        line, exits, failures = state.line, [*flow.exits], [*flow.failures]
        count = self._known_size()
        self._left = self._turns if count is None else count - nth
        try:
            if count is not None:
                turn = partial(self._counted_turn, count)
                with suppress(_Resized):
                    _CompiledLoop(turn, nth, count, self._capacity).run()
                    return True
            _CompiledLoop(self._turn, nth, None, self._capacity).run()
        except Refusal:
            if count is None:
                raise
            paths.resume(start)
            state.line, flow.exits, flow.failures = line, exits, failures
            return False
        return True

    def _capacity(self, name: str, before: int, after: int) -> int:
        if before not in self._planned:
            before += min((after - before) * (self._left or SPARE_ROOM), _MOST_GROWTH)
            self._planned.add(before)
        return before


class _CompiledLoop:
    """The turns from `first` on. A turn that leaves ends the loop, which then leaves likewise."""

    def __init__(
        self, turn: Body, first: int, bound: int | None, capacity: Callable[[str, int, int], int]
    ) -> None:
        self._turn, self._first, self._bound = turn, first, bound
        self._way_out = heap.new(Cell, {_WAY: 0})
        self._targets: list[object] = []
        self._carry = Carry(next_serial(), capacity)
        self._is_entered = machine().flow.path.is_taken

    def run(self) -> None:
        line, flow = machine().line, machine().flow
        nth, _, code, is_raised, arrays = until_stable(self._trace)
        machine().line = line
        self._carry.load(arrays)
        flow.failures.append(Failure(code != 0, code, is_raised))
        way_out = heap.read(self._way_out)
        way = data_of(way_out[_WAY])
        heap.forget(self._way_out)
        if self._bound is None:
            has_ended = (nth < MOST_TURNS) | (way != 0)
            paths.limit(has_ended, f"has a loop that takes over {MOST_TURNS:,} turns")
        for number, target in enumerate(self._targets, start=1):
            is_the_last_way = self._bound is None and number == len(self._targets)
            leave = partial(_leave, target, way_out.get(number, ABSENT))
            paths.branch(is_the_last_way or way == number, leave)
        if self._bound is None:
            paths.unreachable()

    def _trace(self) -> tuple[Data, ...]:
        before = paths.here().heap
        arrays = self._carry.save(before)
        start = np.int64(self._first), self._is_entered, np.int32(0), False, arrays
        end = self._bound or MOST_TURNS
        targets = len(self._targets)
        path = Path(lambda: self._is_entered, machine().flow.path.ruled_out)

        def turn(state: tuple[Data, ...]) -> tuple[Data, ...]:
            nth, _, code, is_raised, arrays = state
            with machine().inner_flow(path) as flow:
                self._carry.load(arrays)
                loaded = paths.here().heap
                self._run_turn(integer(nth, self._first, end - 1))
                arrays = self._within_capacity(self._carry.save(before | loaded))
                goes_on = data_of(heap.read(self._way_out)[_WAY]) == 0
                new_code, raises = first_failure(flow.failures)
            code = jnp.where(code == 0, new_code, code)
            return nth + 1, goes_on, code, is_raised | raises, arrays

        def goes_on(state: tuple[Data, ...]) -> Data:
            # A count alone is the same for all copies, so a GPU need not be asked each turn.
            return both(state[0] < end, state[1] if targets or not self._bound else True)

        return jax.lax.while_loop(goes_on, turn, start)

    def _run_turn(self, nth: Int) -> None:
        flow, path = machine().flow, machine().flow.path
        ends = paths.ends_of(partial(self._turn, nth))
        for target, end in flow.exits:
            if target not in self._targets:
                self._targets.append(target)
            number = self._targets.index(target) + 1
            heap_then = {**end.heap, self._way_out: {_WAY: number, number: end.value}}
            ends.append(end._replace(heap=heap_then, value=None))
        flow.exits.clear()
        if ends:
            paths.join(ends)
        else:  # every turn fails
            heap.store(self._way_out, {_WAY: -1})
        flow.path = path

    def _within_capacity(self, arrays: list[Data]) -> list[Data]:
        pairs = zip(arrays, self._carry.leaves, strict=True)
        lengths = [(x, leaf.capacity) for x, leaf in pairs if leaf.capacity and not is_known(x)]
        fits = every((length <= capacity).all() for length, capacity in lengths)
        paths.limit(fits, "has a loop that makes a list longer than there is room for")
        return arrays


def _leave(target: object, value: Value) -> None:
    paths.leave(target, paths.present(value, paths.unreachable))
