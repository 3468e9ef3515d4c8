"""The built-in functions that sum, compare or sort all the items of something."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import TypeGuard

import jax.numpy as jnp
import numpy as np

from jaxtune.envs.compiler.data import lists, sequences
from jaxtune.envs.compiler.data.iteration import (
    collected,
    of_content,
)
from jaxtune.envs.compiler.data.logic import (
    truth,
)
from jaxtune.envs.compiler.data.places import integer_in
from jaxtune.envs.compiler.plain import containers
from jaxtune.envs.compiler.python import operators
from jaxtune.envs.compiler.symbolic import bounds, heap, paths
from jaxtune.envs.compiler.symbolic.aligning import select
from jaxtune.envs.compiler.symbolic.conditions import as_bool
from jaxtune.envs.compiler.symbolic.layouts import Numbers
from jaxtune.envs.compiler.symbolic.machine import machine
from jaxtune.envs.compiler.symbolic.values import (
    ABSENT,
    Content,
    Opaque,
    Padded,
    Ref,
    Tensor,
    Value,
    data_of,
    is_array,
    is_number,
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


def _sorted(iterable: Value, *, key: Value = None, reverse: Value = False) -> Value:
    content = collected(iterable)
    if not isinstance(content, Opaque):
        content = lists.sorted_content(content, key, reverse)
    return heap.new(list, content)


MODELS: dict[object, Callable[..., Value]] = {
    min: partial(_extreme, operator.lt),
    max: partial(_extreme, operator.gt),
    sum: _sum,
    any: partial(_any_or_all, np.any, containers.any_true),
    all: partial(_any_or_all, np.all, containers.all_true),
    sorted: _sorted,
}
