"""Python's built-in functions, on traced values."""

import itertools
import operator
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Generator
from functools import partial, reduce
from types import FunctionType

import numpy as np

from jaxtune.envs.compiler.data import arrays, dicts, lists, math_functions, ragged, sequences, sets
from jaxtune.envs.compiler.data.iteration import (
    collected,
    indexed,
    items_of,
    of_content,
    range_items,
)
from jaxtune.envs.compiler.data.logic import call_method, is_present, truth, usable
from jaxtune.envs.compiler.data.places import integer_in
from jaxtune.envs.compiler.plain import containers
from jaxtune.envs.compiler.python import attributes, libraries, operators
from jaxtune.envs.compiler.symbolic import bounds, heap, paths
from jaxtune.envs.compiler.symbolic.aligning import select
from jaxtune.envs.compiler.symbolic.conditions import as_bool
from jaxtune.envs.compiler.symbolic.layouts import Numbers
from jaxtune.envs.compiler.symbolic.machine import machine, opaque, refusal
from jaxtune.envs.compiler.symbolic.values import (
    ABSENT,
    Bound,
    Builtin,
    Closure,
    Content,
    Int,
    Items,
    Opaque,
    Padded,
    Ref,
    Tensor,
    Value,
    View,
    data_of,
    is_array,
    is_number,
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
    if isinstance(value, Items) and value.is_reusable:
        return sequences.size_of(collected(value))
    return paths.natively(len, value)


def _types_of(value: Value) -> frozenset[type]:
    if isinstance(value, Tensor):
        return value.kinds
    if isinstance(value, Closure | Bound | Builtin | Items):
        return frozenset({Generator if isinstance(value, Items) else FunctionType})
    return frozenset({np.ndarray if isinstance(value, View) else attributes.kind_of(value)})


def _isinstance(value: Value, kinds: Value) -> Value:
    if libraries.is_ours(value) and "pandas" in repr(kinds):
        return opaque("asks for the type of a table at a computed place")
    answers = {paths.natively(issubclass, kind, kinds) for kind in _types_of(value)}
    if len(answers) > 1:
        return opaque("asks for the type of a number that may have several")
    return answers.pop()


def _type(value: Value) -> Value:
    kind, *others = _types_of(value)
    return opaque("asks for the type of a number that may have several") if others else kind


def _range(*ends: Value) -> Value:
    numbers = [*map(integer_in, ends)]
    if not any(isinstance(number, Tensor) for number in numbers):
        return paths.natively(range, *numbers)
    start, stop, step = [0, *numbers, 1] if len(numbers) == 1 else [*numbers, 1][:3]
    if isinstance(step, Tensor):
        raise refusal("has a range whose step is computed")
    extent = bounds.larger(bounds.times(bounds.minus(stop, start), 1 if step > 0 else -1), 0)
    size = extent
    if abs(step) > 1:
        size = operators.binary(operator.floordiv, bounds.plus(extent, abs(step) - 1), abs(step))
    items = range_items(start, size, step)
    items.is_reusable = True
    return items


def _enumerate(iterable: Value, start: Value = 0) -> Value:
    items = items_of(iterable)
    if items.push:
        return machine().call(containers.counting, Items(push=items.push), start)
    return Items(items.size, lambda nth: (bounds.plus(integer_in(start), nth), items.item(nth)))  # type: ignore[misc]


def _zip(*iterables: Value, strict: bool = False) -> Items:
    parts = [*map(indexed, iterables)]

    def size() -> Int:
        first, *others = [part.size() for part in parts] or [0]  # type: ignore[misc]
        for other in others if strict else ():
            paths.require(data_of(first) == data_of(other), ValueError("zip() has unequal lengths"))
        return reduce(bounds.smaller, others, first)

    return Items(size, lambda nth: tuple(part.item(nth) for part in parts))  # type: ignore[misc]


def _reversed(iterable: Value) -> Items:
    items = indexed(iterable)
    size = items.size()  # type: ignore[misc]
    return Items(lambda: size, lambda nth: items.item(bounds.minus(bounds.plus(size, -1), nth)))  # type: ignore[misc]


def _next(iterator: Value, *default: Value) -> Value:
    if isinstance(iterator, itertools.count):  # which is harmless if it only names things
        return opaque("counts on from one episode to the next", "Make the counter in reset.")
    if operators.has_own(iterator, "next") and not default:
        return call_method(iterator, "__next__")
    if not isinstance(iterator, Items):
        raise refusal("reads from an iterator that is kept between calls", "Count in an attribute.")
    return machine().call(containers.first, iterator, *default)


def _iter(iterable: Value) -> Items:
    items = items_of(iterable)
    return Items(items.size, items.item, items.push)


def _plain_numbers(content: Content) -> bool:
    return isinstance(content, Padded) and isinstance(content.layout, Numbers)


def _sum(iterable: Value, start: Value = 0) -> Value:
    if isinstance(content := collected(iterable), Opaque):
        return content
    if not _plain_numbers(content):
        return machine().call(containers.total, of_content(lambda: content), start)
    total = machine().call(np.sum, heap.new(list, content))
    if np.float32 not in content.layout.kinds:
        kinds = frozenset(type(kind(1) + 0) for kind in content.layout.kinds)
        total = Tensor(data_of(total).astype(np.result_type(*kinds)), kinds)
    return operators.binary(operator.add, start, total)


def _extreme(
    beats: Callable[..., object], *args: Value, key: Value = None, default: Value = ABSENT
) -> Value:
    """As `min`, where one item `beats` another by being less, or as `max`."""
    content = collected(args[0]) if len(args) == 1 else args
    if isinstance(content, Opaque):
        return content
    if key is None and isinstance(content, tuple) and content:
        return reduce(partial(_better, beats), content)
    if key is None and default is ABSENT and _plain_numbers(content):
        name = np.argmin if beats is operator.lt else np.argmax
        return sequences.item_at(content, integer_in(machine().call(name, heap.new(list, content))))
    default = containers.NOTHING if default is ABSENT else default
    return machine().call(containers.extreme, beats, heap.new(list, content), key, default)


def _better(beats: Callable[..., object], best: Value, other: Value) -> Value:
    if isinstance(compared := operators.binary(beats, other, best), Opaque):
        return compared
    chosen = select(truth(compared), [best, other])
    if not isinstance(chosen, Tensor) or chosen.dtype != np.int64 or not is_number(chosen):
        return chosen
    known = (bounds.of_smaller if beats is operator.lt else bounds.of_larger)(best, other)
    return Tensor(chosen.data, chosen.kinds, bounds=known)


def _any_or_all(function: Callable[..., object], plain: Callable[..., bool], items: Value) -> Value:
    if isinstance(items, Opaque):
        return items
    is_flat = is_array(items) and len(getattr(heap.read(items), "shape", ())) == 1
    if is_flat or (isinstance(items, Ref) and _plain_numbers(heap.read(items))):
        return as_bool(truth(machine().call(function, items)))
    return machine().call(plain, items)


def _number(kind: type, value: Value = 0, *more: Value) -> Value:
    def of_option(value: Value) -> Value:
        if operators.has_own(value, kind.__name__):
            return call_method(value, f"__{kind.__name__}__")
        return arrays.number_of(kind, value)

    if more:
        return libraries.by_cases(kind, [value, *more], {})
    has_objects = any(
        isinstance(x, Ref) and not is_array(x) for x in getattr(value, "options", [value])
    )
    return paths.each(of_option, value) if has_objects else arrays.number_of(kind, value)


def _bool(value: Value = False) -> Value:
    return value if isinstance(value, Opaque) else as_bool(truth(value))


def _getattr(value: Value, name: Value, default: Value = ABSENT) -> Value:
    if default is ABSENT:
        return paths.each(lambda name: attributes.get(value, name), name)
    return paths.each(lambda name: attributes.look_up(value, name, lambda: default), name)


def _hasattr(value: Value, name: str) -> Value:
    def of_option(option: Value) -> Value:
        if libraries.is_ours(option) and not hasattr(option.kind, name):
            return name in heap.read(option)
        found = attributes.look_up(option, name, lambda: ABSENT)
        return as_bool(is_present(found))

    return paths.each(of_option, value)


def _deque(iterable: Value = (), maxlen: Value = None) -> Ref:
    if isinstance(maxlen, Tensor):
        raise refusal("makes a deque whose maxlen is computed")
    maxlen = maxlen if maxlen is None else int(maxlen)
    return heap.new(deque, lists.within(collected(iterable), maxlen), maxlen)


def _defaultdict(factory: Value = None, /, *args: Value, **kwargs: Value) -> Ref:
    ref = dicts.new(defaultdict, *args, **kwargs)
    ref.setting = factory
    return ref


def _sorted(iterable: Value, *, key: Value = None, reverse: Value = False) -> Value:
    content = collected(iterable)
    return heap.new(
        list,
        content if isinstance(content, Opaque) else lists.sorted_content(content, key, reverse),
    )


def _plain(function: Callable[..., object]) -> Callable[..., Value]:
    return lambda *args, **kwargs: machine().call(function, *args, **kwargs)


MODELS: dict[object, Callable[..., Value]] = {
    len: partial(paths.each, _len),
    isinstance: partial(paths.each, _isinstance),
    type: partial(paths.each, _type),
    callable: lambda value: any("__call__" in dir(kind) for kind in _types_of(value)),
    int: partial(_number, int),
    float: partial(_number, float),
    bool: _bool,
    abs: partial(operators.unary, operator.abs),
    round: math_functions.round_,
    pow: partial(operators.binary, operator.pow),
    divmod: lambda a, b: tuple(
        operators.binary(x, a, b) for x in (operator.floordiv, operator.mod)
    ),
    min: partial(_extreme, operator.lt),
    max: partial(_extreme, operator.gt),
    sum: _sum,
    any: partial(_any_or_all, np.any, containers.any_true),
    all: partial(_any_or_all, np.all, containers.all_true),
    range: _range,
    enumerate: _enumerate,
    zip: _zip,
    reversed: _reversed,
    sorted: _sorted,
    map: _plain(containers.mapping),
    filter: _plain(containers.filtering),
    iter: _iter,
    next: partial(paths.each, _next),
    slice: slice,
    list: lambda iterable=(): heap.new(list, collected(iterable)),
    tuple: lambda iterable=(): operators.as_tuple(collected(iterable)),
    set: sets.new,
    frozenset: sets.new,
    dict: partial(dicts.new, dict),
    OrderedDict: partial(dicts.new, OrderedDict),
    defaultdict: _defaultdict,
    deque: _deque,
    getattr: _getattr,
    hasattr: _hasattr,
    setattr: lambda value, name, item: paths.each(
        lambda x: attributes.put(value, x, item), usable(name)
    ),
    object.__init__: lambda owner: None,
    object.__setattr__: attributes.store,
}
