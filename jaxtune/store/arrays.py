"""Pytrees as named NumPy arrays, which is how checkpoints hold them.

The names are the trees' own field names, so renaming one in a member's state changes the format.
"""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxtune.core.errors import ConfigError

Arrays = dict[str, np.ndarray]


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def named(tree: Any) -> Arrays:
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def shaped_like(like: Any, arrays: Mapping[str, np.ndarray], rows: Any) -> Any:
    """The `rows` of `arrays`, as a tree whose leaves are like those of `like` but for that axis."""

    def leaf(path: Any, one: Any) -> np.ndarray:
        if not one.size:  # Orbax cannot hold these
            return np.zeros((*np.shape(rows), *one.shape), one.dtype)
        saved = arrays.get(_name(path))
        if saved is None or (saved.shape[1:], saved.dtype) != (one.shape, one.dtype):
            found = "nothing" if saved is None else f"{saved.dtype}{list(saved.shape[1:])}"
            raise ConfigError(
                f"the checkpoint has {found} as {_name(path)}, where the code now needs "
                f"{one.dtype}{list(one.shape)}. Restore the environment or network that the run "
                "started with, or start a new run."
            )
        return saved[rows]

    return jax.tree.map_with_path(leaf, like)
