"""Gradient clipping and the step of Adam or RMSprop, as one native call that works in place."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxtune.core.types import PyTree
from jaxtune.native.library import Library
from jaxtune.native.primitives import Arrays, Shapes, floats, primitive


class Settings(NamedTuple):
    """Scalars, as in optimisers.cc."""

    n_samples: ArrayLike
    max_norm: ArrayLike
    rate: ArrayLike
    epsilon: ArrayLike
    count: ArrayLike  # type: ignore[assignment]
    goes: ArrayLike


def step(
    library: Library,
    kernel: str,
    settings: Settings,
    moments: PyTree,
    gradient: PyTree,
    params: PyTree,
    **options: int,
) -> tuple[jax.Array, PyTree, PyTree]:
    """The norm of the mean gradient, and the new `params` and `moments`.

    Each of the `moments` is a tree like the params, or one vector of all their leaves.
    """
    gradients, (changing, tree) = jax.tree.leaves(gradient), jax.tree.flatten((params, moments))
    scalars = jnp.stack([jnp.asarray(x, jnp.float32) for x in settings])
    options["leaves"] = len(gradients)
    arrays = scalars, *gradients, *changing
    norm, *changed = _step.bind(*arrays, library=library, kernel=kernel, **options)
    return norm, *jax.tree.unflatten(tree, changed)


def _shapes(scalars: jax.Array, *arrays: jax.Array, leaves: int, **_: Any) -> Shapes:
    return [floats(*scalars.shape[:-1]), *(floats(*x.shape) for x in arrays[leaves:])]


def _run(*arrays: jax.Array, library: Library, kernel: str, **options: Any) -> Arrays:
    results = _shapes(*arrays, **options)
    in_place = {options["leaves"] + nth: nth for nth in range(1, len(results))}
    axes = arrays[0].ndim - 1
    return library.call(kernel, results, *arrays, member_axes=axes, in_place=in_place, **options)


_step = primitive("optimiser_step", _shapes, _run)
