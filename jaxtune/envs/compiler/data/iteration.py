"""Going through the items of any value."""

import inspect
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial

import jax.numpy as jnp

from jaxtune.envs.compiler.data import indexing, ragged, sequences
from jaxtune.envs.compiler.data.logic import call_method, family_of, overrides, usable
from jaxtune.envs.compiler.data.operands import operand
from jaxtune.envs.compiler.plain.tables.table import Table
from jaxtune.envs.compiler.symbolic import aliasing, bounds, heap, loops, paths
from jaxtune.envs.compiler.symbolic.aligning import ranks_in, select_content
from jaxtune.envs.compiler.symbolic.conditions import is_present
from jaxtune.envs.compiler.symbolic.layouts import Numbers
from jaxtune.envs.compiler.symbolic.machine import refusal
from jaxtune.envs.compiler.symbolic.values import (
    UNORDERED,
    Choice,
    Content,
    Data,
    DictView,
    Indexed,
    Int,
    Items,
    Opaque,
    Padded,
    Pushed,
    Ref,
    Tensor,
    Value,
    View,
    data_of,
    is_array,
)

_MOST_ITEMS = 1_000_000
_MOST_APART = 32
Body = Callable[[Value], None]


def merged_container(value: Value) -> Value:
    """For reading a choice of lists, or of dicts: one that has the chosen content."""
    if not isinstance(value, Choice):
        return value
    first = value.options[0]
    if not isinstance(first, Ref) or first.kind not in (*heap.SEQUENCES, dict):
        return value
    form = first.kind, first.setting
    if not all(isinstance(x, Ref) and (x.kind, x.setting) == form for x in value.options):
        return value
    content = select_content(value.tag, [*map(heap.read, value.options)], first)
    return heap.new(first.kind, content, first.setting)


def of_content(read: Callable[[], Content]) -> Indexed:
    """As in Python, a list that changes in a loop is read anew at each turn."""
    return Indexed(
        lambda: sequences.size_of(usable(read())), lambda nth: sequences.item_at(read(), nth)
    )


def items_of(value: Value) -> Indexed | Pushed:
    value = usable(_listed_if_a_table(value))
    if isinstance(value, DictView):
        return entries_of(value.ref, value.part)
    if isinstance(value, Indexed | Pushed):
        if value.is_used and not value.is_reusable:
            raise refusal("goes through an iterator a second time", "Make it a list first.")
        value.is_used = True
        return value
    if isinstance(value, Choice):
        return _of_choice(value)
    if is_array(value):
        content = usable(heap.read(value))
        paths.require(bool(content.shape), TypeError("iteration over a 0-d array"))
        return Indexed(partial(ragged.rows_of, content), partial(indexing.get, value))
    if isinstance(value, Ref) or (isinstance(value, tuple) and overrides(value, "__iter__")):
        return _of_object(value)
    if isinstance(value, range):
        return range_items(value.start, len(value), value.step)
    if isinstance(value, Tensor):
        paths.throw(TypeError("a number is not iterable"))
    if not isinstance(value, tuple):
        if not hasattr(value, "__len__") and isinstance(value, Iterable):
            raise refusal("reads from an iterator that is kept between calls")
        value = tuple(map(heap.made, paths.natively(list, value)))
    return of_content(lambda: value)


def _listed_if_a_table(value: Value) -> Value:
    """Its items then need no loop."""
    is_one = isinstance(value, Ref) and issubclass(value.kind, Table)
    return call_method(value, "as_a_list") if is_one else value


def _is_listed(value: Value) -> bool:
    return family_of(value) in heap.SEQUENCES and not overrides(value, "__iter__")


def _of_choice(choice: Choice) -> Indexed | Pushed:
    if all(map(is_array, choice.options)):
        rows = paths.each(lambda array: indexed(array).size(), choice)
        return Indexed(lambda: rows, lambda nth: paths.each(lambda x: indexing.get(x, nth), choice))
    if all(x is None or _is_listed(x) for x in choice.options):
        return _of_lists(choice)
    if any(isinstance(x, Ref | View | Items) for x in choice.options):  # the loop may change it
        return Pushed(lambda body: paths.each(lambda option: for_each(option, body), choice))
    return items_of(paths.each(lambda x: heap.new(list, collected(x)), choice))


def _of_lists(choice: Choice) -> Indexed:
    """Their contents are merged again only if the loop has changed one."""
    for nth, option in enumerate(choice.options):
        if option is None:
            paths.require(choice.tag != nth, TypeError("None is not iterable"))

    def contents() -> list[Content]:
        return [heap.read(x) if isinstance(x, Ref) else x or () for x in choice.options]

    def merged() -> Content:
        return select_content(
            choice.tag, [tuple(x) if isinstance(x, tuple) else x for x in contents()]
        )

    def read() -> Content:
        is_unchanged = all(now is then for now, then in zip(contents(), before, strict=True))
        return first if is_unchanged else merged()

    before, first = contents(), merged()
    may_change = any(family_of(option) is list for option in choice.options)
    return of_content(read) if may_change else _of_one_size(of_content(read))


def range_items(start: Int, size: Int, step: int) -> Indexed:
    return Indexed(lambda: size, lambda nth: bounds.plus(start, bounds.times(nth, step)))


def _of_object(ref: Value) -> Indexed | Pushed:
    kind = ref.kind if isinstance(ref, Ref) else type(ref)
    if _is_listed(ref):
        items = of_content(partial(heap.read, ref))
        return _of_one_size(items) if issubclass(kind, deque | set) else items
    if issubclass(kind, dict) and not overrides(ref, "__iter__"):
        return entries_of(ref, lambda key, item: key)
    if not hasattr(kind, "__iter__"):
        if hasattr(kind, "__getitem__"):
            raise refusal(f"goes through a {kind.__name__}", "Give it an __iter__.")
        paths.throw(TypeError(f"{kind.__name__!r} object is not iterable"))
    if hasattr(kind, "__next__") and not inspect.isgeneratorfunction(kind.__iter__):
        raise refusal(f"reads from a {kind.__name__}, which is kept between calls")
    return items_of(call_method(ref, "__iter__"))


def _of_one_size(items: Indexed) -> Indexed:
    """Only a list may change its size while a loop goes through it."""
    first = items.size()

    def size() -> Int:
        _require_size(items.size(), first)
        return first

    return Indexed(size, items.item)


def _require_size(now: Int, first: Int) -> None:
    if now is not first:
        error = RuntimeError("it has changed size during iteration")
        paths.require(data_of(now) == data_of(first), error)


def entries_of(ref: Ref, part: Callable[[Value, Value], Value]) -> Indexed | Pushed:
    """That `part` of each key and value of a dict."""
    content = usable(heap.read(ref))
    if not isinstance(content, dict):
        pairs = _of_one_size(of_content(partial(heap.read, ref)))
        return Indexed(pairs.size, lambda nth: part(*pairs.item(nth)))
    keys = tuple(key for key in content if key is not UNORDERED)

    def now() -> dict[Value, Value]:
        entries = usable(heap.read(ref))
        if not isinstance(entries, dict) or entries.keys() - {UNORDERED} != {*keys}:
            raise refusal("changes the keys of a dict as it loops over it", "Loop over a list.")
        return entries

    def present(key: Value) -> Value:
        return paths.present(now()[key], partial(paths.throw, RuntimeError("a key has gone")))

    def entry(nth: Int) -> Value:
        if isinstance(nth, int):
            return part(keys[nth], present(keys[nth]))
        return sequences.item_at(tuple(part(key, present(key)) for key in keys), nth)

    def turn(body: Body, key: Value) -> None:
        body(part(key, present(key)))
        now()

    def push(body: Body) -> None:
        for key in keys:
            paths.branch(is_present(content[key]), partial(turn, body, key))

    if UNORDERED in content:
        return _by_rank(keys, now, part)
    if all(is_present(item) is True for item in content.values()):
        return Indexed(lambda: len(now().keys() - {UNORDERED}), entry)
    return Pushed(push)


def _by_rank(
    keys: tuple[Value, ...],
    now: Callable[[], dict[Value, Value]],
    part: Callable[[Value, Value], Value],
) -> Indexed:
    """The entries of a dict whose order depends on the branches taken."""
    if (ranks := ranks_in(now())) is None:
        raise refusal("goes through a dict whose order depends on the branches taken")
    if not keys:
        return of_content(tuple)

    def flags() -> Data:
        return jnp.array([is_present(now()[key]) for key in keys])

    is_there = flags()
    order = jnp.lexsort([jnp.array([data_of(ranks[key]) for key in keys]), ~is_there])
    count = bounds.integer(is_there.sum(), 0, len(keys))

    def size() -> Int:
        paths.limit((flags() == is_there).all(), "changes the keys of a dict as it loops over it")
        return count

    def entry(nth: Int) -> Value:
        place = bounds.integer(order[data_of(nth)], 0, len(keys) - 1)
        item = sequences.item_at(tuple(now()[key] for key in keys), place)
        return part(sequences.item_at(keys, place), paths.present(item, paths.unreachable))

    return Indexed(size, entry)


def for_each(value: Value, body: Body) -> None:
    items = items_of(value)
    if isinstance(items, Pushed):
        items.push(body)
    else:
        loops.count_up(items.size, lambda nth: body(items.item(nth)))


def indexed(value: Value) -> Indexed:
    """Its items, with a size and places."""
    items = items_of(value)
    if isinstance(items, Indexed):
        return items
    content = collected(Pushed(items.push))
    return of_content(lambda: content)


def collected(value: Value) -> Content:
    """The content of ``list(value)``."""
    value = merged_container(_listed_if_a_table(value))
    if isinstance(value, Opaque):
        return value
    if _is_listed(value):
        return sequences.content_of(value)
    if isinstance(value, Choice) and any(isinstance(x, Items) for x in value.options):
        return collected(paths.each(lambda x: heap.new(list, collected(x)), usable(value)))
    content = operand(value)
    if isinstance(content, Tensor) and len(content.shape) == 1:
        layout = Numbers(frozenset({content.dtype.type}), content.dtype)
        if ragged.is_ragged(content) or content.shape[0] > _MOST_APART:
            return Padded(layout, (content.data,), ragged.rows_of(content), content.shape[0])
    items = items_of(value)
    if isinstance(items, Indexed) and isinstance(size := items.size(), int):
        if size > _MOST_ITEMS:
            raise refusal(f"makes a list of over {_MOST_ITEMS:,} items")
        return tuple(map(items.item, range(size)))
    found = heap.new(list, ())
    items.is_used = False
    for_each(items, lambda item: aliasing.write(found, sequences.joined(heap.read(found), (item,))))
    return heap.read(found)


def unpacked(value: Value, count: int) -> tuple[Value, ...]:
    """As in ``a, b = value``."""
    if isinstance(value, Opaque):
        return (value,) * count
    value = merged_container(value)
    if isinstance(value, Choice):
        return unpacked(paths.each(lambda option: unpacked(option, count), value), count)
    items = indexed(value)
    paths.require(data_of(items.size()) == count, ValueError(f"expected {count} values to unpack"))
    return tuple(map(items.item, range(count)))
