"""Finding the one layout that holds several values, and each value's arrays in it.

Merging branches, looking a table up, carrying a loop and keeping a state all start here.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.envs.compiler.plain import times
from jaxtune.envs.compiler.symbolic import heap
from jaxtune.envs.compiler.symbolic.bounds import integer, least, least_of, most_of, plus
from jaxtune.envs.compiler.symbolic.columns import Column, picked, resized, rows_at, stacked
from jaxtune.envs.compiler.symbolic.conditions import Path, is_present
from jaxtune.envs.compiler.symbolic.forms import dtype_for, form_of, is_older, options_of
from jaxtune.envs.compiler.symbolic.layouts import (
    Box,
    Constant,
    Fields,
    Layout,
    Numbers,
    Rows,
    Tuple,
    Union,
    identity_cell,
    identity_of,
    is_same,
)
from jaxtune.envs.compiler.symbolic.machine import (
    Failure,
    Left,
    first_failure,
    machine,
    opaque,
    refusal,
)
from jaxtune.envs.compiler.symbolic.values import (
    ABSENT,
    ARRAY,
    INT,
    UNORDERED,
    Choice,
    Content,
    Data,
    Int,
    Opaque,
    Padded,
    Ref,
    Tensor,
    Value,
    View,
    data_of,
    is_known,
    is_number,
    is_numeric_content,
    kinds_of,
)

_MOST_APART = 8  # a longer list in a carry is held as columns, even if its length is fixed
_MAY_RAISE = "compares items in a way that may raise"
Capacity = Callable[[str, int, int], int]
"""The room for a list under this attribute that had room for so many items, and has grown so."""


@dataclass(frozen=True)
class Rules:
    """How values are held.

    Attributes:
        born: what has a lower serial is held as it is, and any other object by its content.
        shared: the objects that are reached in more than one way. None stands for all.
        capacity: for a carry, whose first value is what it has held so far.
        name: that of the attribute which the values are under.
    """

    born: float = np.inf
    shared: frozenset[Ref] | None = frozenset()
    capacity: Capacity | None = None
    name: str = ""

    @property
    def for_items(self) -> "Rules":
        return replace(self, born=0, shared=None)


AS_THEY_ARE = Rules()
AS_ITEMS = AS_THEY_ARE.for_items


class Aligned(NamedTuple):
    """For each leaf of the `layout`, a column with each value's array."""

    layout: Layout
    columns: list[Column]

    def arrays_of(self, nth: int) -> list[Data]:
        pairs = zip(self.columns, self.layout.leaves(), strict=True)
        return [np.zeros(*leaf[:2]) if x[nth] is None else x[nth] for x, leaf in pairs]


def align(values: Sequence[Value], rules: Rules) -> Aligned:
    first = values[0]
    if is_older(first, rules.born) and all(is_same(first, value) for value in values):
        return Aligned(Constant(first), [])
    if any(isinstance(value, Choice) for value in values):
        return _choices(values, rules)
    values = [times.as_ours(value) if times.is_time(value) else value for value in values]
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for nth, value in enumerate(values):
        groups[form_of(value, rules.born)].append(nth)
    parts = [_alike([values[nth] for nth in nths], rules) for nths in groups.values()]
    if len(parts) == 1:
        return parts[0]
    tags: Column = [None] * len(values)
    columns = [tags]
    for tag, (nths, part) in enumerate(zip(groups.values(), parts, strict=True)):
        for nth in nths:
            tags[nth] = np.int32(tag)
        for column in part.columns:
            by_place = dict(zip(nths, column, strict=True))
            columns.append([by_place.get(nth) for nth in range(len(values))])
    return Aligned(Union(tuple(part.layout for part in parts)), columns)


def _choices(values: Sequence[Value], rules: Rules) -> Aligned:
    options = [*map(options_of, values)]
    layout, columns = align([option for each in options for option in each], rules)
    starts = np.cumsum([0, *map(len, options)]).tolist()

    def of_value(column: Column, nth: int) -> Data:
        own = column[starts[nth] : starts[nth + 1]]
        return picked(values[nth].tag, own) if isinstance(values[nth], Choice) else own[0]

    return Aligned(layout, [[of_value(x, nth) for nth in range(len(values))] for x in columns])


def _alike(values: list[Value], rules: Rules) -> Aligned:
    """They have one form."""
    first = values[0]
    if is_older(first, rules.born) and all(is_same(first, value) for value in values):
        return Aligned(Constant(first), [])
    if is_number(first):
        return _numbers(values, rules)
    if is_numeric_content(first):
        return _arrays(values, rules)
    if isinstance(first, tuple):
        return _tuples(values, rules)
    if isinstance(first, Ref | View):
        return _objects(values, rules)
    return Aligned(Constant(opaque("keeps a function or an iterator for later")), [])


def _numbers(values: list[Value], rules: Rules) -> Aligned:
    kinds = frozenset().union(*map(kinds_of, values))
    dtype, low, high = dtype_for(kinds), None, None
    if dtype.kind in "iu" and not rules.capacity and rules.born:
        low, high = least_of(values), most_of(values)
    column = [x.data.astype(dtype) if isinstance(x, Tensor) else dtype.type(x) for x in values]
    return Aligned(Numbers(kinds, dtype, low=low, high=high), [column])


def _arrays(values: list[Value], rules: Rules) -> Aligned:
    first, lengths = values[0], [getattr(value, "length", None) for value in values]
    if not any(lengths) and all(value.shape == first.shape for value in values):
        return Aligned(Numbers(ARRAY, first.dtype, first.shape), [[*map(data_of, values)]])
    capacity = _room([value.shape[0] for value in values], rules)
    layout = Numbers(ARRAY, first.dtype, (capacity, *first.shape[1:]), has_length=True)
    sizes = [data_of(length or x.shape[0]) for length, x in zip(lengths, values, strict=True)]
    return Aligned(layout, [[resized(data_of(value), capacity) for value in values], sizes])


def _room(capacities: list[int], rules: Rules, limit: int | None = None) -> int:
    room = max(capacities)
    if rules.capacity and room > capacities[0]:
        room = rules.capacity(rules.name, capacities[0], room)
    return room if limit is None else min(room, limit)


def _tuples(values: Sequence[tuple[Value, ...]], rules: Rules) -> Aligned:
    parts = [align(items, rules) for items in zip(*values, strict=True)]
    layout = Tuple(type(values[0]), tuple(part.layout for part in parts))
    return Aligned(layout, [column for part in parts for column in part.columns])


def _objects(values: list[Ref | View], rules: Rules) -> Aligned:
    refs = [_as_ref(value, rules) for value in values]
    content, columns = align_contents([*map(heap.read, refs)], rules, refs[0])
    for ref in refs:
        if rules.shared is None or ref in rules.shared:
            give_identity(ref)
    identities = [*map(identity_of, refs)]
    if has_identity := any(isinstance(identity, Tensor) for identity in identities):
        columns = [*columns, [*map(data_of, identities)]]
    view_of = next((ref.view_of for ref in refs if ref.view_of is not None), None)
    marks = view_of, any(ref.is_viewed for ref in refs), any(ref.is_read_only for ref in refs)
    return Aligned(Box(refs[0].kind, refs[0].setting, content, has_identity, marks), columns)


def _as_ref(value: Ref | View, rules: Rules) -> Ref:
    """A view becomes an array of its own, which is marked unless nothing else holds its memory."""
    if isinstance(value, Ref):
        return value
    copy, root = heap.new(np.ndarray, heap.read(value)), value.root
    copy.view_of, copy.is_read_only = root.view_of, root.is_read_only
    if rules.shared is None or root in rules.shared or root.serial < rules.born or root.identity:
        root.is_viewed = True
        copy.view_of = root.view_of or getattr(heap.read(root), "shape", ())
    return copy


def new_identity() -> Data:
    """A number that no object has had, in this call or in an earlier one."""
    state = machine()
    count = plus(heap.read(state.identities)[0], 1)
    heap.store(state.identities, (count,))
    return (state.flow.seed >> np.uint64(2)).astype(np.int64) + data_of(count)


def give_identity(ref: Ref) -> None:
    """Unless it has one."""
    cell, number = identity_cell(ref), new_identity()
    (before,) = heap.read(cell)
    if isinstance(before, Tensor):
        number = jnp.where(before.data == 0, number, before.data)
    heap.store(cell, (Tensor(number, INT),))


def align_contents(contents: Sequence[Content], rules: Rules, like: Ref | None = None) -> Aligned:
    """As `align`, for what objects hold that are `like` that one."""
    first = contents[0]
    for content in contents:
        if isinstance(content, Opaque):
            return Aligned(Constant(content), [])
    if all(isinstance(content, dict) for content in contents):
        return _fields(contents, rules, bool(like and issubclass(like.kind, dict)))
    if not isinstance(first, tuple | dict | Padded):
        return align(contents, rules)
    if is_older(first, rules.born) and all(is_same(first, content) for content in contents):
        return Aligned(Constant(first), [])
    listed = [as_pairs(x) if isinstance(x, dict) else x for x in contents]
    if any(isinstance(content, Opaque) for content in listed):
        return align_contents(listed, rules)
    if all(isinstance(x, tuple) and len(x) == len(listed[0]) for x in listed):
        is_long = rules.capacity and len(listed[0]) > _MOST_APART
        if not is_long or not all(_is_data(item) for content in listed for item in content):
            return _tuples(listed, rules)
    maxlen = like.setting if like else None
    return as_rows(listed, rules, maxlen if isinstance(maxlen, int) else None)


def _is_data(item: Value) -> bool:
    is_object = isinstance(item, Ref) and item.kind is not np.ndarray
    return not is_object and not any(isinstance(x, Ref) for x in getattr(item, "options", ()))


def as_pairs(entries: dict[Value, Value]) -> Content:
    """A dict's content in the form that can take traced keys."""
    ranks, keys = ranks_in(entries), [key for key in entries if key is not UNORDERED]
    if ranks is None:
        return opaque("has a dict with computed keys, whose order depends on the branches taken")
    keys = [key for key in keys if entries[key] is not ABSENT]
    flags = [is_present(entries[key]) for key in keys]
    if not keys or (UNORDERED not in entries and all(flag is True for flag in flags)):
        return tuple((key, entries[key]) for key in keys)
    aligned = as_rows([tuple((key, _if_present(entries[key])) for key in keys)], AS_ITEMS)
    assert isinstance(aligned.layout, Rows)
    is_there = jnp.array(flags)
    order = jnp.lexsort([jnp.array([data_of(ranks[key]) for key in keys]), ~is_there])
    columns = tuple(rows_at(column, order) for column in aligned.arrays_of(0))
    return Padded(aligned.layout.item, columns, integer(is_there.sum(), 0, len(keys)), len(keys))


def _if_present(value: Value) -> Value:
    """Where it is absent, any other of its options will do."""
    if not isinstance(value, Choice):
        return value
    other = next(option for option in value.options if option is not ABSENT)
    return select(value.tag, [other if option is ABSENT else option for option in value.options])


def ranks_in(content: dict[Value, Value]) -> dict[Value, Int] | None:
    """The rank of each of a dict's keys in its order. None if that has not been kept."""
    if UNORDERED not in content:
        return {key: nth for nth, key in enumerate(content)}
    return None if content[UNORDERED] is None else dict(content[UNORDERED])


def _fields(contents: Sequence[dict[Value, Value]], rules: Rules, keeps_order: bool) -> Aligned:
    keys = [*dict.fromkeys(key for content in contents for key in content if key is not UNORDERED)]
    is_in_order = all([*x] == [key for key in keys if key in x] for x in contents)
    layouts, columns = {}, []
    for key in keys:
        named = rules if rules.name or not isinstance(key, str) else replace(rules, name=key)
        layouts[key], own = align([content.get(key, ABSENT) for content in contents], named)
        columns += own
    if not is_in_order:
        layouts[UNORDERED] = Constant(None)
    if not is_in_order and keeps_order:
        known = [ranks for ranks in map(ranks_in, contents) if ranks is not None]
        if len(known) == len(contents):
            pairs = [tuple((key, ranks.get(key, 0)) for key in keys) for ranks in known]
            layouts[UNORDERED], own = align(pairs, rules)
            columns += own
    return Aligned(Fields(tuple(layouts), tuple(layouts.values())), columns)


def as_rows(contents: Sequence[Content], rules: Rules, maxlen: int | None = None) -> Aligned:
    """The items of some lists, as columns of one layout and one capacity."""
    rules = rules.for_items
    sizes = [x.length if isinstance(x, Padded) else len(x) for x in contents]
    capacities = [x.capacity if isinstance(x, Padded) else len(x) for x in contents]
    has_length = any(isinstance(size, Tensor) or size != sizes[0] for size in sizes)
    capacity = _room(capacities, rules, maxlen) if has_length else int(data_of(sizes[0]))
    items = [[x.layout.example()] if isinstance(x, Padded) else x for x in contents]
    layout, by_item = align([item for each in items for item in each], rules)
    leaves, start, by_content = [*layout.leaves()], 0, []
    for content, own in zip(contents, items, strict=True):
        if isinstance(content, Padded):
            arrays = _converted(content, layout, rules)
        else:
            pairs = zip(by_item, leaves, strict=True)
            arrays = [stacked(x[start : start + len(own)], leaf) for x, leaf in pairs]
        by_content.append([resized(array, capacity) for array in arrays])
        start += len(own)
    columns = [[*column] for column in zip(*by_content, strict=True)]
    lengths = [[*map(data_of, sizes)]] if has_length else []
    rows = Rows(layout, capacity, has_length, _fewest(sizes, capacity), capacity == maxlen)
    return Aligned(rows, columns + lengths)


def _fewest(sizes: Sequence[Int], capacity: int) -> int:
    """The items that lists of varying length all have, as after padding. Mostly 0."""
    lows = {least(size) if isinstance(size, Tensor) else 0 for size in sizes}
    return min(lows.pop() or 0, capacity) if len(lows) == 1 else 0


def _converted(padded: Padded, layout: Layout, rules: Rules) -> Sequence[Data]:
    if padded.layout == layout:
        return padded.columns
    return map_rows(padded, lambda item: item, layout, rules).columns


def map_rows(
    padded: Padded,
    function: Callable[[Value], Value],
    layout: Layout | None = None,
    rules: Rules = AS_ITEMS,
) -> Padded:
    """Apply a function that changes nothing to all items at once. Its results widen `layout`."""
    state, found = machine(), []
    path = state.flow.path.is_taken

    def one(columns: tuple[Data, ...]) -> tuple[list[Data], Data]:
        with state.inner_flow(Path(lambda: path)) as flow:
            try:
                result = function(padded.layout.unpack(iter(columns)))
            except Left:
                raise refusal(_MAY_RAISE) from None
            aligned = align([layout.example(), result] if layout else [result], rules)
        if flow.exits:
            raise refusal(_MAY_RAISE)
        found.append(aligned.layout)
        return aligned.arrays_of(-1), first_failure(flow.failures)[0] if flow.failures else None

    columns, codes = jax.vmap(one, axis_size=padded.capacity)(padded.columns)
    if codes is not None:
        code = jnp.where(np.arange(padded.capacity) < data_of(padded.length), codes, 0).max()
        state.flow.failures.append(Failure(code != 0, code, False))
    return Padded(found[0], tuple(columns), padded.length, padded.capacity)


def select(tag: Data, values: Sequence[Value]) -> Value:
    """The value at the place `tag`, which may be a bool."""
    return values[int(tag)] if is_known(tag) else _selected(tag, align(values, AS_THEY_ARE))


def select_content(tag: Data, contents: Sequence[Content], like: Ref | None = None) -> Content:
    return _selected(tag, align_contents(contents, AS_THEY_ARE, like))


def _selected(tag: Data, aligned: Aligned) -> Value:
    return aligned.layout.unpack(picked(tag, column) for column in aligned.columns)
