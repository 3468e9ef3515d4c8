"""Turning the large arrays that an environment closes over into arguments.

XLA would otherwise bake a copy of each into every program, and hash it for the cache.
"""

from collections.abc import Callable, Iterator

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr

from jaxtune.core.types import Array, PyTree

LARGE = 4096  # elements
_Function = Callable[..., PyTree]


class Hoisted:
    """Collects the large arrays that traced functions close over, with one copy of each."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self.baked_bytes = 0  # of arrays that stay constants, inside a function's own jit

    def traced(self, function: _Function, *examples: PyTree) -> tuple[_Function, PyTree]:
        """Trace `function`. Returns a version that takes `arrays` first, and its output shapes."""
        # Physics stays in float32, where a GPU would round a product's factors to TF32.
        with jax.default_matmul_precision("highest"):
            closed, shapes = jax.make_jaxpr(function, return_shape=True)(*examples)
        inner = sum(np.asarray(array).nbytes for array in _inner_constants(closed.jaxpr))
        self.baked_bytes = max(self.baked_bytes, inner)
        indices = [self.index_of(x) if np.size(x) >= LARGE else None for x in closed.consts]

        def call(arrays: list[jax.Array], *arguments: PyTree) -> PyTree:
            pairs = zip(closed.consts, indices, strict=True)
            constants = [small if nth is None else arrays[nth] for small, nth in pairs]
            results = jax.core.eval_jaxpr(closed.jaxpr, constants, *jax.tree.leaves(arguments))
            return jax.tree.unflatten(jax.tree.structure(shapes), results)

        return call, shapes

    def index_of(self, constant: Array) -> int:
        """Its place among the `arrays`, to which it is added if it is new."""
        array = np.asarray(constant)
        array = array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
        for nth, known in enumerate(self.arrays):
            if known.dtype == array.dtype and np.array_equal(known, array, equal_nan=True):
                return nth
        self.arrays.append(array)
        return len(self.arrays) - 1


def _inner_constants(jaxpr: Jaxpr) -> Iterator[Array]:
    for eqn in jaxpr.eqns:
        for inner in jax.tree.leaves(eqn.params):
            if isinstance(inner, ClosedJaxpr):
                yield from (array for array in inner.consts if np.size(array) >= LARGE)
                yield from _inner_constants(inner.jaxpr)
