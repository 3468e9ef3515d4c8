"""Typed random keys to plain uint32 arrays and back, for the host."""

import jax

from jaxtune.core.types import PyTree


def is_key(leaf: jax.ShapeDtypeStruct | jax.Array) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def unwrapped(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x: jax.random.key_data(x) if is_key(x) else x, tree)


def wrapped(tree: PyTree, like: PyTree) -> PyTree:
    def leaf(x: jax.Array, original: jax.ShapeDtypeStruct) -> jax.Array:
        return jax.random.wrap_key_data(x, dtype=original.dtype) if is_key(original) else x

    return jax.tree.map(leaf, tree, like)


def key_of(identity: jax.Array) -> jax.Array:
    """The root of a member's random stream, from uint32 [3]: a run's seed, a trial and a seed."""
    return jax.random.fold_in(
        jax.random.wrap_key_data(identity[:2], impl="threefry2x32"), identity[2]
    )
