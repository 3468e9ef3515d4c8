"""The methods of lists and deques."""

import inspect
import operator
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from functools import partial, wraps
from typing import cast

import jax.numpy as jnp
import numpy as np

from jaxtune.envs.compiler.data import sequences
from jaxtune.envs.compiler.data.iteration import collected
from jaxtune.envs.compiler.data.logic import family_of, truth, usable
from jaxtune.envs.compiler.data.places import integer_in, place_in
from jaxtune.envs.compiler.data.sequences import joined, room_of, size_of, sliced, taken
from jaxtune.envs.compiler.plain import containers
from jaxtune.envs.compiler.symbolic import aliasing, bounds, heap, paths
from jaxtune.envs.compiler.symbolic.columns import resized
from jaxtune.envs.compiler.symbolic.layouts import Constant, Layout, Numbers, Tuple
from jaxtune.envs.compiler.symbolic.machine import machine, refusal
from jaxtune.envs.compiler.symbolic.values import (
    Content,
    FrozenSet,
    Int,
    Opaque,
    Ref,
    Value,
    data_of,
    is_number,
)


def _changing(change: Callable[..., Content]) -> Callable[..., None]:
    """A method that replaces the items. A deque then keeps its last `maxlen`."""

    @wraps(change)
    def method(ref: Ref, *args: Value, **kwargs: Value) -> None:
        content = heap.read(ref)
        if not isinstance(content, Opaque):
            aliasing.write(ref, within(change(content, *args, **kwargs), ref.setting))

    return method


def within(content: Content, maxlen: int | None, keeps_last: bool = True) -> Content:
    if maxlen is None or isinstance(content, Opaque) or room_of(content) <= maxlen:
        return content
    return sliced(content, slice(-maxlen, None) if keeps_last and maxlen else slice(maxlen))


def _extend_left(ref: Ref, items: Value) -> None:
    first = sliced(usable(collected(items)), slice(None, None, -1))
    aliasing.write(ref, within(joined(first, heap.read(ref)), ref.setting, keeps_last=False))


def _insert(ref: Ref, index: Value, item: Value) -> None:
    content = heap.read(ref)
    if isinstance(content, Opaque):
        return
    if ref.setting is not None:
        has_room = data_of(size_of(content)) < ref.setting
        paths.require(has_room, IndexError("deque already at its maximum size"))
    aliasing.write(ref, within(inserted(content, integer_in(index), item), ref.setting))


def inserted(content: Content, place: Int, item: Value) -> Content:
    head, tail = sliced(content, slice(place)), sliced(content, slice(place, None))
    whole = joined(joined(head, (item,)), tail)
    return taken(whole, np.arange(room_of(content) + 1), bounds.plus(size_of(content), 1))


def _extend(ref: Ref, items: Value) -> None:
    more = collected(items)  # first, as a generator may change the list
    aliasing.write(ref, within(joined(heap.read(ref), more), ref.setting))


def _remove(ref: Ref, item: Value) -> None:
    pop(ref, index_of(ref, item))


def pop(ref: Ref, index: Value = -1) -> Value:
    content = heap.read(ref)
    if isinstance(content, Opaque):
        return content
    place = place_in(index, size_of(content), "pop from an empty list, or out of its range")
    item = sequences.item_at(content, place)
    aliasing.write(ref, sequences.without(content, place))
    return item


def index_of(ref: Value, item: Value) -> Value:
    is_found, place = sequences.find(sequences.content_of(ref), item)
    paths.require(is_found, ValueError("the item is not in the list"))
    return place


def count(ref: Value, item: Value) -> Value:
    flags = sequences.matches(sequences.content_of(ref), item)
    return bounds.integer(flags.sum(), 0, len(flags))


def _rotate(content: Content, n: Value = 1) -> Content:
    size = data_of(bounds.larger(size_of(content), 1))
    places = (np.arange(room_of(content)) - data_of(integer_in(n))) % size
    return taken(content, places, size_of(content))


def sorted_content(content: Content, key: Value = None, reverse: Value = False) -> Content:
    if not isinstance(is_reversed := truth(reverse), bool):
        raise refusal("sorts in an order that is computed")
    if not room_of(content):
        return ()
    keys = content
    if key is not None:
        keys = usable(heap.read(machine().call(containers.mapped, key, heap.new(list, content))))
    try:
        key_at = partial(operator.getitem, cast(tuple[object, ...], heap.real(keys)))
        order = paths.natively(sorted, range(len(keys)), key=key_at, reverse=is_reversed)
        return taken(content, np.array(order, int), len(order))
    except heap.NotKnown:
        (padded,) = sequences.as_padded(keys)
    if not _compares_as_its_columns(padded.layout):
        order = machine().call(containers.order_of, heap.new(list, keys), is_reversed)
        places = resized(data_of(heap.read(order)), room_of(content))
        return taken(content, places, size_of(content))
    columns = [-x.astype(float) if is_reversed else x for x in padded.columns]
    is_spare = np.arange(padded.capacity) >= data_of(padded.length)
    order = jnp.lexsort([*columns[::-1], jnp.asarray(is_spare)])
    return taken(content, order[: room_of(content)], size_of(content))


def _compares_as_its_columns(layout: Layout) -> bool:
    """Whether it is of numbers, or of plain tuples of them."""
    if isinstance(layout, Tuple):
        has_own_order = inspect.isfunction(layout.kind.__lt__)  # type: ignore[operator]
        return not has_own_order and all(map(_compares_as_its_columns, layout.items))
    if isinstance(layout, Constant):
        return is_number(layout.value) or isinstance(layout.value, str)
    return isinstance(layout, Numbers)


def set_slice(ref: Ref, index: slice, items: Value) -> None:
    new = usable(collected(items))
    content = usable(heap.read(ref))
    if index.step is not None:
        raise refusal("assigns to a slice of a list that has a step")
    head = sliced(content, slice(0 if index.start is None else index.start))
    tail = () if index.stop is None else sliced(content, slice(index.stop, None))
    overlap = data_of(bounds.plus(size_of(head), size_of(tail))) - data_of(size_of(content))
    paths.limit(overlap <= 0, "assigns to a slice that ends before it starts")
    aliasing.write(ref, joined(joined(head, new), tail))


def copy(ref: Ref) -> Ref:
    return heap.new(kind_of_copy(ref), heap.read(ref), ref.setting)


def kind_of_copy(ref: Ref) -> type:
    """A copy, a slice or a sum of a user's own kind of list, dict or set is a plain one."""
    if issubclass(ref.kind, deque | OrderedDict | defaultdict | FrozenSet):
        return ref.kind
    return family_of(ref) or ref.kind


METHODS: dict[str, Callable[..., Value]] = {
    "append": _changing(lambda content, item: joined(content, (item,))),
    "extend": _extend,
    "appendleft": lambda ref, item: _extend_left(ref, (item,)),
    "extendleft": _extend_left,
    "insert": _insert,
    "pop": pop,
    "popleft": partial(pop, index=0),
    "remove": _remove,
    "clear": lambda ref: aliasing.write(ref, ()),
    "reverse": _changing(lambda content: sliced(content, slice(None, None, -1))),
    "rotate": _changing(_rotate),
    "sort": _changing(sorted_content),
    "index": index_of,
    "count": count,
    "copy": copy,
}
