"""What a trace shows of a function, without compiling it."""

from collections.abc import Callable

import jax
from jax.interpreters.partial_eval import dce_jaxpr

from jaxtune.core.types import PyTree


def used_arguments(function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
    """The `arguments`, with a flag for each leaf: whether any result depends on it."""
    jaxpr = jax.make_jaxpr(function)(*arguments).jaxpr
    _, is_used = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))
    return jax.tree.unflatten(jax.tree.structure(arguments), is_used)
