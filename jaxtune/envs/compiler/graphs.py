"""Traced functions, and what their results depend on."""

import hashlib
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr

from jaxtune.core.types import PyTree
from jaxtune.envs.compiler.pruning import pruned


class Work(NamedTuple):
    """What a function computes, with one turn of each loop. An open loop's turns vary in number."""

    operations: int = 0
    elements: int = 0
    loops: int = 0
    elements_in_open_loops: int = 0


@dataclass(frozen=True)
class Graph:
    """A function of one tree. `takes` and `gives` have the shapes of its argument and result."""

    closed: ClosedJaxpr
    takes: PyTree
    gives: PyTree

    @classmethod
    def of(cls, function: Callable[[Any], PyTree], takes: PyTree) -> "Graph":
        # A new function each time, or JAX would give the trace that it has.
        closed, gives = jax.make_jaxpr(partial(function), return_shape=True)(takes)
        return cls(closed, takes, gives)

    def __call__(self, argument: PyTree, constants: Sequence[Any] | None = None) -> PyTree:
        constants = self.closed.consts if constants is None else constants
        results = jax.core.eval_jaxpr(self.closed.jaxpr, constants, *jax.tree.leaves(argument))
        return jax.tree.unflatten(jax.tree.structure(self.gives), results)

    def reads(self, wanted: PyTree) -> PyTree:
        """Flags for what it takes, from flags for what it gives. One may stand for a subtree."""
        flags = jax.tree.leaves(jax.tree.broadcast(wanted, self.gives))
        _, is_read = pruned(self.closed.jaxpr, flags)
        return jax.tree.unflatten(jax.tree.structure(self.takes), is_read)

    def only(self, part: Callable[[PyTree], PyTree]) -> "Graph":
        """The same, with all left out that this `part` of its result does not need."""
        places = jax.tree.unflatten(
            jax.tree.structure(self.gives), range(len(self.closed.out_avals))
        )
        kept, structure = jax.tree.flatten(part(places))
        wanted = sorted(set(kept))
        flags = [nth in wanted for nth in range(len(self.closed.out_avals))]
        jaxpr, _ = pruned(self.closed.jaxpr, flags, [True] * len(self.closed.in_avals))

        def run(argument: PyTree) -> PyTree:
            results = jax.core.eval_jaxpr(jaxpr, self.closed.consts, *jax.tree.leaves(argument))
            return jax.tree.unflatten(structure, [results[wanted.index(nth)] for nth in kept])

        return Graph.of(run, self.takes)

    def digest(self) -> str:
        """Equal for the same computation, whatever else it takes and ignores."""
        jaxpr, _ = pruned(self.closed.jaxpr, [True] * len(self.closed.out_avals))
        digest = hashlib.sha256(str(jaxpr).encode())
        for constant in self.closed.consts:
            digest.update(np.ascontiguousarray(constant).data)
        return digest.hexdigest()

    def work(self) -> Work:
        return _work(self.closed.jaxpr)


def _work(jaxpr: Jaxpr) -> Work:
    total = Work()
    for equation in jaxpr.eqns:
        inner = [_work(x.jaxpr) for x in equation.params.values() if isinstance(x, ClosedJaxpr)]
        own = Work(1, sum(math.prod(getattr(x.aval, "shape", ())) for x in equation.outvars))
        own = Work(*map(sum, zip(*inner, strict=True))) if inner else own
        if equation.primitive.name in ("while", "scan"):
            own = own._replace(loops=own.loops + 1)
        test = equation.params.get("cond_jaxpr")
        if test and len(test.eqns) > 1:  # which is more than a count
            own = own._replace(elements_in_open_loops=own.elements)
        total = Work(*map(operator.add, total, own))
    return total
