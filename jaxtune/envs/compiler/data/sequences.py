"""The items of lists, deques and sets: as a tuple, or `Padded` where their number varies."""

import operator
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np

from jaxtune.envs.compiler.data import logic, ragged
from jaxtune.envs.compiler.data.places import is_known_slice, place_in, span_of
from jaxtune.envs.compiler.symbolic import bounds, heap, paths
from jaxtune.envs.compiler.symbolic.aligning import AS_ITEMS, as_rows, map_rows, select
from jaxtune.envs.compiler.symbolic.columns import over_rows, resized, row_at, rows_at
from jaxtune.envs.compiler.symbolic.conditions import as_bool, some
from jaxtune.envs.compiler.symbolic.layouts import Constant, Rows
from jaxtune.envs.compiler.symbolic.machine import refusal
from jaxtune.envs.compiler.symbolic.values import (
    Choice,
    Condition,
    Content,
    Data,
    Int,
    Opaque,
    Padded,
    Ref,
    Value,
    data_of,
    is_known,
)

_FEW = 8  # so many items are looked at one by one, and more all at once
_MOST_APART = 64


def content_of(value: Value) -> Content:
    """Of a tuple, or of a list, a deque or a set."""
    return heap.read(value) if isinstance(value, Ref) else tuple(value)


def size_of(content: Content) -> Int:
    return content.length if isinstance(content, Padded) else len(content)


def room_of(content: Content) -> int:
    return content.capacity if isinstance(content, Padded) else len(content)


def as_padded(*contents: Content) -> list[Padded]:
    """With one layout, each with its own length and room."""
    if all(isinstance(x, Padded) and x.layout == contents[0].layout for x in contents):
        return list(contents)
    aligned = as_rows(contents, AS_ITEMS)
    assert isinstance(aligned.layout, Rows)
    layout, count = aligned.layout.item, len([*aligned.layout.item.leaves()])
    padded = []
    for nth, content in enumerate(contents):
        columns = tuple(resized(x, room_of(content)) for x in aligned.arrays_of(nth)[:count])
        padded.append(Padded(layout, columns, size_of(content), room_of(content)))
    return padded


def unrolled(content: Content) -> Content:
    """As a tuple, if its length is known."""
    if isinstance(content, Padded) and isinstance(content.length, int):
        return tuple(item_at(content, nth) for nth in range(content.length))
    return content


def item_at(content: Content, place: Int) -> Value:
    """The place is known to be in range."""
    if not room_of(content):
        paths.unreachable()
    if isinstance(content, Padded):
        return content.layout.unpack(row_at(x, data_of(place)) for x in content.columns)
    if isinstance(place, int):
        return content[place]
    return select(jnp.clip(place.data, 0, len(content) - 1).astype(np.int32), content)


def taken(content: Content, places: Data, length: Int) -> Content:
    """The items at the first `length` of these places."""
    if isinstance(content, tuple) and isinstance(places, np.ndarray) and isinstance(length, int):
        return tuple(content[place] for place in places[:length].tolist())
    if not len(places) or not room_of(content):
        return ()
    (padded,) = as_padded(content)
    columns = tuple(rows_at(column, places) for column in padded.columns)
    return Padded(padded.layout, columns, length, len(places))


def sliced(content: Content, index: slice) -> Content:
    if isinstance(content, tuple) and is_known_slice(index):
        return paths.natively(content.__getitem__, index)
    span = span_of(index, size_of(content))
    return taken(content, span.places, span.length)


def joined(first: Content, second: Content) -> Content:
    for content in (first, second):
        if isinstance(content, Opaque):
            return content
    if not room_of(first) or not room_of(second):
        return first if room_of(first) else second
    if max(room_of(first), room_of(second)) <= _MOST_APART:
        first, second = unrolled(first), unrolled(second)
    if isinstance(first, tuple) and isinstance(second, tuple):
        return first + second
    a, b = as_padded(first, second)
    pairs = zip(a.columns, b.columns, strict=True)
    columns = tuple(ragged.joined_rows(ours, a.length, theirs) for ours, theirs in pairs)
    return Padded(a.layout, columns, bounds.plus(a.length, b.length), a.capacity + b.capacity)


def repeated(content: Content, count: Int) -> Content:
    if isinstance(content, tuple) and isinstance(count, int):
        return content * count
    if not isinstance(size := size_of(content), int):
        raise refusal("repeats a list whose length varies")
    length = bounds.times(bounds.larger(count, 0), size)
    return taken(content, np.arange(ragged.room_for(length)) % max(size, 1), length)


def with_item(content: Content, index: Value, item: Value) -> Content:
    place = place_in(index, size_of(content), "list assignment index out of range")
    if isinstance(content, Padded):
        a, b = as_padded(content, (item,))
        is_there = np.arange(a.capacity) == data_of(place)
        pairs = zip(a.columns, b.columns, strict=True)
        columns = tuple(jnp.where(over_rows(is_there, old), new, old) for old, new in pairs)
        return Padded(a.layout, columns, a.length, a.capacity)
    if isinstance(place, int):
        return (*content[:place], item, *content[place + 1 :])
    return tuple(select(place.data == nth, [old, item]) for nth, old in enumerate(content))


def without(content: Content, place: Int) -> Content:
    places = np.arange(room_of(content) - 1)
    return taken(content, places + (places >= data_of(place)), bounds.plus(size_of(content), -1))


def flags_of(content: Content, test: Callable[[Value], Condition]) -> Data:
    """bool [room]: the items that pass a test, which changes nothing."""
    if not room_of(content):
        return np.zeros(0, bool)
    is_data = isinstance(content, tuple) and not any(isinstance(x, Ref | Choice) for x in content)
    if isinstance(content, tuple) and not (is_data and len(content) > _FEW):
        passes = [*map(test, content)]
        return np.array(passes, bool) if all(map(is_known, passes)) else jnp.stack(passes)
    (padded,) = as_padded(content)
    found = map_rows(padded, lambda item: as_bool(test(item)))
    is_constant = isinstance(found.layout, Constant)
    flags = np.full(padded.capacity, found.layout.value) if is_constant else found.columns[0]
    return flags & (np.arange(padded.capacity) < data_of(padded.length))


def matches(content: Content, wanted: Value) -> Data:
    """bool [room]: the items that equal `wanted`."""
    content = logic.usable(content)
    try:
        items, real = heap.real(content), heap.real(wanted)
    except heap.NotKnown:
        items = None
    if not isinstance(items, tuple) or isinstance(wanted, Ref):  # a copy has another identity
        return flags_of(content, lambda item: logic.equal(item, wanted))
    return np.array([paths.natively(operator.contains, [x], real) for x in items], bool)


def contains(content: Content, wanted: Value) -> Condition:
    if isinstance(content, tuple) and len(content) <= _FEW:
        return some(logic.equal(item, wanted) for item in content)
    return matches(content, wanted).any()


def find(content: Content, wanted: Value) -> tuple[Condition, Int]:
    """Whether an item equals `wanted`, and the place of the first that does."""
    return first_of(matches(content, wanted))


def first_of(flags: Data) -> tuple[Condition, Int]:
    """Whether any is set, and the place of the first that is."""
    if not len(flags):
        return False, 0
    return flags.any(), bounds.integer(flags.argmax(), 0, len(flags) - 1)
