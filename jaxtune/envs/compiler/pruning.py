"""Leaving out what a traced function's results do not need, which JAX does not do in a loop."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import compress

from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal
from jax.interpreters.partial_eval import dce_jaxpr

Flags = tuple[bool, ...]


def pruned(jaxpr: Jaxpr, wanted: Sequence[bool], kept: Sequence[bool] = ()) -> tuple[Jaxpr, Flags]:
    """It gives only the `wanted` results. The flags tell which arguments it still takes.

    Those are the ones that it reads, and any that are `kept`.
    """
    return _pruned(jaxpr, tuple(wanted), tuple(kept) or (False,) * len(jaxpr.invars))


@lru_cache(maxsize=256)
def _pruned(jaxpr: Jaxpr, wanted: Flags, kept: Flags) -> tuple[Jaxpr, Flags]:
    needed = {x for x in compress(jaxpr.outvars, wanted) if not isinstance(x, Literal)}
    equations = []
    for equation in reversed(jaxpr.eqns):
        if needed.isdisjoint(equation.outvars):
            continue
        if equation.primitive.name == "while":
            equation = _pruned_loop(equation, [x in needed for x in equation.outvars])
        needed.update(x for x in equation.invars if not isinstance(x, Literal))
        equations.append(equation)
    smaller, is_taken = dce_jaxpr(jaxpr.replace(eqns=equations[::-1]), wanted, instantiate=kept)
    return smaller, tuple(is_taken)


def _pruned_loop(loop: JaxprEqn, wanted: list[bool]) -> JaxprEqn:
    """It carries what is wanted, what its test reads, and all that those are computed from."""
    test, body = loop.params["cond_jaxpr"].jaxpr, loop.params["body_jaxpr"].jaxpr
    for_test, for_body = loop.params["cond_nconsts"], loop.params["body_nconsts"]
    tested = pruned(test, [True])[1][for_test:]
    carried = tuple(a or b for a, b in zip(wanted, tested, strict=True))
    while True:
        new_body, body_takes = pruned(body, carried, (False,) * for_body + carried)
        if body_takes[for_body:] == carried:
            break
        carried = body_takes[for_body:]
    new_test, test_takes = pruned(test, [True], (False,) * for_test + carried)
    params = {
        "cond_jaxpr": ClosedJaxpr(new_test, ()),
        "body_jaxpr": ClosedJaxpr(new_body, ()),
        "cond_nconsts": sum(test_takes[:for_test]),
        "body_nconsts": sum(body_takes[:for_body]),
    }
    return loop.replace(
        invars=[*compress(loop.invars, test_takes[:for_test] + body_takes)],
        outvars=[*compress(loop.outvars, carried)],
        params=loop.params | params,
    )
