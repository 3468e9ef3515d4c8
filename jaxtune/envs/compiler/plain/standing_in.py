"""Which stand-in takes the place of which source of random numbers."""

import random
from typing import Any

import numpy as np
from gymnasium.utils import seeding

from jaxtune.envs.compiler.plain import generators
from jaxtune.envs.compiler.plain.sampling import Uniforms

_GENERATORS = {
    np.random.Generator: generators.Generator,
    np.random.RandomState: generators.RandomState,
    random.Random: generators.Random,
}
_MAKERS: tuple[Any, ...] = (
    *(np.random.default_rng, np.random.RandomState, np.random.seed),
    *(random.Random, seeding.np_random),
)


def stand_in_for(real: Any, uniforms: Uniforms) -> tuple[object, str | None] | None:
    """For a generator, its stand-in. For a function, a stand-in and the name of its method."""
    if type(real) in _GENERATORS:
        return _GENERATORS[type(real)](uniforms), None
    if any(real is maker for maker in _MAKERS):
        return generators.Makers(uniforms), real.__name__
    if callable(real) and type(owner := getattr(real, "__self__", None)) in _GENERATORS:
        return _GENERATORS[type(owner)](uniforms), real.__name__
    return None


def can_stand_in(real: object) -> bool:
    return stand_in_for(real, lambda shape, purpose: None) is not None
