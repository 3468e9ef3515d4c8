"""Functions of `itertools` that only arrange items, and generators that are kept for later."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from jaxtune.envs.compiler.plain.containers import NOTHING, pairs
from jaxtune.envs.compiler.plain.hooks import expect, is_constant, refuse, resume, unsupported


def product(*lists: Iterable[Any], repeat: int = 1) -> Iterator[tuple[Any, ...]]:
    first, *others = [list(items) for items in lists] * repeat
    if not others:
        return ((item,) for item in first)
    return ((item, *rest) for item, rest in pairs(first, product(*others)))


def combinations(iterable: Iterable[Any], r: int) -> Iterator[tuple[Any, ...]]:
    items = list(iterable)
    if r == 2:
        size = len(items)
        return ((items[i], items[j]) for i in range(size) for j in range(size) if i < j)
    return _picked(items, itertools.combinations(_places_in(items), r))


def permutations(iterable: Iterable[Any], r: int | None = None) -> Iterator[tuple[Any, ...]]:
    items = list(iterable)
    return _picked(items, itertools.permutations(_places_in(items), r))


def _places_in(items: list[Any]) -> range:
    if not is_constant(len(items)):
        refuse("arranges the items of a list whose length varies")
    return range(len(items))


def _picked(items: list[Any], choices: Iterable[tuple[int, ...]]) -> Iterator[tuple[Any, ...]]:
    return (tuple(items[place] for place in places) for places in choices)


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
