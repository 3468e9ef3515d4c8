"""Logic that traces nothing where the answer is known, and the path that leads to a statement."""

from collections.abc import Callable, Iterable
from functools import cached_property, reduce

import jax

from jaxtune.envs.compiler.symbolic.values import (
    ABSENT,
    BOOL,
    Choice,
    Condition,
    Data,
    Tensor,
    Value,
    is_known,
)


def condition(data: Data) -> Condition:
    return bool(data) if is_known(data) else data


def as_bool(flag: Condition) -> Value:
    return bool(flag) if is_known(flag) else Tensor(flag, BOOL)


def negated(a: Condition) -> Condition:
    return not a if is_known(a) else jax.lax.bitwise_not(a)


def both(a: Condition, b: Condition) -> Condition:
    if is_known(a):
        return condition(b) if a else False
    return both(b, a) if is_known(b) else jax.lax.bitwise_and(a, b)


def either(a: Condition, b: Condition) -> Condition:
    if is_known(a):
        return True if a else condition(b)
    return either(b, a) if is_known(b) else jax.lax.bitwise_or(a, b)


def every(flags: Iterable[Condition]) -> Condition:
    return reduce(both, flags, True)


def some(flags: Iterable[Condition]) -> Condition:
    return reduce(either, flags, False)


def is_present(value: Value) -> Condition:
    if not isinstance(value, Choice):
        return value is not ABSENT
    absent = [nth for nth, option in enumerate(value.options) if option is ABSENT]
    return every(value.tag != nth for nth in absent)


RuledOut = frozenset[tuple[int, int]]
"""Options that cannot be there, each as the id of its choice's tag and its place."""


class Path:
    """When a statement runs. Most never need to know, so it is traced only on demand."""

    def __init__(self, find: Callable[[], Condition], ruled_out: RuledOut = frozenset()) -> None:
        self._find, self.ruled_out = find, ruled_out

    @cached_property
    def is_taken(self) -> Condition:
        return self._find()

    def narrowed(self, find: Callable[[], Condition], ruled_out: RuledOut) -> "Path":
        return Path(lambda: both(self.is_taken, find()), self.ruled_out | ruled_out)
