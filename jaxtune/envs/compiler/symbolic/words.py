"""64-bit numbers as pairs of 32-bit words, which is how they cross the edge of a twin.

Python computes in 64 bits, and so does a twin. The program around it would round them to 32.
"""

from collections.abc import Callable, Iterator

import jax
import numpy as np

from jaxtune.envs.compiler.symbolic.values import Data, is_known
from jaxtune.envs.hoisting import LARGE


def to_words(data: Data) -> list[Data]:
    """The low and the high words, or else `data` as it is."""
    if data.dtype.kind == "c":
        return [*to_words(data.real.copy()), *to_words(data.imag.copy())]
    if data.dtype.itemsize < 8:
        return [data]
    bits = data.view(np.uint64)
    return [bits.astype(np.uint32), (bits >> np.uint64(32)).astype(np.uint32)]


def from_words(words: Iterator[Data], dtype: np.dtype) -> Data:
    """Takes as many as `to_words` gives for that type."""
    if dtype.kind == "c":
        return jax.lax.complex(*(from_words(words, np.finfo(dtype).dtype) for _ in range(2)))
    if dtype.itemsize < 8:
        return next(words)
    low, high = (next(words).astype(np.uint64) for _ in range(2))
    return jax.lax.bitcast_convert_type(low | (high << np.uint64(32)), dtype)


def gathered(data: Data, gather: Callable[[jax.Array], jax.Array]) -> jax.Array:
    """A part of `data`. Of a large table, only the words that are taken are joined."""
    if is_known(data) and data.size >= LARGE:
        return from_words((gather(jax.numpy.asarray(x)) for x in to_words(data)), data.dtype)
    return gather(jax.numpy.asarray(data))
