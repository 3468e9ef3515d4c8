"""The values that the interpreter has, besides Python's own constants and tuples."""

import ast
import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from jaxtune.envs.compiler.refusal import Refusal

Value = Any
"""A constant, a tuple of values, or an instance of a class in this file."""

Content = Any
"""What a `Ref` holds: an array, a dict, or a tuple or `Padded` of items. It may be `Opaque`."""

Data = Any
"""An array of JAX, or one of NumPy where its numbers are known."""

Condition = Any
"""True, False, or a traced bool."""

_serials = itertools.count()


def next_serial() -> int:
    """Serials tell which of two values is older, and about how much has been traced between."""
    return next(_serials)


class _Absent:
    def __repr__(self) -> str:
        return "ABSENT"


ABSENT = _Absent()
"""In a `Choice`, a variable, attribute or key that only some branches have set."""

UNORDERED = _Absent()
"""A key of each dict whose order depends on the branches taken.

Under it are pairs of a key and its rank in that order, or None if the order has not been kept.
"""

ARRAY: frozenset[type] = frozenset({np.ndarray})
INT: frozenset[type] = frozenset({int})
FLOAT: frozenset[type] = frozenset({float})
BOOL: frozenset[type] = frozenset({bool})
COMPLEX: frozenset[type] = frozenset({complex})
PYTHON_NUMBERS = BOOL | INT | FLOAT
_NUMBERS = PYTHON_NUMBERS | COMPLEX


class Linear(NamedTuple):
    """A constant plus multiples of traced integers, each named by its serial."""

    constant: int
    terms: frozenset[tuple[int, int]] = frozenset()


class Bounds(NamedTuple):
    """An integer is at least each of `lower`, and at most each of `upper`."""

    lower: tuple[Linear, ...] = ()
    upper: tuple[Linear, ...] = ()


@dataclass(frozen=True, eq=False)
class Traced:
    serial: int = field(default_factory=next_serial, init=False, repr=False)


@dataclass(frozen=True, eq=False)
class Tensor(Traced):
    """A number, or the content of an array.

    Attributes:
        kinds: the types that Python may have here, such as int and float. For an array, ARRAY.
        length: of an array whose first axis varies, the rows of `data` that count.
    """

    data: Data
    kinds: frozenset[type]
    length: "Tensor | None" = None
    bounds: Bounds | None = None

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.data.dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.data.shape)


Int = int | Tensor


@dataclass(frozen=True, eq=False)
class Choice(Traced):
    """One of several values that have no common form, such as None and a number."""

    tag: Data  # the option's place; for two options, it may be a bool
    options: tuple[Value, ...]


@dataclass(frozen=True, eq=False)
class Padded(Traced):
    """The items of a list whose length varies, as the `columns` [capacity, ...] of one layout."""

    layout: Any
    columns: tuple[Data, ...]
    length: Int
    capacity: int


@dataclass(frozen=True, eq=False)
class Opaque:
    """A value that cannot be compiled. It does no harm in a log, and is refused where it counts."""

    reason: Refusal


@dataclass(eq=False)
class Ref:
    """A mutable object. The heap has its content, so that real objects are never changed.

    Attributes:
        setting: a deque's `maxlen`, or a defaultdict's factory.
        original: the real object, if it was there before tracing.
        initial: its content until it is written, if the heap need not have any.
        identity: a cell with a number that its copies in lists and in the state share.
        view_of: for a copy of a view, the shape of the array that it was a view of.
        is_viewed: whether there are such copies of it.
        is_read_only: whether it must not be written, as its type is unsure or a cache holds it.
    """

    kind: type
    setting: Value = None
    original: object = None
    initial: Content = None
    identity: "Ref | None" = None
    view_of: tuple[int, ...] | None = None
    is_viewed: bool = False
    is_read_only: bool = False
    serial: int = field(default_factory=next_serial)


class Cell:
    """The kind of a `Ref` that the interpreter keeps for itself."""


class Identity(Cell):
    """The kind of a cell that holds an object's identity, or counts identities."""


class FrozenSet(set[Value]):
    """The kind of a `Ref` that stands for a frozenset, which is read as any set is."""

    __hash__ = object.__hash__  # type: ignore[assignment]


class Scope:
    """The kind of a `Ref` that holds a call's variables."""


@dataclass(frozen=True, eq=False)
class View(Traced):
    """An array that shares the memory of `base`. `get` takes its content from the base's."""

    base: "Ref | View"
    get: Callable[[Content], Content]
    put: Callable[[Content, Content], Content]

    @property
    def root(self) -> Ref:
        return self.base.root if isinstance(self.base, View) else self.base


@dataclass(frozen=True)
class Closure:
    """A function that interpreted code has defined, inside the real function `outer`."""

    node: ast.FunctionDef | ast.Lambda
    outer: FunctionType
    scopes: tuple[Ref, ...]
    defaults: tuple[tuple[str, Value], ...]


@dataclass(frozen=True, eq=False)
class Bound:
    """A method, with the object that it was taken from."""

    function: Value
    owner: Value


@dataclass(frozen=True, eq=False)
class Builtin:
    """A function that runs as it is, on the interpreter's own values."""

    run: Callable[..., Value]


@dataclass(eq=False)
class Items:
    """An iterator, or what a loop goes through. One that `is_reusable` is a range or a view."""

    is_reusable: bool = field(default=False, kw_only=True)
    is_used: bool = field(default=False, init=False)
    serial: int = field(default_factory=next_serial, init=False)


@dataclass(eq=False)
class Indexed(Items):
    """It has an `item` at each place below its `size`. A loop asks for both at each turn."""

    size: Callable[[], Int]
    item: Callable[[Int], Value]


@dataclass(eq=False)
class Pushed(Items):
    """As a generator, which can only `push` its items to a loop's body.

    `suspend` makes it an object that an attribute can keep, where that is possible.
    """

    push: Callable[[Callable[[Value], None]], None]
    suspend: Callable[[], Ref] | None = None


@dataclass(eq=False)
class DictView(Items):
    """That `part` of each key and value, as the dict has them when they are read."""

    ref: Ref
    part: Callable[[Value, Value], Value]


def is_number(value: Value) -> bool:
    """Whether it is a single number or bool. An IntEnum is none, as it is also a name."""
    if isinstance(value, Tensor):
        return value.kinds != ARRAY
    return type(value) in _NUMBERS or isinstance(value, np.integer | np.inexact | np.bool_)


def is_array(value: Value) -> bool:
    """Whether it is an array as an object, and not merely its content."""
    return isinstance(value, View) or (isinstance(value, Ref) and value.kind is np.ndarray)


def is_numeric_content(value: Value) -> bool:
    if isinstance(value, Tensor):
        return value.kinds == ARRAY
    return isinstance(value, np.ndarray) and value.dtype.kind in "biufc"


def kinds_of(number: Value) -> frozenset[type]:
    return number.kinds if isinstance(number, Tensor) else frozenset({type(number)})


def data_of(value: Value) -> Data:
    return value.data if isinstance(value, Tensor) else np.asarray(value)


def is_known(data: Data) -> bool:
    return isinstance(data, np.ndarray | np.generic | bool | int | float)


def like_tuple(example: tuple[Value, ...] | type, items: Any) -> tuple[Value, ...]:
    """A tuple of the same type, which may be a named one."""
    kind = example if isinstance(example, type) else type(example)
    return kind([*items]) if kind is time.struct_time else tuple.__new__(kind, items)
