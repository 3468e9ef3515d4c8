"""NumPy's and Python's random generators, which the checks seed, watch and put back."""

import pickle
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from jaxtune.envs.host.unwrapping import layers_of

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)


@contextmanager
def keeping_generators() -> Iterator[None]:
    """Leave the global generators as they were."""
    pythons, numpys = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(pythons)
        np.random.set_state(numpys)


@contextmanager
def repeatable_generators() -> Iterator[None]:
    """Have generators without a seed follow the global one, so that a play can be repeated."""
    # NumPy has no public way. If this name moves, such a play is only taken not to repeat.
    module: Any = np.random.bit_generator
    entropy, module.randbits = getattr(module, "randbits", None), random.getrandbits
    try:
        yield
    finally:
        module.randbits = entropy


def generators_of(env: object) -> dict[str, bytes]:
    """The states of the global generators, and of those that an environment's attributes hold."""
    states: dict[str, object] = {"numpy": np.random.get_state(), "python": random.getstate()}
    for layer in layers_of(env):
        for name, value in getattr(layer, "__dict__", {}).items():
            if isinstance(value, _GENERATORS):
                states[name] = value
    return {name: pickle.dumps(state) for name, state in states.items()}
