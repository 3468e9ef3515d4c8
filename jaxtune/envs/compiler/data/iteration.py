"""Going through the items of any value."""

import inspect
from collections.abc import Callable, Iterable
from functools import partial

from jaxtune.envs.compiler.data import indexing, ragged, sequences
from jaxtune.envs.compiler.data.logic import call_method, is_present, usable
from jaxtune.envs.compiler.data.operands import operand
from jaxtune.envs.compiler.symbolic import aliasing, bounds, heap, loops, paths
from jaxtune.envs.compiler.symbolic.aligning import select_content
from jaxtune.envs.compiler.symbolic.layouts import Numbers
from jaxtune.envs.compiler.symbolic.machine import refusal
from jaxtune.envs.compiler.symbolic.values import (
    UNORDERED,
    Choice,
    Content,
    Int,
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

_MOST_ITEMS = 1_000_000
_MOST_APART = 32
Body = Callable[[Value], None]


def merged_container(value: Value) -> Value:
    """For reading a choice of lists, or of dicts: one that has the chosen content."""
    if not isinstance(value, Choice):
        return value
    first = value.options[0]
    if not all(isinstance(x, Ref) and x.kind is first.kind for x in value.options):
        return value
    if first.kind not in (*heap.SEQUENCES, dict):
        return value
    return heap.new(first.kind, select_content(value.tag, [*map(heap.read, value.options)]))


def of_content(read: Callable[[], Content]) -> Items:
    """As in Python, a list that changes in a loop is read anew at each turn."""
    return Items(
        lambda: sequences.size_of(usable(read())), lambda nth: sequences.item_at(read(), nth)
    )


def items_of(value: Value) -> Items:
    value = usable(merged_container(value))
    if isinstance(value, Items):
        if value.is_used and not value.is_reusable:
            raise refusal("goes through an iterator a second time", "Make it a list first.")
        value.is_used = True
        return value
    if isinstance(value, Choice):
        return _of_choice(value)
    if is_array(value):
        content = usable(heap.read(value))
        paths.require(bool(content.shape), TypeError("iteration over a 0-d array"))
        return Items(partial(ragged.rows_of, content), partial(indexing.get, value))
    if isinstance(value, Ref):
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


def _of_choice(choice: Choice) -> Items:
    if all(is_array(option) for option in choice.options):
        rows = paths.each(lambda array: items_of(array).size(), choice)  # type: ignore[misc]
        return Items(lambda: rows, lambda nth: paths.each(lambda x: indexing.get(x, nth), choice))
    return items_of(merged_container(paths.each(lambda x: heap.new(list, collected(x)), choice)))


def range_items(start: Int, size: Int, step: int) -> Items:
    from_start = partial(bounds.plus, start)
    return Items(lambda: size, lambda nth: from_start(bounds.times(nth, step)))


def _of_object(ref: Ref) -> Items:
    if issubclass(ref.kind, heap.SEQUENCES):
        return of_content(partial(heap.read, ref))
    if issubclass(ref.kind, dict):
        return entries_of(ref, lambda key, item: key)
    if not hasattr(ref.kind, "__iter__"):
        paths.throw(TypeError(f"{ref.kind.__name__!r} object is not iterable"))
    if hasattr(ref.kind, "__next__") and not inspect.isgeneratorfunction(ref.kind.__iter__):
        raise refusal(f"reads from a {ref.kind.__name__}, which is kept between calls")
    return items_of(call_method(ref, "__iter__"))


def entries_of(ref: Ref, part: Callable[[Value, Value], Value]) -> Items:
    """That `part` of each key and value of a dict."""
    content = usable(heap.read(ref))
    if not isinstance(content, dict):
        pairs = of_content(partial(heap.read, ref))
        return Items(pairs.size, lambda nth: part(*pairs.item(nth)))  # type: ignore[misc]
    if UNORDERED in content:
        raise refusal("goes through a dict whose order depends on the branches taken")
    if all(is_present(item) is True for item in content.values()):
        keys = tuple(content)

        def entry(nth: Int) -> Value:
            now = heap.read(ref)
            if isinstance(nth, int):
                return part(keys[nth], now[keys[nth]])
            return sequences.item_at(tuple(part(key, now[key]) for key in keys), nth)

        return Items(keys.__len__, entry)

    def push(body: Body) -> None:
        for key, item in content.items():
            run = partial(lambda key, item: body(part(key, paths.present(item, _never))), key, item)
            paths.branch(is_present(item), run)

    return Items(push=push)


def _never() -> None:
    raise paths.Left


def for_each(value: Value, body: Body) -> None:
    items = items_of(value)
    if items.push:
        items.push(body)
    else:
        assert items.size and items.item
        item = items.item
        loops.count_up(items.size, lambda nth: body(item(nth)))


def indexed(value: Value) -> Items:
    """Its items, with a size and places."""
    items = items_of(value)
    if not items.push:
        return items
    content = collected(Items(push=items.push))
    return of_content(lambda: content)


def collected(value: Value) -> Content:
    """The content of ``list(value)``."""
    value = merged_container(value)
    if isinstance(value, Opaque):
        return value
    if isinstance(value, Ref) and issubclass(value.kind, heap.SEQUENCES):
        return heap.read(value)
    if isinstance(value, tuple):
        return tuple(value)
    content = operand(value)
    if isinstance(content, Tensor) and len(content.shape) == 1:
        if ragged.is_ragged(content) or content.shape[0] > _MOST_APART:
            layout = Numbers(frozenset({content.dtype.type}), content.dtype)
            return Padded(layout, (content.data,), ragged.rows_of(content), content.shape[0])
    items = items_of(value)
    size = items.size and items.size()
    if isinstance(size, int) and items.item:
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
    if isinstance(value, Choice) and not all(map(is_number, value.options)):
        if isinstance(value := merged_container(value), Choice):
            return unpacked(paths.each(lambda option: unpacked(option, count), value), count)
    items = indexed(value)
    assert items.size and items.item
    paths.require(data_of(items.size()) == count, ValueError(f"expected {count} values to unpack"))
    return tuple(map(items.item, range(count)))
