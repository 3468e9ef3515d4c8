"""What jaxtune raises and warns with."""

import difflib
import errno
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

Key = tuple[str | int, ...]
"""The path to a value in an experiment, such as ``("hparams", "gamma", "low")``."""


class ConfigError(ValueError):
    """Bad input. The message names the key, where it was written, and the mend."""

    def __init__(self, problem: str, key: Key = (), place: str = "") -> None:
        super().__init__(problem)
        self.problem, self.key, self.place = problem, key, place

    def __str__(self) -> str:
        return ": ".join(part for part in (self.place, dotted(self.key), self.problem) if part)


class StorageError(OSError):
    """The run folder could not be written. What it held before is still good."""

    @classmethod
    def writing(cls, path: Path, cause: Exception) -> "StorageError":
        full = os.strerror(errno.ENOSPC)
        reason = (
            full if full in str(cause) else getattr(cause, "strerror", None) or str(cause)[:200]
        )
        return cls(
            f"could not write {path}: {reason}. The last checkpoint is unharmed. Make room on the "
            "disk, and carry the run on."
        )


class JaxtuneWarning(UserWarning):
    """The run goes on, but probably not as its owner meant."""


def warn(message: str) -> None:
    warnings.warn(message, JaxtuneWarning, stacklevel=2)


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
        with under(*key):
            yield
    except ConfigError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise ConfigError(f"{what} raised {type(error).__name__}: {cause}", key) from error


def suggest(word: object, known: Iterable[str]) -> str:
    """A sentence with the known word that was probably meant, or else with all of them."""
    by_lowercase = {name.lower(): name for name in known}
    close = difflib.get_close_matches(str(word).lower(), by_lowercase, n=1)
    if close:
        return f"Did you mean {by_lowercase[close[0]]}?"
    return f"Choose from {', '.join(by_lowercase.values())}."
