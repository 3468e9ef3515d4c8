"""Built-in functions over many items, and the heapq module."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

NOTHING: Any = NotImplemented
Key = Callable[[Any], Any] | None


def total(items: Iterable[Any], start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


def product_of(items: Iterable[Any], *, start: Any = 1) -> Any:
    for item in items:
        start = start * item
    return start


def any_true(items: Iterable[Any]) -> bool:
    for item in items:  # noqa: SIM110, as this is what `any` does
        if item:
            return True
    return False


def is_among(wanted: Any, items: Iterable[Any]) -> bool:
    return any_true(item in (wanted,) for item in items)


def all_true(items: Iterable[Any]) -> bool:
    return not any_true(not item for item in items)


def extreme(beats: Callable[[Any, Any], bool], items: list[Any], key: Key, default: Any) -> Any:
    """As `min` or `max`: the first item that no other beats."""
    if not items:
        if default is NOTHING:
            raise ValueError("min() or max() of an empty sequence")
        return default
    keys, best = items if key is None else mapped(key, items), 0
    best_key = keys[0]
    for nth in range(1, len(keys)):
        if beats(keys[nth], best_key):
            best, best_key = nth, keys[nth]
    return items[best]


def order_of(keys: list[Any], reverse: bool) -> Any:
    """The places of the `keys` in sorted order, in which equal ones stay as they are."""
    order = np.arange(len(keys))
    for nth in range(1, len(keys)):
        place, key = nth, keys[nth]
        while place > 0:
            before = keys[order[place - 1]]
            if not (before < key if reverse else key < before):
                break
            order[place] = order[place - 1]
            place -= 1
        order[place] = nth
    return order


def first(items: Iterable[Any], default: Any = NOTHING) -> Any:
    for item in items:
        return item
    if default is NOTHING:
        raise StopIteration
    return default


def mapped(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    return [function(item) for item in items]


def mapping(function: Callable[..., Any], *lists: Iterable[Any]) -> Iterator[Any]:
    if len(lists) == 1:
        return (function(item) for item in lists[0])
    return (function(*items) for items in zip(*lists, strict=False))


def zipping(before: list[Any], items: Iterable[Any], after: list[Any]) -> Iterator[Any]:
    """As `zip` of a generator, between some lists. It runs no further than `zip` would run it."""
    nth = 0
    if any(len(own) == 0 for own in before):
        return
    for item in items:
        if any(len(own) <= nth for own in after):
            return
        yield (*[own[nth] for own in before], item, *[own[nth] for own in after])
        nth += 1  # noqa: SIM113
        if any(len(own) <= nth for own in before):
            return


def filtering(test: Key, items: Iterable[Any]) -> Iterator[Any]:
    return (item for item in items if (item if test is None else test(item)))


def counting(items: Iterable[Any], start: int = 0) -> Iterator[tuple[int, Any]]:
    for item in items:
        yield start, item
        start += 1


def reduced(function: Callable[[Any, Any], Any], items: Iterable[Any], start: Any = NOTHING) -> Any:
    for item in items:
        start = item if start is NOTHING else function(start, item)
    if start is NOTHING:
        raise TypeError("reduce() of an empty iterable")
    return start


def is_before(ours: Any, theirs: Any, compare: Callable[[Any, Any], bool]) -> bool:
    """The order of two tuples or lists."""
    for a, b in zip(ours, theirs, strict=False):
        if a != b:
            return compare(a, b)
    return compare(len(ours), len(theirs))


def are_equal(a: Any, b: Any) -> bool:
    if len(a) != len(b):
        return False
    if isinstance(a, dict):
        return all(key in b and a[key] == b[key] for key in a)
    if isinstance(a, (set, frozenset)):
        return is_subset(a, b)
    return all(ours == theirs for ours, theirs in zip(a, b, strict=False))


def union(own: set[Any], *others: Iterable[Any]) -> Any:
    joined = set(own)
    joined.update(*others)
    return _like(own, joined)


def _like(example: set[Any], items: set[Any]) -> Any:
    return frozenset(items) if isinstance(example, frozenset) else items


def intersection(own: set[Any], other: Iterable[Any], *more: Iterable[Any]) -> Any:
    others = list(intersection(set(other), *more) if more else other)
    return _like(own, {item for item in own if item in others})


def difference(own: set[Any], other: Iterable[Any], *more: Iterable[Any]) -> Any:
    others = list(union(set(other), *more) if more else other)
    return _like(own, {item for item in own if item not in others})


def symmetric_difference(own: set[Any], other: Iterable[Any]) -> Any:
    others = set(other)
    return union(difference(own, others), difference(others, own))


def discard_all(own: set[Any], other: Iterable[Any]) -> None:
    for item in list(other):
        own.discard(item)


def keep_only(own: set[Any], other: Iterable[Any]) -> None:
    own &= set(other)


def is_proper_subset(own: set[Any], other: set[Any]) -> bool:
    return len(own) < len(other) and is_subset(own, other)


def is_proper_superset(own: set[Any], other: set[Any]) -> bool:
    return is_proper_subset(other, own)


def is_superset(own: set[Any], other: Iterable[Any]) -> bool:
    return all(item in own for item in other)


def is_subset(own: Iterable[Any], other: Iterable[Any]) -> bool:
    others = list(other)
    return all(item in others for item in own)


def is_disjoint(own: set[Any], other: Iterable[Any]) -> bool:
    return not any(item in own for item in other)


def from_keys(keys: Iterable[Any], value: Any = None) -> dict[Any, Any]:
    return {key: value for key in keys}  # noqa: C420, as this is what `dict.fromkeys` does


def update_from(own: dict[Any, Any], other: Any) -> None:
    """As `dict.update`, from a user's own kind of mapping."""
    for key in other.keys():  # noqa: SIM118, as this is what `update` calls
        own[key] = other[key]


# A heap's list has the very order that heapq gives it, as programs also loop over it.


def heap_push(heap: list[Any], item: Any) -> None:
    heap.append(item)
    _rise(heap, len(heap) - 1, 0)


def heap_pop(heap: list[Any]) -> Any:
    last = heap.pop()
    if not heap:
        return last
    top, heap[0] = heap[0], last
    _sink(heap, 0)
    return top


def heap_replace(heap: list[Any], item: Any) -> Any:
    top, heap[0] = heap[0], item
    _sink(heap, 0)
    return top


def heap_push_pop(heap: list[Any], item: Any) -> Any:
    return heap_replace(heap, item) if heap and heap[0] < item else item


def smallest(n: int, iterable: Iterable[Any], key: Key = None) -> list[Any]:
    return sorted(iterable, key=key)[: max(n, 0)]


def largest(n: int, iterable: Iterable[Any], key: Key = None) -> list[Any]:
    return sorted(iterable, key=key, reverse=True)[: max(n, 0)]


def heapify(heap: list[Any]) -> None:
    for place in reversed(range(len(heap) // 2)):
        _sink(heap, place)


def _rise(heap: list[Any], place: int, top: int) -> None:
    while place > top and heap[place] < heap[(place - 1) // 2]:
        parent = (place - 1) // 2
        heap[place], heap[parent] = heap[parent], heap[place]
        place = parent


def _sink(heap: list[Any], top: int) -> None:
    """All the way down along the smaller children, and then up again as far as it belongs."""
    place = top
    while (child := 2 * place + 1) < len(heap):
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap[place], heap[child] = heap[child], heap[place]
        place = child
    _rise(heap, place, top)


def with_arguments(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """As `functools.partial`."""
    return lambda *more, **named: function(*args, *more, **kwargs | named)


def item_getter(key: Any, *others: Any) -> Callable[[Any], Any]:
    if others:
        return lambda items: tuple(items[each] for each in (key, *others))
    return lambda items: items[key]


def attribute_getter(name: str, *others: str) -> Callable[[Any], Any]:
    if others:
        return lambda owner: tuple(attribute_getter(each)(owner) for each in (name, *others))
    return lambda owner: reduced(getattr, name.split("."), owner)


class Cursor:
    """As ``iter(items)``. It is an object like any other, so it can be kept from step to step."""

    def __init__(self, items: Sequence[Any]) -> None:
        self._items, self._place, self._is_over = items, 0, False

    def close(self) -> None:
        self._is_over = True

    def _goes_on(self) -> bool:
        self._is_over = self._is_over or self._place >= len(self._items)
        return not self._is_over

    def __next__(self) -> Any:
        if not self._goes_on():
            raise StopIteration
        self._place += 1
        return self._items[self._place - 1]

    def __iter__(self) -> Iterator[Any]:
        while self._goes_on():
            yield next(self)


class Count:
    """As `itertools.count`."""

    def __init__(self, start: int = 0, step: int = 1) -> None:
        self._next, self._step = start, step

    def __next__(self) -> int:
        self._next += self._step
        return self._next - self._step

    def __iter__(self) -> Iterator[int]:
        while True:
            yield next(self)
