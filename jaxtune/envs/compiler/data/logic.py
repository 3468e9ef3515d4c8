"""Truth, identity and equality of any values."""

import dataclasses
import inspect
import operator
from collections import OrderedDict
from collections.abc import Callable
from enum import Enum
from functools import partial
from numbers import Number

import numpy as np

from jaxtune.envs.compiler.data import ragged
from jaxtune.envs.compiler.data.arithmetic import elementwise
from jaxtune.envs.compiler.data.operands import (
    as_array,
    is_numeric,
    is_sequence,
    operand,
    result_of,
)
from jaxtune.envs.compiler.plain import containers, times
from jaxtune.envs.compiler.symbolic import heap, narrowing, paths
from jaxtune.envs.compiler.symbolic.conditions import (
    as_bool,
    both,
    condition,
    is_present,
    negated,
    some,
)
from jaxtune.envs.compiler.symbolic.layouts import identity_of
from jaxtune.envs.compiler.symbolic.machine import machine, opaque, refusal
from jaxtune.envs.compiler.symbolic.values import (
    ABSENT,
    BOOL,
    UNORDERED,
    Choice,
    Condition,
    Content,
    DictView,
    Indexed,
    Items,
    Opaque,
    Padded,
    Ref,
    Tensor,
    Value,
    data_of,
    is_array,
    is_number,
)


def usable(value: Value) -> Value:
    """`value`, where the task depends on it."""
    for option in value.options if isinstance(value, Choice) else [value]:
        if isinstance(option, Opaque):
            raise option.reason
    return value


def decided(function: Callable[..., Condition], *values: Value) -> Condition:
    """A test of each option of the `values`."""
    choices = [value for value in map(usable, values) if isinstance(value, Choice)]
    answers: dict[int, Condition] = {}

    def test(*options: Value) -> Value:
        answer = function(*options)
        if len(choices) == 1:
            option = next(x for x, y in zip(options, values, strict=True) if y is choices[0])
            answers.update({n: answer for n, x in enumerate(choices[0].options) if x is option})
        return as_bool(answer)

    found = condition(data_of(paths.each(test, *values)))
    if answers:
        narrowing.note_answers(found, choices[0], answers)
    return found


def truth(value: Value) -> Condition:
    return decided(_truth, operand(value))


def _truth(value: Value) -> Condition:
    if isinstance(value, Tensor):
        if not is_number(value):
            error = ValueError("the truth value of an array of several elements is ambiguous")
            value = ragged.with_rows(value, 1, error)
            paths.require(value.data.size == 1, error)
        data = value.data.reshape(()) if value.shape else value.data
        return data if data.dtype == bool else data != 0
    if isinstance(value, times.Duration):
        return truth(value.micros)
    for name in ("__bool__", "__len__"):
        if isinstance(value, Ref | tuple) and overrides(value, name):
            return truth(call_method(value, name))
    if isinstance(value, DictView):
        return _truth(value.ref)
    if isinstance(value, Indexed) and value.is_reusable:
        return data_of(value.size()) > 0
    if not isinstance(value, Ref):
        return paths.natively(bool, value)
    if not issubclass(value.kind, (*heap.SEQUENCES, dict)):
        if hasattr(value.kind, "__bool__") or hasattr(value.kind, "__len__"):
            raise refusal(f"tests the truth of a {value.kind.__name__}")
        return True
    content = usable(heap.read(value))
    if isinstance(content, dict):
        return some(is_present(item) for key, item in content.items() if key is not UNORDERED)
    return data_of(content.length) > 0 if isinstance(content, Padded) else bool(content)


def overrides(value: Value, name: str) -> bool:
    """Whether its class has that method in Python, and not merely as a built-in container's."""
    kind = value.kind if isinstance(value, Ref) else type(value)
    return inspect.isfunction(getattr(kind, name, None))


def family_of(value: Value) -> type | None:
    """The built-in container that it is, or derives from."""
    kind = value.kind if isinstance(value, Ref) else type(value)
    return next((x for x in (*heap.SEQUENCES, dict) if issubclass(kind, x)), None)


def call_method(value: Value, name: str, *args: Value) -> Value:
    state = machine()
    return state.call(state.attribute(value, name), *args)


def identical(a: Value, b: Value) -> Condition:
    return decided(_identical, a, b)


def _identical(a: Value, b: Value) -> Condition:
    if isinstance(a, Ref) and isinstance(b, Ref) and a is not b and a.identity and b.identity:
        ours, theirs = data_of(identity_of(a)), data_of(identity_of(b))
        return (ours == theirs) & (ours != 0)
    traced, other = (a, b) if isinstance(a, Tensor) else (b, a)
    if not isinstance(traced, Tensor) or not is_number(other):
        return a is b
    if isinstance(other, bool) and bool not in traced.kinds:
        return False
    if not isinstance(other, bool) or traced.kinds != BOOL:
        raise refusal("compares computed numbers by is", "Use ==.")
    return traced.data == other


def equal(a: Value, b: Value) -> Condition:
    """As lists and dicts compare their items: the same object, or an equal one."""
    return decided(lambda a, b: True if a is b else truth(equals(a, b)), a, b)


def equals(a: Value, b: Value) -> Value:
    """As ``a == b``, where neither is a choice."""
    if is_array(a) or is_array(b):
        return paths.each(_arrays_equal, as_array(a), as_array(b))
    is_subclass = family_of(a) and family_of(a) is family_of(b) and not overrides(a, "__eq__")
    if is_subclass and overrides(b, "__eq__"):  # Python then asks it first
        a, b = b, a
    for own, other in ((a, b), (b, a)):
        if isinstance(own, Items) and own.is_reusable:
            return opaque("compares a range or a view of a dict", "Make it a list or a set first.")
        is_object = isinstance(own, Ref) or _has_own_equality(own)
        if is_object and (result := _object_equals(own, other)) is not NotImplemented:
            return _without_not_implemented(result)
    if times.is_time(a) and times.is_time(b):
        a, b = times.as_ours(a), times.as_ours(b)
        if type(a) is not type(b):
            return False
    if isinstance(a, tuple) and isinstance(b, tuple):
        return as_bool(_all_equal(a, b))
    if not any(isinstance(x, Tensor | Ref) for x in (a, b)):
        return heap.made(paths.natively(operator.eq, a, b))
    a, b = (x.value if isinstance(x, Enum) and isinstance(x, int | float) else x for x in (a, b))
    if is_number(a) and is_number(b):
        return elementwise(operator.eq, "equal", a, b)
    if any(is_sequence(x) for x in (a, b)) and any(map(is_numpy_number, (a, b))):
        return paths.each(_arrays_equal, as_array(a), as_array(b))
    if any(isinstance(x, Number) and not is_number(x) for x in (a, b)):
        return opaque("compares with a number that is no int or float")
    return as_bool(_identical(a, b))


def _has_own_equality(value: Value) -> bool:
    is_ours = isinstance(value, times.Instant | times.Duration)
    return isinstance(value, tuple) and not is_ours and overrides(value, "__eq__")


def _without_not_implemented(result: Value) -> Value:
    if any(option is NotImplemented for option in getattr(result, "options", ())):
        return opaque("has an __eq__ that gives NotImplemented in only some branches")
    return result


def is_numpy_number(value: Value) -> bool:
    kinds = value.kinds if isinstance(value, Tensor) else {type(value)}
    return all(issubclass(kind, np.generic) for kind in kinds)


def _arrays_equal(a: Content, b: Content) -> Value:
    if is_numeric(a) and is_numeric(b):
        return result_of(elementwise(operator.eq, "equal", a, b))
    if isinstance(a, Tensor | Ref) or isinstance(b, Tensor | Ref):
        return opaque("compares an array with what is no number")
    return heap.made(paths.natively(operator.eq, a, b))


def _all_equal(ours: tuple[Value, ...], theirs: tuple[Value, ...]) -> Condition:
    """Items after the first that differs are not compared, as that could raise."""
    if len(ours) != len(theirs):
        return False
    so_far: Condition = True
    for a, b in zip(ours, theirs, strict=True):
        if is_array(a) or is_array(b):
            compared = paths.branch(so_far, partial(_equal_as_value, a, b), lambda: False)
            so_far = condition(data_of(compared))
        elif (so_far := both(so_far, equal(a, b))) is False:
            break
    return so_far


def _equal_as_value(a: Value, b: Value) -> Value:
    return as_bool(equal(a, b))


def _object_equals(own: Value, other: Value) -> Value:
    if family := family_of(own):
        if overrides(own, "__eq__"):
            return call_method(own, "__eq__", other)
        if family_of(other) is not family:
            return NotImplemented
        return as_bool(_contents_equal(own, other))
    method = own.kind.__eq__
    if method is object.__eq__:
        return NotImplemented
    if not dataclasses.is_dataclass(own.kind) or method.__code__.co_filename != "<string>":
        return call_method(own, "__eq__", other)
    if not isinstance(other, Ref) or other.kind is not own.kind:
        return NotImplemented
    return as_bool(_all_equal(compared_fields(own), compared_fields(other)))


def compared_fields(ref: Ref) -> tuple[Value, ...]:
    """Of a dataclass."""
    names = [field.name for field in dataclasses.fields(ref.kind) if field.compare]
    return tuple(machine().attribute(ref, name) for name in names)


def _contents_equal(a: Ref, b: Value) -> Condition:
    if issubclass(a.kind, OrderedDict) and issubclass(b.kind, OrderedDict):
        raise refusal("compares two OrderedDicts", "Compare lists of their items.")
    ours, theirs = usable(heap.read(a)), usable(heap.read(b)) if isinstance(b, Ref) else b
    if isinstance(ours, dict) and isinstance(theirs, dict):
        keys = [key for key in ours | theirs if key is not UNORDERED]
        return _all_equal(*(tuple(x.get(key, ABSENT) for key in keys) for x in (ours, theirs)))
    if isinstance(ours, tuple) and isinstance(theirs, tuple) and family_of(a) not in (set, dict):
        return _all_equal(ours, theirs)
    return truth(machine().call(containers.are_equal, a, b))


def differs(a: Value, b: Value) -> Value:
    """As ``a != b``, where neither is a choice."""
    for own, other in ((a, b), (b, a)):
        has_own = isinstance(own, Ref) and overrides(own, "__ne__")
        if has_own and (result := call_method(own, "__ne__", other)) is not NotImplemented:
            return _without_not_implemented(result)
    if not any(isinstance(x, Tensor | Ref | tuple | Items) or is_array(x) for x in (a, b)):
        return heap.made(paths.natively(operator.ne, a, b))

    def flipped(content: Content) -> Value:
        if type(content) is bool or getattr(content, "kinds", None) == BOOL:
            return as_bool(negated(data_of(content)))
        return result_of(elementwise(np.logical_not, "logical_not", content))

    return paths.each(flipped, operand(equals(a, b)))
