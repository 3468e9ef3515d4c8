"""Finding the constants that a script has changed in its modules, which a worker would not see."""

import pickle
from collections.abc import Callable, Mapping, Sequence

from jaxtune.config.fingerprint.objects import Fingerprint

Constants = Mapping[str, str | None]
"""Digests of the values in the user's files that some code reads, by name. An object has None."""


def constants_of(factory: bytes, beat: Callable[[], None] = lambda: None) -> Constants:
    """Those behind a pickled EnvFactory, as this process has them."""
    fingerprint = Fingerprint()
    try:
        makers = pickle.loads(factory).makers()
    except Exception:  # playing it will say why
        return {}
    beat()
    for maker in makers:
        fingerprint.add("env", maker)
    fingerprint.finish()
    return fingerprint.constants


def changed_constants(here: Constants, in_workers: Sequence[Constants]) -> list[str]:
    """One that differs between workers too is drawn as its module is imported, and not set."""
    first, *others = in_workers
    return [
        name
        for name, value in first.items()
        if here.get(name, value) != value and all(x.get(name) == value for x in others)
    ]
