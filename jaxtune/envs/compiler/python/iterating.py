"""The functions that make iterators and advance them."""

import itertools
import operator
from collections.abc import Callable
from functools import partial, reduce

import jax.numpy as jnp

from jaxtune.envs.compiler.data.iteration import (
    collected,
    indexed,
    items_of,
    range_items,
)
from jaxtune.envs.compiler.data.logic import (
    call_method,
    overrides,
)
from jaxtune.envs.compiler.data.places import integer_in
from jaxtune.envs.compiler.plain import containers, iterators
from jaxtune.envs.compiler.plain.iterators import Cycle, Suspended
from jaxtune.envs.compiler.python import attributes, operators
from jaxtune.envs.compiler.python.constants import if_traced
from jaxtune.envs.compiler.symbolic import bounds, heap, paths
from jaxtune.envs.compiler.symbolic.machine import interpreted, machine, opaque, refusal
from jaxtune.envs.compiler.symbolic.values import (
    Indexed,
    Int,
    Items,
    Pushed,
    Ref,
    Tensor,
    Value,
    data_of,
    is_array,
)


def _range(*ends: Value) -> Value:
    numbers = [*map(integer_in, ends)]
    if not any(isinstance(number, Tensor) for number in numbers):
        return paths.natively(range, *numbers)
    start, stop, step = [0, *numbers, 1] if len(numbers) == 1 else [*numbers, 1][:3]
    if isinstance(step, Tensor):
        return _range_by(start, stop, step)
    extent = bounds.larger(bounds.times(bounds.minus(stop, start), 1 if step > 0 else -1), 0)
    size = extent
    if abs(step) > 1:
        size = operators.binary(operator.floordiv, bounds.plus(extent, abs(step) - 1), abs(step))
    items = range_items(start, size, step)
    items.is_reusable = True
    return items


def _range_by(start: Int, stop: Int, step: Tensor) -> Indexed:
    paths.require(step.data != 0, ValueError("range() arg 3 must not be zero"))
    extent = bounds.minus(stop, start)
    low, high = bounds.least(extent), bounds.most(extent)
    most = None if low is None or high is None else max(-low, high)
    size = bounds.integer(jnp.maximum(-(-data_of(extent) // step.data), 0), 0, most)

    def item(nth: Int) -> Int:
        return bounds.integer(data_of(start) + data_of(nth) * step.data)

    return Indexed(lambda: size, item, is_reusable=True)


def _enumerate(iterable: Value, start: Value = 0) -> Value:
    items = items_of(iterable)
    if isinstance(items, Pushed):
        return machine().call(containers.counting, Pushed(items.push), start)
    first = integer_in(start)
    return Indexed(items.size, lambda nth: (bounds.plus(first, nth), items.item(nth)))


def _zip(*iterables: Value, strict: bool = False) -> Value:
    given = [*map(items_of, iterables)]
    generators = [nth for nth, x in enumerate(given) if isinstance(x, Pushed)]
    for items in given:
        items.is_used = False
    if len(generators) == 1 and not strict:
        return _zip_lazily(iterables, given, generators[0])
    drawn = heap.read(machine().draws)
    parts = [*map(indexed, given)]
    has_cursor = any(operators.has_own(x, "next") for x in iterables)
    if has_cursor or heap.read(machine().draws) is not drawn:
        raise refusal("zips iterators that must take turns", "Make each a list first.")

    def size() -> Int:
        first, *others = [part.size() for part in parts] or [0]
        for other in others if strict else ():
            paths.require(data_of(first) == data_of(other), ValueError("zip() has unequal lengths"))
        return reduce(bounds.smaller, others, first)

    return Indexed(size, lambda nth: tuple(part.item(nth) for part in parts))


def _zip_lazily(iterables: tuple[Value, ...], given: list[Indexed | Pushed], place: int) -> Value:
    """The generator at that `place` may draw, or read what the loop changes."""

    def indexable(nth: int) -> Value:
        own = iterables[nth]
        may_change = is_array(own) or attributes.kind_of(own) is list
        return own if may_change else heap.new(list, collected(given[nth]))

    before = tuple(map(indexable, range(place)))
    after = tuple(map(indexable, range(place + 1, len(given))))
    return machine().call(containers.zipping, before, given[place], after)


def _reversed(iterable: Value) -> Value:
    if isinstance(iterable, Ref) and overrides(iterable, "__reversed__"):
        return call_method(iterable, "__reversed__")
    items = indexed(iterable)
    size = items.size()

    def item(nth: Int) -> Value:
        place, now = bounds.minus(bounds.plus(size, -1), nth), items.size()
        if now is not size:
            paths.limit(data_of(place) < data_of(now), "shortens a list ahead of a reversed loop")
        return items.item(place)

    return Indexed(lambda: size, item)


def _next(iterator: Value, *default: Value) -> Value:
    if isinstance(iterator, itertools.count):  # which is harmless if it only names things
        return opaque("counts on from one episode to the next", "Make the counter in reset.")
    if operators.has_own(iterator, "next"):
        advance = partial(call_method, iterator, "__next__")
        return paths.catching(StopIteration, advance, lambda: default[0]) if default else advance()
    if not isinstance(iterator, Items):
        raise refusal("reads from an iterator that is kept between calls", "Count in an attribute.")
    return machine().call(containers.first, iterator, *default)


def _iter(iterable: Value) -> Value:
    if attributes.kind_of(iterable) in (containers.Cursor, containers.Count, Cycle, Suspended):
        return iterable
    if is_array(iterable) or attributes.kind_of(iterable) in (list, tuple, range):
        return machine().call(containers.Cursor, iterable)
    items = items_of(iterable)
    return (
        Pushed(items.push, items.suspend)
        if isinstance(items, Pushed)
        else Indexed(items.size, items.item)
    )


MODELS: dict[object, Callable[..., Value]] = {
    range: _range,
    enumerate: _enumerate,
    zip: _zip,
    reversed: _reversed,
    iter: _iter,
    next: partial(paths.each, _next),
    itertools.accumulate: interpreted(iterators.running),
    itertools.chain: interpreted(iterators.chain),
    itertools.combinations: if_traced(itertools.combinations, iterators.combinations),
    itertools.combinations_with_replacement: interpreted(iterators.multisets),
    itertools.compress: interpreted(iterators.selected),
    itertools.count: interpreted(containers.Count),
    itertools.cycle: interpreted(Cycle),
    itertools.dropwhile: interpreted(iterators.dropped_while),
    itertools.groupby: interpreted(iterators.grouped),
    itertools.islice: interpreted(iterators.part_of),
    itertools.pairwise: interpreted(iterators.pairwise),
    itertools.permutations: if_traced(itertools.permutations, iterators.permutations),
    itertools.product: if_traced(itertools.product, iterators.product),
    itertools.repeat: interpreted(iterators.repeated),
    itertools.starmap: interpreted(iterators.called_with),
    itertools.takewhile: interpreted(iterators.taken_while),
    itertools.zip_longest: interpreted(iterators.zipped_to_the_longest),
}
