"""Indices and slices as Python reads them. JAX would clamp an index that is out of range."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxtune.envs.compiler.data.arithmetic import as_index
from jaxtune.envs.compiler.data.operands import operand, widened
from jaxtune.envs.compiler.symbolic import bounds, paths
from jaxtune.envs.compiler.symbolic.bounds import larger, least, minus, most, plus, smaller
from jaxtune.envs.compiler.symbolic.machine import refusal
from jaxtune.envs.compiler.symbolic.values import INT, Data, Int, Opaque, Tensor, Value, data_of


class Span(NamedTuple):
    """The places ``start + step * nth``, for `length` of at most `room` values of nth.

    One that `is_fixed` is written with one length, which only an edge can cut.
    """

    start: Int
    step: int
    length: Int
    room: int
    is_fixed: bool = True

    @property
    def places(self) -> Data:
        return data_of(self.start) + self.step * np.arange(self.room)


def integer_in(value: Value) -> Int:
    """For a place or a size."""
    number = paths.each(as_index, operand(value))
    if isinstance(number := widened(number), Opaque):
        raise number.reason
    return number


def is_known_slice(index: slice) -> bool:
    parts = index.start, index.stop, index.step
    return all(part is None or isinstance(part, int | np.integer) for part in parts)


def place_in(index: Value, size: Int, problem: str = "index out of range") -> Int:
    """From 0 to below `size`, or else Python raises."""
    place, fewest = integer_in(index), least(size) or 0
    if not bounds.is_within(place, -fewest, fewest - 1):
        fits = (data_of(place) >= -data_of(size)) & (data_of(place) < data_of(size))
        paths.require(fits, IndexError(problem))
    return _from_the_end(place, size)


def _from_the_end(place: Int, size: Int) -> Int:
    if isinstance(place, int):
        return plus(size, place) if place < 0 else place
    if (lowest := least(place)) is not None and lowest >= 0:
        return place
    return Tensor(jnp.where(place.data < 0, place.data + data_of(size), place.data), INT)


def span_of(index: slice, size: Int) -> Span:
    step = 1 if index.step is None else integer_in(index.step)
    start, stop = (x if x is None else integer_in(x) for x in (index.start, index.stop))
    if not isinstance(step, int):
        raise refusal("has a slice whose step is computed")
    if not any(isinstance(x, Tensor) for x in (start, stop, size)):
        places = range(*paths.natively(slice(start, stop, step).indices, size))
        return Span(places.start, step, len(places), len(places))
    first, end = (0, size) if step > 0 else (plus(size, -1), -1)
    lowest, highest = (first, end) if step > 0 else (end, first)
    if start is not None:
        first = smaller(larger(_from_the_end(start, size), lowest), highest)
    if stop is not None:
        end = smaller(larger(_from_the_end(stop, size), lowest), highest)
    extent = minus(end, first) if step > 0 else minus(first, end)
    rooms = [most(extent), most(size), _written_extent(start, stop) if step > 0 else None]
    room = -(-max(min(x for x in rooms if x is not None), 0) // abs(step))
    length = jnp.maximum(data_of(extent), 0)
    if abs(step) > 1:
        length = -(-length // abs(step))
    paths.limit(length <= room, "has a slice that wraps round the end of its sequence")
    is_fixed = start is not None and stop is not None and bounds.is_settled(minus(stop, start))
    return Span(first, step, bounds.integer(length, 0, room), room, is_fixed)


def _written_extent(start: Int | None, stop: Int | None) -> int | None:
    """As far as it shows from how the slice is written, as for ``x[t - n : t]`` or ``x[-n:]``."""
    if stop is None:
        lowest = None if start is None else least(start)
        return -lowest if lowest is not None and lowest < 0 and (most(start) or 0) <= 0 else None
    if isinstance(stop, int) and stop < 0 and not (isinstance(start, int) and start < 0):
        return None
    difference = bounds.of_sum(
        bounds.bounds_of(stop), bounds.of_multiple(bounds.bounds_of(start or 0), -1)
    )
    return min((x.constant for x in difference.upper if not x.terms), default=None)
