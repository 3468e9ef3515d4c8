"""Generators that are kept in an attribute, and that `next` advances from step to step.

Such a one has some statements and then one loop, with one `yield` among that loop's own statements.
"""

import ast
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from jaxtune.envs.compiler.data.logic import truth, usable
from jaxtune.envs.compiler.plain.iterators import Suspended
from jaxtune.envs.compiler.python import statements
from jaxtune.envs.compiler.python.expressions import assign, evaluate, holds
from jaxtune.envs.compiler.python.frames import Frame
from jaxtune.envs.compiler.symbolic import aliasing, heap, paths
from jaxtune.envs.compiler.symbolic.machine import machine
from jaxtune.envs.compiler.symbolic.values import ABSENT, Closure, Ref, Scope, Value

# No variable can have these names.
_HAS_BEGUN, _IS_OVER, _ITEMS = "has begun", "is over", "its items"
_HOLDING_VARIABLES = (ast.Lambda, ast.FunctionDef, ast.GeneratorExp, ast.Global, ast.Nonlocal)


class _Parts(NamedTuple):
    set_up: list[ast.stmt]
    loop: ast.For | ast.While
    before: list[ast.stmt]
    yielded: ast.Yield
    after: list[ast.stmt]


def _outside_loops(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    is_loop = isinstance(node, ast.For | ast.While)
    for child in getattr(node, "orelse", ()) if is_loop else ast.iter_child_nodes(node):
        yield from _outside_loops(child)


@cache
def _parts_of(node: ast.FunctionDef | ast.Lambda) -> _Parts | None:
    if isinstance(node, ast.Lambda):
        return None
    *set_up, loop = node.body
    if not isinstance(loop, ast.For | ast.While) or loop.orelse:
        return None
    inside = [each for statement in node.body for each in ast.walk(statement)]
    yields = [each for each in inside if isinstance(each, ast.Yield | ast.YieldFrom)]
    own = [each for statement in loop.body for each in _outside_loops(statement)]
    if any(isinstance(each, ast.Break | ast.Continue) for each in own):
        return None
    if len(yields) > 1 or any(isinstance(each, _HOLDING_VARIABLES) for each in inside):
        return None
    for nth, statement in enumerate(loop.body):
        if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Yield):
            return _Parts(set_up, loop, loop.body[:nth], statement.value, loop.body[nth + 1 :])
    return None


def can_be_kept(closure: Closure) -> bool:
    return not closure.scopes and _parts_of(closure.node) is not None


def new(closure: Closure, variables: dict[str, Value]) -> Ref:
    """Before its first statement."""
    content = variables | {_HAS_BEGUN: False, _IS_OVER: False}
    return heap.new(Suspended, content, replace(closure, defaults=()))


def resume(generator: Ref) -> Value:
    state, variables = machine(), usable(heap.read(generator))
    line, scope = state.line, heap.new(Scope, variables)
    frame = Frame(generator.setting.outer, (scope,), is_captured=True)
    aliasing.write(generator, variables | {_IS_OVER: True})  # unless it gets to its yield

    def to_its_yield() -> Value:
        paths.branch(truth(frame.get(_IS_OVER)), partial(paths.leave, frame))
        value = _advance(generator.setting, frame)
        aliasing.write(generator, heap.read(scope))
        paths.leave(generator, value)

    def whole() -> Value:
        paths.until(frame, to_its_yield)
        return ABSENT

    failing = partial(paths.throw, RuntimeError("generator raised StopIteration"))
    value = paths.catching(StopIteration, partial(paths.until, generator, whole), failing)
    heap.forget(scope)
    state.line = line
    return paths.present(value, partial(paths.throw, StopIteration()))


def _advance(closure: Closure, frame: Frame) -> Value:
    state, parts = machine(), _parts_of(closure.node)
    assert parts
    loop, end = parts.loop, partial(paths.leave, frame)

    def begin() -> None:
        statements.run(parts.set_up, frame)
        frame.set(_HAS_BEGUN, True)
        if isinstance(loop, ast.For):
            frame.set(_ITEMS, state.call(iter, evaluate(loop.iter, frame)))

    paths.branch(truth(frame.get(_HAS_BEGUN)), partial(statements.run, parts.after, frame), begin)
    statements.note_line(loop, frame)
    if isinstance(loop, ast.For):
        item = paths.catching(StopIteration, partial(state.call, next, frame.get(_ITEMS)), end)
        assign(loop.target, item, frame)
    else:
        paths.branch(holds(loop.test, frame), lambda: None, end)
    statements.run(parts.before, frame)
    statements.note_line(parts.yielded, frame)
    return evaluate(parts.yielded.value, frame)
