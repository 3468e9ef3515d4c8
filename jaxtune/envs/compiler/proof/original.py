"""One copy of a Gymnasium environment in this process, which draws what it is handed."""

from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from jaxtune.core.errors import ConfigError
from jaxtune.envs.compiler import stream
from jaxtune.envs.compiler.differences import generators_in, objects_in
from jaxtune.envs.compiler.plain.generators import Generator, RandomState
from jaxtune.envs.compiler.plain.sampling import Shape, Uniforms
from jaxtune.envs.compiler.plain.standing_in import stand_in_for
from jaxtune.envs.compiler.symbolic.values import Data
from jaxtune.envs.host.gymnasium_copy import checked_reset, single_agent_step
from jaxtune.envs.host.mask_reader import MaskReader
from jaxtune.envs.outputs import as_number, info_value
from jaxtune.envs.spaces import Spaces

Names = Sequence[tuple[MutableMapping[str, Any], str]]
"""Globals, each as its namespace and its name."""

_MOST_DRAWS = 10**6  # in one call; a loop that draws so often will never end


class Shown(NamedTuple):
    """What a reset or a step shows. After a terminal step, `obs` and `mask` may be None."""

    obs: Data
    mask: Data
    reward: Data = 0.0
    terminated: Data = False
    truncated: Data = False
    metrics: Mapping[str, Data] = {}  # None where the info lacks it


def stream_of(seed: np.uint64) -> Uniforms:
    """The numbers that a twin draws from this seed."""
    drawn = calls = 0

    def uniforms(shape: Shape, purpose: str) -> Any:
        nonlocal drawn, calls
        places = drawn + np.arange(np.prod(shape, dtype=int)).reshape(shape)
        drawn, calls = drawn + places.size, calls + 1
        if calls > _MOST_DRAWS:
            raise RuntimeError("it goes on drawing random numbers for ever")
        return stream.uniforms(seed, places)

    return uniforms


class _AsNumPys:
    """A stand-in with the real type, on which SciPy insists."""

    def __init__(self, stand_in: object) -> None:
        super().__init__(np.random.PCG64(0))  # type: ignore[call-arg]
        self.stand_in = stand_in

    def __getattribute__(self, name: str) -> Any:
        if name.startswith("_") or name == "stand_in":
            return super().__getattribute__(name)
        return getattr(self.stand_in, name)


class _Generator(_AsNumPys, np.random.Generator):
    pass


class _RandomState(_AsNumPys, np.random.RandomState):
    pass


def _with_real_types(value: object) -> object:
    if isinstance(value, tuple):
        return tuple(map(_with_real_types, value))
    if isinstance(value, Generator):
        return _Generator(value)
    return _RandomState(value) if isinstance(value, RandomState) else value


def _in_place_of(real: object, method: Callable[..., object]) -> object:
    """A class that makes stand-ins is still a class, as SciPy hands it to `isinstance`."""

    def call(*args: object, **kwargs: object) -> object:
        return _with_real_types(method(*args, **kwargs))

    if not isinstance(real, type):
        return call
    own = {"__call__": staticmethod(call), "__instancecheck__": lambda _, x: isinstance(x, real)}
    return type("Maker", (type,), own)(real.__name__, (), {})


class Original:
    """`random_names` are the globals that it draws from. Of an info, the `metrics` are read."""

    def __init__(
        self, env: Any, spaces: Spaces, random_names: Names, metrics: Sequence[str]
    ) -> None:
        self.env, self.spaces, self._metrics = env, spaces, metrics
        self._masks, self._uniforms = MaskReader(env), stream_of(np.uint64(0))
        self._names = [(x, name, self._stand_in(x[name])) for x, name in random_names]
        for container, key, real in [*generators_in(env)]:
            entries: Any = container if isinstance(container, dict | list) else vars(container)
            entries[key] = self._stand_in(real)
        for owner in objects_in(env):
            if isinstance(owner, gymnasium.Env | gymnasium.Space):
                vars(owner)["_np_random"] = _Generator(Generator(self._draw))

    def _draw(self, shape: Shape, purpose: str) -> Any:
        return self._uniforms(shape, purpose)

    def _stand_in(self, real: object) -> object:
        own, method = stand_in_for(real, self._draw) or (real, None)
        if not method:
            return _with_real_types(own)
        return _in_place_of(real, lambda *args, **kwargs: getattr(own, method)(*args, **kwargs))

    @contextmanager
    def _drawing(self, uniforms: Uniforms) -> Iterator[None]:
        self._uniforms, before = uniforms, [names[name] for names, name, _ in self._names]
        try:
            for names, name, stand_in in self._names:
                names[name] = stand_in
            with np.errstate(all="ignore"):
                yield
        finally:
            for (names, name, _), real in zip(self._names, before, strict=True):
                names[name] = real

    def reset(self, uniforms: Uniforms) -> Shown:
        with self._drawing(uniforms):
            obs, info = checked_reset(self.env, None)
            metrics = dict.fromkeys(self._metrics)
            return Shown(
                self.spaces.observe(obs).copy(), self._mask(obs, info, False), metrics=metrics
            )

    def step(self, chosen: np.ndarray, uniforms: Uniforms) -> Shown:
        with self._drawing(uniforms):
            action = self.spaces.act_in_python(chosen.copy())[()]
            obs, reward, terminated, truncated, info = single_agent_step(self.env, action)
            metrics = {key: _metric(info, key) for key in self._metrics}
            if terminated:
                return Shown(None, None, reward, terminated, truncated, metrics)
            seen, mask = self.spaces.observe(obs).copy(), self._mask(obs, info, truncated)
            return Shown(seen, mask, reward, terminated, truncated, metrics)

    def _mask(self, obs: object, info: object, has_ended: bool) -> np.ndarray | None:
        if not self.spaces.masked:
            return None
        mask = self._masks.read(self.spaces, obs, info, has_ended=has_ended)
        return np.ones(self.spaces.mask_size, bool) if mask is None else mask


def _metric(info: object, key: str) -> float | None:
    try:
        return as_number(info_value(info, key), key)
    except ConfigError:
        return None
