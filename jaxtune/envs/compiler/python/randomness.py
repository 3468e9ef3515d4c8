"""Random numbers in a twin. Each call has one stream of them, which follows from its seed."""

import math
import sys
import types
from typing import Any

import numpy as np

from jaxtune.envs.compiler import stream
from jaxtune.envs.compiler.data import ragged
from jaxtune.envs.compiler.data.operands import operand, result_of
from jaxtune.envs.compiler.data.places import integer_in
from jaxtune.envs.compiler.plain import generators, sampling
from jaxtune.envs.compiler.plain.standing_in import can_stand_in, stand_in_for
from jaxtune.envs.compiler.symbolic import bounds, heap, paths
from jaxtune.envs.compiler.symbolic.machine import machine, refusal
from jaxtune.envs.compiler.symbolic.values import Builtin, Tensor, Value, data_of

_FEWEST_SEEDS = 10**6 - 1
_UNUSED_DRAWS = "the serials of drawn integers that have been no seed"


def _uniforms(shape: tuple[Value, ...], purpose: str) -> Value:
    state, sizes = machine(), [*map(integer_in, shape)]
    rows, others = sizes[0] if sizes else 1, [x for x in sizes[1:] if isinstance(x, int)]
    if len(others) < len(sizes[1:]):
        raise refusal("draws an array whose shape is computed")
    paths.require(data_of(rows) >= 0, ValueError("negative dimensions are not allowed"))
    room, width = ragged.room_for(rows), math.prod(others)
    (drawn,) = heap.read(state.draws)
    heap.store(state.draws, (bounds.plus(drawn, bounds.times(rows, width)),))
    if not sizes:
        return Tensor(stream.uniforms(state.flow.seed, data_of(drawn)), frozenset({np.float64}))
    places = data_of(drawn) + np.arange(room * width).reshape(room, *others)
    return result_of(ragged.array_of(stream.uniforms(state.flow.seed, places), rows))


_UNIFORMS: Any = Builtin(_uniforms)
_GENERATOR = generators.Generator(_UNIFORMS)


def generator() -> Value:
    """An environment's or a space's `np_random`."""
    return heap.existing(_GENERATOR)


def symmetric_root(cov: Value) -> Value:
    """It is run and not interpreted, as eigenvectors on their own are not compiled."""
    root = paths.each(lambda x: ragged.array_of(sampling.symmetric_root(data_of(x))), operand(cov))
    return result_of(root)


def note_drawn(integers: Value) -> Value:
    if isinstance(integers, Tensor):
        machine().remembered.setdefault(_UNUSED_DRAWS, set()).add(integers.serial)
    return integers


def reseed(seed: Value) -> None:
    """A seed that was drawn just now, from very many, is as good as none. It may serve once."""
    if seed is None:
        return
    unused, fresh = machine().remembered.get(_UNUSED_DRAWS, set()), set[int]()
    if isinstance(seed, Tensor) and seed.dtype.kind in "iu":
        low, high, known = bounds.least(seed), bounds.most(seed), bounds.bounds_of(seed)
        if low is not None and high is not None and high - low >= _FEWEST_SEEDS:
            equals = set(known.lower) & set(known.upper)
            fresh = unused & {serial for each in equals for serial, _ in each.terms}
    if not fresh:
        raise refusal("seeds a generator in every episode", "Draw from self.np_random.")
    unused -= fresh


def stand_in(real: object) -> Value | None:
    """For a generator, or a function that draws or makes one."""
    if not (found := stand_in_for(real, _UNIFORMS)):
        return None
    state, (own, name) = machine(), found
    ref = heap.existing(state.remembered.setdefault(type(own), own))
    return state.attribute(ref, name) if name else ref


def global_in(names: dict[str, Any], name: str) -> Value:
    """Read a module's variable, and note one that the original must not draw from in a proof."""
    real, noted = names[name], machine().random_names
    if sys.version_info >= (3, 15) and isinstance(real, types.LazyImportType):
        real = real.resolve()
    if can_stand_in(real) and not any(x is names and y == name for x, y in noted):
        noted.append((names, name))
    return heap.existing(real)


def note_generators(names: dict[str, Any]) -> None:
    """Among the attributes of an object that a library keeps, as SciPy does its distributions."""
    for name in [name for name, value in names.items() if isinstance(value, heap.GENERATORS)]:
        global_in(names, name)
