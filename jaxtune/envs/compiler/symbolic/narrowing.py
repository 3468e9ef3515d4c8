"""Which options of a choice a path has ruled out, as ``if target is not None`` rules out None.

What would be refused for such an option, or would merely cost operations, is then never traced.
"""

from collections.abc import Iterable, Mapping

from jaxtune.envs.compiler.symbolic.aligning import select
from jaxtune.envs.compiler.symbolic.conditions import RuledOut
from jaxtune.envs.compiler.symbolic.machine import Test, machine
from jaxtune.envs.compiler.symbolic.values import Choice, Condition, Value, is_known


def ruled_out(test: Condition, outcome: bool) -> RuledOut:
    """Where the `test` has that `outcome`."""
    noted = machine().tests.get(id(test))
    return noted.ruled_out[outcome] if noted else frozenset()


def note(test: Condition, if_false: RuledOut, if_true: RuledOut, *tags: object) -> None:
    if not is_known(test) and (if_false or if_true):
        machine().tests[id(test)] = Test((if_false, if_true), (test, *tags))


def note_answers(test: Condition, choice: Choice, answers: Mapping[int, Condition]) -> None:
    """The `test` has these `answers` for the options at their places."""
    known = {nth: bool(answer) for nth, answer in answers.items() if is_known(answer)}
    true = frozenset((id(choice.tag), nth) for nth, answer in known.items() if answer)
    false = frozenset((id(choice.tag), nth) for nth, answer in known.items() if not answer)
    note(test, true, false, choice.tag)


def note_all(test: Condition, parts: Iterable[Condition], outcome: bool) -> None:
    """Where the `test` has that `outcome`, so have all its `parts`."""
    found = frozenset().union(*(ruled_out(part, outcome) for part in parts))
    note(test, frozenset() if outcome else found, found if outcome else frozenset())


def narrowed(value: Value) -> Value:
    """Without the options that cannot be there on this path."""
    gone = machine().flow.path.ruled_out
    if not gone or not isinstance(value, Choice):
        return value
    left = {nth: x for nth, x in enumerate(value.options) if (id(value.tag), nth) not in gone}
    if len(left) in (0, len(value.options)):
        return value
    first = next(iter(left.values()))
    return select(value.tag, [left.get(nth, first) for nth in range(len(value.options))])
