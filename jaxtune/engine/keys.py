"""Typed random keys to plain uint32 arrays and back, for the host."""

import jax

from jaxtune.core.types import PyTree
from jaxtune.envs.episodes import is_key


def unwrapped(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x: jax.random.key_data(x) if is_key(x) else x, tree)


def wrapped(tree: PyTree, like: PyTree) -> PyTree:
    def leaf(x: jax.Array, original: jax.ShapeDtypeStruct) -> jax.Array:
        return jax.random.wrap_key_data(x, dtype=original.dtype) if is_key(original) else x

    return jax.tree.map(leaf, tree, like)
