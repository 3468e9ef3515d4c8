"""The state of the interpreter as it traces one environment."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxtune.envs.compiler.refusal import Fault, Line, Refusal
from jaxtune.envs.compiler.symbolic.conditions import Path, RuledOut, some
from jaxtune.envs.compiler.symbolic.values import (
    Cell,
    Condition,
    Content,
    Data,
    Identity,
    Opaque,
    Ref,
    Value,
)

Heap = dict[Ref, Content]
Handler = tuple[Any, object]


class Left(Exception):
    """This branch goes no further. The flow has noted where it went."""


class End(NamedTuple):
    """Where one branch has got to."""

    path: Path
    heap: Heap
    value: Value


class Exit(NamedTuple):
    """A branch that has left for `target`, by return, break, continue or a caught exception."""

    target: object
    end: End


class Failure(NamedTuple):
    """The fault with this `code` has happened where `has_failed` holds.

    It `is_raised` where the environment's own raise or assert is the cause.
    """

    has_failed: Condition
    code: Data
    is_raised: Condition


def first_failure(failures: Sequence[Failure]) -> tuple[Data, Data]:
    """The code of the first that has happened, or 0, and whether any was raised."""
    code: Data = np.int32(0)
    for failure in failures[::-1]:
        code = jnp.where(failure.has_failed, failure.code, code)
    return jnp.asarray(code), jnp.asarray(some(failure.is_raised for failure in failures))


class Test(NamedTuple):
    """What a condition rules out where it is false, and where true. `kept` keeps the ids in use."""

    ruled_out: tuple[RuledOut, RuledOut]
    kept: tuple[object, ...]


@dataclass
class Flow:
    """What one traced function has done so far. A loop's body has a flow of its own."""

    seed: Data  # uint64, of this call's random numbers
    path: Path
    heap: Heap = field(default_factory=dict)
    is_heap_shared: bool = False  # so it must be copied before it is written
    exits: list[Exit] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)


def _draws() -> Ref:
    return Ref(Cell, initial=(0,))


def _identities() -> Ref:
    return Ref(Identity, initial=(0,))


@dataclass
class Machine:
    """What outlasts the passes over an environment.

    Attributes:
        call: calls any value, as ``call(function, *args, **kwargs)``.
        attribute: reads any value's attribute.
        refs: those of real objects, by their ids.
        faults: each with its code, from 1.
        handlers: the exceptions that enclosing `try` statements catch, each with its target.
        draws, identities: count the random numbers and the identities of a call.
        writes: a line that writes each attribute, by name, and each real object, by its ref.
        random_names: the globals that hold a source of random numbers, as namespace and name.
        remembered: what is costly or must stay the same object from pass to pass.
        changed_tables: the real ones that get written, by their ids. Each comes with its
            stand-in, if it was there before tracing.
        tests: the conditions that rule options out, by their ids.
    """

    call: Callable[..., Value]
    attribute: Callable[[Value, str], Value]
    flow: Flow = field(init=False)
    line: Line | None = None
    refs: dict[int, Ref] = field(default_factory=dict)
    faults: dict[Fault, int] = field(default_factory=dict)
    handlers: list[Handler] = field(default_factory=list)
    draws: Ref = field(default_factory=_draws)
    identities: Ref = field(default_factory=_identities)
    writes: dict[str | Ref, Line | None] = field(default_factory=dict)
    random_names: list[tuple[dict[str, Any], str]] = field(default_factory=list)
    remembered: dict[object, Any] = field(default_factory=dict)
    changed_tables: dict[int, tuple[object, object]] = field(default_factory=dict)
    tests: dict[int, Test] = field(default_factory=dict)
    restarts: int = 0
    statements: int = 0
    writes_to_copies: bool = False
    writes_to_rows: int = 0
    depth: int = 0

    @contextmanager
    def running(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    @contextmanager
    def inner_flow(self, path: Path) -> Iterator[Flow]:
        """For a function that JAX traces apart. Nothing that it writes reaches the outer heap."""
        outer = self.flow
        self.flow = Flow(outer.seed, path, outer.heap, is_heap_shared=True)
        try:
            yield self.flow
        finally:
            self.flow = outer


_current: ContextVar[Machine] = ContextVar("machine")
machine = _current.get


def interpreted(function: Callable[..., object]) -> Callable[..., Value]:
    """A model that interprets this function of plain Python."""
    return lambda *args, **kwargs: machine().call(function, *args, **kwargs)


def refusal(problem: str, mend: str = "") -> Refusal:
    """At the line that is being interpreted."""
    return Refusal(problem, mend, machine().line)


def opaque(problem: str, mend: str = "") -> Opaque:
    return Opaque(refusal(problem, mend))
