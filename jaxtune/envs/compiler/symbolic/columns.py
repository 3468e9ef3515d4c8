"""Choosing from, stacking and padding the arrays that several values have for one leaf."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.envs.compiler.symbolic.layouts import Leaf
from jaxtune.envs.compiler.symbolic.values import Data, is_known
from jaxtune.envs.compiler.symbolic.words import gathered

Column = list[Data | None]
"""None stands for any array, as its value has another option of a union."""

_MOST_SELECTED = 8


def picked(tag: Data, column: Column) -> Data | None:
    """The array at the place `tag`."""
    present = [array for array in column if array is not None]
    if not present or all(array is present[0] for array in present):
        return present[0] if present else None
    arrays = [present[0] if array is None else array for array in column]
    if all(map(is_known, arrays)):
        table = np.array(arrays)
        if table.tobytes() == table[:1].tobytes() * len(table):
            return table[0]
        if table.dtype == np.int32 and np.array_equal(table, np.arange(len(table))):
            return tag if tag.dtype == np.int32 else tag.astype(np.int32)
        if len(table) > 2:
            return row_at(table, tag)
    if tag.dtype == bool:
        return jnp.where(tag, arrays[1], arrays[0])
    if len(arrays) <= _MOST_SELECTED:
        return jax.lax.select_n(tag.astype(np.int32), *arrays)
    return row_at(jnp.stack(arrays), tag)


def row_at(array: Data, place: Data) -> Data:
    """Any row will do for a `place` that is out of range, as a fault has then been noted."""
    if is_known(place):
        return array[min(max(int(place), 0), len(array) - 1)]
    return gathered(array, lambda x: jnp.take(x, place, axis=0, mode="clip"))


def rows_at(array: Data, places: Data) -> Data:
    if is_known(array) and is_known(places):
        return np.take(array, places, axis=0, mode="clip")
    return gathered(array, lambda x: jnp.take(x, places, axis=0, mode="clip"))


def stacked(column: Column, leaf: Leaf) -> Data:
    arrays = [np.zeros(leaf.shape, leaf.dtype) if array is None else array for array in column]
    if all(map(is_known, arrays)):
        return np.array(arrays, leaf.dtype).reshape(len(arrays), *leaf.shape)
    return jnp.stack(arrays)


def resized(array: Data, rows: int) -> Data:
    """Cut or padded along its first axis."""
    if len(array) >= rows:
        return array if len(array) == rows else array[:rows]
    widths = [(0, rows - len(array)), *[(0, 0)] * (array.ndim - 1)]
    return np.pad(array, widths) if is_known(array) else jnp.pad(array, widths)


def over_rows(flags: Data, array: Data) -> Data:
    """Flags [rows], in the shape that broadcasts over `array` [rows, ...]."""
    return flags.reshape(len(flags), *[1] * (array.ndim - 1))
