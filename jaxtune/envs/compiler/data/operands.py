"""Turning the interpreter's values into what NumPy computes on, and its results back."""

from enum import Enum

import jax.numpy as jnp
import numpy as np

from jaxtune.envs.compiler.data import ragged
from jaxtune.envs.compiler.plain import times
from jaxtune.envs.compiler.symbolic import heap, paths
from jaxtune.envs.compiler.symbolic.aligning import map_rows, select
from jaxtune.envs.compiler.symbolic.bounds import least, most
from jaxtune.envs.compiler.symbolic.columns import picked
from jaxtune.envs.compiler.symbolic.forms import WIDE, dtype_for
from jaxtune.envs.compiler.symbolic.layouts import Box, Constant, Numbers, Rows
from jaxtune.envs.compiler.symbolic.machine import machine, opaque
from jaxtune.envs.compiler.symbolic.values import (
    ARRAY,
    Choice,
    Content,
    Opaque,
    Padded,
    Ref,
    Tensor,
    Value,
    data_of,
    is_array,
    is_number,
    is_numeric_content,
    kinds_of,
)

_MOST_TRIED = 64
NOT_NUMBERS = "makes an array of computed values that are not all numbers"


def operand(value: Value) -> Content:
    """An array's content, or an IntEnum's number. Options that then have one form are merged."""
    if is_array(value):
        return heap.read(value)
    if isinstance(value, Enum) and isinstance(value, int | float):
        return value.value
    if isinstance(value, Choice):
        options = [*map(operand, value.options)]
        if any(new is not old for new, old in zip(options, value.options, strict=True)):
            return select(value.tag, options)
    return value


def result_of(content: Content) -> Value:
    """The value for what a function has computed: an array is a new object."""
    if isinstance(content, np.ndarray) or is_numeric_content(content):
        return heap.new(np.ndarray, content)
    return content


def is_numeric(content: Content) -> bool:
    return is_number(content) or is_numeric_content(content)


def is_sequence(value: Value) -> bool:
    if isinstance(value, Ref):
        return issubclass(value.kind, heap.SEQUENCES) and not issubclass(value.kind, set)
    return isinstance(value, tuple | range)


def has_array_method(value: Value) -> bool:
    return isinstance(value, Ref) and not is_array(value) and hasattr(value.kind, "__array__")


def as_array(value: Value) -> Content:
    """As ``np.asarray``, but a number stays one. What is no array at all stays as it is."""
    value = operand(value)
    if isinstance(value, Choice) and any(map(_is_listed, value.options)):
        return paths.each(as_array, value)
    if isinstance(value, times.Instant | times.Duration):
        return opaque(NOT_NUMBERS)
    if has_array_method(value):
        state = machine()
        return operand(state.call(state.attribute(value, "__array__")))
    if not _is_listed(value):
        return value
    try:
        return paths.natively(np.array, heap.real(value))
    except heap.NotKnown:
        content = heap.read(value) if isinstance(value, Ref) else value
    if isinstance(content, Padded):
        return _from_rows(content)
    return content if isinstance(content, Opaque) else _stacked([*map(_entry, content)])


def _is_listed(value: Value) -> bool:
    return is_sequence(value) or has_array_method(value) or hasattr(type(value), "iloc")


def _entry(value: Value) -> Content:
    return ragged.full(widened(as_array(value)))


def widened(value: Content) -> Content:
    """Options that differ only in precision, as one of the widest."""
    if not isinstance(value, Choice):
        return value
    if any(isinstance(option, Opaque) for option in value.options):
        return next(option for option in value.options if isinstance(option, Opaque))
    shapes = {np.shape(data_of(x)) for x in value.options if is_numeric(x)}
    if len(shapes) != 1 or not all(x is None or is_numeric(x) for x in value.options):
        return opaque(NOT_NUMBERS)
    length = None
    if all(map(ragged.is_ragged, value.options)):
        length = select(value.tag, [x.length for x in value.options])
    numeric = [x if x is None else data_of(x if length else ragged.full(x)) for x in value.options]
    for nth in (nth for nth, data in enumerate(numeric) if data is None):
        paths.limit(value.tag != nth, "uses None as a number")
    dtype = np.result_type(*(data.dtype for data in numeric if data is not None))
    data = jnp.asarray(picked(value.tag, [x if x is None else x.astype(dtype) for x in numeric]))
    return Tensor(data, ARRAY if data.ndim else frozenset({dtype.type}), length)


def _stacked(entries: list[Content]) -> Content:
    for entry in entries:
        if not is_numeric(entry):
            return entry if isinstance(entry, Opaque) else opaque(NOT_NUMBERS)
    datas = [*map(data_of, entries)]
    if len({data.shape for data in datas}) > 1:
        paths.throw(ValueError("setting an array element with a sequence"))
    dtype = np.result_type(*(data.dtype for data in datas))
    if not any(isinstance(entry, Tensor) for entry in entries):
        return np.array(datas, dtype)
    return Tensor(jnp.stack([data.astype(dtype) for data in datas]), ARRAY)


def _of_one_length(padded: Padded) -> Padded:
    """Its items as lists of a fixed length, if they are lists whose length varies."""
    box = padded.layout
    if not isinstance(box, Box) or not isinstance(rows := box.content, Rows) or not rows.has_length:
        return padded
    count, width = len([*rows.item.leaves()]), rows.fewest or rows.capacity
    is_spare = np.arange(padded.capacity) >= data_of(padded.length)
    fits = (is_spare | (padded.columns[count] == width)).all()
    paths.limit(fits, f"makes an array of lists that do not all have {width} items")
    layout = Box(box.kind, box.setting, Rows(rows.item, width, has_length=False))
    columns = tuple(column[:, :width] for column in padded.columns[:count])
    return Padded(layout, columns, padded.length, padded.capacity)


def _from_rows(padded: Padded) -> Content:
    if not isinstance(padded.layout, Numbers):
        padded = map_rows(_of_one_length(padded), _entry)
    if isinstance(padded.layout, Constant):
        entry = padded.layout.value
        if not is_numeric(entry):
            return entry if isinstance(entry, Opaque) else opaque(NOT_NUMBERS)
        return ragged.array_of(np.array([entry] * padded.capacity), padded.length)
    return ragged.array_of(padded.columns[0], padded.length)


def may_be_all_integers(value: Value) -> bool:
    """Whether NumPy could make an array of integers of it, where the twin makes one of floats."""
    if is_number(value):
        return any(np.dtype(kind).kind != "f" for kind in kinds_of(value) & WIDE)
    content = heap.read(value) if isinstance(value, Ref) and is_sequence(value) else value
    return isinstance(content, tuple) and all(map(may_be_all_integers, content))


def as_choice(value: Value) -> Value:
    """An integer that has few possible values as a choice of those, for what needs to know it."""
    if not (isinstance(value, Tensor) and is_number(value)) or len(value.kinds - {np.int64}) > 1:
        return value
    if dtype_for(value.kinds).kind == "f" or (len(value.kinds) > 1 and int not in value.kinds):
        return value
    low, high = least(value), most(value)
    if low is None or high is None or not 0 < high - low < _MOST_TRIED:
        return value
    kind = min(value.kinds, key=str)
    return Choice(value.data.astype(np.int32) - low, tuple(map(kind, range(low, high + 1))))
