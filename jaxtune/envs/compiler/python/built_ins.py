"""The built-in functions that make a value or ask about one."""

import functools
import heapq
import operator
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Generator
from functools import partial
from types import FunctionType, SimpleNamespace

import numpy as np

from jaxtune.envs.compiler.data import arrays, dicts, lists, math_functions, ragged, sequences, sets
from jaxtune.envs.compiler.data.iteration import (
    collected,
)
from jaxtune.envs.compiler.data.logic import (
    call_method,
    family_of,
    truth,
    usable,
)
from jaxtune.envs.compiler.plain import containers, counters
from jaxtune.envs.compiler.python import attributes, libraries, operators, subscripts, table_calls
from jaxtune.envs.compiler.symbolic import heap, paths
from jaxtune.envs.compiler.symbolic.aligning import give_identity
from jaxtune.envs.compiler.symbolic.conditions import as_bool, is_present
from jaxtune.envs.compiler.symbolic.forms import options_of
from jaxtune.envs.compiler.symbolic.layouts import identity_of
from jaxtune.envs.compiler.symbolic.machine import interpreted, opaque, refusal
from jaxtune.envs.compiler.symbolic.values import (
    ABSENT,
    Bound,
    Builtin,
    Closure,
    DictView,
    FrozenSet,
    Indexed,
    Items,
    Opaque,
    Ref,
    Tensor,
    Traced,
    Value,
    View,
    is_array,
)


def _len(value: Value) -> Value:
    if is_array(value):
        content = heap.read(value)
        paths.require(bool(getattr(content, "shape", True)), TypeError("len() of unsized object"))
        return content if isinstance(content, Opaque) else ragged.rows_of(content)
    if operators.has_own(value, "len"):
        return call_method(value, "__len__")
    if dicts.is_dict(value):
        return dicts.size_of(value)
    if isinstance(value, Ref) and issubclass(value.kind, heap.SEQUENCES):
        content = heap.read(value)
        return content if isinstance(content, Opaque) else sequences.size_of(content)
    if isinstance(value, DictView):
        return dicts.size_of(value.ref)
    if isinstance(value, Indexed) and value.is_reusable:
        return value.size()
    return paths.natively(len, value)


def _types_of(value: Value) -> frozenset[type]:
    if isinstance(value, Tensor):
        return value.kinds
    if isinstance(value, Ref) and value.kind is FrozenSet:
        return frozenset({frozenset})
    if isinstance(value, Items) and value.is_reusable:
        return frozenset({type({}.values()) if isinstance(value, DictView) else range})
    if isinstance(value, Closure | Bound | Builtin | Items):
        return frozenset({Generator if isinstance(value, Items) else FunctionType})
    return frozenset({np.ndarray if isinstance(value, View) else attributes.kind_of(value)})


def _isinstance(value: Value, kinds: Value) -> Value:
    if real := table_calls.real_kind_of(value):
        if real.__module__ == "datetime" and "pandas." in repr(kinds):
            return opaque("asks whether a computed date is one of pandas'")
        is_by_chance = isinstance(value, tuple) and issubclass(tuple, kinds)
        is_own = issubclass(attributes.kind_of(value), kinds) and not is_by_chance
        return is_own or issubclass(real, kinds)
    answers = {paths.natively(issubclass, kind, kinds) for kind in _types_of(value)}
    if len(answers) > 1:
        return opaque("asks for the type of a number that may have several")
    return answers.pop()


def _type(value: Value) -> Value:
    if table_calls.is_ours(value):
        return table_calls.real_kind_of(value)
    kind, *others = _types_of(value)
    return opaque("asks for the type of a number that may have several") if others else kind


def _number(kind: type, value: Value = 0, *more: Value) -> Value:
    def of_option(value: Value) -> Value:
        if operators.has_own(value, kind.__name__):
            return call_method(value, f"__{kind.__name__}__")
        return arrays.number_of(kind, value)

    if more:
        return libraries.by_cases(kind, [value, *more], {})
    has_objects = any(isinstance(x, Ref) and not is_array(x) for x in options_of(value))
    return paths.each(of_option, value) if has_objects else arrays.number_of(kind, value)


def _bool(value: Value = False) -> Value:
    return value if isinstance(value, Opaque) else as_bool(truth(value))


def _getattr(value: Value, name: Value, default: Value = ABSENT) -> Value:
    if default is ABSENT:
        return paths.each(lambda name: attributes.get(value, name), name)
    return paths.each(lambda name: _attribute_or(value, name, default), name)


def _attribute_or(value: Value, name: str, default: Value) -> Value:
    """A property or a `__getattr__` says by an AttributeError that there is none."""
    look_up = partial(attributes.look_up, value, name, lambda: default)
    return paths.catching(AttributeError, look_up, lambda: default)


def _hasattr(value: Value, name: Value) -> Value:
    def of_option(option: Value, name: str) -> Value:
        if table_calls.is_ours(option) and hasattr(option.kind, name):
            return name != "iloc" or not attributes.get(option, "is_index")
        found = _attribute_or(option, name, ABSENT)
        is_object = isinstance(option, Ref) and not family_of(option) and not is_array(option)
        if isinstance(found, Opaque) and not (is_object and name in usable(heap.read(option))):
            kind = np.ndarray if is_array(option) else attributes.kind_of(option)
            return True if hasattr(kind, name) and not isinstance(option, Traced) else found
        return as_bool(is_present(found))

    return paths.each(of_option, value, name)


def _id(value: Value) -> Value:
    """Another number than Python's, but one that tells objects apart as well."""
    if not isinstance(value, Ref) or value.original is not None:
        return opaque("uses id", "Count in an attribute.")
    give_identity(value)
    return identity_of(value)


def _callable(value: Value) -> bool:
    return any("__call__" in dir(kind) for kind in _types_of(value))


def _divmod(a: Value, b: Value) -> tuple[Value, Value]:
    return operators.binary(operator.floordiv, a, b), operators.binary(operator.mod, a, b)


def _setattr(value: Value, name: Value, item: Value) -> None:
    paths.each(lambda option: attributes.put(value, option, item), usable(name))


def _deque(iterable: Value = (), maxlen: Value = None) -> Ref:
    if isinstance(maxlen, Tensor):
        raise refusal("makes a deque whose maxlen is computed")
    maxlen = maxlen if maxlen is None else int(maxlen)
    return heap.new(deque, lists.within(collected(iterable), maxlen), maxlen)


def _defaultdict(factory: Value = None, /, *args: Value, **kwargs: Value) -> Ref:
    ref = dicts.new(defaultdict, *args, **kwargs)
    ref.setting = factory
    return ref


MODELS: dict[object, Callable[..., Value]] = {
    len: partial(paths.each, _len),
    isinstance: partial(paths.each, _isinstance),
    type: partial(paths.each, _type),
    id: partial(paths.each, _id),
    callable: partial(paths.each, _callable),
    int: partial(_number, int),
    float: partial(_number, float),
    bool: _bool,
    abs: partial(operators.unary, operator.abs),
    round: math_functions.round_,
    pow: partial(operators.binary, operator.pow),
    divmod: _divmod,
    map: interpreted(containers.mapping),
    filter: interpreted(containers.filtering),
    slice: slice,
    list: lambda iterable=(): heap.new(list, collected(iterable)),
    tuple: lambda iterable=(): operators.as_tuple(collected(iterable)),
    set: sets.new,
    frozenset: partial(sets.new, kind=FrozenSet),
    dict: partial(dicts.new, dict),
    OrderedDict: partial(dicts.new, OrderedDict),
    defaultdict: _defaultdict,
    deque: _deque,
    getattr: _getattr,
    hasattr: _hasattr,
    setattr: _setattr,
    object: lambda: heap.new(object, {}),
    SimpleNamespace: lambda **named: heap.new(SimpleNamespace, named),
    operator.itemgetter: interpreted(containers.item_getter),
    operator.attrgetter: interpreted(containers.attribute_getter),
    operator.getitem: subscripts.get,
    functools.partial: interpreted(containers.with_arguments),
    functools.reduce: interpreted(containers.reduced),
    Counter: interpreted(counters.counter),
    counters.new_counter: lambda: heap.new(Counter, {}),
    vars: lambda value: attributes.get(value, "__dict__"),
    heapq.heappush: interpreted(containers.heap_push),
    heapq.heappop: interpreted(containers.heap_pop),
    heapq.heapify: interpreted(containers.heapify),
    heapq.heapreplace: interpreted(containers.heap_replace),
    heapq.heappushpop: interpreted(containers.heap_push_pop),
    heapq.nsmallest: interpreted(containers.smallest),
    heapq.nlargest: interpreted(containers.largest),
    object.__init__: lambda owner: None,
    object.__setattr__: attributes.store,
}
