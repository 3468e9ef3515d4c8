"""A traced function as a flat list of operations, which can be replaced, or run in parts."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import (
    ClosedJaxpr,
    Jaxpr,
    JaxprEqn,
    Literal,
    Primitive,
    Var,
    jaxpr_as_fun,
    jaxprs_in_params,
    primitives,
)

from jaxtune.core.types import PyTree

Rules = Mapping[str, Callable[..., PyTree]]
"""Replacements for primitives, by name. Each takes the operands and params, and computes the same
in another way, or returns None to leave the operation as it is."""

Known = dict[int, jax.Array]
"""Arrays, by their numbers in a graph."""

# Primitives that only call a function, and the param that holds it. A graph is never
# differentiated, so it needs no custom derivatives.
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
_CONTROL_FLOW = [primitives.while_p, primitives.scan_p, primitives.cond_p]
_CONTROL_FLOW += [primitives.linear_solve_p, primitives.remat_p]


class Operation(NamedTuple):
    equation: JaxprEqn
    inputs: list[int]
    outputs: list[int]


class Graph:
    """The operations of `function`, in order, with those of the jitted functions that it calls.

    Attributes:
        types: the shape and dtype of each array, by its number.
        constants: the arrays that the function closes over.
        inputs, outputs: the numbers of the leaves of its arguments and of its result.
        result: its shapes and dtypes.
    """

    def __init__(self, function: Callable[..., PyTree], *examples: PyTree, rules: Rules) -> None:
        closed, self.result = jax.make_jaxpr(function, return_shape=True)(*examples)
        self._rules = rules
        self.types: list[Any] = []
        self.constants: Known = {}
        self.operations: list[Operation] = []
        self.inputs = [self._new(var) for var in closed.jaxpr.invars]
        self.outputs = self._inline(closed, self.inputs)

    def _new(self, var: Var | Literal) -> int:
        self.types.append(var.aval)
        return len(self.types) - 1

    def _constant(self, var: Var | Literal, value: jax.Array) -> int:
        number = self._new(var)
        self.constants[number] = value
        return number

    def _inline(self, closed: ClosedJaxpr, inputs: list[int]) -> list[int]:
        jaxpr = closed.jaxpr
        numbers = dict(zip(jaxpr.invars, inputs, strict=True))
        for var, value in zip(jaxpr.constvars, closed.consts, strict=True):
            numbers[var] = self._constant(var, value)

        def number_of(atom: Var | Literal) -> int:
            return self._constant(atom, atom.val) if isinstance(atom, Literal) else numbers[atom]

        for equation in jaxpr.eqns:
            operands = [number_of(atom) for atom in equation.invars]
            if called := _CALLS.get(equation.primitive.name):
                results = self._inline(equation.params[called], operands)
            else:
                results = [self._new(var) for var in equation.outvars]
                self.operations.append(Operation(equation, operands, results))
            numbers.update(zip(equation.outvars, results, strict=True))
        return [number_of(atom) for atom in jaxpr.outvars]

    def as_result(self, leaves: Iterable[jax.Array]) -> PyTree:
        return jax.tree.unflatten(jax.tree.structure(self.result), leaves)

    def needed_for(self, wanted: Iterable[int], given: Iterable[int] = ()) -> list[Operation]:
        """The operations that lead from the `given` arrays to the `wanted` ones."""
        given = set(given)
        missing, needed = set(wanted) - given, []
        for operation in reversed(self.operations):
            if not missing.isdisjoint(operation.outputs):
                needed.append(operation)
                missing.update(set(operation.inputs) - given)
        return needed[::-1]

    def run(self, operations: Sequence[Operation], given: Known) -> Known:
        known = self.constants | given
        for equation, inputs, outputs in operations:
            primitive, operands = equation.primitive, [known[number] for number in inputs]
            rule = self._rules.get(primitive.name)
            with equation.ctx.manager:
                results = rule(*map(jnp.asarray, operands), **equation.params) if rule else None
                if results is None:
                    with jax.named_scope(str(equation.source_info.name_stack) or "."):
                        params = primitive.get_bind_params(equation.params)
                        results = primitive.bind(*operands, **params)
            results = results if primitive.multiple_results else [results]
            known.update(zip(outputs, results, strict=True))
        return known


def rewritten(function: Callable[..., PyTree], rules: Rules) -> Callable[..., PyTree]:
    """`function`, with `rules` applied to its operations, but not to those in its own loops."""

    def call(*arguments: PyTree) -> PyTree:
        graph = Graph(function, *arguments, rules=rules)
        given = dict(zip(graph.inputs, jax.tree.leaves(arguments), strict=True))
        known = graph.run(graph.operations, given)
        return graph.as_result(known[number] for number in graph.outputs)

    return call


def rewritten_throughout(function: Callable[..., PyTree], rules: Rules) -> Callable[..., PyTree]:
    """`function`, with `rules` applied inside its loops and branches too."""

    def has_a_rule(jaxpr: Jaxpr) -> bool:
        inner = (each for eqn in jaxpr.eqns for each in jaxprs_in_params(eqn.params))
        return any(eqn.primitive.name in rules for eqn in jaxpr.eqns) or any(map(has_a_rule, inner))

    def rewritten_param(param: object) -> object:
        if isinstance(param, tuple) and param and isinstance(param[0], ClosedJaxpr):
            return getattr(param, "_make", tuple)(map(rewritten_param, param))
        if isinstance(param, Jaxpr) and not isinstance(param, ClosedJaxpr):  # of jax.checkpoint
            closed: Any = rewritten_param(ClosedJaxpr(param, ()))
            return param if closed.consts else closed.jaxpr
        if not isinstance(param, ClosedJaxpr) or not has_a_rule(param.jaxpr):
            return param
        return jax.make_jaxpr(rewritten(jaxpr_as_fun(param), all_rules))(*param.in_avals)

    def control_flow(primitive: Primitive, *operands: jax.Array, **params: object) -> PyTree:
        return primitive.bind(*operands, **{n: rewritten_param(x) for n, x in params.items()})

    all_rules: Rules = {**rules, **{x.name: partial(control_flow, x) for x in _CONTROL_FLOW}}
    return rewritten(function, all_rules)
