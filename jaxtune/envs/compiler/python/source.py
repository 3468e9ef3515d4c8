"""Finding the syntax tree of a function."""

import __future__

import ast
import dis
import inspect
import linecache
from collections.abc import Sequence
from functools import cache, lru_cache
from types import CodeType, FunctionType

from jaxtune.envs.compiler.symbolic.machine import refusal
from jaxtune.envs.host.pickling import file_of

Definition = ast.FunctionDef | ast.Lambda

_WITH_A_VALUE = {*dis.hasname, *dis.haslocal, *dis.hasfree, *dis.hascompare}
# Operators, and the constants that have instructions of their own from Python 3.14.
_ALSO_WITH_A_VALUE = ("_OP", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT")
_PADDING = ("PUSH_NULL", "NOP", "EXTENDED_ARG")


def definition_of(function: FunctionType) -> Definition:
    code = function.__code__
    if found := _definition(code, _text_of(function)):
        return found
    problem = f"calls {function.__qualname__}, whose source is missing or has changed since import"
    raise refusal(problem, "Keep it in a file, and reload that after an edit.")


def _text_of(function: FunctionType) -> str:
    file = file_of(function.__code__)
    linecache.checkcache(file)  # it may have been edited and imported again
    return "".join(linecache.getlines(file, function.__globals__))


@lru_cache(maxsize=4096)
def _definition(code: CodeType, text: str) -> Definition | None:
    try:
        definitions, codes = _parsed(text, code.co_flags & __future__.annotations.compiler_flag)
    except SyntaxError:
        return None
    places = [x for x in code.co_positions() if x[0] and x[2] is not None and x[2] != x[3]]
    # Of lambdas on one line, it is the smallest that holds all of the code.
    fitting = [x for x in definitions.get(code.co_firstlineno, ()) if _is_it(x, code, places)]
    found = max(fitting, key=lambda node: node.col_offset, default=None)
    gist = _gist(code)
    # pytest rewrites assertions, so such code cannot be compared.
    is_rewritten = any(value == "@pytest_ar" for value, *_ in gist)
    is_current = any(gist == _gist(x) for x in codes.get(code.co_firstlineno, ()))
    return found if is_current or is_rewritten else None


def _is_it(node: Definition, code: CodeType, places: Sequence[tuple[int | None, ...]]) -> bool:
    if isinstance(node, ast.FunctionDef):
        return node.name == code.co_name
    start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
    return code.co_name == "<lambda>" and all(
        start <= (first, left) and (last, right) <= end for first, last, left, right in places
    )


@lru_cache(maxsize=64)
def _parsed(
    text: str, future: int
) -> tuple[dict[int, list[Definition]], dict[int, list[CodeType]]]:
    """A file's functions by their first lines: as trees, and compiled."""
    tree = ast.parse(text)
    definitions: dict[int, list[Definition]] = {}
    codes: dict[int, list[CodeType]] = {}
    flags = future | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT  # as in a notebook
    waiting = [compile(tree, "<source>", "exec", flags, dont_inherit=True)]
    for code in waiting:
        codes.setdefault(code.co_firstlineno, []).append(code)
        waiting += filter(inspect.iscode, code.co_consts)
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef):
            _mangle(node)
        if isinstance(node, Definition):
            first = min(x.lineno for x in [node, *getattr(node, "decorator_list", ())])
            definitions.setdefault(first, []).append(node)
    return definitions, codes


def _mangle(owner: ast.ClassDef) -> None:
    """Python puts a class's name in front of its private attributes."""
    for node in ast.walk(owner):
        if isinstance(node, ast.Attribute) and _is_private(node.attr):
            node.attr = f"_{owner.name.lstrip('_')}{node.attr}"


def _is_private(name: str) -> bool:
    return name.startswith("__") and not name.endswith("__")


def _gist(code: CodeType) -> set[tuple[object, ...]]:
    """Its names, constants and operators, each with its place.

    An edit would change those. Compiling a statement at a time, as a notebook does, would not.
    """
    gist: set[tuple[object, ...]] = set()
    for x in dis.get_instructions(code):
        if inspect.iscode(x.argval):
            gist |= _gist(x.argval)
        elif x.positions and x.opname not in _PADDING:
            value, (line, end_line, start, end) = _value_of(x, code), x.positions
            # A global and a call's keywords end elsewhere, depending on how the call is compiled.
            is_by_start = x.opname == "LOAD_GLOBAL" or isinstance(value, tuple)
            gist.add((value, line, start) if is_by_start else (value, end_line, end))
    return gist | {(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount],)}


def _value_of(instruction: dis.Instruction, code: CodeType) -> object:
    if instruction.opcode in dis.hasconst:
        return code.co_consts[instruction.arg or 0]
    if instruction.opcode in _WITH_A_VALUE or instruction.opname.endswith(_ALSO_WITH_A_VALUE):
        return instruction.argval
    return instruction.opname if instruction.opname.startswith("UNARY") else None


@cache
def tail_calls_in(node: Definition) -> list[ast.Call]:
    """The calls by its own name whose result is its own, with nothing left to do after them."""
    if isinstance(node, ast.Lambda):
        return []
    inside = [each for statement in node.body for each in ast.walk(statement)]
    if any(isinstance(each, ast.Try | ast.With | ast.Yield | ast.YieldFrom) for each in inside):
        return []
    results = [each.value for each in inside if isinstance(each, ast.Return) and each.value]
    if not results:
        bodies = [each.body for each in inside if isinstance(each, ast.If)]
        early = [body[:-1] for body in bodies if isinstance(body[-1], ast.Return)]
        results = [value for body in [node.body, *early] for value in _last_values(body)]
    calls = [each for each in results if isinstance(each, ast.Call)]
    names = node.name, f"self.{node.name}"
    return [each for each in calls if ast.unparse(each.func) in names]


def _last_values(body: list[ast.stmt]) -> list[ast.expr]:
    match body:
        case [*_, ast.Expr(value)]:
            return [value]
        case [*_, ast.If(_, yes, no)]:
            return _last_values(yes) + _last_values(no)
    return []
