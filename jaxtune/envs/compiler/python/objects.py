"""Making and copying objects."""

import dataclasses
import inspect
import typing
from enum import Enum, Flag

import jax.numpy as jnp
import numpy as np

from jaxtune.core.signatures import signature
from jaxtune.envs.compiler.data import arrays, dicts, sequences
from jaxtune.envs.compiler.data.logic import family_of, overrides
from jaxtune.envs.compiler.data.operands import operand
from jaxtune.envs.compiler.python.libraries import by_cases
from jaxtune.envs.compiler.stream import uniforms
from jaxtune.envs.compiler.symbolic import heap, paths
from jaxtune.envs.compiler.symbolic.aligning import new_identity
from jaxtune.envs.compiler.symbolic.layouts import (
    Box,
    Constant,
    Numbers,
    identity_cell,
    identity_of,
    placed,
)
from jaxtune.envs.compiler.symbolic.machine import machine, opaque, refusal
from jaxtune.envs.compiler.symbolic.values import (
    INT,
    Bound,
    Choice,
    Content,
    Data,
    Opaque,
    Padded,
    Ref,
    Tensor,
    Value,
    is_array,
    is_number,
    like_tuple,
)


def construct(kind: type, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if issubclass(kind, Enum):
        return paths.each(lambda value: _member(kind, value), operand(*args))
    if issubclass(kind, BaseException):
        return kind.__new__(kind)
    if typing.is_typeddict(kind):
        return dicts.new(dict, *args, **kwargs)
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return like_tuple(kind, _arguments(kind, args, kwargs).values())
    if kind.__new__ is not object.__new__ or type(kind).__call__ is not type.__call__:
        raise refusal(f"makes a {kind.__name__}")
    ref, start = heap.new(kind, {}), inspect.getattr_static(kind, "__init__")
    if dataclasses.is_dataclass(kind) and start.__code__.co_filename == "<string>":
        _fill_in(ref, _arguments(kind, args, kwargs))
    else:
        machine().call(start, ref, *args, **kwargs)
    return ref


def _arguments(kind: type, args: list[Value], kwargs: dict[str, Value]) -> dict[str, Value]:
    takes = signature(kind)
    given = paths.natively(takes.bind, *args, **kwargs).arguments
    return {
        name: given[name] if name in given else _default(kind, x)
        for name, x in takes.parameters.items()
    }


def _default(kind: type, parameter: inspect.Parameter) -> Value:
    field = getattr(kind, "__dataclass_fields__", {}).get(parameter.name)
    return _fresh(field) if field else heap.existing(parameter.default)


def _fresh(field: "dataclasses.Field[Value]") -> Value:
    if field.default_factory is dataclasses.MISSING:
        return heap.existing(field.default)
    return machine().call(field.default_factory)


def _fill_in(ref: Ref, arguments: dict[str, Value]) -> None:
    """As a dataclass's own `__init__`, which has no source."""
    missing, own = dataclasses.MISSING, {}
    for field in dataclasses.fields(ref.kind):
        if field.init:
            own[field.name] = arguments.pop(field.name)
        elif field.default is not missing or field.default_factory is not missing:
            own[field.name] = _fresh(field)
    has_setters = any(isinstance(getattr(ref.kind, name, None), property) for name in own)
    is_frozen = inspect.getattr_static(ref.kind, "__dataclass_params__").frozen
    if has_setters or (overrides(ref, "__setattr__") and not is_frozen):
        raise refusal(f"makes a {ref.kind.__name__}, which sets its fields in a way of its own")
    heap.store(ref, own)
    if hasattr(ref.kind, "__post_init__"):
        machine().call(ref.kind.__post_init__, ref, *arguments.values())


def _member(kind: type[Enum], value: Value) -> Value:
    try:
        return paths.natively(kind, heap.real(value))
    except heap.NotKnown:
        members = tuple(kind)
    if issubclass(kind, Flag):
        return by_cases(kind, [value], {})
    if inspect.getmodule(kind._missing_) is not inspect.getmodule(Enum):
        raise refusal(f"makes a {kind.__name__} of a computed value")
    is_found, place = sequences.find(tuple(heap.existing(x.value) for x in members), value)
    paths.require(is_found, ValueError(f"the value is not a valid {kind.__name__}"))
    return sequences.item_at(members, place)


def replaced(value: Value, /, **changes: Value) -> Value:
    """As `dataclasses.replace`."""

    def of_option(ref: Ref) -> Value:
        own = {x.name: heap.read(ref)[x.name] for x in dataclasses.fields(ref.kind) if x.init}
        return construct(ref.kind, [], own | changes)

    return paths.each(of_option, value)


def fields_as(kind: type, value: Value) -> Value:
    """As `dataclasses.asdict` or `astuple`, for one that has no others in a list or a dict."""

    def of_option(ref: Value) -> Value:
        if isinstance(ref, Ref) and dataclasses.is_dataclass(ref.kind):
            fields = dataclasses.fields(ref.kind)
            own = {x.name: fields_as(kind, heap.read(ref)[x.name]) for x in fields}
            return dicts.new(dict, **own) if kind is dict else tuple(own.values())
        if family_of(ref) and not _has_only_numbers(ref):
            return opaque("turns dataclasses in a list or a dict into dicts or tuples")
        return deep_copy(ref)

    return paths.each(of_option, value)


def _has_only_numbers(container: Value) -> bool:
    content = heap.read(container) if isinstance(container, Ref) else container
    if isinstance(content, Padded | Opaque):
        return isinstance(getattr(content, "layout", None), Numbers)
    return all(map(is_number, content.values() if isinstance(content, dict) else content))


def shallow_copy(value: Value) -> Value:
    def of_option(value: Value) -> Value:
        if is_array(value):
            return arrays.array(value)
        if not isinstance(value, Ref):
            return value
        _refuse_own_copying(value.kind)
        return heap.new(value.kind, heap.read(value), value.setting)

    return paths.each(of_option, value)


def deep_copy(value: Value) -> Value:
    return _DeepCopy().of(value)


class _DeepCopy:
    """What is one object in two places of the original is one in the copy too."""

    def __init__(self) -> None:
        self._copies: dict[Ref, Ref] = {}
        self._salt: Data = None

    def of(self, value: Value) -> Value:
        if isinstance(value, Choice):
            return Choice(value.tag, tuple(map(self.of, value.options)))
        if isinstance(value, tuple):
            return like_tuple(value, map(self.of, value))
        if isinstance(value, dict):
            return {key: self.of(item) for key, item in value.items()}
        if isinstance(value, Padded):
            return self._of_rows(value)
        if isinstance(value, Bound):
            return Bound(value.function, self.of(value.owner))
        if isinstance(value, heap.GENERATORS):
            raise refusal("copies a random generator")
        if isinstance(value, Ref):
            return self._copies.get(value) or self._of_object(value)
        return arrays.array(value) if is_array(value) else value

    def _of_object(self, ref: Ref) -> Ref:
        _refuse_own_copying(ref.kind)
        self._copies[ref] = copy = heap.new(ref.kind, heap.read(ref), ref.setting)
        copy.is_read_only = ref.is_read_only and is_array(ref)
        if isinstance(identity := identity_of(ref), Tensor):
            heap.store(identity_cell(copy), (Tensor(self._renamed(identity.data), INT),))
        heap.store(copy, self.of(heap.read(ref)))
        return copy

    def _of_rows(self, rows: Padded) -> Content:
        columns = [*rows.columns]
        for layout, start in placed(rows.layout):
            if isinstance(layout, Constant) and _holds_an_object(layout.value):
                return opaque("copies objects from __init__ in a list whose length varies")
            if isinstance(layout, Box):
                _refuse_own_copying(layout.kind)
            if isinstance(layout, Box) and layout.has_identity:
                place = start + layout.identity_place
                columns[place] = self._renamed(columns[place])
        return Padded(rows.layout, tuple(columns), rows.length, rows.capacity)

    def _renamed(self, identities: Data) -> Data:
        """Those of the copies, which are equal where these are."""
        if self._salt is None:
            bits = uniforms(new_identity().astype(np.uint64), np.int64(0)) * 2.0**62
            self._salt = bits.astype(np.int64)
        return jnp.where(identities == 0, 0, identities ^ self._salt)


def _holds_an_object(constant: Value) -> bool:
    if isinstance(constant, tuple):
        return any(map(_holds_an_object, constant))
    return isinstance(constant, (Ref, Bound, *heap.GENERATORS))


def _refuse_own_copying(kind: type) -> None:
    names = "__copy__", "__deepcopy__", "__getstate__", "__setstate__", "__reduce__"
    if any(inspect.isfunction(getattr(kind, name, None)) for name in names):
        raise refusal(f"copies a {kind.__name__}, which has a way of its own for that")
