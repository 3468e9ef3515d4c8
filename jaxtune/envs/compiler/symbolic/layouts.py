"""Layouts: how a value is held in a fixed list of arrays, as a loop's carry or a state must be."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxtune.envs.compiler.symbolic import heap
from jaxtune.envs.compiler.symbolic.bounds import between
from jaxtune.envs.compiler.symbolic.values import (
    ARRAY,
    INT,
    Bound,
    Choice,
    Closure,
    Data,
    Identity,
    Int,
    Opaque,
    Padded,
    Ref,
    Tensor,
    Value,
    is_known,
    like_tuple,
)

_BY_VALUE = (int, float, str, bytes, np.generic, range, np.dtype, Closure, date, timedelta)


class Leaf(NamedTuple):
    """One array of a layout, under the attribute `name`. A length has the `capacity` it is for."""

    shape: tuple[int, ...]
    dtype: np.dtype
    name: str = ""
    capacity: int | None = None


def length_leaf(name: str, capacity: int | None) -> Leaf:
    return Leaf((), np.dtype(np.int64), name, capacity)


def tag_leaf(name: str) -> Leaf:
    return Leaf((), np.dtype(np.int32), name)


def is_same(a: Value, b: Value) -> bool:
    """Whether no program could tell two values apart."""
    if a is b or (isinstance(a, Opaque) and isinstance(b, Opaque)):
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(is_same, a, b))
    if isinstance(a, Bound):
        return a.function is b.function and is_same(a.owner, b.owner)
    if isinstance(a, np.ndarray):
        return a.dtype == b.dtype != object and a.shape == b.shape and a.tobytes() == b.tobytes()
    if isinstance(a, float | complex | np.inexact):  # the sign of a zero shows in an angle
        return repr(a) == repr(b)
    return is_plain_constant(a) and bool(a == b)


def is_plain_constant(value: Value) -> bool:
    """Whether it is compared by its value, as numbers, words and dates are."""
    return isinstance(value, _BY_VALUE)


class Layout(ABC):
    @abstractmethod
    def leaves(self, name: str = "") -> Iterator[Leaf]: ...

    @abstractmethod
    def unpack(self, arrays: Iterator[Data]) -> Value:
        """The value, from one array for each leaf. Its objects are made anew."""

    def parts(self) -> Sequence["Layout"]:
        return ()

    def boxes(self) -> Iterator["Box"]:
        for part in self.parts():
            yield from part.boxes()

    def example(self) -> Value:
        """A value that has this layout and no narrower one."""
        return self.unpack(jnp.zeros(leaf.shape, leaf.dtype) for leaf in self.leaves())


@dataclass(frozen=True, eq=False)
class Constant(Layout):
    value: Value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and is_same(self.value, other.value)

    def leaves(self, name: str = "") -> Iterator[Leaf]:
        return iter(())

    def unpack(self, arrays: Iterator[Data]) -> Value:
        return self.value


@dataclass(frozen=True)
class Numbers(Layout):
    """A number from `low` to `high`, where those are known, or an array's content."""

    kinds: frozenset[type]
    dtype: np.dtype
    shape: tuple[int, ...] = ()
    has_length: bool = False
    low: int | None = None
    high: int | None = None

    def leaves(self, name: str = "") -> Iterator[Leaf]:
        yield Leaf(self.shape, self.dtype, name)
        if self.has_length:
            yield length_leaf(name, self.shape[0])

    def unpack(self, arrays: Iterator[Data]) -> Value:
        data, (kind, *others) = next(arrays), self.kinds
        if self.has_length:
            return Tensor(data, ARRAY, _length(next(arrays), self.shape[0]))
        if is_known(data) and not others:
            return np.asarray(data) if self.kinds == ARRAY else kind(data)
        return Tensor(jnp.asarray(data), self.kinds, bounds=between(self.low, self.high))


def _length(data: Data, capacity: int, fewest: int = 0) -> Tensor:
    return Tensor(jnp.asarray(data), INT, bounds=between(fewest, capacity))


@dataclass(frozen=True)
class Tuple(Layout):
    """A tuple, or the items of a list of fixed length."""

    kind: type
    items: tuple[Layout, ...]

    def parts(self) -> Sequence[Layout]:
        return self.items

    def leaves(self, name: str = "") -> Iterator[Leaf]:
        for item in self.items:
            yield from item.leaves(name)

    def unpack(self, arrays: Iterator[Data]) -> Value:
        return like_tuple(self.kind, [item.unpack(arrays) for item in self.items])


@dataclass(frozen=True)
class Fields(Layout):
    """The content of a dict, or an object's attributes."""

    keys: tuple[Value, ...]
    items: tuple[Layout, ...]

    def parts(self) -> Sequence[Layout]:
        return self.items

    def leaves(self, name: str = "") -> Iterator[Leaf]:
        for key, item in zip(self.keys, self.items, strict=True):
            yield from item.leaves(name or (key if isinstance(key, str) else ""))

    def unpack(self, arrays: Iterator[Data]) -> Value:
        return {key: item.unpack(arrays) for key, item in zip(self.keys, self.items, strict=True)}


@dataclass(frozen=True)
class Rows(Layout):
    """The items of a list as columns. Unless it `has_length`, it is always full.

    One that `is_bounded` cannot outgrow its capacity.
    """

    item: Layout
    capacity: int
    has_length: bool
    fewest: int = 0
    is_bounded: bool = False

    def parts(self) -> Sequence[Layout]:
        return (self.item,)

    def leaves(self, name: str = "") -> Iterator[Leaf]:
        for leaf in self.item.leaves(name):
            yield leaf._replace(shape=(self.capacity, *leaf.shape))
        if self.has_length:
            yield length_leaf(name, None if self.is_bounded else self.capacity)

    def unpack(self, arrays: Iterator[Data]) -> Value:
        columns = tuple(next(arrays) for _ in self.item.leaves())
        length: Int = self.capacity
        if self.has_length:
            length = _length(next(arrays), self.capacity, self.fewest)
        return Padded(self.item, columns, length, self.capacity)


@dataclass(frozen=True)
class Union(Layout):
    options: tuple[Layout, ...]

    def parts(self) -> Sequence[Layout]:
        return self.options

    def leaves(self, name: str = "") -> Iterator[Leaf]:
        yield tag_leaf(name)
        for option in self.options:
            yield from option.leaves(name)

    def unpack(self, arrays: Iterator[Data]) -> Value:
        tag, options = next(arrays), tuple(option.unpack(arrays) for option in self.options)
        return options[int(tag)] if is_known(tag) else Choice(tag, options)


@dataclass(frozen=True)
class Box(Layout):
    """A mutable object that is held by its content. The other fields are those of its `Ref`."""

    kind: type
    setting: Value
    content: Layout
    has_identity: bool = False
    marks: tuple[tuple[int, ...] | None, bool, bool] = field(default=(None, False, False))

    @property
    def identity_place(self) -> int:
        """Among its leaves, if it has an identity."""
        return len([*self.content.leaves()])

    def parts(self) -> Sequence[Layout]:
        return (self.content,)

    def boxes(self) -> Iterator["Box"]:
        yield self
        yield from self.content.boxes()

    def leaves(self, name: str = "") -> Iterator[Leaf]:
        yield from self.content.leaves(name)
        if self.has_identity:
            yield Leaf((), np.dtype(np.int64), name)

    def unpack(self, arrays: Iterator[Data]) -> Value:
        ref = heap.new(self.kind, self.content.unpack(arrays), self.setting)
        ref.view_of, ref.is_viewed, ref.is_read_only = self.marks
        if self.has_identity:
            heap.store(identity_cell(ref), (Tensor(jnp.asarray(next(arrays)), INT),))
        return ref


def placed(layout: Layout, start: int = 0) -> Iterator[tuple[Layout, int]]:
    """It and all layouts within it, each with the place of its first leaf."""
    yield layout, start
    start += isinstance(layout, Union)  # whose tag comes first
    for part in layout.parts():
        yield from placed(part, start)
        start += len([*part.leaves()])


def identity_of(ref: Ref) -> Int:
    identity: Int = heap.read(ref.identity)[0] if ref.identity else 0
    return identity


def identity_cell(ref: Ref) -> Ref:
    """It holds 0 until the object has a copy."""
    ref.identity = ref.identity or Ref(Identity, initial=(0,), serial=ref.serial)
    return ref.identity
