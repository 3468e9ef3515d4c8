"""What is known of traced integers, so that ``x[t - n : t]`` has room for n rows and no more."""

from collections import Counter
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from jaxtune.envs.compiler.symbolic.values import (
    INT,
    Bounds,
    Data,
    Int,
    Linear,
    Tensor,
    Value,
    data_of,
    is_known,
)

_MOST_KEPT = 8


def bounds_of(number: Value) -> Bounds:
    if not isinstance(number, Tensor):
        return between(int(number), int(number))
    if number.dtype == bool:
        return between(0, 1)
    own, known = Linear(0, frozenset({(number.serial, 1)})), number.bounds or Bounds()
    return Bounds((*known.lower, own), (*known.upper, own))


def between(low: int | None, high: int | None) -> Bounds:
    return Bounds(*(() if end is None else (Linear(end),) for end in (low, high)))


def least(number: Value) -> int | None:
    return max((x.constant for x in bounds_of(number).lower if not x.terms), default=None)


def most(number: Value) -> int | None:
    return min((x.constant for x in bounds_of(number).upper if not x.terms), default=None)


def least_of(numbers: Sequence[Value]) -> int | None:
    lows = [low for low in map(least, numbers) if low is not None]
    return min(lows) if len(lows) == len(numbers) else None


def most_of(numbers: Sequence[Value]) -> int | None:
    highs = [high for high in map(most, numbers) if high is not None]
    return max(highs) if len(highs) == len(numbers) else None


def is_within(number: Value, low: int, high: int) -> bool:
    """Whether it is sure to be from `low` to `high`."""
    lowest, highest = least(number), most(number)
    return lowest is not None and highest is not None and low <= lowest and highest <= high


def is_settled(number: Value) -> bool:
    """Whether it can have only one value."""
    return least(number) is not None and least(number) == most(number)


def of_sum(a: Bounds, b: Bounds) -> Bounds:
    return Bounds(*(_sums(ours, theirs) for ours, theirs in zip(a, b, strict=True)))


def of_multiple(bounds: Bounds, factor: int) -> Bounds:
    lower, upper = (tuple(_times(x, factor) for x in side) for side in bounds)
    return Bounds(lower, upper) if factor >= 0 else Bounds(upper, lower)


def of_smaller(a: Value, b: Value) -> Bounds:
    low = least_of([a, b])
    return Bounds(between(low, None).lower, _simplest(bounds_of(a).upper + bounds_of(b).upper))


def of_larger(a: Value, b: Value) -> Bounds:
    high = most_of([a, b])
    return Bounds(_simplest(bounds_of(a).lower + bounds_of(b).lower), between(None, high).upper)


def _times(linear: Linear, factor: int) -> Linear:
    terms = frozenset((serial, weight * factor) for serial, weight in linear.terms if factor)
    return Linear(linear.constant * factor, terms)


def _sums(ours: tuple[Linear, ...], theirs: tuple[Linear, ...]) -> tuple[Linear, ...]:
    return _simplest(tuple(_sum(a, b) for a in ours for b in theirs))


def _sum(a: Linear, b: Linear) -> Linear:
    weights = Counter(dict(a.terms))
    weights.update(dict(b.terms))
    return Linear(a.constant + b.constant, frozenset(x for x in weights.items() if x[1]))


def _simplest(bounds: tuple[Linear, ...]) -> tuple[Linear, ...]:
    return tuple(sorted(dict.fromkeys(bounds), key=lambda x: len(x.terms))[:_MOST_KEPT])


# Arithmetic on lengths and places, which cannot overflow.


def integer(data: Data, low: int | None = None, high: int | None = None) -> Int:
    if is_known(data):
        return int(data)
    return Tensor(data.astype(np.int64), INT, bounds=between(low, high))


def plus(a: Int, b: Int) -> Int:
    if not isinstance(b, Tensor) and not b:
        return a
    return _result(data_of(a) + data_of(b), of_sum(bounds_of(a), bounds_of(b)))


def times(a: Int, factor: int) -> Int:
    return a if factor == 1 else _result(data_of(a) * factor, of_multiple(bounds_of(a), factor))


def minus(a: Int, b: Int) -> Int:
    return plus(a, times(b, -1))


def smaller(a: Int, b: Int) -> Int:
    if isinstance(a, int) and isinstance(b, int):
        return min(a, b)
    return _result(jnp.minimum(data_of(a), data_of(b)), of_smaller(a, b))


def larger(a: Int, b: Int) -> Int:
    if isinstance(a, int) and isinstance(b, int):
        return max(a, b)
    return _result(jnp.maximum(data_of(a), data_of(b)), of_larger(a, b))


def _result(data: Data, bounds: Bounds) -> Int:
    return int(data) if is_known(data) else Tensor(data, INT, bounds=bounds)
