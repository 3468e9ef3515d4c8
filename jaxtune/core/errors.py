"""What jaxtune raises and warns with."""

import difflib
import errno
import functools
import os
import sys
import sysconfig
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import ParamSpec, TypeVar

from jaxtune.core.interrupts import Interrupted
from jaxtune.core.process_state import kept_process_state

Key = tuple[str | int, ...]
"""The path to a value in an experiment, such as ``("hparams", "gamma", "low")``."""

_P = ParamSpec("_P")
_T = TypeVar("_T")
_PACKAGE = f"{Path(__file__).parent.parent}{os.sep}"

SEE_THE_RECIPE = (
    "To use another library's JAX environment, write a short jaxtune.Env round it, as in "
    "docs/suites.md#any-other-library."
)
LOOK_FOR_GAPS = "Look for gaps in its data, or x / 0."

# What JAX raises for code that it cannot compile, and what to write in its place.
_UNTRACEABLE = {
    "TracerBoolConversionError": "Compiled code cannot use if, and, or or not on a computed value. "
    "Use jnp.where, &, | and ~.",
    "TracerArrayConversionError": "NumPy cannot take a computed value in compiled code. Use "
    "jax.numpy, and index data as jnp.asarray(data)[i].",
    "TracerIntegerConversionError": "A computed value cannot index a list or size a range in "
    "compiled code. Index a jnp array, and loop with jax.lax.fori_loop.",
    "NonConcreteBooleanIndexError": "Compiled code cannot select by a mask, as shapes are fixed. "
    "Use jnp.where.",
    "ConcretizationTypeError": "Compiled code cannot call float, int or item on a computed value, "
    "or size an array by one. Keep it an array.",
}


class _SaysItAll(Exception):
    def _render_traceback_(self) -> list[str]:
        """What a notebook shows, in place of the calls inside jaxtune."""
        kind = next(x for x in type(self).__mro__ if _SaysItAll in x.__bases__)
        return f"{kind.__name__}: {self}".splitlines()


class ConfigError(ValueError, _SaysItAll):
    """Bad input. The message names the key, where it was written, and how to fix it."""

    def __init__(self, problem: str, key: Key = (), place: str = "") -> None:
        super().__init__(problem)
        self.problem, self.key, self.place = problem, key, place

    def __str__(self) -> str:
        return ": ".join(part for part in (self.place, dotted(self.key), self.problem) if part)


class StorageError(OSError, _SaysItAll):
    """The run folder could not be written. What it held before is still good."""

    @classmethod
    def writing(cls, path: Path, cause: Exception) -> "StorageError":
        full = os.strerror(errno.ENOSPC)
        reason = getattr(cause, "strerror", None) or str(cause)[:200]
        if full in str(cause):
            reason = full
        advice = "The last checkpoint is unharmed. Make room on the disk, and resume the run."
        return cls(f"could not write {path}: {reason}. {advice}")


class RunError(RuntimeError, _SaysItAll):
    """The run cannot go on. Its last checkpoint is still good."""


class ProcessLost(RunError):
    def __init__(self) -> None:
        super().__init__(
            "another process of this run has died, or cannot be reached; its own output may say "
            "why. The last checkpoint is unharmed. Run the same command again, on any number of "
            "machines, to resume."
        )


class JaxtuneWarning(UserWarning):
    """The run goes on, but probably not as its owner meant."""


def warn(message: str) -> None:
    """Issue a JaxtuneWarning that points at the user's line that called into jaxtune."""
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe())]
    outermost = max(nth for nth, file in enumerate(files) if file.startswith(_PACKAGE))
    warnings.warn(message, JaxtuneWarning, stacklevel=outermost + 2)


def with_short_tracebacks(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """For a public function: bad input and interrupts show the user's calls, and not jaxtune's."""

    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        try:
            return function(*args, **kwargs)
        except (_SaysItAll, Interrupted) as error:
            raise error.with_traceback(None) from error.__cause__
        except KeyboardInterrupt:
            raise Interrupted from None

    return call


def dotted(key: Key) -> str:
    return ".".join(str(part) for part in key)


@contextmanager
def under(*key: str | int) -> Iterator[None]:
    """Put `key` in front of the key of any ConfigError raised inside."""
    try:
        yield
    except ConfigError as error:
        error.key = (*key, *error.key)
        raise


@contextmanager
def users_code(what: str, *key: str | int) -> Iterator[None]:
    """Report an exception in code that the experiment names as bad input."""
    try:
        with under(*key), kept_process_state(JaxtuneWarning):
            yield
    except ConfigError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        problem = f"{what} raised {type(error).__name__}{_users_line(error)}: {cause}"
        raise ConfigError(f"{problem} {_advice_for(error)}".rstrip(), key) from error


def _users_line(error: Exception) -> str:
    libraries = (_PACKAGE, *map(sysconfig.get_path, ("stdlib", "purelib")), "<frozen")
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith(libraries):
            return f" at {Path(frame.filename).name}:{frame.lineno}"
    return ""


def _advice_for(error: Exception) -> str:
    kinds = [kind.__name__ for kind in type(error).__mro__]
    return next((_UNTRACEABLE[kind] for kind in kinds if kind in _UNTRACEABLE), "")


def suggest(word: object, known: Iterable[str], likeness: float = 0.6) -> str:
    """A sentence with the known word that was probably meant, or else with all of them."""
    by_lowercase = {name.lower(): name for name in known}
    close = difflib.get_close_matches(str(word).lower(), by_lowercase, 1, likeness)
    if close:
        return f"Did you mean {by_lowercase[close[0]]}?"
    return f"Choose from {', '.join(by_lowercase.values())}."


def not_finite(what: str) -> str:
    """Why a member failed, if its environment's observation or reward was not finite."""
    return f"The environment's {what} is NaN or infinite. {LOOK_FOR_GAPS}\n"
