"""The variables of a call that is being interpreted."""

import ast
import builtins
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FunctionType

from jaxtune.envs.compiler.python import randomness
from jaxtune.envs.compiler.symbolic import heap, paths
from jaxtune.envs.compiler.symbolic.machine import refusal
from jaxtune.envs.compiler.symbolic.values import ABSENT, Ref, Scope, Value


@dataclass(eq=False)
class Frame:
    """One call.

    Attributes:
        outer: the real function that its code is in, which has the globals.
        scopes: its own variables, and then those of the functions around it.
        first: its first argument, for ``super()``.
        outside: the names that it has declared, each as global or nonlocal.
        loops: the targets of `break` and `continue`, for each loop that it is in.
        is_captured: whether a function that it has defined may outlive it.
        around: for a comprehension, the call that it is in.
        tail_calls: those that may be to itself, each with what runs it as a loop's next turn.
    """

    outer: FunctionType
    scopes: tuple[Ref, ...]
    first: Value = None
    on_yield: Callable[[Value], None] | None = None
    outside: dict[str, str] = field(default_factory=dict)
    loops: list[tuple[object, object]] = field(default_factory=list)
    is_captured: bool = False
    around: "Frame | None" = None
    tail_calls: dict[ast.Call, Callable[..., Value]] = field(default_factory=dict)

    def inner(self) -> "Frame":
        """For a comprehension."""
        scopes = heap.new(Scope, {}), *self.scopes
        return Frame(self.outer, scopes, self.first, around=self.around or self)

    def get(self, name: str) -> Value:
        for scope in () if self.outside.get(name) == "global" else self.scopes:
            if name in (variables := heap.read(scope)):
                return paths.present(variables[name], lambda: paths.throw(UnboundLocalError(name)))
        code, names = self.outer.__code__, self.outer.__globals__
        if name in code.co_freevars and self.outer.__closure__:
            return heap.existing(self.outer.__closure__[code.co_freevars.index(name)].cell_contents)
        if name in (*code.co_varnames, *code.co_cellvars) and name not in code.co_names:
            paths.throw(UnboundLocalError(name))
        if name in names:
            return randomness.global_in(names, name)
        if not hasattr(builtins, name):
            paths.throw(NameError(name))
        return getattr(builtins, name)

    def set(self, name: str, value: Value) -> None:
        scope: Ref | None = self.scopes[0]
        if name in self.outside:
            holding = (scope for scope in self.scopes[1:] if name in heap.read(scope))
            scope = next(holding, None) if self.outside[name] == "nonlocal" else None
        if scope is None:
            mend = "Keep it in an attribute of the environment."
            raise refusal(f"writes the {self.outside[name]} variable {name}", mend)
        heap.store(scope, heap.read(scope) | {name: value})

    def delete(self, name: str) -> None:
        self.set(name, ABSENT)
