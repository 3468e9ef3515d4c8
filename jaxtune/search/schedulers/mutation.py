"""One hyperparameter's range or choice, on arrays: drawing from it and moving along it.

A move is given as the log of a factor. It turns back at a bound, where clipping would pile values
up, so repeated moves neither leave the space nor drift in it.
"""

import math
from dataclasses import dataclass
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.space.forms import Choice, Range, n_points

# A linear range moves as a log range this wide would: by a ninth of its width, for a factor of
# 1.25. Log ranges that are narrower, such as gamma's, move by that share too.
_NARROWEST = 2.0


class Axis(Protocol):
    def position(self, values: jax.Array) -> jax.Array:
        """Where values lie, from 0 to 1. One from outside the space counts as the nearest in it."""

    def at(self, units: jax.Array) -> jax.Array:
        """The values that uniform `units` draw, as the search does."""

    def moved(self, values: jax.Array, log_factors: jax.Array) -> jax.Array: ...


def axis_for(form: Range | Choice, dtype: np.dtype) -> Axis:
    if isinstance(form, Choice):
        return Listed(np.unique(np.asarray(form.values, dtype)))
    is_whole = jnp.issubdtype(dtype, jnp.integer)
    if form.log:
        return (WholeLog if is_whole else Continuous)(form, dtype)
    return (Stepped if is_whole or form.step else Continuous)(form, dtype)


def _bounced(index: jax.Array, distance: jax.Array, last: int) -> jax.Array:
    """Move along ``0 .. last``, and back from the ends. No sum here can overflow an int32."""
    size = jnp.minimum(abs(distance), last)
    up = jnp.where(size <= last - index, index + size, last - (size - (last - index)))
    return jnp.where(distance > 0, up, abs(index - size))


def _at_least_one(distance: jax.Array, direction: jax.Array) -> jax.Array:
    return (jnp.sign(direction) * jnp.maximum(jnp.round(abs(distance)), 1)).astype(jnp.int32)


@dataclass(frozen=True)
class Continuous:
    form: Range
    dtype: np.dtype

    def position(self, values: jax.Array) -> jax.Array:
        low, high = self.form.low, self.form.high
        values = jnp.clip(values, low, high).astype(jnp.float32)
        if self.form.log:
            return jnp.clip((jnp.log(values) - math.log(low)) / self._log_width, 0, 1)
        return jnp.clip((values - low) / (high - low), 0, 1)

    @property
    def _log_width(self) -> float:
        return math.log(self.form.high / self.form.low)

    def at(self, units: jax.Array) -> jax.Array:
        low, high = self.form.low, self.form.high
        if self.form.log:
            return jnp.clip(jnp.exp(math.log(low) + units * self._log_width), low, high)
        return jnp.clip(low + units * (high - low), low, high)

    def moved(self, values: jax.Array, log_factors: jax.Array) -> jax.Array:
        width = max(self._log_width, _NARROWEST) if self.form.log else _NARROWEST
        position = self.position(values) + log_factors / width
        return self.at(1 - abs(position % 2 - 1)).astype(self.dtype)


class WholeLog(Continuous):
    def at(self, units: jax.Array) -> jax.Array:
        widened = Range(self.form.low - 0.5, self.form.high + 0.5, log=True)
        return self._inside(jnp.round(Continuous(widened, np.dtype(np.float32)).at(units)))

    def _inside(self, values: jax.Array) -> jax.Array:
        return jnp.clip(values.astype(self.dtype), int(self.form.low), int(self.form.high))

    def moved(self, values: jax.Array, log_factors: jax.Array) -> jax.Array:
        low, high, values = int(self.form.low), int(self.form.high), self._inside(values)
        log_factors *= min(self._log_width / _NARROWEST, 1)
        distance = _at_least_one(values * jnp.expm1(log_factors), log_factors)
        return self._inside(low + _bounced(values - low, distance, high - low))


@dataclass(frozen=True)
class Stepped:
    form: Range
    dtype: np.dtype

    @property
    def _last(self) -> int:
        return n_points(self.form) - 1

    def _index(self, values: jax.Array) -> jax.Array:
        low, high, step = self._numbers
        return ((jnp.clip(values, low, high) - low + self._half(step)) // step).astype(jnp.int32)

    def _half(self, step: float) -> float:
        return 0 if jnp.issubdtype(self.dtype, jnp.integer) else step / 2

    @property
    def _numbers(self) -> np.ndarray:
        return np.array([self.form.low, self.form.high, self.form.step or 1], self.dtype)

    def _value(self, index: jax.Array) -> jax.Array:
        low, high, step = self._numbers
        return jnp.minimum(low + jnp.minimum(index, self._last).astype(self.dtype) * step, high)

    def position(self, values: jax.Array) -> jax.Array:
        return self._index(values) / self._last

    def at(self, units: jax.Array) -> jax.Array:
        return self._value((units * float(self._last + 1)).astype(jnp.int32))

    def moved(self, values: jax.Array, log_factors: jax.Array) -> jax.Array:
        distance = _at_least_one(log_factors / _NARROWEST * self._last, log_factors)
        return self._value(_bounced(self._index(values), distance, self._last))


@dataclass(frozen=True)
class Listed:
    options: np.ndarray  # sorted, so that a neighbour is the next value up or down

    def _index(self, values: jax.Array) -> jax.Array:
        return jnp.minimum((values[..., None] > self.options).sum(-1), len(self.options) - 1)

    def position(self, values: jax.Array) -> jax.Array:
        return self._index(values) / max(len(self.options) - 1, 1)

    def at(self, units: jax.Array) -> jax.Array:
        index = (units * len(self.options)).astype(jnp.int32)
        return jnp.asarray(self.options)[jnp.minimum(index, len(self.options) - 1)]

    def moved(self, values: jax.Array, log_factors: jax.Array) -> jax.Array:
        distance = jnp.sign(log_factors).astype(jnp.int32)
        return jnp.asarray(self.options)[
            _bounced(self._index(values), distance, len(self.options) - 1)
        ]
