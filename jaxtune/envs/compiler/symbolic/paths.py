"""Branches. All sides of a traced condition run, one after another, and are then merged."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NoReturn

import jax.numpy as jnp
import numpy as np

from jaxtune.envs.compiler.refusal import Fault
from jaxtune.envs.compiler.symbolic import heap
from jaxtune.envs.compiler.symbolic.aligning import select, select_content
from jaxtune.envs.compiler.symbolic.conditions import Path, both, negated, some
from jaxtune.envs.compiler.symbolic.machine import End, Exit, Failure, Heap, machine
from jaxtune.envs.compiler.symbolic.machine import Left as Left
from jaxtune.envs.compiler.symbolic.narrowing import ruled_out
from jaxtune.envs.compiler.symbolic.values import (
    ABSENT,
    Choice,
    Condition,
    Data,
    Opaque,
    Value,
    is_known,
)

Run = Callable[[], Value]


def here(value: Value = None) -> End:
    flow = machine().flow
    flow.is_heap_shared = True
    return End(flow.path, flow.heap, value)


def resume(end: End) -> Value:
    flow = machine().flow
    flow.path, flow.heap, flow.is_heap_shared = end.path, end.heap, True
    return end.value


def ends_of(run: Run) -> list[End]:
    """Where `run` ends, unless all its branches leave."""
    try:
        return [here(run())]
    except Left:
        return []


def branch(is_true: Condition, yes: Run, no: Run = lambda: None) -> Value:
    if is_known(is_true):
        return yes() if is_true else no()
    return fork(is_true, [no, yes])


def fork(tag: Data, runs: Sequence[Run]) -> Value:
    """The result of the run at the place `tag`."""
    flow, start, line = machine().flow, here(), machine().line
    exits, ends = len(flow.exits), list[End | None]()
    for nth, run in enumerate(runs):
        gone = ruled_out(tag, bool(nth)) if tag.dtype == bool else frozenset()
        resume(start._replace(path=start.path.narrowed(partial(_is_at, tag, nth), gone)))
        machine().line = line
        ends.append(next(iter(ends_of(run)), None))
    machine().line = line
    alive = [end for end in ends if end]
    if not alive:
        raise Left
    # Where a branch has left, nothing that follows counts, so any other's values will do.
    value = _merge(tag, [end or alive[0] for end in ends])
    flow.path = start.path if len(flow.exits) == exits else _any_of(alive)
    return value


def _is_at(tag: Data, nth: int) -> Condition:
    if tag.dtype == bool:
        return tag if nth else negated(tag)
    return tag == nth


def _any_of(ends: Sequence[End]) -> Path:
    paths = [end.path for end in ends]
    if len(paths) == 1:
        return paths[0]
    gone = frozenset.intersection(*(path.ruled_out for path in paths))
    return Path(lambda: some(path.is_taken for path in paths), gone)


def join(ends: Sequence[End]) -> Value:
    """Go on from whichever of the `ends` is reached."""
    if not ends:
        raise Left
    if len(ends) == 1:
        return resume(ends[0])
    tag = ends[1].path.is_taken
    if len(ends) > 2 or is_known(tag):
        tag = np.int32(0)
        for nth, end in enumerate(ends[1:], start=1):
            tag = jnp.where(end.path.is_taken, np.int32(nth), tag)
    value = _merge(tag, ends)
    machine().flow.path = _any_of(ends)
    return value


def _merge(tag: Data, ends: Sequence[End]) -> Value:
    first, heaps = ends[0].heap, {id(end.heap): end.heap for end in ends}.values()
    resume(ends[0])
    differing = {ref: None for each in heaps if each is not first for ref in _changes(first, each)}
    for ref in differing:
        contents = [end.heap.get(ref) for end in ends]
        present = next(content for content in contents if content is not None)
        if (initial := heap.initial_content(ref)) is None:  # it was made in only some branches
            initial = present
        contents = [initial if content is None else content for content in contents]
        if all(content is present for content in contents):
            heap.store(ref, present)
        else:  # a list may need its items' merged contents first
            heap.store(ref, heap.Deferred(partial(select_content, tag, contents, ref)))
    for ref in differing:
        heap.read(ref)
    return select(tag, [end.value for end in ends])


def _changes(one: Heap, other: Heap) -> list[Value]:
    changed = [ref for ref, content in other.items() if one.get(ref) is not content]
    return changed + [ref for ref in one if ref not in other]


def leave(target: object, value: Value = None) -> NoReturn:
    """As by return, break or continue."""
    machine().flow.exits.append(Exit(target, here(value)))
    raise Left


def exits_to(target: object) -> list[End]:
    """Those that have left for it so far, which are then no longer pending."""
    exits = machine().flow.exits
    found = [each.end for each in exits if each.target is target]
    exits[:] = [each for each in exits if each.target is not target]
    return found


def until(target: object, run: Run) -> Value:
    """Run, and then go on with all branches that have ended or have left for `target`."""
    flow = machine().flow
    path, exits = flow.path, len(flow.exits)
    ends = ends_of(run)
    value = join(exits_to(target) + ends)
    if len(flow.exits) == exits:
        flow.path = path
    return value


def each(function: Callable[..., Value], *values: Value) -> Value:
    """Apply it to the options of any `Choice`. Of what is `Opaque`, the result is too."""
    for value in values:
        if isinstance(value, Opaque):
            return value
    choice = next((value for value in values if isinstance(value, Choice)), None)
    if choice is None:
        return function(*values)

    def with_option(nth: int) -> Value:
        is_its = [isinstance(value, Choice) and value.tag is choice.tag for value in values]
        own = [x.options[nth] if its else x for x, its in zip(values, is_its, strict=True)]
        return each(function, *own)

    return fork(choice.tag, [partial(with_option, nth) for nth in range(len(choice.options))])


def present(value: Value, otherwise: Run) -> Value:
    """`value`, or what `otherwise` gives where that is ABSENT."""
    if value is ABSENT:
        return otherwise()
    if isinstance(value, Choice) and any(option is ABSENT for option in value.options):
        return fork(value.tag, [partial(present, option, otherwise) for option in value.options])
    return value


def throw(error: BaseException, is_raised: bool = False) -> NoReturn:
    """Python raises here. It `is_raised` by the environment's own raise or assert."""
    if target := _handler_of(error):
        leave(target)
    _note_failure(True, problem_of(error), is_raised)
    raise Left


def require(holds: Condition, error: BaseException, is_raised: bool = False) -> None:
    """Python raises `error` here, unless the condition `holds`."""
    if is_known(holds) or _handler_of(error):
        branch(holds, lambda: None, partial(throw, error, is_raised))
    else:
        _note_failure(negated(holds), problem_of(error), is_raised)


def limit(holds: Condition, problem: str) -> None:
    """Python would go on, but the twin cannot follow unless the condition `holds`."""
    if not is_known(holds) or not holds:
        _note_failure(negated(holds), problem, is_raised=False)


def natively(function: Callable[..., Value], *args: object, **kwargs: object) -> Value:
    """Call a library's function, whose exception is then the environment's own."""
    try:
        return function(*args, **kwargs)
    except (ArithmeticError, LookupError, TypeError, ValueError, AttributeError) as error:
        raised = error
    throw(raised)


def catching(kind: type[BaseException], run: Run, otherwise: Run) -> Value:
    """What `run` gives, or what `otherwise` does where it raises that `kind` of exception."""
    state, caught, done = machine(), object(), object()

    def guarded() -> None:
        state.handlers.append((kind, caught))
        try:
            value = run()
        finally:
            state.handlers.pop()
        leave(done, value)

    def whole() -> Value:
        ends_of(guarded)
        join(exits_to(caught))
        return otherwise()

    return until(done, whole)


def is_caught(error: BaseException) -> bool:
    return _handler_of(error) is not None


def unreachable() -> NoReturn:
    """For a branch whose condition is known never to hold."""
    raise Left


def _handler_of(error: BaseException) -> object | None:
    targets = (target for kinds, target in machine().handlers[::-1] if isinstance(error, kinds))
    return next(targets, None)


def problem_of(error: BaseException) -> str:
    cause = str(error).strip().partition("\n")[0].rstrip(".")
    return f"raises {type(error).__name__}" + (f" ({cause})" if cause else "")


def _note_failure(has_failed: Condition, problem: str, is_raised: bool) -> None:
    state = machine()
    code = state.faults.setdefault(Fault(state.line, problem), len(state.faults) + 1)
    has_failed = both(state.flow.path.is_taken, has_failed)
    state.flow.failures.append(Failure(has_failed, np.int32(code), is_raised and has_failed))
