"""Writing to an object, so that all that holds the same object sees it.

An object in a list of varying length, or in two places of the state, is held as copies. They share
an identity, and a write to one is made to each that turns out to have the same.
"""

from collections.abc import Callable, Iterable

import jax.numpy as jnp
import numpy as np

from jaxtune.envs.compiler.symbolic import garbage, heap, paths
from jaxtune.envs.compiler.symbolic.aligning import (
    AS_ITEMS,
    align,
    align_contents,
    give_identity,
    map_rows,
    select,
    select_content,
)
from jaxtune.envs.compiler.symbolic.conditions import as_bool, either, negated
from jaxtune.envs.compiler.symbolic.forms import object_form, options_of
from jaxtune.envs.compiler.symbolic.layouts import Box, Fields, Layout, Numbers, identity_of, placed
from jaxtune.envs.compiler.symbolic.machine import machine, opaque, refusal
from jaxtune.envs.compiler.symbolic.values import (
    ABSENT,
    UNORDERED,
    Choice,
    Condition,
    Content,
    Data,
    Opaque,
    Padded,
    Ref,
    Tensor,
    Value,
    View,
    next_serial,
)

_MOST_WRITES_TO_ROWS = 400  # each takes about 40 ms
_COPY_IT = "Store a copy of the slice, by .copy()."


_ATTRIBUTES = (-2,)  # in place of the shape of the array that a view is of


def attributes_of(ref: Ref) -> Ref:
    """As `vars`. It is a copy, so it can be read only until an object of that kind changes."""
    view = heap.new(dict, heap.read(ref))
    view.view_of, machine().remembered[_ATTRIBUTES, ref.kind] = _ATTRIBUTES, True
    return view


def write(ref: Ref | View, content: Content) -> None:
    if isinstance(ref, View):
        whole = heap.read(ref.base)
        is_opaque = [x for x in (whole, content) if isinstance(x, Opaque)]
        write(ref.base, is_opaque[0] if is_opaque else ref.put(whole, content))
        return
    if ref.view_of == _ATTRIBUTES:
        raise refusal("writes to an object's __dict__", "Use setattr.")
    if ref.view_of is not None:
        raise refusal("writes to a slice of an array that was kept from earlier", _COPY_IT)
    if ref.is_read_only:
        problem = "writes to an array that may hold integers or floats, or to a cached result"
        raise refusal(problem, "Give it a dtype, or copy it.")
    if ref.original is not None:
        machine().writes.setdefault(ref, machine().line)
    identity = identity_of(ref)
    if ref.kind is np.ndarray and (ref.is_viewed or isinstance(identity, Tensor)):
        problem = "changes an array of which a slice was kept, and is read later"
        shape = getattr(heap.read(ref), "shape", ())
        spoil_views(lambda view_of: view_of == shape, opaque(problem, _COPY_IT))
    if (_ATTRIBUTES, ref.kind) in machine().remembered:
        spoilt = opaque("changes an object whose __dict__ was kept", "Copy that.")
        spoil_views(lambda view_of: view_of == _ATTRIBUTES, spoilt)
    if isinstance(identity, Tensor):
        machine().writes_to_copies = True
        _identify_parts(content, set())
        with garbage.collected():
            is_missed = _write_to_copies([*machine().flow.heap], ref, identity, content)
        paths.limit(negated(is_missed), "shares a list or dict that is now flat and now nested")
    heap.store(ref, content)


def _identify_parts(part: Content, seen: set[Ref]) -> None:
    """The objects that it holds are about to be copied too."""
    if isinstance(part, Choice):
        _identify_parts(part.options, seen)
    elif isinstance(part, tuple | dict):
        for item in part.values() if isinstance(part, dict) else part:
            _identify_parts(item, seen)
    elif isinstance(part, View):
        part.root.is_viewed = True
    elif isinstance(part, Ref) and part.original is None and part not in seen:
        seen.add(part)
        give_identity(part)
        _identify_parts(heap.read(part), seen)


def _write_to_copies(
    others: Iterable[Ref], ref: Ref, identity: Tensor, content: Content
) -> Condition:
    """Gives whether it has missed a copy.

    A list of lists is taken to be no copy of a flat one, or their layouts would nest without end.
    """
    is_missed: Condition = False
    is_container = issubclass(ref.kind, (*heap.SEQUENCES, dict))
    contents = (heap.read(ref), content) if is_container else ()
    depths = {_depth(x, ref.kind, {ref}) for x in contents} - {None}
    changes = _changed_fields(ref, content)
    for other in others:
        if other is ref:
            continue
        held = heap.read(other)
        if isinstance(held, Padded) and any(_may_hold(x, ref) for x in held.layout.boxes()):
            if rows := _with_columns_written(held, ref, identity, content, changes):
                heap.store(other, rows)
            else:
                is_missed = either(is_missed, _write_to_rows(other, ref, identity, content))
            held = heap.read(other)
        its = identity_of(other)
        if not isinstance(its, Tensor) or not _may_be_same(other, ref):
            continue
        is_copy = (its.data == identity.data) & (its.data != 0)
        if depths and _depth(held, ref.kind, {other}) not in (None, *depths):
            is_missed = either(is_missed, is_copy)
        elif changes is not None and isinstance(held, dict) and changes.keys() <= held.keys():
            fields = {key: select(is_copy, [held[key], new]) for key, new in changes.items()}
            heap.store(other, held | fields)
        else:
            heap.store(other, select_content(is_copy, [held, content], ref))
    return is_missed


def _changed_fields(ref: Ref, content: Content) -> dict[Value, Value] | None:
    """The attributes or entries that it sets anew. None if it changes more than their values."""
    old = heap.read(ref)
    if not isinstance(old, dict) or not isinstance(content, dict) or [*old] != [*content]:
        return None
    changes = {key: new for key, new in content.items() if new is not old[key]}
    options = [x for key in changes for x in (*options_of(old[key]), *options_of(content[key]))]
    may_reorder = UNORDERED in changes or any(option is ABSENT for option in options)
    return None if may_reorder else changes


def _with_columns_written(
    rows: Padded, ref: Ref, identity: Tensor, content: Content, changes: dict[Value, Value] | None
) -> Padded | None:
    """The quick way to write to the copies among some items. None if their layout must widen."""
    columns = [*rows.columns]
    for box, start in placed(rows.layout):
        if not isinstance(box, Box) or not _may_hold(box, ref):
            continue
        parts = _parts_written(box, ref, content, changes)
        if parts is None:
            return None
        identities = rows.columns[start + box.identity_place]
        is_copy = (identities == identity.data) & (identities != 0)
        for offset, arrays in parts:
            for nth, new in enumerate(arrays, start + offset):
                flags = jnp.expand_dims(is_copy, range(is_copy.ndim, columns[nth].ndim))
                columns[nth] = jnp.where(flags, new, columns[nth])
    return Padded(rows.layout, tuple(columns), rows.length, rows.capacity)


def _parts_written(
    box: Box, ref: Ref, content: Content, changes: dict[Value, Value] | None
) -> list[tuple[int, list[Data]]] | None:
    """Runs of the box's leaves, each with the place of its first. None if they do not fit."""
    own = box.content
    if changes is None or not isinstance(own, Fields) or not changes.keys() <= {*own.keys}:
        aligned = align_contents([own.example(), content], AS_ITEMS, ref)
        return [(0, aligned.arrays_of(-1))] if aligned.layout == own else None
    parts, offset = [], 0
    for key, layout in zip(own.keys, own.items, strict=True):
        if key in changes:
            aligned = align([layout.example(), changes[key]], AS_ITEMS)
            if aligned.layout != layout:
                return None
            parts.append((offset, aligned.arrays_of(-1)))
        offset += len([*layout.leaves()])
    return parts


def _write_to_rows(holder: Ref, ref: Ref, identity: Tensor, content: Content) -> Condition:
    """As `_write_to_copies`, for the objects among the items of a list whose length varies."""
    machine().writes_to_rows += 1
    if machine().writes_to_rows > _MOST_WRITES_TO_ROWS:
        problem = "shares changing objects among so many lists that tracing takes too long"
        raise refusal(problem, "Keep their numbers in NumPy arrays.")
    held, born, misses = heap.read(holder), next_serial(), []

    def written(item: Value) -> Value:
        own = [other for other in machine().flow.heap if other.serial > born]
        misses.append(_write_to_copies(own, ref, identity, content))
        return item

    def has_missed(item: Value) -> Value:
        written(item)
        return as_bool(misses[-1])

    rows = map_rows(held, written, held.layout)
    is_missed = False if misses[0] is False else map_rows(held, has_missed).columns[0].any()
    heap.store(holder, rows)
    return is_missed


def _depth(content: Content, kind: type, outer: set[Ref]) -> int | None:
    """How deep objects of that `kind` nest in it. None if it is empty."""
    if isinstance(content, Padded):
        return _depth_of_layout(content.layout, kind)
    if isinstance(content, Ref) and content.original is None and content not in outer:
        inner = _depth(heap.read(content), kind, outer | {content})
        return (inner or 0) + (content.kind is kind)
    if isinstance(content, Choice):
        content = content.options
    if not isinstance(content, tuple | dict):
        return 0
    parts = content.values() if isinstance(content, dict) else content
    return max((_depth(part, kind, outer) or 0 for part in parts), default=None)


def _depth_of_layout(layout: Layout, kind: type) -> int:
    inner = max((_depth_of_layout(part, kind) for part in layout.parts()), default=0)
    return inner + (isinstance(layout, Box) and layout.kind is kind)


def _may_be_same(other: Ref, ref: Ref) -> bool:
    if other.kind is not ref.kind or object_form(other) != object_form(ref):
        return False
    ours, theirs = heap.read(ref), heap.read(other)
    if ref.kind is not np.ndarray:
        are_fixed = isinstance(ours, tuple) and isinstance(theirs, tuple)
        return not are_fixed or len(ours) == len(theirs)
    if getattr(ours, "length", None) or getattr(theirs, "length", None):
        return True
    return getattr(ours, "shape", None) == getattr(theirs, "shape", None)


def _may_hold(box: Box, ref: Ref) -> bool:
    if not box.has_identity or box.kind is not ref.kind:
        return False
    content = heap.read(ref)
    if isinstance(box.content, Numbers) and not isinstance(content, Opaque):
        first = 1 if box.content.has_length or getattr(content, "length", None) else 0
        is_alike = box.content.shape[first:] == content.shape[first:]
        return bool(is_alike and box.content.dtype == content.dtype)
    return True


def spoil_views(is_stale: Callable[[tuple[int, ...] | None], bool], spoilt: Opaque) -> None:
    """A kept view is only a copy, so it can no longer be read once its array has changed.

    `is_stale` is asked of each object's `view_of`.
    """
    for other in [*machine().flow.heap]:
        held = heap.read(other)
        boxes = held.layout.boxes() if isinstance(held, Padded) else ()
        if is_stale(other.view_of) or any(is_stale(box.marks[0]) for box in boxes):
            heap.store(other, spoilt)
