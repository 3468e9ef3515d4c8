"""Arithmetic that stays in Python when its inputs are Python values.

A switch or bound that all members share then costs nothing in the compiled program.
JAX is imported late, as the commands that only read a run folder use `ceil_div`.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

if TYPE_CHECKING:
    from jax.typing import ArrayLike

T = TypeVar("T")


def is_static(value: object) -> bool:
    return isinstance(value, int | float)


def ceil_div(a: Any, b: Any) -> Any:
    return -(-a // b)


def smaller(a: Any, b: Any) -> Any:
    import jax

    if is_static(a) and is_static(b):
        return min(a, b)
    traced = isinstance(a, jax.Array) or isinstance(b, jax.Array)
    return jax.numpy.minimum(a, b) if traced else np.minimum(a, b)


def choose(flag: "ArrayLike", if_set: Callable[[], T], otherwise: T) -> T:
    """``if_set() if flag else otherwise``, for a Python flag or a traced scalar."""
    if is_static(flag):
        return if_set() if flag else otherwise
    return select(flag, if_set(), otherwise)


def select(mask: "ArrayLike", new: T, old: T) -> T:
    """`new` where `mask` holds, else `old`. The mask spans each leaf's leading axes."""
    import jax
    import jax.numpy as jnp

    def leaf(a: jax.Array, b: jax.Array) -> jax.Array:
        if a is b:
            return a
        return jnp.where(jnp.expand_dims(mask, range(jnp.ndim(mask), jnp.ndim(a))), a, b)

    return jax.tree.map(leaf, new, old)
