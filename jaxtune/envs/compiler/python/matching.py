"""The patterns of a `match` statement."""

import ast
import operator
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial

from jaxtune.envs.compiler.data import dicts
from jaxtune.envs.compiler.data.logic import family_of, identical, truth, usable
from jaxtune.envs.compiler.python import attributes, operators, subscripts
from jaxtune.envs.compiler.python.expressions import evaluate
from jaxtune.envs.compiler.python.frames import Frame
from jaxtune.envs.compiler.symbolic import paths
from jaxtune.envs.compiler.symbolic.conditions import as_bool
from jaxtune.envs.compiler.symbolic.machine import machine, refusal
from jaxtune.envs.compiler.symbolic.values import Condition, Items, Value, data_of

Test = Callable[[], Condition]


def fits(pattern: ast.pattern, subject: Value, frame: Frame) -> Condition:
    """It also sets the names that the pattern captures."""
    match pattern:
        case ast.MatchValue(value):
            return truth(operators.binary(operator.eq, subject, evaluate(value, frame)))
        case ast.MatchSingleton(constant):
            return identical(subject, constant)
        case ast.MatchOr([first, *others]):
            rest = ast.MatchOr(others) if others[1:] else others[0]
            is_first = fits(first, subject, frame)
            return truth(paths.branch(is_first, lambda: True, _as_run(fits, rest, subject, frame)))
        case ast.MatchAs(inner, name):
            if name:
                frame.set(name, subject)
            return fits(inner, subject, frame) if inner else True
    return truth(paths.each(lambda x: as_bool(_all(_tests(pattern, x, frame))), subject))


def _as_run(test: Callable[..., Condition], *args: object) -> paths.Run:
    return lambda: as_bool(test(*args))


def _all(tests: Iterable[Test]) -> Condition:
    """Each runs only where those before it have passed."""
    first, *others = [*tests] or [lambda: True]
    return truth(paths.branch(first(), _as_run(_all, others), lambda: False)) if others else first()


def _tests(pattern: ast.pattern, subject: Value, frame: Frame) -> list[Test]:
    """For a pattern that has parts, and a subject that is no choice."""
    call = machine().call

    def part_fits(part: ast.pattern, get: Callable[..., Value], key: Value) -> Condition:
        if not isinstance(part, ast.MatchStar):
            return fits(part, get(subject, key), frame)
        if part.name:
            frame.set(part.name, call(list, get(call(list, subject), key)))
        return True

    def has(name: str) -> Condition:
        return truth(call(hasattr, subject, name))

    match pattern:
        case ast.MatchSequence(parts) if family_of(subject) in (list, tuple, deque):
            star = next((n for n, x in enumerate(parts) if isinstance(x, ast.MatchStar)), None)
            places: list[int | slice] = [*range(len(parts))]
            if star is not None:
                after = star + 1 - len(parts)
                places[star:] = [slice(star, after or None), *range(after, 0)]
            size = data_of(usable(call(len, subject)))
            is_long_enough = size == len(parts) if star is None else size >= len(parts) - 1
            pairs = zip(parts, places, strict=True)
            return [
                lambda: is_long_enough,
                *(partial(part_fits, x, subscripts.get, at) for x, at in pairs),
            ]
        case ast.MatchMapping(written, parts, None) if dicts.is_dict(subject):
            keys = [evaluate(key, frame) for key in written]
            tests: list[Test] = [partial(dicts.contains, subject, key) for key in keys]
            pairs = zip(parts, keys, strict=True)
            return tests + [partial(part_fits, x, subscripts.get, key) for x, key in pairs]
        case ast.MatchClass(written_kind, by_place, names, by_name):
            kind = evaluate(written_kind, frame)
            if len(by_place) <= len(own := getattr(kind, "__match_args__", ())):
                named = zip([*by_place, *by_name], [*own[: len(by_place)], *names], strict=True)
                tests = [
                    test
                    for part, name in named
                    for test in (partial(has, name), partial(part_fits, part, attributes.get, name))
                ]
                return [lambda: truth(call(isinstance, subject, kind)), *tests]
        case ast.MatchSequence() | ast.MatchMapping(rest=None) if _is_plain(subject):
            return [lambda: False]
    raise refusal("matches a pattern that is not compiled", "Use if and elif.")


def _is_plain(subject: Value) -> bool:
    """Whether it is surely no sequence and no mapping but one of Python's own."""
    kind = attributes.kind_of(subject)
    may_have_items = hasattr(kind, "__getitem__") or isinstance(subject, Items)  # as a range is
    return kind is str or bool(family_of(subject)) or not may_have_items
