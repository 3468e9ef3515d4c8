"""Pytrees as named NumPy arrays, which is how checkpoints hold them.

The names are the trees' own field names, so renaming one in a member's state needs a migration.
"""

from collections.abc import Mapping

import jax
import numpy as np

from jaxtune.core.errors import ConfigError
from jaxtune.core.types import PyTree
from jaxtune.store import migrate

Arrays = dict[str, np.ndarray]


def _name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def named(tree: PyTree) -> Arrays:
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def shaped_like(like: PyTree, arrays: Mapping[str, np.ndarray], rows: int | np.ndarray) -> PyTree:
    """The `rows` of `arrays`, as a tree whose leaves are like those of `like` but for that axis."""

    def leaf(path: jax.tree_util.KeyPath, one: jax.ShapeDtypeStruct) -> np.ndarray:
        if not one.size:  # Orbax cannot hold these
            return np.zeros((*np.shape(rows), *one.shape), one.dtype)
        wanted = jax.ShapeDtypeStruct((len(arrays["members"]), *one.shape), one.dtype)
        saved = migrate.leaf(_name(path), arrays.get(_name(path)), wanted)
        if saved is None or (saved.shape[1:], saved.dtype) != (one.shape, one.dtype):
            found = "nothing" if saved is None else f"{saved.dtype}{list(saved.shape[1:])}"
            raise ConfigError(
                f"the checkpoint has {found} as {_name(path)}, where the code now needs "
                f"{one.dtype}{list(one.shape)}. Restore the environment or network that the run "
                "started with, or start a new run."
            )
        return saved[rows]

    return jax.tree.map_with_path(leaf, like)
