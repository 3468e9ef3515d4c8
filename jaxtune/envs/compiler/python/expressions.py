"""Evaluating expressions."""

import ast
import itertools
import operator
from collections.abc import Callable, Sequence
from functools import partial
from types import CodeType

from jaxtune.envs.compiler.data import dicts, ragged, sequences, sets
from jaxtune.envs.compiler.data.iteration import collected, for_each, unpacked
from jaxtune.envs.compiler.data.logic import identical, truth, usable
from jaxtune.envs.compiler.data.operands import is_sequence
from jaxtune.envs.compiler.plain import iterators
from jaxtune.envs.compiler.plain.tables.reshaping import equals_in_a_query
from jaxtune.envs.compiler.python import (
    attributes,
    constants,
    libraries,
    operators,
    queries,
    subscripts,
    table_calls,
)
from jaxtune.envs.compiler.python.frames import Frame
from jaxtune.envs.compiler.symbolic import bounds, heap, narrowing, paths
from jaxtune.envs.compiler.symbolic.conditions import as_bool, negated
from jaxtune.envs.compiler.symbolic.forms import options_of
from jaxtune.envs.compiler.symbolic.machine import machine, refusal
from jaxtune.envs.compiler.symbolic.narrowing import narrowed
from jaxtune.envs.compiler.symbolic.values import (
    Closure,
    Condition,
    Content,
    Opaque,
    Padded,
    Pushed,
    Ref,
    Value,
    View,
    data_of,
    is_array,
)

OPERATORS: dict[type, Callable[..., object]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.Invert: operator.invert,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_WITHOUT_EFFECT = frozenset(
    [
        "abs",
        "bool",
        "float",
        "int",
        "items",
        "keys",
        "len",
        "list",
        "max",
        "mean",
        "min",
        "round",
        "str",
        "sum",
        "tolist",
        "values",
    ]
)
# What takes a varying number of arguments as one list.
_OF_ONE_LIST: dict[object, object] = {
    zip: iterators.transposed,
    itertools.chain: iterators.flattened,
}
_CONVERSIONS: dict[int, Callable[[object], str]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


def evaluate(node: ast.expr | None, frame: Frame) -> Value:
    def value(part: ast.expr | None) -> Value:
        return evaluate(part, frame)

    match node:
        case None:
            return None
        case ast.Constant(constant):
            return constant
        case ast.Name(name):
            return narrowed(frame.get(name))
        case ast.Attribute(owner, name):
            return narrowed(attributes.get(value(owner), name))
        case ast.Subscript(owner, key):
            return narrowed(subscripts.get(value(owner), value(key)))
        case ast.Slice(start, stop, step):
            return slice(value(start), value(stop), value(step))
        case ast.Call():
            return _call(node, frame)
        case ast.BinOp(left, sign, right):
            return operators.binary(OPERATORS[type(sign)], value(left), value(right))
        case ast.UnaryOp(ast.Not(), operand):
            return _negation(value(operand))
        case ast.UnaryOp(sign, operand):
            return operators.unary(OPERATORS[type(sign)], value(operand))
        case ast.Compare(left, signs, others):
            return _compare(value(left), signs, others, frame)
        case ast.BoolOp(sign, operands):
            return _short_circuit(isinstance(sign, ast.And), operands, frame)
        case ast.IfExp(test, yes, no):
            return paths.branch(holds(test, frame), partial(value, yes), partial(value, no))
        case ast.Tuple(parts):
            return operators.as_tuple(_items(parts, frame))
        case ast.List(parts):
            return heap.new(list, _items(parts, frame))
        case ast.Set(parts):
            return sets.new(heap.new(list, _items(parts, frame)))
        case ast.Dict(keys, items):
            return _dict(keys, items, frame)
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            return _comprehension(node, frame)
        case ast.JoinedStr(parts):
            return libraries.by_cases(_joined, [*map(value, parts)], {})
        case ast.FormattedValue(part, conversion, form):
            return libraries.by_cases(_formatted, [value(part), conversion, value(form) or ""], {})
        case ast.Lambda():
            return closure(node, frame)
        case ast.NamedExpr(target, part):
            found = value(part)
            (frame.around or frame).set(target.id, found)
            return found
        case ast.Yield(part) if frame.on_yield:
            return frame.on_yield(value(part))
        case ast.YieldFrom(part) if frame.on_yield:
            return for_each(value(part), frame.on_yield)
    raise refusal(f"has a kind of expression that is not compiled ({type(node).__name__})")


def holds(test: ast.expr, frame: Frame) -> Condition:
    """Of `and`, `or` and `not`, only the truth is kept, as their operands may differ."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return _opposite(holds(test.operand, frame))
    if not isinstance(test, ast.BoolOp):
        return truth(evaluate(test, frame))
    first, *others = test.values
    rest = others[0] if len(others) == 1 else ast.BoolOp(test.op, others)
    parts, is_and = [holds(first, frame)], isinstance(test.op, ast.And)

    def later() -> Value:
        parts.append(holds(rest, frame))
        return as_bool(parts[-1])

    cases = (later, lambda: False) if is_and else (lambda: True, later)
    whole = truth(paths.branch(parts[0], *cases))
    if not any(whole is part for part in parts):
        narrowing.note_all(whole, parts, is_and)
    return whole


def _opposite(test: Condition) -> Condition:
    opposite = negated(test)
    narrowing.note(opposite, narrowing.ruled_out(test, True), narrowing.ruled_out(test, False))
    return opposite


def _joined(*parts: str) -> str:
    return "".join(parts)


def _formatted(value: object, conversion: int, form: str) -> str:
    return format(_CONVERSIONS[conversion](value) if conversion in _CONVERSIONS else value, form)


def _negation(value: Value) -> Value:
    return value if isinstance(value, Opaque) else as_bool(_opposite(truth(value)))


def _short_circuit(is_and: bool, operands: list[ast.expr], frame: Frame) -> Value:
    first = evaluate(operands[0], frame)
    if len(operands) == 1:
        return first
    cases = partial(_short_circuit, is_and, operands[1:], frame), partial(narrowed, first)
    return paths.branch(truth(first), *(cases if is_and else cases[::-1]))


def _compare(left: Value, signs: list[ast.cmpop], others: list[ast.expr], frame: Frame) -> Value:
    sign, right = signs[0], evaluate(others[0], frame)
    if isinstance(sign, ast.Is | ast.IsNot):
        result = as_bool(identical(left, right))
    elif isinstance(sign, ast.In | ast.NotIn):
        result = operators.contains(right, left)
    else:
        result = operators.binary(OPERATORS[type(sign)], left, right)
    if isinstance(sign, ast.IsNot | ast.NotIn):
        result = _negation(result)
    if len(signs) == 1:
        return result
    rest = partial(_compare, right, signs[1:], others[1:], frame)
    return paths.branch(truth(result), rest, lambda: result)


def _items(parts: Sequence[ast.expr], frame: Frame) -> Content:
    content: Content = ()
    for part in parts:
        if isinstance(part, ast.Starred):
            more = collected(evaluate(part.value, frame))
        else:
            more = (evaluate(part, frame),)
        content = sequences.joined(content, more)
    return content


def _dict(keys: list[ast.expr | None], items: list[ast.expr], frame: Frame) -> Value:
    ref = heap.new(dict, {})
    for key, item in zip(keys, items, strict=True):
        if key is None:
            dicts.update(ref, evaluate(item, frame))
        else:
            dicts.set_item(ref, evaluate(key, frame), evaluate(item, frame))
    return ref


def _call(node: ast.Call, frame: Frame) -> Value:
    state, function = machine(), evaluate(node.func, frame)
    args = sequences.unrolled(usable(_items(node.args, frame)))
    if isinstance(args, Padded) and any(function is each for each in _OF_ONE_LIST):
        function, args = _OF_ONE_LIST[function], (heap.new(list, args),)
    if isinstance(args, Padded):
        paths.limit(data_of(args.length) == args.capacity, "passes a varying number of arguments")
        args = tuple(sequences.item_at(args, nth) for nth in range(args.capacity))
    kwargs: dict[str, Value] = {}
    for keyword in node.keywords:
        given = evaluate(keyword.value, frame)
        kwargs |= {keyword.arg: given} if keyword.arg else _keywords(given)
    if (table := _queried(node, function)) is not None and len(args) == 1 and not kwargs:
        return paths.each(partial(_query, frame), table, usable(args[0]))
    if function is super:
        return attributes.Super(*(args or (frame.get("__class__"), frame.first)))
    if node in frame.tail_calls:
        return frame.tail_calls[node](function, *args, **kwargs)
    if isinstance(node.func, ast.Attribute):
        return table_calls.call(node.func.attr, function, args, kwargs)
    return state.call(function, *args, **kwargs)


def _queried(node: ast.Call, function: Value) -> Value:
    """The table whose `query` it is, if any."""
    if getattr(node.func, "attr", None) != "query":
        return None
    owners = map(table_calls.owner_of, options_of(function))
    are_tables = all(constants.is_table(x) or table_calls.is_ours(x) for x in owners)
    return paths.each(table_calls.owner_of, function) if are_tables else None


def _query(frame: Frame, table: Value, query: str) -> Value:
    inner = frame.inner()
    inner.set(queries.TABLE, table)
    inner.set(queries.EQUALS, equals_in_a_query)
    return evaluate(queries.expression_of(query), inner)


def _keywords(given: Value) -> dict[str, Value]:
    content = usable(heap.read(given)) if dicts.is_dict(given) else None
    if not isinstance(content, dict) or dicts.size_of(given) != len(content):
        raise refusal("passes keyword arguments whose names are computed")
    return content


def _only_computes(node: ast.expr) -> bool:
    """Whether it plainly changes nothing, so that it may be skipped for a log."""
    called = [ast.unparse(x.func) for x in ast.walk(node) if isinstance(x, ast.Call)]
    assigns = any(isinstance(x, ast.NamedExpr) for x in ast.walk(node))
    return not assigns and all(name.rpartition(".")[2] in _WITHOUT_EFFECT for name in called)


def _comprehension(
    node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp, frame: Frame
) -> Value:
    outermost = evaluate(node.generators[0].iter, frame)
    result = ast.Tuple([node.key, node.value]) if isinstance(node, ast.DictComp) else node.elt
    if any(isinstance(x, ast.GeneratorExp | ast.Lambda) for x in ast.walk(node)):
        frame.is_captured = True
    if isinstance(outermost, Opaque) and _only_computes(node):
        return outermost

    def push(body: Callable[[Value], None]) -> None:
        inner = frame.inner()

        def through(nth: int, iterable: Value) -> None:
            loop = node.generators[nth]

            def passed() -> None:
                if nth + 1 < len(node.generators):
                    through(nth + 1, evaluate(node.generators[nth + 1].iter, inner))
                else:
                    body(evaluate(result, inner))

            def turn(item: Value) -> None:
                assign(loop.target, item, inner)
                tests = ast.BoolOp(ast.And(), [*loop.ifs, ast.Constant(True)])
                paths.branch(holds(tests, inner) if loop.ifs else True, passed)

            for_each(iterable, turn)

        through(0, outermost)

    items = Pushed(push)
    if isinstance(node, ast.GeneratorExp):
        return items
    if isinstance(node, ast.ListComp):
        is_one_each = len(node.generators) == 1 and not node.generators[0].ifs
        content = collected(items)
        return heap.new(list, _as_long_as(outermost, content) if is_one_each else content)
    return sets.new(items) if isinstance(node, ast.SetComp) else dicts.new(dict, items)


def _as_long_as(iterable: Value, content: Content) -> Content:
    """A compiled loop has made it, and does not tell that it has an item for each of these."""
    source = heap.read(iterable) if isinstance(iterable, Ref | View) else iterable
    if not isinstance(content, Padded):
        return content
    if is_array(iterable):
        size = ragged.rows_of(source)
    elif is_sequence(iterable) and not isinstance(source, Opaque):
        size = sequences.size_of(source)
    else:
        return content
    paths.limit(data_of(size) == data_of(content.length), "changes a list as it goes through it")
    room = min(content.capacity, bounds.most(size) or content.capacity)
    return Padded(content.layout, tuple(x[:room] for x in content.columns), size, room)


def closure(node: ast.FunctionDef | ast.Lambda, frame: Frame) -> Closure:
    given = node.args
    names = [x.arg for x in (*given.posonlyargs, *given.args)][::-1]
    defaults = [*zip(names, given.defaults[::-1], strict=False)]
    defaults += [(x.arg, y) for x, y in zip(given.kwonlyargs, given.kw_defaults, strict=True) if y]
    used = {x.id for x in ast.walk(node) if isinstance(x, ast.Name)}
    is_alone = isinstance(node, ast.Lambda) and not used & _captured_in(frame.outer.__code__)
    frame.is_captured = True
    values = tuple((name, evaluate(default, frame)) for name, default in defaults)
    return Closure(node, frame.outer, () if is_alone else frame.scopes, values)


def _captured_in(code: CodeType) -> set[str]:
    """The variables that some function within it reads from the scope around that."""
    inner = [_captured_in(x) for x in code.co_consts if isinstance(x, CodeType)]
    return set(code.co_cellvars).union(*inner)


def assign(target: ast.expr, value: Value, frame: Frame) -> None:
    match target:
        case ast.Name(name):
            frame.set(name, value)
        case ast.Attribute(owner, name):
            attributes.put(evaluate(owner, frame), name, value)
        case ast.Subscript(owner, key):
            subscripts.put(evaluate(owner, frame), evaluate(key, frame), value)
        case ast.Tuple(parts) | ast.List(parts):
            for part, item in zip(parts, _spread(parts, value), strict=True):
                assign(part.value if isinstance(part, ast.Starred) else part, item, frame)


def _spread(parts: list[ast.expr], value: Value) -> Sequence[Value]:
    """An item for each of the targets, or a list for one with a star."""
    star = next((nth for nth, part in enumerate(parts) if isinstance(part, ast.Starred)), None)
    if star is None:
        return unpacked(value, len(parts))
    content, after = usable(collected(value)), len(parts) - star - 1
    is_enough = data_of(sequences.size_of(content)) >= star + after
    paths.require(is_enough, ValueError("not enough values to unpack"))
    items = heap.new(list, content)
    first = [subscripts.get(items, nth) for nth in range(star)]
    last = [subscripts.get(items, nth) for nth in range(-after, 0)]
    return [*first, subscripts.get(items, slice(star, -after or None)), *last]
