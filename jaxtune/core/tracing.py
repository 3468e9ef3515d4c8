"""What a trace shows of a function, without compiling it."""

import hashlib
from collections.abc import Callable, Iterator

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal
from jax.interpreters.partial_eval import dce_jaxpr

from jaxtune.core.keys import unwrapped
from jaxtune.core.types import PyTree


def used_arguments(function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
    """The `arguments`, with a flag for each leaf: whether any result depends on it."""
    jaxpr = jax.make_jaxpr(function)(*arguments).jaxpr
    _, is_used = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))
    return jax.tree.unflatten(jax.tree.structure(arguments), is_used)


def digest_of_trace(closed: ClosedJaxpr) -> str:
    """Of its operations and constants, in any order, since Python may walk a set in any."""
    parts = sorted(hashlib.sha256(part).digest() for part in _parts(closed))
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


def _parts(traced: ClosedJaxpr | Jaxpr) -> Iterator[bytes]:
    for constant in getattr(traced, "consts", ()):
        yield np.asarray(unwrapped(constant)).tobytes()
    for equation in traced.eqns:
        inputs = [x.val if isinstance(x, Literal) else x.aval.str_short() for x in equation.invars]
        params = jax.tree.leaves(equation.params)
        numbers = [x for x in params if isinstance(x, int | float)]
        yield repr([equation.primitive.name, *map(str, inputs), *numbers]).encode()
        for inner in params:
            if isinstance(inner, ClosedJaxpr | Jaxpr):
                yield from _parts(inner)
