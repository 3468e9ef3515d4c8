"""Functions of `scipy.linalg`."""

from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain.hooks import expect

_TERMS = 16  # of a matrix whose norm is at most a half, the rest are below float64's precision


def expm(matrix: Any) -> Any:
    """By Taylor's series, with scaling and squaring."""
    given = np.asarray(matrix)
    expect(given.ndim == 2 and np.isfinite(given).all(), "takes expm of what is no finite matrix")
    squarings = int(np.log2(max(float(np.abs(given).sum(axis=0).max()), 0.25)) + 2)
    small, one = given.astype(float) / 2.0**squarings, np.eye(len(given))
    total = one
    for nth in range(_TERMS, 0, -1):
        total = one + small @ total / nth
    for _ in range(squarings):
        total = total @ total
    return total.astype(np.float32 if given.dtype == np.float32 else float)


def _finite(array: Any) -> Any:
    if not np.isfinite(array).all():
        raise ValueError("array must not contain infs or NaNs")
    return array


def solve(a: Any, b: Any) -> Any:
    return np.linalg.solve(_finite(a), _finite(b))


def inv(a: Any) -> Any:
    return np.linalg.inv(_finite(a))


def norm(a: Any, ord: Any = None, axis: Any = None) -> Any:
    return np.linalg.norm(_finite(a), ord, axis)
