"""The values in rl-zoo's Python, which is parsed and never run."""

import ast
import copy
import operator
from collections.abc import Callable
from typing import Any

from jaxtune.config.yaml_text import MOST_VALUES
from jaxtune.core.errors import ConfigError
from jaxtune.core.parsing import shown

_ARITHMETIC: dict[type, Callable[[Any, Any], object]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: operator.pow,
}
_FUNCTIONS: dict[str, Callable[..., object]] = {
    **dict.fromkeys(["dict", "OrderedDict", "collections.OrderedDict"], dict),
    **dict.fromkeys(["deepcopy", "copy.deepcopy"], copy.deepcopy),
    **dict.fromkeys(["copy", "copy.copy"], copy.copy),
    "int": int,
    "float": float,
}
_LONGEST_LIST, _LARGEST_POWER, _LARGEST_NUMBER = 1000, 64, 1e30
_WRITE_IT_OUT = "jaxtune reads the file without running it, so write the value itself."


class Code(str):
    """Python whose value only running it would give, such as ``nn.ReLU``."""


def refuse_code_in(value: object) -> None:
    if isinstance(value, Code):
        raise ConfigError(f"{value[:80]} is Python code. {_WRITE_IT_OUT}")
    items = value.values() if isinstance(value, dict) else value
    for item in items if isinstance(value, dict | list) else ():  # type: ignore[attr-defined]
        refuse_code_in(item)


def value_of(text: object) -> Any:
    """Of a string that rl-zoo evaluates, such as ``dict(net_arch=[64])``."""
    if not isinstance(text, str) or isinstance(text, Code):
        return text
    try:
        return _Reader().value(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ConfigError(f"{shown(text)} is not valid Python. Check its brackets.") from None


def variables_of(source: str, origin: str) -> dict[str, Any]:
    """Those that a Python file sets at its top level."""
    reader = _Reader()
    try:
        reader.follow(ast.parse(source).body)
    except SyntaxError as error:
        place = f"{origin}, line {error.lineno or 1}"
        raise ConfigError(f"not valid Python: {error.msg}.", place=place) from None
    except ConfigError as error:
        raise ConfigError(error.problem, place=f"{origin}, line {reader.line}") from None
    except (ValueError, RecursionError, MemoryError):
        raise ConfigError("is nested too deeply, or is no Python.", place=origin) from None
    return reader.variables


class _Reader:
    """Follows assignments of plain data. It calls nothing that the text names."""

    def __init__(self) -> None:
        self.variables: dict[str, Any] = {}
        self.line, self._steps = 1, 0

    def follow(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self.line = statement.lineno
            try:
                self._follow(statement)
            except (TypeError, LookupError, AttributeError):
                raise self._unfollowed(statement) from None

    def _follow(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign(targets, node):
                value = self.value(node)
                for target in targets:
                    self._assign(target, value)
            case ast.AnnAssign(target, _, ast.expr() as node):
                self._assign(target, self.value(node))
            case ast.Expr(ast.Call(ast.Attribute(owner, "update"), args, keywords)) if isinstance(
                table := self.value(owner), dict
            ):
                table.update(*map(self.value, args), **self._keywords(keywords))
            case ast.For(target, items, body, []) if isinstance(listed := self.value(items), list):
                for item in listed:
                    self._assign(target, item)
                    self.follow(body)
            case ast.FunctionDef(name) | ast.ClassDef(name):
                self.variables[name] = Code(name)
            case ast.If(ast.Compare(ast.Name("__name__"), [ast.Eq()]), _, []):
                pass
            case ast.Expr(ast.Call(ast.Name("print" | "pprint"))):
                pass
            case _:  # an import, or whatever else leaves the variables alone
                names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
                if any(x.id in self.variables or isinstance(x.ctx, ast.Store) for x in names):
                    raise self._unfollowed(statement)

    @staticmethod
    def _unfollowed(statement: ast.stmt) -> ConfigError:
        first = ast.unparse(statement).partition("\n")[0][:60]
        return ConfigError(f"`{first}` may change the hyperparameters. {_WRITE_IT_OUT}")

    def _assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self.variables[name] = value
            case ast.Subscript(owner, key) if not isinstance(holder := self.value(owner), Code):
                holder[self.value(key)] = value
            case ast.Tuple(names) if isinstance(value, list) and len(value) == len(names):
                for each, item in zip(names, value, strict=True):
                    self._assign(each, item)
            case _ if any(getattr(node, "id", "") in self.variables for node in ast.walk(target)):
                raise TypeError

    def value(self, node: ast.expr) -> Any:
        self._steps += 1
        if self._steps > MOST_VALUES:
            raise ConfigError(f"there are over {MOST_VALUES:,} values. Keep only the entry.")
        try:
            return self._value(node)
        except ConfigError:
            raise
        except (TypeError, ValueError, LookupError, ArithmeticError):
            return Code(ast.unparse(node))

    def _value(self, node: ast.expr) -> Any:
        """Raises TypeError for what is not plain data."""
        match node:
            case ast.Constant(str() | int() | float() | None as constant):
                return constant
            case ast.Name(name):
                return self.variables[name]
            case ast.List(items) | ast.Tuple(items):
                return [*map(self.value, items)]
            case ast.Dict(keys, values):
                table: dict[object, object] = {}
                for key, item in zip(keys, map(self.value, values), strict=True):
                    table |= {self._known(key): item} if key else {**item}
                return table
            case ast.DictComp(key, item, [ast.comprehension(target, items, [])]):
                table = {}
                for each in self._known(items):
                    self._assign(target, each)
                    table[self._known(key)] = self.value(item)
                return table
            case ast.Subscript(owner, key):
                return self._known(owner)[self._known(key)]
            case ast.UnaryOp(ast.USub(), operand):
                return -self._known(operand)
            case ast.BinOp(left, operation, right):
                return _combined(self._known(left), operation, self._known(right))
            case ast.Call(function, args, keywords) if ast.unparse(function) in _FUNCTIONS:
                make = _FUNCTIONS[ast.unparse(function)]
                return make(*map(self._known, args), **self._keywords(keywords))
            case ast.Call(ast.Attribute(owner, "copy"), [], []):
                return copy.copy(self._known(owner))
        raise TypeError

    def _known(self, node: ast.expr) -> Any:
        if isinstance(value := self.value(node), Code):
            raise TypeError
        return value

    def _keywords(self, keywords: list[ast.keyword]) -> dict[str, object]:
        given: dict[str, object] = {}
        for each in keywords:
            given |= {each.arg: self.value(each.value)} if each.arg else {**self._known(each.value)}
        return given


def _combined(left: Any, operation: ast.operator, right: Any) -> object:
    """Only what stays small, as ``2 ** 11`` or ``[64] * 2`` does."""
    match left, operation, right:
        case dict(), ast.BitOr(), dict():
            return left | right
        case list(), ast.Mult(), int() if len(left) * right <= _LONGEST_LIST:
            return left * right
        case list(), ast.Add(), list() if len(left) + len(right) <= _LONGEST_LIST:
            return left + right
        case int() | float(), _, int() | float() if max(abs(left), abs(right)) < _LARGEST_NUMBER:
            if not isinstance(operation, ast.Pow) or (left >= 0 and right <= _LARGEST_POWER):
                return _ARITHMETIC[type(operation)](left, right)
    raise TypeError
