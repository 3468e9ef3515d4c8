"""The `itertools` module, and generators that are kept for later."""

import itertools
import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain.containers import NOTHING, Cursor, Key
from jaxtune.envs.compiler.plain.hooks import (
    expect,
    is_constant,
    native,
    refuse,
    resume,
    span,
    unsupported,
)

_MOST_WAYS = 5000
_RESIZED = "changes the length of a list as it goes through it"


def product(*lists: Iterable[Any], repeat: int = 1) -> Iterator[tuple[Any, ...]]:
    first, *others = [list(items) for items in lists] * repeat
    if not others:
        return ((item,) for item in first)
    return ((item, *rest) for item, rest in pairs(first, product(*others)))


def combinations(iterable: Iterable[Any], r: int) -> Iterator[tuple[Any, ...]]:
    items = list(iterable)
    if is_constant(r) and r == 2:
        size = len(items)
        return ((items[i], items[j]) for i in range(size) for j in range(size) if i < j)
    return _arranged(itertools.combinations, items, r)


def permutations(iterable: Iterable[Any], r: int | None = None) -> Iterator[tuple[Any, ...]]:
    items = list(iterable)
    return _arranged(itertools.permutations, items, len(items) if r is None else r)


def multisets(iterable: Iterable[Any], r: int) -> Iterator[tuple[Any, ...]]:
    return _arranged(itertools.combinations_with_replacement, list(iterable), r)


@native
def _arrangements(arrange: Callable[..., Any], size: int, fewest: int, most: int) -> Any:
    """int [n, most]: the places of each, filled up with -1."""
    rows = (row for r in range(fewest, most + 1) for row in arrange(range(size), r))
    filled = [(*row, *[-1] * (most - len(row))) for row in itertools.islice(rows, _MOST_WAYS + 1)]
    return np.array(filled, int).reshape(len(filled), most)


def _arranged(arrange: Any, items: list[Any], r: int) -> Iterator[tuple[Any, ...]]:
    """It takes those ways of arranging all the list's room that have only places in use."""
    room = span(slice(None), len(items))[2]
    if not is_constant(r):
        expect(0 <= r <= room, "arranges more items than its list can have")
    ways = _arrangements(arrange, room, *((r, r) if is_constant(r) else (0, room)))
    if len(ways) > _MOST_WAYS:
        refuse(f"arranges a list's items in over {_MOST_WAYS:,} ways")
    fits = (ways < len(items)).all(axis=1) & ((ways >= 0).sum(axis=1) == r)
    return (tuple([items[place] for place in way[:r]]) for way in ways[fits])


def chain(*lists: Iterable[Any]) -> Iterator[Any]:
    return flattened(lists)


def part_of(items: Iterable[Any], *ends: int | None) -> Iterable[Any]:
    """As `itertools.islice`."""
    if any(end is not None and end < 0 for end in ends):
        raise ValueError("the indices for islice() must not be negative")
    if isinstance(items, (tuple, deque)):
        return (item for item in list(items)[slice(*ends)])
    if len(ends) == 1:
        return _part_of(items, 0, ends[0], 1)
    return _part_of(items, ends[0] or 0, ends[1], 1 if len(ends) == 2 else ends[2] or 1)


def _part_of(items: Iterable[Any], start: int, stop: int | None, step: int) -> Iterator[Any]:
    if stop is not None and max(start, stop) == 0:
        return
    for nth, item in enumerate(items):
        if nth >= start and (nth - start) % step == 0 and (stop is None or nth < stop):
            yield item
        if stop is not None and nth + 1 >= max(start, stop):
            return


def pairs(first: Iterable[Any], second: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    """As `itertools.product`."""
    seconds = list(second)
    return ((a, b) for a in list(first) for b in seconds)


def running(
    iterable: Iterable[Any], func: Any = operator.add, *, initial: Any = None
) -> Iterator[Any]:
    """As `itertools.accumulate`."""
    if (total := initial) is not None:
        yield total
    for item in iterable:
        total = item if total is None else func(total, item)
        yield total


def repeated(item: Any, times: int) -> Iterator[Any]:
    return (item for _ in range(times))


def called_with(function: Callable[..., Any], lists: Iterable[Any]) -> Iterator[Any]:
    """As `itertools.starmap`."""
    return (function(*arguments) for arguments in lists)


def selected(data: Iterable[Any], selectors: Iterable[Any]) -> Iterator[Any]:
    """As `itertools.compress`."""
    return (item for item, flag in zip(data, selectors, strict=False) if flag)


def taken_while(test: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        if not test(item):
            return
        yield item


def dropped_while(test: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    is_dropping = True
    for item in items:
        is_dropping = is_dropping and bool(test(item))
        if not is_dropping:
            yield item


def zipped_to_the_longest(*iterables: Iterable[Any], fillvalue: Any = None) -> Iterator[Any]:
    lists = tuple([_indexable(items) for items in iterables])
    sizes = [len(items) for items in lists]
    for nth in range(max(sizes)):
        yield tuple([items[nth] if nth < len(items) else fillvalue for items in lists])
        expect([len(items) for items in lists] == sizes, _RESIZED)


def _indexable(items: Any) -> Any:
    """A list or an array is not copied, as a loop may change its later items."""
    if not hasattr(items, "__len__"):
        refuse("hands a generator to a function that is compiled only for lists", "Make it a list.")
    return items if type(items) is list or isinstance(items, np.ndarray) else list(items)


def grouped(iterable: Iterable[Any], key: Key = None) -> Iterator[tuple[Any, Iterator[Any]]]:
    """As `itertools.groupby`, in which a group can be read only before the next is taken."""
    items, key_of = _indexable(iterable), key or _itself
    if not (size := len(items)):
        return
    start, own = 0, key_of(items[0])
    for end in range(1, size + 1):
        following = key_of(items[end]) if end < size else own
        if end == size or following != own:
            group = Cursor(list(items)[start:end])
            yield own, group
            group.close()
            expect(len(items) == size, _RESIZED)
            start, own = end, following


def _itself(item: Any) -> Any:
    return item


def transposed(rows: list[Any]) -> Iterator[tuple[Any, ...]]:
    """As ``zip(*rows)``."""
    expect(not any(isinstance(row, dict) for row in rows), "zips a varying number of dicts")
    width = min([len(row) for row in rows], default=0)
    return (tuple([row[nth] for row in rows]) for nth in range(width))


def pairwise(iterable: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    before = NOTHING
    for item in iterable:
        if before is not NOTHING:
            yield before, item
        before = item


def flattened(lists: Iterable[Iterable[Any]]) -> Iterator[Any]:
    """As `chain.from_iterable`."""
    return (item for items in lists for item in items)


class Advancing:
    """An iterator that is an object like any other, so it can be kept from step to step."""

    def __next__(self) -> Any:
        raise NotImplementedError

    def __iter__(self) -> Iterator[Any]:
        while (item := next(self, NOTHING)) is not NOTHING:
            yield item

    def __getattr__(self, name: str) -> Any:
        return unsupported(f"uses the {name} of an iterator")


class Cycle(Advancing):
    """As `itertools.cycle`, which reads its items as late as it can."""

    def __init__(self, items: Iterable[Any]) -> None:
        if not isinstance(items, (list, tuple, range, str)):
            refuse("cycles through what is no list", "Make it a list first.")
        self._given: Any = items
        self._items, self._count = list(items), 0

    def __next__(self) -> Any:
        size = len(self._items)
        if self._count <= size:
            expect(_is_unchanged(self._given, self._items), "changes a list that it cycles through")
        if not size:
            raise StopIteration
        self._count += 1
        return self._items[(self._count - 1) % size]


def _is_unchanged(given: Any, items: list[Any]) -> bool:
    return not isinstance(given, list) or given == items


class Suspended(Advancing):
    """A generator at its `yield`. The interpreter keeps its variables in it."""

    def __next__(self) -> Any:
        return resume(self)
