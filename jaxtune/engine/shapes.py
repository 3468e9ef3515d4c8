"""Shapes and sizes, which tracing finds before anything compiles."""

from collections.abc import Callable
from typing import NamedTuple

import jax
from jax.extend.core import Jaxpr, Var, jaxprs_in_params

from jaxtune.core.types import PyTree
from jaxtune.engine.member import Buffers, Member


class Shapes(NamedTuple):
    """Those of one member's arrays, and the bytes that the steps which make them take."""

    member: Member
    buffers: Buffers  # of one policy
    replay: PyTree  # [policies, width, capacity, ...], or None
    acting_bytes: int
    reviewing_bytes: int
    learning_bytes: int


def stacked(shapes: PyTree, *axes: int, sharding: jax.sharding.Sharding | None = None) -> PyTree:
    def leaf(x: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((*axes, *x.shape), x.dtype, sharding=sharding)

    return jax.tree.map(leaf, shapes)


def joined(shapes: PyTree, count: int) -> PyTree:
    """`count` arrays of each shape, end to end."""
    return jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((count * x.shape[0], *x.shape[1:]), x.dtype), shapes
    )


def bytes_of(shapes: PyTree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


def measure(function: Callable[..., PyTree], *shapes: PyTree) -> tuple[PyTree, int]:
    """The shapes of a function's results, and the most bytes that its own values hold at once."""
    closed, results = jax.make_jaxpr(function, return_shape=True)(*shapes)
    return results, peak_bytes(closed.jaxpr)


def peak_bytes(jaxpr: Jaxpr) -> int:
    """The most that its own values hold at once, before XLA fuses any away."""
    readers = [*(eqn.invars for eqn in jaxpr.eqns), jaxpr.outvars]
    last_read = {v: nth for nth, read in enumerate(readers) for v in read if isinstance(v, Var)}
    freed_after = [0] * len(readers)
    held = peak = 0
    for nth, eqn in enumerate(jaxpr.eqns):
        is_view = eqn.primitive.name == "reshape" and eqn.invars[0] in jaxpr.invars
        for var in [] if is_view else eqn.outvars:
            held += bytes_of(var.aval)
            freed_after[last_read.get(var, nth)] += bytes_of(var.aval)
        peak = max(peak, held + max(map(peak_bytes, jaxprs_in_params(eqn.params)), default=0))
        held -= freed_after[nth]
    return peak
