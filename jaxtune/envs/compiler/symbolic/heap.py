"""Mutable objects: taking real ones in, holding their contents, and giving copies to libraries."""

import datetime
import inspect
import logging
import random
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from enum import Enum
from functools import partial
from numbers import Number
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from jaxtune.envs.compiler.plain import times
from jaxtune.envs.compiler.symbolic.machine import Heap, machine, opaque
from jaxtune.envs.compiler.symbolic.values import (
    ABSENT,
    UNORDERED,
    Bound,
    Builtin,
    Choice,
    Closure,
    Content,
    FrozenSet,
    Items,
    Opaque,
    Padded,
    Ref,
    Traced,
    Value,
    View,
    like_tuple,
)

SEQUENCES = (list, deque, set, tuple)
"""The kinds of `Ref` that hold items. A tuple is one only if its length varies."""

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_CONSTANTS = (
    *(type(None), Number, np.generic, str, bytes, Enum, range, slice, np.dtype, type, ModuleType),
    *(FunctionType, BuiltinFunctionType, np.ufunc, partial, logging.Logger, BaseException),
    *(datetime.date, datetime.time, datetime.timedelta, *GENERATORS),
)
_OF_CONSTANTS = ("builtins", "numpy", "pandas", "typing", "types", "itertools")
_DICT_VIEWS: tuple[type[Any], ...] = type({}.keys()), type({}.values()), type({}.items())
_OURS = (Ref, Traced, Opaque, Closure, Bound, Builtin, Items)


class NotKnown(Exception):
    """A value is traced, or is an object that libraries must not be handed."""


class Deferred(NamedTuple):
    """Content that is worked out when it is first read."""

    find: Callable[[], Content]


def new(kind: type, content: Content, setting: Value = None) -> Ref:
    ref = Ref(kind, setting)
    store(ref, content)
    return ref


def store(ref: Ref, content: Content) -> None:
    """Set the content of this one object. `aliasing.write` also sets that of its copies."""
    _own_heap()[ref] = content


def forget(ref: Ref) -> None:
    _own_heap().pop(ref, None)


def _own_heap() -> Heap:
    flow = machine().flow
    if flow.is_heap_shared:
        flow.heap, flow.is_heap_shared = dict(flow.heap), False
    return flow.heap


def read(ref: Ref | View) -> Content:
    if isinstance(ref, View):
        content = read(ref.base)
        return content if isinstance(content, Opaque) else ref.get(content)
    content = machine().flow.heap.get(ref)
    if isinstance(content, Deferred):
        store(ref, content := content.find())
    return initial_content(ref) if content is None else content


def initial_content(ref: Ref) -> Content:
    """None for an object that the traced code has made."""
    if ref.initial is None and ref.original is not None:
        ref.initial = _content_of(ref.original, existing)
    return ref.initial


def existing(real: object) -> Value:
    """The value for something that was there before tracing."""
    if isinstance(real, tuple):
        return like_tuple(real, map(existing, real))
    if isinstance(real, MethodType) and not _is_constant(real.__self__):
        return Bound(real.__func__, existing(real.__self__))
    if isinstance(real, _DICT_VIEWS):
        return opaque("keeps a view of a dict", "Make it a list.")
    if _is_constant(real):
        stand_in = machine().changed_tables.get(id(real), (real, None))[1]
        return real if stand_in is None else existing(stand_in)
    refs = machine().refs
    if id(real) not in refs:
        refs[id(real)] = Ref(_kind_of(real), _setting_of(real), real, serial=-1)
    return refs[id(real)]


def made(real: object, given: dict[int, Ref | View] | None = None) -> Value:
    """The value for what a library has just returned. It was `given` those objects, by id."""
    if given and id(real) in given:
        return given[id(real)]
    if isinstance(real, _DICT_VIEWS):
        real = tuple(real)
    if isinstance(real, tuple):
        return like_tuple(real, [made(item, given) for item in real])
    if _is_constant(real) or not isinstance(real, (*SEQUENCES, frozenset, dict, np.ndarray)):
        return existing(real)
    content = _content_of(real, partial(made, given=given))
    return new(_kind_of(real), content, _setting_of(real))


def _is_constant(real: object) -> bool:
    if isinstance(real, (*_CONSTANTS, *_OURS, MethodType)) or real is ... or real is NotImplemented:
        return True
    if callable(real) and not inspect.isfunction(type(real).__call__):  # it is written in C
        return True
    library = type(real).__module__.partition(".")[0]
    is_data = isinstance(real, (*SEQUENCES, frozenset, dict, np.ndarray, SimpleNamespace))
    return not is_data and library in _OF_CONSTANTS


def _kind_of(real: object) -> type:
    return FrozenSet if isinstance(real, frozenset) else type(real)


def _setting_of(real: object) -> Value:
    if isinstance(real, deque):
        return real.maxlen
    return real.default_factory if isinstance(real, defaultdict) else None


def _content_of(real: object, value_of: Callable[[object], Value]) -> Content:
    if isinstance(real, np.ndarray):
        return real
    if isinstance(real, dict):
        pairs = OrderedDict.items(real) if isinstance(real, OrderedDict) else dict.items(real)
        return {existing(key): value_of(item) for key, item in pairs}
    for family in (*SEQUENCES, frozenset):
        if isinstance(real, family):  # a subclass may go through its items in another way
            return tuple(map(value_of, vars(family)["__iter__"](real)))
    slots = [name for kind in type(real).__mro__ for name in vars(kind).get("__slots__", ())]
    named = {x: getattr(real, x) for x in slots if not x.startswith("__") and hasattr(real, x)}
    return {name: value_of(x) for name, x in (named | getattr(real, "__dict__", {})).items()}


def real(value: Value, given: dict[int, Ref | View] | None = None) -> object:
    """A copy of plain data that a library may be handed. `given` notes whose copy each is."""
    if isinstance(value, times.Instant | times.Duration):
        raise NotKnown
    if isinstance(value, tuple):
        return like_tuple(value, [real(item, given) for item in value])
    if isinstance(value, slice):
        return slice(real(value.start), real(value.stop), real(value.step))
    if isinstance(value, Ref | View):
        copy = _real_object(value, given)
        if given is not None:
            given[id(copy)] = value
        return copy
    if isinstance(value, (*_OURS, *GENERATORS)) or value is ABSENT:
        raise NotKnown
    return value


def _real_object(ref: Ref | View, given: dict[int, Ref | View] | None) -> object:
    content = read(ref)
    if isinstance(content, np.ndarray):
        view = content.view()
        view.flags.writeable = False  # so that no library changes it behind the heap's back
        return view
    if isinstance(content, Traced | Choice | Padded | Opaque) or isinstance(ref, View):
        raise NotKnown
    if issubclass(ref.kind, dict) and UNORDERED not in content:
        return {real(key): real(item, given) for key, item in content.items()}
    if ref.kind in SEQUENCES or ref.kind is FrozenSet:
        kind = frozenset if ref.kind is FrozenSet else ref.kind
        return kind(real(item, given) for item in content)
    raise NotKnown
