"""A DataFrame's `query`, as the Python expression that gives the same rows."""

import ast
from functools import reduce

from jaxtune.envs.compiler.symbolic.machine import refusal

TABLE, EQUALS = "<table>", "<equals>"
"""The variables that hold the table, and the function for `==`."""

_VARIABLE = "_variable_"
_PROBLEM = "has a query that is not compiled"


def expression_of(query: str) -> ast.expr:
    """In a query, `&` and `|` bind as loosely as `and` and `or`."""
    text = query.replace("@", _VARIABLE).replace("&", " and ").replace("|", " or ")
    if "`" in query or (text != query and any(_has_signs(x) for x in _quoted(query))):
        raise refusal(_PROBLEM, "Select the rows by a mask.")
    mask = _translated(ast.parse(text.strip(), mode="eval").body)
    return ast.Subscript(ast.Name(TABLE), mask)


def _quoted(query: str) -> list[str]:
    return query.replace('"', "'").split("'")[1::2]


def _has_signs(text: str) -> bool:
    return any(sign in text for sign in "@&|")


def _joined(sign: ast.operator, parts: list[ast.expr]) -> ast.expr:
    return reduce(lambda left, right: ast.BinOp(left, sign, right), parts)


def _translated(node: ast.expr) -> ast.expr:
    match node:
        case ast.Constant():
            return node
        case ast.Name(name) if name.startswith(_VARIABLE):
            return ast.Name(name.removeprefix(_VARIABLE))
        case ast.Name(name):
            return ast.Subscript(ast.Name(TABLE), ast.Constant(name))
        case ast.Attribute(owner, name):
            return ast.Attribute(_translated(owner), name)
        case ast.BinOp(left, sign, right):
            return ast.BinOp(_translated(left), sign, _translated(right))
        case ast.UnaryOp(sign, operand):
            is_not = isinstance(sign, ast.Not)
            return ast.UnaryOp(ast.Invert() if is_not else sign, _translated(operand))
        case ast.BoolOp(sign, operands):
            is_and = isinstance(sign, ast.And)
            return _joined(ast.BitAnd() if is_and else ast.BitOr(), [*map(_translated, operands)])
        case ast.Compare(left, signs, others):
            sides = [*map(_translated, [left, *others])]
            tests = [*map(_compared, sides, signs, sides[1:])]
            return _joined(ast.BitAnd(), tests)
    raise refusal(_PROBLEM, "Select the rows by a mask.")


def _compared(left: ast.expr, sign: ast.cmpop, right: ast.expr) -> ast.expr:
    if isinstance(sign, ast.In | ast.NotIn):
        is_in = ast.Call(ast.Attribute(left, "isin"), [right], [])
        return is_in if isinstance(sign, ast.In) else ast.UnaryOp(ast.Invert(), is_in)
    if isinstance(sign, ast.Eq | ast.NotEq):
        is_equal = ast.Call(ast.Name(EQUALS), [left, right], [])
        return is_equal if isinstance(sign, ast.Eq) else ast.UnaryOp(ast.Invert(), is_equal)
    return ast.Compare(left, [sign], [right])
