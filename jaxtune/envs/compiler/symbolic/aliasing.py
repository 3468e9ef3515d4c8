"""Writing to an object, so that all that holds the same object sees it.

An object in a list of varying length, or in two places of the state, is held as copies. They share
an identity, and a write to one is made to each that turns out to have the same.
"""

from collections.abc import Iterable
from functools import partial

import numpy as np

from jaxtune.envs.compiler.symbolic import heap
from jaxtune.envs.compiler.symbolic.aligning import give_identity, map_rows, select_content
from jaxtune.envs.compiler.symbolic.forms import object_form
from jaxtune.envs.compiler.symbolic.layouts import Box, Numbers, identity_of
from jaxtune.envs.compiler.symbolic.machine import machine, opaque, refusal
from jaxtune.envs.compiler.symbolic.values import (
    Choice,
    Content,
    Opaque,
    Padded,
    Ref,
    Tensor,
    Value,
    View,
    next_serial,
)

_COPY_IT = "Store a copy of the slice, by .copy()."


def write(ref: Ref | View, content: Content) -> None:
    if isinstance(ref, View):
        whole = heap.read(ref.base)
        is_opaque = [x for x in (whole, content) if isinstance(x, Opaque)]
        write(ref.base, is_opaque[0] if is_opaque else ref.put(whole, content))
        return
    if ref.view_of is not None:
        raise refusal("writes to a slice of an array that was kept from earlier", _COPY_IT)
    if ref.is_read_only:
        raise refusal("writes to an array that may hold integers or floats", "Give it a dtype.")
    if ref.original is not None:
        machine().writes.setdefault(ref, machine().line)
    identity = identity_of(ref)
    if ref.kind is np.ndarray and (ref.is_viewed or isinstance(identity, Tensor)):
        _spoil_views(getattr(heap.read(ref), "shape", ()))  # those of its copies too
    if isinstance(identity, Tensor):
        _identify_parts(content, set())
        _write_to_copies([*machine().flow.heap], ref, identity, content)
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


def _write_to_copies(others: Iterable[Ref], ref: Ref, identity: Tensor, content: Content) -> None:
    def in_item(born: int, item: Value) -> Value:
        own = [other for other in machine().flow.heap if other.serial > born]
        _write_to_copies(own, ref, identity, content)
        return item

    for other in others:
        if other is ref:
            continue
        held = heap.read(other)
        if isinstance(held, Padded) and any(_may_hold(x, ref) for x in held.layout.boxes()):
            held = map_rows(held, partial(in_item, next_serial()), held.layout)
            heap.store(other, held)
        its = identity_of(other)
        if isinstance(its, Tensor) and _may_be_same(other, ref):
            is_copy = (its.data == identity.data) & (its.data != 0)
            heap.store(other, select_content(is_copy, [held, content], ref.setting))


def _may_be_same(other: Ref, ref: Ref) -> bool:
    if other.kind is not ref.kind or object_form(other) != object_form(ref):
        return False
    if ref.kind is not np.ndarray:
        return True
    ours, theirs = heap.read(ref), heap.read(other)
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


def _spoil_views(shape: tuple[int, ...]) -> None:
    """A kept view is only a copy, so it can no longer be read once its array has changed."""
    spoilt = opaque("changes an array of which a slice was kept, and is read later", _COPY_IT)
    for other in [*machine().flow.heap]:
        held = heap.read(other)
        boxes = held.layout.boxes() if isinstance(held, Padded) else ()
        if other.view_of == shape or any(box.marks[0] == shape for box in boxes):
            heap.store(other, spoilt)
