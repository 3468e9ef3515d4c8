"""Python's built-in functions, on traced values."""

import heapq
import itertools
import operator
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Generator
from functools import partial, reduce
from types import FunctionType, SimpleNamespace
from typing import TypeGuard

import jax.numpy as jnp
import numpy as np

from jaxtune.envs.compiler.data import arrays, dicts, lists, math_functions, ragged, sequences, sets
from jaxtune.envs.compiler.data.iteration import (
    collected,
    indexed,
    items_of,
    of_content,
    range_items,
)
from jaxtune.envs.compiler.data.logic import (
    call_method,
    family_of,
    is_present,
    overrides,
    truth,
    usable,
)
from jaxtune.envs.compiler.data.places import integer_in
from jaxtune.envs.compiler.plain import containers
from jaxtune.envs.compiler.plain.iterators import Cycle, Suspended
from jaxtune.envs.compiler.python import attributes, libraries, operators
from jaxtune.envs.compiler.symbolic import bounds, heap, paths
from jaxtune.envs.compiler.symbolic.aligning import select
from jaxtune.envs.compiler.symbolic.conditions import as_bool
from jaxtune.envs.compiler.symbolic.forms import options_of
from jaxtune.envs.compiler.symbolic.layouts import Numbers
from jaxtune.envs.compiler.symbolic.machine import machine, opaque, refusal
from jaxtune.envs.compiler.symbolic.values import (
    ABSENT,
    Bound,
    Builtin,
    Closure,
    Content,
    DictView,
    FrozenSet,
    Indexed,
    Int,
    Items,
    Opaque,
    Padded,
    Pushed,
    Ref,
    Tensor,
    Traced,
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
    if isinstance(items, Pushed):
        return machine().call(containers.counting, Pushed(items.push), start)
    first = integer_in(start)
    return Indexed(items.size, lambda nth: (bounds.plus(first, nth), items.item(nth)))


def _zip(*iterables: Value, strict: bool = False) -> Value:
    given = [*map(items_of, iterables)]
    generators = [nth for nth, x in enumerate(given) if isinstance(x, Pushed)]
    for items in given:
        items.is_used = False
    if len(generators) == 1 and not strict:
        return _zip_lazily(given, generators[0])
    drawn = heap.read(machine().draws)
    parts = [*map(indexed, given)]
    has_cursor = any(operators.has_own(x, "next") for x in iterables)
    if has_cursor or heap.read(machine().draws) is not drawn:
        raise refusal("zips iterators that must take turns", "Make each a list first.")

    def size() -> Int:
        first, *others = [part.size() for part in parts] or [0]
        for other in others if strict else ():
            paths.require(data_of(first) == data_of(other), ValueError("zip() has unequal lengths"))
        return reduce(bounds.smaller, others, first)

    return Indexed(size, lambda nth: tuple(part.item(nth) for part in parts))


def _zip_lazily(given: list[Indexed | Pushed], place: int) -> Value:
    """The generator at that `place` may draw, or read what the loop changes."""
    before = tuple(heap.new(list, collected(items)) for items in given[:place])
    after = tuple(heap.new(list, collected(items)) for items in given[place + 1 :])
    return machine().call(containers.zipping, before, given[place], after)


def _reversed(iterable: Value) -> Value:
    if isinstance(iterable, Ref) and overrides(iterable, "__reversed__"):
        return call_method(iterable, "__reversed__")
    items = indexed(iterable)
    size = items.size()

    def item(nth: Int) -> Value:
        place, now = bounds.minus(bounds.plus(size, -1), nth), items.size()
        if now is not size:
            paths.limit(data_of(place) < data_of(now), "shortens a list ahead of a reversed loop")
        return items.item(place)

    return Indexed(lambda: size, item)


def _next(iterator: Value, *default: Value) -> Value:
    if isinstance(iterator, itertools.count):  # which is harmless if it only names things
        return opaque("counts on from one episode to the next", "Make the counter in reset.")
    if operators.has_own(iterator, "next"):
        advance = partial(call_method, iterator, "__next__")
        return paths.catching(StopIteration, advance, lambda: default[0]) if default else advance()
    if not isinstance(iterator, Items):
        raise refusal("reads from an iterator that is kept between calls", "Count in an attribute.")
    return machine().call(containers.first, iterator, *default)


def _iter(iterable: Value) -> Value:
    if attributes.kind_of(iterable) in (containers.Cursor, containers.Count, Cycle, Suspended):
        return iterable
    if is_array(iterable) or attributes.kind_of(iterable) in (list, tuple, range):
        return machine().call(containers.Cursor, iterable)
    items = items_of(iterable)
    return (
        Pushed(items.push, items.suspend)
        if isinstance(items, Pushed)
        else Indexed(items.size, items.item)
    )


def _plain_numbers(content: Content) -> TypeGuard[Padded]:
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
        if content.layout.dtype.kind == "f":  # Python's answer then depends on where it is
            is_nan = jnp.isnan(content.columns[0])
            is_there = np.arange(content.capacity) < data_of(content.length)
            paths.limit(~(is_nan & is_there).any(), "takes min or max of a list that has a NaN")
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
        if libraries.is_ours(option) and not hasattr(option.kind, name):
            return name in heap.read(option)
        found = _attribute_or(option, name, ABSENT)
        is_object = isinstance(option, Ref) and not family_of(option) and not is_array(option)
        if isinstance(found, Opaque) and not (is_object and name in usable(heap.read(option))):
            kind = np.ndarray if is_array(option) else attributes.kind_of(option)
            return True if hasattr(kind, name) and not isinstance(option, Traced) else found
        return as_bool(is_present(found))

    return paths.each(of_option, value, name)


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


def _sorted(iterable: Value, *, key: Value = None, reverse: Value = False) -> Value:
    content = collected(iterable)
    if not isinstance(content, Opaque):
        content = lists.sorted_content(content, key, reverse)
    return heap.new(list, content)


def _plain(function: Callable[..., object]) -> Callable[..., Value]:
    return lambda *args, **kwargs: machine().call(function, *args, **kwargs)


MODELS: dict[object, Callable[..., Value]] = {
    len: partial(paths.each, _len),
    isinstance: partial(paths.each, _isinstance),
    type: partial(paths.each, _type),
    callable: partial(paths.each, _callable),
    int: partial(_number, int),
    float: partial(_number, float),
    bool: _bool,
    abs: partial(operators.unary, operator.abs),
    round: math_functions.round_,
    pow: partial(operators.binary, operator.pow),
    divmod: _divmod,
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
    operator.itemgetter: _plain(containers.item_getter),
    operator.attrgetter: _plain(containers.attribute_getter),
    heapq.heapreplace: _plain(containers.heap_replace),
    heapq.heappushpop: _plain(containers.heap_push_pop),
    heapq.nsmallest: _plain(containers.smallest),
    heapq.nlargest: _plain(containers.largest),
    object.__init__: lambda owner: None,
    object.__setattr__: attributes.store,
}
