"""Which values can share arrays, and which objects a value holds."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from jaxtune.envs.compiler.symbolic import heap
from jaxtune.envs.compiler.symbolic.layouts import is_plain_constant
from jaxtune.envs.compiler.symbolic.values import (
    PYTHON_NUMBERS,
    Bound,
    Choice,
    Closure,
    Content,
    Items,
    Opaque,
    Ref,
    Traced,
    Value,
    View,
    is_array,
    is_number,
    is_numeric_content,
    kinds_of,
)

WIDE = PYTHON_NUMBERS | {np.bool_, np.int64, np.float64}
"""Numbers that can stand in for one another. Any other type rounds or wraps in its own way."""


def dtype_for(kinds: Iterable[type]) -> np.dtype:
    return np.result_type(*kinds)


def form_of(value: Value, born: float) -> Hashable:
    """Values of one form get one layout. Others are the options of a union."""
    if is_number(value):
        kinds = kinds_of(value)
        return "number" if kinds <= WIDE else kinds
    if is_numeric_content(value):
        return _array_form(value)
    if isinstance(value, tuple):
        return type(value), len(value)
    if isinstance(value, Opaque):
        return Opaque
    if isinstance(value, Ref | View) and not is_older(value, born):
        return object_form(value)
    if not is_older(value, born):
        return "function"
    if isinstance(value, Bound):
        return id(value.function), id(value.owner)
    if is_plain_constant(value):
        return type(value).__name__, value
    return id(value)


def object_form(ref: Ref | View) -> Hashable:
    if isinstance(ref, Ref) and not is_array(ref):
        return ref.kind, ref.setting
    content = heap.read(ref)
    return np.ndarray, _array_form(content) if is_numeric_content(content) else None


def _array_form(content: Content) -> Hashable:
    return content.dtype, len(content.shape), content.shape[1:]


def is_older(value: Value, born: float) -> bool:
    """Whether all of it was there before the serial `born`."""
    if isinstance(value, Traced | Ref | Items):
        return value.serial < born
    if isinstance(value, tuple):
        return born == np.inf or all(is_older(item, born) for item in value)
    if isinstance(value, Closure):
        return is_older((value.scopes, value.defaults), born)
    return is_older(value.owner, born) if isinstance(value, Bound) else True


def options_of(value: Value) -> tuple[Value, ...]:
    return value.options if isinstance(value, Choice) else (value,)


def reached(contents: Sequence[Content], born: float) -> frozenset[Ref]:
    """The objects since `born` that the `contents` hold."""
    return frozenset(_reached(contents, born, {}))


def reached_twice(contents: Sequence[Content], born: float) -> frozenset[Ref]:
    """The objects since `born` that the `contents` hold in more than one place."""
    return frozenset(ref for ref, count in _reached(contents, born, {}).items() if count > 1)


def _reached(value: Value, born: float, inside: dict[Ref, Counter[Ref]]) -> Counter[Ref]:
    """In how many ways it leads to each object. `inside` has that for the objects seen so far."""
    counts: Counter[Ref] = Counter()
    if isinstance(value, Choice):  # only one of its options is there
        for option in value.options:
            counts |= _reached(option, born, inside)
    elif isinstance(value, View):
        counts[value.root] += 1
    elif isinstance(value, Ref) and value.serial >= born:
        if value not in inside:
            inside[value] = Counter()  # in case it holds itself
            inside[value] = _reached(heap.read(value), born, inside)
        counts[value] += 1
        counts.update(inside[value])
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            if isinstance(item, Choice | View | Ref | tuple | dict):
                counts.update(_reached(item, born, inside))
    return counts
