"""How plain Python speaks to the interpreter, which has its own version of each of these."""

import random
from collections.abc import Callable
from numbers import Integral
from typing import Any, TypeVar

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])

NATIVE: set[Callable[..., Any]] = set()
FIXED_SEEDS: set[int] = set()
"""The constants that interpreted code has seeded a generator with."""

# In a proof, the modules themselves have stand-ins under these names.
_MAKERS: dict[str, Callable[[Any], Any]] = {
    "default_rng": np.random.default_rng,
    "RandomState": np.random.RandomState,
    "Random": random.Random,
}


def native(function: F) -> F:
    """Mark a function of constants, which Python runs once and the interpreter never reads."""
    NATIVE.add(function)
    return function


def unsupported(problem: str, mend: str = "") -> Any:
    """A value that is not compiled. `problem` goes on from the user's line."""
    raise NotImplementedError(problem)


def refuse(problem: str, mend: str = "") -> Any:
    """The environment is not compiled, whatever becomes of the value."""
    raise NotImplementedError(problem)


def expect(holds: bool | np.bool_, problem: str) -> None:
    """The twin stops with that `problem`, unless the condition `holds`."""
    if not holds:
        raise NotImplementedError(problem)


def is_constant(value: Any) -> bool:
    """Whether a `native` function can be handed it."""
    return True


def is_same(a: Any, b: Any) -> bool:
    """Whether they are one object, as far as that shows while tracing."""
    return a is b


def examples_in(items: Any) -> tuple[Any, ...]:
    """One for each word, and each other kind of value, that an item of the list may be."""
    return tuple(items)


def by_cases(function: Callable[..., Any], *args: Any) -> Any:
    """Call it apart for each of the forms that the arguments may have."""
    return function(*args)


def reseed(seed: Any) -> None:
    """A generator is seeded. That changes nothing if the seed is None, or is itself random."""


def is_fixed(seed: Any) -> bool:
    """Whether it is a constant of the program, and has not been drawn."""
    return isinstance(seed, Integral) and int(seed) in FIXED_SEEDS


def with_a_fixed_seed(maker: str, seed: Any) -> Any:
    """A generator that draws what the real one does."""
    return _MAKERS[maker](seed)


def natively(function: Callable[..., Any], *constants: Any) -> Any:
    """Python calls it, and the interpreter does not read it."""
    return function(*constants)


def resume(generator: Any) -> Any:
    """Run a generator that the interpreter has suspended, as far as its next `yield`."""
    raise NotImplementedError


def drawn(integers: Any) -> Any:
    """These have just been drawn, so one of them may serve as a seed."""
    return integers


def span(rows: slice, size: int) -> tuple[int, int, int]:
    """Where a slice without a step starts, its length, and a constant that bounds that."""
    start, stop, _ = rows.indices(size)
    return start, max(stop - start, 0), size


def attempted(function: Callable[..., Any], *args: Any) -> Any:
    """Call a function that changes nothing. If that is refused, only its result is."""
    return function(*args)


def lent(values: Any, room: int) -> Any:
    """The `values` of a table with so much `room`, which may share its memory."""
    return values


def recall(room: int) -> None:
    """A table with so much `room` is written, so what was `lent` can no longer be read."""


def unrolled(function: Callable[[Any], Any], items: Any) -> list[Any]:
    """Its result for each of a fixed number of items, which may be of any kinds."""
    return [function(item) for item in items]
