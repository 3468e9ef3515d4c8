"""Dropping the objects that nothing holds any more, as each write would have to update them too."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import is_dataclass
from functools import partial

from jaxtune.envs.compiler.symbolic import heap
from jaxtune.envs.compiler.symbolic.layouts import Box, Constant, Layout
from jaxtune.envs.compiler.symbolic.machine import machine
from jaxtune.envs.compiler.symbolic.values import (
    Builtin,
    Cell,
    DictView,
    Identity,
    Items,
    Padded,
    Ref,
    Tensor,
    Value,
    View,
    next_serial,
)


class _Hidden(Exception):
    """A value holds objects in a closure, where they cannot be seen."""


@contextmanager
def collected() -> Iterator[None]:
    """For code whose temporaries end with it."""
    born = next_serial() if machine().writes_to_copies else None
    yield
    if born is not None:
        collect(born)


def collect(born: int) -> None:
    """Of the objects since that serial, keep those that an older one holds."""
    if not machine().writes_to_copies:
        return
    objects = [ref for ref in machine().flow.heap if ref.kind is not Identity]
    if not any(ref.serial >= born and _may_be_a_copy(ref) for ref in objects):
        return
    held = {ref for ref in objects if ref.serial < born or ref.kind is Cell}
    waiting = [*map(heap.read, held)]
    try:
        for value in waiting:
            if not isinstance(value, Ref):
                waiting += _parts_of(value, born)
            elif value not in held and value.serial >= born:
                held.add(value)
                waiting += [heap.read(value), value.setting]
    except _Hidden:
        return
    for ref in objects:
        if ref not in held:
            heap.forget(ref)
            if ref.identity:
                heap.forget(ref.identity)


def _may_be_a_copy(ref: Ref) -> bool:
    return ref.identity is not None or isinstance(heap.read(ref), Padded)


def _parts_of(value: Value, born: int) -> Iterable[Value]:
    if isinstance(value, Tensor):
        return ()
    if isinstance(value, Padded):
        return _constants_in(value.layout)
    if isinstance(value, tuple):
        return value
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, View):
        return [value.base]
    if isinstance(value, DictView):
        return [value.ref]
    if isinstance(value, Items) and value.serial < born:
        return ()
    if isinstance(value, Builtin) and isinstance(value.run, partial):
        return [*value.run.args, *value.run.keywords.values()]
    if isinstance(value, Items) or (isinstance(value, Builtin) and value.run.__closure__):
        raise _Hidden
    return vars(value).values() if is_dataclass(value) and not isinstance(value, type) else ()


def _constants_in(layout: Layout) -> Iterator[Value]:
    """Such as the function that makes a defaultdict's values, with the variables that it reads."""
    if isinstance(layout, Constant):
        yield layout.value
    if isinstance(layout, Box):
        yield layout.setting
    for part in layout.parts():
        yield from _constants_in(part)
