"""Writing to an object, so that all that holds the same object sees it.

An object in a list of varying length, or in two places of the state, is held as copies. They share
an identity, and a write to one is made to each that turns out to have the same.
"""

from collections.abc import Iterable

import numpy as np

from jaxtune.envs.compiler.symbolic import heap
from jaxtune.envs.compiler.symbolic.aligning import give_identity, map_rows, select_content
from jaxtune.envs.compiler.symbolic.forms import object_form
from jaxtune.envs.compiler.symbolic.layouts import Box, Numbers
from jaxtune.envs.compiler.symbolic.machine import machine, opaque, refusal
from jaxtune.envs.compiler.symbolic.values import (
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
    if ref.is_viewed:
        _spoil_views(getattr(heap.read(ref), "shape", ()))
    identity = heap.read(ref.identity)[0] if ref.identity else 0
    if isinstance(identity, Tensor):
        _identify_parts(content)
        _write_to_copies([*machine().flow.heap], ref, identity, content)
    heap.store(ref, content)


def _identify_parts(content: Content) -> None:
    """The objects that it holds are about to be copied too."""
    if isinstance(content, tuple | dict):
        for part in content.values() if isinstance(content, dict) else content:
            if isinstance(part, Ref) and part.original is None and not part.identity:
                give_identity(part)
                _identify_parts(heap.read(part))
            elif isinstance(part, tuple):
                _identify_parts(part)


def _write_to_copies(others: Iterable[Ref], ref: Ref, identity: Tensor, content: Content) -> None:
    def in_item(item: Value) -> Value:
        own = [other for other in machine().flow.heap if other.serial > born]
        _write_to_copies(own, ref, identity, content)
        return item

    for other in others:
        held = heap.read(other)
        if other is not ref and other.identity and _may_be_same(other, ref):
            (its,) = heap.read(other.identity)
            if isinstance(its, Tensor):
                is_copy = (its.data == identity.data) & (its.data != 0)
                heap.store(other, select_content(is_copy, [held, content], ref.setting))
        elif isinstance(held, Padded) and any(_may_hold(x, ref) for x in held.layout.boxes()):
            born = next_serial()
            heap.store(other, map_rows(held, in_item, held.layout))


def _may_be_same(other: Ref, ref: Ref) -> bool:
    if other.kind is not ref.kind or object_form(other) != object_form(ref):
        return False
    if ref.kind is not np.ndarray:
        return True
    return getattr(heap.read(other), "shape", None) == getattr(heap.read(ref), "shape", None)


def _may_hold(box: Box, ref: Ref) -> bool:
    if not box.has_identity or box.kind is not ref.kind:
        return False
    content = heap.read(ref)
    if isinstance(box.content, Numbers) and not isinstance(content, Opaque):
        return (box.content.dtype, box.content.shape) == (content.dtype, content.shape)
    return True


def _spoil_views(shape: tuple[int, ...]) -> None:
    """A kept view is only a copy, so it can no longer be read once its array has changed."""
    spoilt = opaque("changes an array of which a slice was kept, and is read later", _COPY_IT)
    for other in [*machine().flow.heap]:
        held = heap.read(other)
        boxes = held.layout.boxes() if isinstance(held, Padded) else ()
        if other.view_of == shape or any(box.marks[0] == shape for box in boxes):
            heap.store(other, spoilt)
