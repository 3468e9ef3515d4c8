"""What a `Counter` does in C, or through other C."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any


def new_counter() -> Counter[Any]:
    return Counter()


def counter(items: Iterable[Any] = (), /, **named: int) -> Counter[Any]:
    count_into(counts := new_counter(), items, **named)
    return counts


def count_into(counts: Counter[Any], items: Iterable[Any] = (), /, **named: int) -> None:
    for item in items:
        counts[item] += items[item] if isinstance(items, dict) else 1
    for name, count in named.items():
        counts[name] += count


def elements(counts: Counter[Any]) -> Iterator[Any]:
    return (item for item, count in counts.items() for _ in range(count))
