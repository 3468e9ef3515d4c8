"""Arrays whose number of rows varies, such as ``x[mask]`` or a window at the start of the data."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from jaxtune.envs.compiler.symbolic import paths
from jaxtune.envs.compiler.symbolic.bounds import (
    integer,
    least,
    most,
    plus,
    smaller,
)
from jaxtune.envs.compiler.symbolic.columns import over_rows, resized, rows_at
from jaxtune.envs.compiler.symbolic.loops import SPARE_ROOM
from jaxtune.envs.compiler.symbolic.machine import machine
from jaxtune.envs.compiler.symbolic.values import ARRAY, Content, Data, Int, Tensor, data_of

_MOST_ROOM = 16_384
COMPUTED = "where their number is computed"
"""The key of the room for the rows of an array, where nothing bounds their number."""


def is_ragged(content: Content) -> bool:
    return isinstance(content, Tensor) and content.length is not None


def rows_of(content: Content) -> Int:
    return content.length if is_ragged(content) else content.shape[0]


def array_of(data: Data, length: Int | None = None) -> Content:
    """The content whose first `length` rows are those of `data`."""
    if isinstance(length, Tensor) and most(length) is None:
        length = smaller(length, len(data))  # past its room, a fault has been noted
    if isinstance(length, int):
        data, length = data[:length], None
    if isinstance(data, np.ndarray) and length is None:
        return data
    return Tensor(jnp.asarray(data), ARRAY, length)


def in_use(content: Content) -> Data:
    """Flags for its rows, which broadcast over it."""
    data = data_of(content)
    return over_rows(np.arange(len(data)) < data_of(rows_of(content)), data)


def filled(content: Content, filler: object) -> Data:
    """Its data, with `filler` in the rows that do not count."""
    if not is_ragged(content):
        return data_of(content)
    return jnp.where(in_use(content), content.data, np.asarray(filler, content.dtype))


def with_rows(content: Content, rows: int, error: Exception | None = None) -> Content:
    """As a plain array of so many rows. With any others, Python raises `error`, or else goes on."""
    if not is_ragged(content):
        return content
    fits = content.length.data == rows
    if error:
        paths.require(fits, error)
    else:
        paths.limit(fits, f"uses an array of varying length where it needs {rows} rows")
    return Tensor(resized(content.data, rows), ARRAY)


def full(content: Content) -> Content:
    """For what can only be done on a plain array."""
    if not is_ragged(content):
        return content
    return with_rows(content, least(content.length) or content.shape[0])  # as after padding


def room_for(size: Int) -> int:
    """The capacity of something that is to have this size."""
    room = most(size)
    if isinstance(size, Tensor) and (room is None or room > _MOST_ROOM):
        room = min(machine().remembered.get(COMPUTED) or SPARE_ROOM, _MOST_ROOM)
        paths.limit(size.data <= room, f"makes over {room} items, {COMPUTED}")
    return max(room or 0, 0)


def joined_rows(first: Data, length: Int, second: Data) -> Data:
    """`second` after the first `length` rows of `first`, with room for all the rows of both."""
    if isinstance(length, int):
        known = isinstance(first, np.ndarray) and isinstance(second, np.ndarray)
        return (np if known else jnp).concatenate([first[:length], second])
    if not len(second):
        return first
    places = np.arange(len(first) + len(second))
    later = second if len(second) == 1 else rows_at(second, places - length.data)
    return jnp.where(over_rows(places < length.data, first), resized(first, len(places)), later)


def concatenated(parts: Sequence[Content], dtype: np.dtype) -> Content:
    data, length = data_of(parts[0]).astype(dtype), rows_of(parts[0])
    for part in parts[1:]:
        data = joined_rows(data, length, data_of(part).astype(dtype))
        length = plus(length, rows_of(part))
    return array_of(data, length)


def places_of(flags: Data) -> tuple[Data, Int]:
    """Where the `flags` [n] are true, in order and padded to [n], and how many are."""
    if isinstance(flags, np.ndarray):
        return np.flatnonzero(flags), int(flags.sum())
    return jnp.argsort(~flags, stable=True), integer(flags.sum(), 0, len(flags))
