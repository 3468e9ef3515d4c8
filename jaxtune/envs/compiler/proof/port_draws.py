"""The random numbers of a port that was written by hand, in the form that its original can draw.

Draws are matched in their order, for each of three purposes: integers, normals, and all others.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal
from scipy import special

from jaxtune.core.types import PyTree
from jaxtune.envs.compiler.plain.sampling import Shape, Uniforms

Draws = list[dict[str, Sequence[Any]]]
"""Each is a function of `jax.random`, by its name, with its result and then its parameters."""

# The uniform number that leads a stand-in to each result.
_AS_UNIFORMS: dict[str, tuple[str, Callable[..., Any]]] = {
    "_uniform": ("real", lambda x, low, high: (x - low) / (high - low)),
    "_normal": ("normal", special.ndtr),
    "_randint": ("integer", lambda x, low, high: (x + 0.5 - low) / (high - low)),
    "_poisson": (
        "real",
        lambda x, mean: (special.pdtr(x, mean) + special.gammaincc(x, mean)) / 2,
    ),
}
_WORDS = {"real": "a uniform number", "normal": "a normal number", "integer": "an integer"}


class Unmatched(Exception):
    def __repr__(self) -> str:
        return f"an error, as it draws {self.args[0]} that the port has not drawn"


def watched(function: Callable[..., PyTree]) -> Callable[..., tuple[PyTree, Draws]]:
    """The same, but it also gives what it has drawn outside `cond`, `scan` and `while_loop`."""

    def run(*args: PyTree) -> tuple[PyTree, Draws]:
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
        draws: Draws = []
        results = _evaluated(closed, jax.tree.leaves(args), draws)
        return jax.tree.unflatten(jax.tree.structure(shapes), results), draws

    return run


def _evaluated(closed: ClosedJaxpr, args: Sequence[Any], draws: Draws) -> list[Any]:
    jaxpr = closed.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *args], strict=True))

    def read(variables: Sequence[Any]) -> list[Any]:
        return [x.val if isinstance(x, Literal) else values[x] for x in variables]

    for equation in jaxpr.eqns:
        given, name = read(equation.invars), equation.params.get("name")
        if equation.primitive.name == "jit" and name not in _AS_UNIFORMS:
            results = _evaluated(equation.params["jaxpr"], given, draws)
        else:
            own = jaxpr.replace(constvars=[], invars=[], outvars=equation.outvars, eqns=[equation])
            variables = [*dict.fromkeys(x for x in equation.invars if not isinstance(x, Literal))]
            results = jax.core.eval_jaxpr(own.replace(constvars=variables), read(variables))
            draws += [{name: [results[0], *given[1:]]}] if name in _AS_UNIFORMS else []
        values.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars)


def handed_over(draws: Draws) -> Uniforms:
    left: dict[str, deque[float]] = {purpose: deque() for purpose in _WORDS}
    for draw in draws:
        ((name, arrays),) = draw.items()
        purpose, as_uniforms = _AS_UNIFORMS[name]
        left[purpose].extend(np.ravel(as_uniforms(*(np.asarray(x, float) for x in arrays))))

    def uniforms(shape: Shape, purpose: str) -> Any:
        if (count := int(np.prod(shape))) > len(left[purpose]):
            raise Unmatched(_WORDS[purpose])
        return np.reshape([left[purpose].popleft() for _ in range(count)], shape)[()]

    return uniforms
