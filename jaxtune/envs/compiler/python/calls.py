"""Calling any value."""

import ast
import inspect
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from types import FunctionType, MethodType
from typing import Any, NoReturn

from jaxtune.envs.compiler.data.logic import usable
from jaxtune.envs.compiler.plain.hooks import NATIVE
from jaxtune.envs.compiler.python import (
    attributes,
    caches,
    effects,
    libraries,
    objects,
    randomness,
    statements,
    suspending,
)
from jaxtune.envs.compiler.python.expressions import evaluate
from jaxtune.envs.compiler.python.frames import Frame
from jaxtune.envs.compiler.python.models import model_of
from jaxtune.envs.compiler.python.source import Definition, definition_of, tail_calls_in
from jaxtune.envs.compiler.symbolic import bounds, heap, loops, paths
from jaxtune.envs.compiler.symbolic.machine import Handler, Machine, machine, refusal
from jaxtune.envs.compiler.symbolic.values import (
    Bound,
    Builtin,
    Cell,
    Choice,
    Closure,
    Opaque,
    Pushed,
    Ref,
    Scope,
    Value,
    data_of,
)

_DEEPEST = 40


def new_machine() -> Machine:
    return Machine(call, attributes.get)


def call(function: Value, /, *args: Value, **kwargs: Value) -> Value:
    if isinstance(function, Choice | Opaque):
        return paths.each(lambda option: call(option, *args, **kwargs), usable(function))
    if isinstance(function, Builtin):
        return function.run(*args, **kwargs)
    if isinstance(function, Bound):
        return call(function.function, function.owner, *args, **kwargs)
    if isinstance(function, Closure):
        return _interpret(function, args, kwargs)
    if isinstance(function, Ref):
        return _call_object(function, args, kwargs)
    if function is None:
        paths.throw(TypeError("None is not callable"))
    if model := model_of(function):
        return model(*args, **kwargs)
    if stand_in := randomness.stand_in(function):
        return call(stand_in, *args, **kwargs)
    if hasattr(function, "cache_info"):
        return caches.call(function, args, kwargs)
    if isinstance(function, partial):
        named = {name: heap.existing(value) for name, value in function.keywords.items()}
        return call(
            heap.existing(function.func), *heap.existing(function.args), *args, **named | kwargs
        )
    if isinstance(function, type) and issubclass(function, BaseException):
        return objects.construct(function, [], {})
    if not effects.is_read(function):
        return libraries.call(function, [*args], kwargs)
    if isinstance(function, type):
        return objects.construct(function, [*args], kwargs)
    if isinstance(function, MethodType):
        return call(function.__func__, heap.existing(function.__self__), *args, **kwargs)
    if function in NATIVE:
        return libraries.by_cases(function, [*args], kwargs, remembers=True)
    if hasattr(function, "dispatch") and hasattr(function, "registry"):  # functools.singledispatch
        return call(function.dispatch(attributes.kind_of(args[0])), *args, **kwargs)
    return _interpret(_as_closure(function), args, kwargs)


def _call_object(ref: Ref, args: tuple[Value, ...], kwargs: dict[str, Value]) -> Value:
    paths.require(inspect.isfunction(ref.kind.__call__), TypeError("it is not callable"))
    return call(ref.kind.__call__, ref, *args, **kwargs)


def _as_closure(function: FunctionType) -> Closure:
    code, node = function.__code__, definition_of(function)
    names = code.co_varnames[: code.co_argcount][::-1]
    defaults = dict(zip(names, (function.__defaults__ or ())[::-1], strict=False))
    defaults |= function.__kwdefaults__ or {}
    return Closure(node, function, (), tuple((x, heap.existing(y)) for x, y in defaults.items()))


@cache
def _signature(node: Definition) -> inspect.Signature:
    """With no defaults, which `bind_partial` does without."""
    given, of = node.args, inspect.Parameter
    groups: list[tuple[Sequence[ast.arg | None], Any]] = [
        (given.posonlyargs, of.POSITIONAL_ONLY),
        (given.args, of.POSITIONAL_OR_KEYWORD),
        ([given.vararg], of.VAR_POSITIONAL),
        (given.kwonlyargs, of.KEYWORD_ONLY),
        ([given.kwarg], of.VAR_KEYWORD),
    ]
    return inspect.Signature([of(x.arg, kind) for group, kind in groups for x in group if x])


@cache
def _yields(node: ast.AST) -> bool:
    inner = (x for x in ast.iter_child_nodes(node) if not isinstance(x, Definition))
    return isinstance(node, ast.Yield | ast.YieldFrom) or any(map(_yields, inner))


def _variables(
    closure: Closure, args: tuple[Value, ...], kwargs: dict[str, Value]
) -> dict[str, Value]:
    signature, given = _signature(closure.node), closure.node.args
    try:
        variables = dict(closure.defaults) | signature.bind_partial(*args, **kwargs).arguments
    except TypeError as error:
        _fail_to_call(closure, error)
    if given.vararg:
        variables.setdefault(given.vararg.arg, ())
    if given.kwarg:
        variables[given.kwarg.arg] = heap.new(dict, variables.get(given.kwarg.arg, {}))
    if len(variables) != len(signature.parameters):
        _fail_to_call(closure, TypeError("an argument is missing"))
    return variables


def _fail_to_call(closure: Closure, error: TypeError) -> NoReturn:
    if statements.is_ours(closure.outer):  # the library's own function may well take them
        raise refusal("passes a library arguments that are not compiled") from error
    paths.throw(error)


def _interpret(closure: Closure, args: tuple[Value, ...], kwargs: dict[str, Value]) -> Value:
    variables = _variables(closure, args, kwargs)

    def run(on_yield: Callable[[Value], None] | None = None) -> Value:
        state, scopes = machine(), (heap.new(Scope, variables), *closure.scopes)
        frame, line = Frame(closure.outer, scopes, next(iter(args), None), on_yield), state.line
        if state.depth > _DEEPEST:
            raise refusal("calls itself as deep as its data say", "Write it as a loop.")
        state.depth += 1
        try:
            body = _run_as_a_loop if tail_calls_in(closure.node) else _run_body
            return paths.until(frame, partial(body, closure, frame))
        finally:
            state.depth, state.line = state.depth - 1, line

    def push(body: Callable[[Value], None]) -> None:
        run(partial(_in_its_loop, body, [*machine().handlers]))

    if not _yields(closure.node):
        return run()
    suspend = partial(suspending.new, closure, variables)
    return Pushed(push, suspend if suspending.can_be_kept(closure) else None)


def _in_its_loop(body: Callable[[Value], None], handlers: list[Handler], item: Value) -> None:
    """A `try` round a `yield` does not catch what the loop over the generator raises."""
    state = machine()
    own, line, state.handlers = state.handlers, state.line, [*handlers]
    try:
        body(item)
    finally:
        state.handlers, state.line = own, line


def _run_as_a_loop(closure: Closure, frame: Frame) -> None:
    """For a function that ends by calling itself, as to draw again."""
    again, depth = object(), heap.new(Cell, (0,))

    def call_last(function: Value, /, *args: Value, **kwargs: Value) -> Value:
        if isinstance(function, Bound):
            return call_last(function.function, function.owner, *args, **kwargs)
        own = _as_closure(function) if function is closure.outer else function
        if isinstance(own, Closure) and own == closure and not frame.is_captured:
            deeper = bounds.plus(heap.read(depth)[0], 1)
            paths.require(data_of(deeper) < sys.getrecursionlimit(), RecursionError())
            heap.store(depth, (deeper,))
            heap.store(frame.scopes[0], _variables(closure, args, kwargs))
            paths.leave(again)
        return call(function, *args, **kwargs)

    def turn() -> None:
        paths.until(again, partial(_run_body, closure, frame))

    frame.tail_calls = dict.fromkeys(tail_calls_in(closure.node), call_last)
    frame.loops.append((frame, again))  # so that a return keeps the variables
    loops.repeat_while(lambda: True, turn)


def _run_body(closure: Closure, frame: Frame) -> None:
    node = closure.node
    if isinstance(node, ast.Lambda):
        statements.note_line(node, frame)
        statements.leave_with(evaluate(node.body, frame), frame)
    else:
        statements.run(node.body, frame)
        statements.leave_with(None, frame)
