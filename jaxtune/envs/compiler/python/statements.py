"""Running statements."""

import ast
import contextlib
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import FunctionType

import scipy

from jaxtune.envs.compiler import plain
from jaxtune.envs.compiler.data.iteration import for_each
from jaxtune.envs.compiler.data.logic import usable
from jaxtune.envs.compiler.python import attributes, matching, operators, subscripts
from jaxtune.envs.compiler.python.expressions import OPERATORS, assign, closure, evaluate, holds
from jaxtune.envs.compiler.python.frames import Frame
from jaxtune.envs.compiler.refusal import Line, Refusal
from jaxtune.envs.compiler.symbolic import garbage, heap, loops, paths
from jaxtune.envs.compiler.symbolic.carry import Widened
from jaxtune.envs.compiler.symbolic.machine import End, Exit, machine, opaque, refusal
from jaxtune.envs.compiler.symbolic.values import Value
from jaxtune.envs.host.pickling import file_of

_MOST_STATEMENTS = 300_000
_OURS = str(Path(plain.__file__).parent), str(Path(scipy.__file__).parent)
_WITHOUT_EFFECT = ("errstate", "catch_warnings")


def run(body: list[ast.stmt], frame: Frame) -> None:
    state = machine()
    for statement in body:
        note_line(statement, frame)
        state.statements += 1
        if state.statements > _MOST_STATEMENTS:
            raise refusal("runs too many statements to trace", "Do that work in __init__.")
        try:
            with garbage.collected():
                _run(statement, frame)
        except (paths.Left, Widened, Refusal):
            raise
        except Exception as error:  # nothing that was not foreseen is taken to be understood
            raise refusal("uses Python or a library in a way that is not compiled") from error


def note_line(node: ast.stmt | ast.expr, frame: Frame) -> None:
    """Messages name the user's line, and none of our own."""
    if not is_ours(frame.outer):
        machine().line = Line(file_of(frame.outer.__code__), node.lineno)


def is_ours(function: FunctionType) -> bool:
    return function.__code__.co_filename.startswith(_OURS)


def _evaluated(node: ast.expr, frame: Frame) -> Value:
    """What is not compiled may be skipped, unless it matters whether it raises."""
    value = evaluate(node, frame)
    is_tried = any(kinds is not AttributeError for kinds, _ in machine().handlers)
    return usable(value) if is_tried else value


def _run(statement: ast.stmt, frame: Frame) -> None:
    match statement:
        case ast.Assign(targets, value):
            found = _evaluated(value, frame)
            for target in targets:
                assign(target, found, frame)
        case ast.AnnAssign(target, _, value):
            if value:
                assign(target, evaluate(value, frame), frame)
        case ast.AugAssign(target, sign, value):
            _update(target, partial(_changed, OPERATORS[type(sign)], value, frame), frame)
        case ast.Expr(value):
            _evaluated(value, frame)
        case ast.Return(value):
            leave_with(evaluate(value, frame), frame)
        case ast.If():
            _if(statement, frame)
        case ast.For() | ast.While():
            _loop(statement, frame)
        case ast.Break() | ast.Continue():
            paths.leave(frame.loops[-1][isinstance(statement, ast.Continue)])
        case ast.Assert(test, _):
            paths.require(holds(test, frame), AssertionError(), is_raised=True)
        case ast.Raise(error):
            paths.throw(_exception(error, frame), is_raised=not is_ours(frame.outer))
        case ast.Try(finalbody=[]):
            _try(statement, frame)
        case ast.Try():
            _try_finally(statement, frame)
        case ast.With(items, body) if all(_is_without_effect(x.context_expr, frame) for x in items):
            run(body, frame)
        case ast.With([ast.withitem(ast.Call(function, kinds, []), None)], body) if (
            evaluate(function, frame) is contextlib.suppress
        ):
            handler = ast.ExceptHandler(ast.Tuple(kinds), None, [])
            _try(ast.Try(body, [handler], [], []), frame)
        case ast.Match(subject, cases):
            _match(evaluate(subject, frame), cases, frame)
        case ast.FunctionDef(name, decorator_list=[]):
            frame.set(name, closure(statement, frame))
        case ast.Delete(targets):
            for target in targets:
                _delete(target, frame)
        case ast.Global(names) | ast.Nonlocal(names):
            frame.outside |= dict.fromkeys(names, type(statement).__name__.lower())
        case ast.Import() | ast.ImportFrom(level=0):
            _import(statement, frame)
        case ast.Pass():
            pass
        case ast.With(items):
            for item in items:
                evaluate(item.context_expr, frame)  # so that a call of open is named
            raise refusal("has a with statement")
        case _:
            raise refusal(
                f"has a kind of statement that is not compiled ({type(statement).__name__})"
            )


def _if(statement: ast.If, frame: Frame) -> None:
    state, yes, no = machine(), statement.body, statement.orelse
    drawn = heap.read(state.draws)
    is_true = holds(statement.test, frame)
    if isinstance(yes[-1], ast.Raise) and heap.read(state.draws) is not drawn:
        error = _exception(yes[-1].exc, frame)
        # Workers start such an episode again, whereas a twin would have to stop the run.
        if not paths.is_caught(error) and not is_ours(frame.outer):
            note_line(yes[-1], frame)
            raise refusal(f"{paths.problem_of(error)} by chance")
    paths.branch(is_true, partial(run, yes, frame), partial(run, no, frame))


def leave_with(value: Value, frame: Frame) -> None:
    """Return. The call's variables are dropped first, so that they are not merged."""
    if not frame.is_captured and not frame.loops:
        heap.forget(frame.scopes[0])
    paths.leave(frame, value)


def _changed(function: operators.Operator, node: ast.expr, frame: Frame, old: Value) -> Value:
    return operators.in_place(function, old, evaluate(node, frame))


def _update(target: ast.expr, change: Callable[[Value], Value], frame: Frame) -> None:
    """As in ``a[i] += 1``, where `a` and `i` are evaluated once."""
    if isinstance(target, ast.Attribute):
        owner = evaluate(target.value, frame)
        attributes.put(owner, target.attr, change(attributes.get(owner, target.attr)))
    elif isinstance(target, ast.Subscript):
        owner, key = evaluate(target.value, frame), evaluate(target.slice, frame)
        subscripts.put(owner, key, change(subscripts.get(owner, key)))
    else:
        assign(target, change(evaluate(target, frame)), frame)


def _delete(target: ast.expr, frame: Frame) -> None:
    if isinstance(target, ast.Subscript):
        subscripts.delete(evaluate(target.value, frame), evaluate(target.slice, frame))
    elif isinstance(target, ast.Name):
        frame.delete(target.id)
    else:
        raise refusal("deletes an attribute", "Set it to None.")


def _loop(loop: ast.For | ast.While, frame: Frame) -> None:
    broken, continued = object(), object()

    def turn(item: Value = None) -> None:
        if isinstance(loop, ast.For):
            assign(loop.target, item, frame)
        frame.loops.append((broken, continued))
        try:
            paths.until(continued, partial(run, loop.body, frame))
        finally:
            frame.loops.pop()
            note_line(loop, frame)

    def to_its_end() -> None:
        if isinstance(loop, ast.For):
            for_each(evaluate(loop.iter, frame), turn)
        else:
            loops.repeat_while(partial(holds, loop.test, frame), turn)
        run(loop.orelse, frame)

    paths.until(broken, to_its_end)


def _exception(node: ast.expr | None, frame: Frame) -> BaseException:
    """With its message only if that is written out, as any other may be traced."""
    if node is None:
        raise refusal("raises an exception again")
    error = evaluate(node.func if isinstance(node, ast.Call) else node, frame)
    if isinstance(error, type) and issubclass(error, BaseException):
        args = [x.value for x in getattr(node, "args", ()) if isinstance(x, ast.Constant)]
        made = error.__new__(error, *args)
        if paths.is_caught(made):  # the program goes on, with whatever its arguments have done
            for argument in getattr(node, "args", ()):
                evaluate(argument, frame)
        return made
    if not isinstance(error, BaseException):
        raise refusal("raises an exception that is computed")
    return error


def _try(statement: ast.Try, frame: Frame) -> None:
    state, done = machine(), object()
    targets = [(evaluate(x.type, frame) or BaseException, object()) for x in statement.handlers]

    def guarded() -> None:
        state.handlers += targets[::-1]
        try:
            run(statement.body, frame)
        finally:
            del state.handlers[len(state.handlers) - len(targets) :]
        run(statement.orelse, frame)
        paths.leave(done)

    def handle(handler: ast.ExceptHandler, ends: list[End]) -> None:
        paths.join(ends)
        if handler.name:
            frame.set(handler.name, opaque("reads an exception that it has caught"))
        run(handler.body, frame)
        paths.leave(done)

    def whole() -> None:
        paths.ends_of(guarded)
        for handler, (_, target) in zip(statement.handlers, targets, strict=True):
            paths.ends_of(partial(handle, handler, paths.exits_to(target)))
        raise paths.Left

    paths.until(done, whole)


def _try_finally(statement: ast.Try, frame: Frame) -> None:
    """The last part runs on each way out but a fault, after which nothing counts."""
    flow = machine().flow
    earlier, frame.is_captured = len(flow.exits), True  # so that a return keeps the variables
    ends = paths.ends_of(partial(_try, statement, frame))
    exits = flow.exits[earlier:]
    del flow.exits[earlier:]

    def go_on(exit: Exit) -> None:
        value = paths.resume(exit.end)
        run(statement.finalbody, frame)
        paths.leave(exit.target, value)

    for exit in exits:
        paths.ends_of(partial(go_on, exit))
    paths.join(ends)
    run(statement.finalbody, frame)


def _is_without_effect(node: ast.expr, frame: Frame) -> bool:
    """Whether it only hides warnings."""
    if not isinstance(node, ast.Call) or "'raise'" in ast.unparse(node):
        return False
    return getattr(evaluate(node.func, frame), "__name__", None) in _WITHOUT_EFFECT


def _match(subject: Value, cases: list[ast.match_case], frame: Frame) -> None:
    if cases:
        first, rest = cases[0], partial(_match, subject, cases[1:], frame)
        body = partial(run, first.body, frame)

        captured = frame.inner()  # as a pattern that fails sets no name

        def guarded() -> None:
            for name, value in heap.read(captured.scopes[0]).items():
                frame.set(name, paths.present(value, paths.unreachable))
            paths.branch(holds(first.guard, frame) if first.guard else True, body, rest)

        paths.branch(matching.fits(first.pattern, subject, captured), guarded, rest)


def _import(statement: ast.Import | ast.ImportFrom, frame: Frame) -> None:
    for alias in statement.names:
        name = str(statement.module) if isinstance(statement, ast.ImportFrom) else alias.name
        if name not in sys.modules:
            raise refusal(f"imports {name}", "Import it at the top of the file.")
        if isinstance(statement, ast.ImportFrom):
            frame.set(alias.asname or alias.name, attributes.get(sys.modules[name], alias.name))
        else:
            name = name if alias.asname else name.partition(".")[0]
            if frame.outside.get(alias.asname or name) == "global":  # as Counter does on first use
                frame.outer.__globals__[alias.asname or name] = sys.modules[name]
            else:
                frame.set(alias.asname or name, sys.modules[name])
