"""The `bisect` module, and the queues of the `queue` module as one thread uses them."""

import heapq
import queue
from typing import Any

from jaxtune.envs.compiler.plain.containers import Key
from jaxtune.envs.compiler.plain.hooks import expect, unsupported


def _bisect(a: Any, x: Any, lo: int, hi: int | None, key: Key, is_right: bool) -> int:
    if lo < 0:
        raise ValueError("lo must be non-negative")
    end = len(a) if hi is None else hi
    while lo < end:
        middle = (lo + end) // 2
        item = a[middle] if key is None else key(a[middle])
        if (x < item) if is_right else not (item < x):
            end = middle
        else:
            lo = middle + 1
    return lo


def bisect_left(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Key = None) -> int:
    return _bisect(a, x, lo, hi, key, is_right=False)


def bisect_right(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Key = None) -> int:
    return _bisect(a, x, lo, hi, key, is_right=True)


def insort_left(a: list[Any], x: Any, *, key: Key = None) -> None:
    a.insert(bisect_left(a, x if key is None else key(x), key=key), x)


def insort_right(a: list[Any], x: Any, *, key: Key = None) -> None:
    a.insert(bisect_right(a, x if key is None else key(x), key=key), x)


class Queue:
    def __init__(self, maxsize: int = 0) -> None:
        self.maxsize = maxsize
        self.queue: list[Any] = []

    def __getattr__(self, name: str) -> Any:
        return unsupported(f"uses the {name} of a queue")

    def _add(self, item: Any) -> None:
        self.queue.append(item)

    def _take(self) -> Any:
        return self.queue.pop(0)

    def qsize(self) -> int:
        return len(self.queue)

    def empty(self) -> bool:
        return not self.queue

    def full(self) -> bool:
        return 0 < self.maxsize <= len(self.queue)

    def put(self, item: Any) -> None:
        expect(not self.full(), "waits for room in a queue")
        self._add(item)

    def get(self) -> Any:
        expect(not self.empty(), "waits for an item of a queue")
        return self._take()

    def put_nowait(self, item: Any) -> None:
        if self.full():
            raise queue.Full
        self._add(item)

    def get_nowait(self) -> Any:
        if self.empty():
            raise queue.Empty
        return self._take()


class PriorityQueue(Queue):
    def _add(self, item: Any) -> None:
        heapq.heappush(self.queue, item)

    def _take(self) -> Any:
        return heapq.heappop(self.queue)
