"""Spaces of observations and actions, and the plain arrays that learners see in their place.

Worker processes import this file, so it must not import JAX.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np

from jaxtune.core.errors import ConfigError
from jaxtune.core.types import Array, JsonObject, PyTree


@dataclass(frozen=True)
class Discrete:
    """The integers ``start .. start + n - 1``."""

    n: int
    start: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return ()


@dataclass(frozen=True, eq=False)
class MultiDiscrete:
    """An array of integers, each from its `start` to ``start + nvec - 1``."""

    nvec: Any
    start: Any = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.nvec)


@dataclass(frozen=True)
class MultiBinary:
    """Arrays of `shape` that hold 0 or 1."""

    shape: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Box:
    """Arrays of `shape`, between bounds that broadcast to it."""

    low: Any
    high: Any
    shape: tuple[int, ...]


Space = Discrete | MultiDiscrete | MultiBinary | Box
NestedSpace = Space | dict[Any, "NestedSpace"] | tuple["NestedSpace", ...]
_OBSERVED = "Box, Discrete, MultiDiscrete, MultiBinary, Dict or Tuple"


def _shape(written: int | tuple[int, ...]) -> tuple[int, ...]:
    return tuple(int(size) for size in np.atleast_1d(written))


def _converted(space: Any, name: str) -> NestedSpace:
    """Convert a space of jaxtune, Gymnasium, gymnax or JaxMARL, or a dict or tuple of them."""
    kinds = {kind.__name__ for kind in type(space).__mro__}
    parts = space.spaces if kinds & {"Dict", "Tuple"} else space
    if isinstance(parts, Mapping) and parts:
        return {key: _converted(parts[key], f"{name}[{key!r}]") for key in sorted(parts, key=str)}
    if isinstance(parts, tuple | list) and parts:
        return tuple(_converted(part, f"{name}[{nth}]") for nth, part in enumerate(parts))
    if "Discrete" in kinds:
        return Discrete(int(space.n), int(getattr(space, "start", 0)))
    if "MultiDiscrete" in kinds:
        nvec = np.asarray(space.nvec if hasattr(space, "nvec") else space.num_categories, np.int32)
        return MultiDiscrete(nvec, np.full_like(nvec, getattr(space, "start", 0)))
    if "MultiBinary" in kinds:
        return MultiBinary(_shape(space.shape))
    if "Box" in kinds:
        with np.errstate(over="ignore"):  # the largest float64 stands for no bound
            low, high = (np.asarray(bound, np.float32) for bound in (space.low, space.high))
        return Box(low, high, _shape(space.shape))
    found = "missing" if space is None else f"a {type(space).__name__}"
    raise ConfigError(f"{name} is {found}, which is not supported. Use {_OBSERVED}.")


def dtype_of(space: Space) -> np.dtype:
    return np.dtype("f4" if isinstance(space, Box) else "i4")


def bounds_of(space: Space) -> tuple[Any, Any]:
    """The lowest and the highest value, both included."""
    if isinstance(space, Box):
        return space.low, space.high
    if isinstance(space, MultiBinary):
        return 0, 1
    return space.start, space.start + (space.n if isinstance(space, Discrete) else space.nvec) - 1


def parts_of(
    space: NestedSpace, obs: PyTree, name: str = "observation"
) -> Iterator[tuple[str, Space, PyTree]]:
    """Each array of an observation, with its name and its space."""
    if not isinstance(space, dict | tuple):
        yield name, space, obs
        return
    for key in space if isinstance(space, dict) else range(len(space)):
        try:
            part = obs[key]
        except (LookupError, TypeError):
            problem = f"the {name} has no entry {key!r}, but observation_space does."
            raise ConfigError(f"{problem} Make them agree.") from None
        yield from parts_of(space[key], part, f"{name}[{key!r}]")


def as_arrays(space: NestedSpace, obs: PyTree, xp: ModuleType = np) -> list[PyTree]:
    """Copies of an observation's parts, with the types that they came in."""
    return [xp.array(part) for _, _, part in parts_of(space, obs)]


def _leaves(space: NestedSpace) -> list[Space]:
    return [leaf for _, leaf, _ in parts_of(space, space)]


def _is_image(space: Space) -> bool:
    low, high = bounds_of(space)
    return len(space.shape) == 3 and bool(np.all(low == 0) and np.all(high == 255))


def _width(space: Space) -> int:
    if isinstance(space, Discrete):
        return space.n
    return int(space.nvec.sum()) if isinstance(space, MultiDiscrete) else math.prod(space.shape)


def _one_hot(space: Discrete | MultiDiscrete, flat: Array) -> Array:
    low, high = (np.ravel(bound) for bound in bounds_of(space))
    values = np.concatenate([np.arange(a, b + 1) for a, b in zip(low, high, strict=True)])
    return flat[..., np.repeat(np.arange(len(low)), high - low + 1)] == values


@dataclass(frozen=True, eq=False)
class Spaces:
    """An environment's two spaces, and the conversions to and from a learner's plain arrays."""

    observation: NestedSpace
    action: Space
    rounds: bool = False  # the actions are a Box of integers
    action_dtype: str | None = None  # of the environment's own space

    @classmethod
    def of(cls, observation: object, action: object) -> "Spaces":
        try:
            acted = _converted(action, "action_space")
        except ConfigError:
            acted = None
        if not isinstance(acted, Space):
            found = "missing" if action is None else f"a {type(action).__name__}"
            raise ConfigError(
                f"action_space is {found}, which is not supported. Use Discrete, MultiDiscrete, "
                "MultiBinary or Box."
            )
        default = "f4" if isinstance(acted, Box) else "i8"
        dtype = np.dtype(getattr(action, "dtype", None) or default)
        rounds = isinstance(acted, Box) and dtype.kind in "iu"
        return cls(_converted(observation, "observation_space"), acted, rounds, dtype.name)

    @classmethod
    def of_env(cls, env: object) -> "Spaces":
        return cls.of(getattr(env, "observation_space", None), getattr(env, "action_space", None))

    def told(self, teams: Mapping[str, int] | None = None) -> str:
        """For a message, after the environment's name."""
        text = f"observes {describe(self.observation)} and takes {describe(self.action)}"
        if isinstance(self.action, Box):
            text += f" from {np.min(self.action.low):g} to {np.max(self.action.high):g}"
        return f"{text}, with the teams {dict(teams)}" if teams else text

    @cached_property
    def observed(self) -> Box | Discrete:
        """What a learner observes: all but a Box or a Discrete is laid flat, and one-hot."""
        space = self.observation
        if isinstance(space, Discrete):
            return Discrete(space.n)
        if isinstance(space, Box):
            return Box(0, 1, space.shape) if _is_image(space) else space
        return Box(-np.inf, np.inf, (sum(map(_width, _leaves(space))),))

    @cached_property
    def chosen(self) -> Space:
        """What a learner chooses from: integers start at 0."""
        if isinstance(self.action, Discrete):
            return Discrete(self.action.n)
        return MultiDiscrete(self.action.nvec) if hasattr(self.action, "nvec") else self.action

    @cached_property
    def _images(self) -> list[bool]:
        return [_is_image(leaf) for leaf in _leaves(self.observation)]

    def observe(self, obs: PyTree, xp: ModuleType = np, batch: tuple[int, ...] = ()) -> Any:
        """Convert raw observations with leading axes `batch`. `xp` is NumPy or jax.numpy."""
        columns = []
        parts = parts_of(self.observation, obs)
        for (name, space, part), is_image in zip(parts, self._images, strict=True):
            array = xp.asarray(part, dtype_of(space))
            if array.shape != batch + space.shape:
                raise ConfigError(
                    f"the {name} has shape {array.shape}, but observation_space says "
                    f"{batch + space.shape}. Make them agree."
                )
            array = array / 255 if is_image else array
            if space is self.observation and isinstance(space, Box | Discrete):
                return array - space.start if isinstance(space, Discrete) else array
            flat = array.reshape(*batch, -1)
            if isinstance(space, Discrete | MultiDiscrete):
                flat = _one_hot(space, flat)
            columns.append(xp.asarray(flat, "f4"))
        return xp.concatenate(columns, axis=-1)

    def act(self, chosen: Array) -> Any:
        """Convert a learner's action to the form that the environment takes."""
        if self.rounds:
            return chosen.round().astype(np.int32)
        return chosen + self.action.start if hasattr(self.action, "start") else chosen

    def act_in_python(self, chosen: Array) -> np.ndarray:
        """As `act`, in the very type that the environment's space declares."""
        return np.asarray(self.act(chosen), self.action_dtype)

    def check_integers(self, obs: PyTree) -> None:
        """Refuse an integer observation outside its space, which a network would not see."""
        for name, space, part in parts_of(self.observation, obs):
            if isinstance(space, Discrete | MultiDiscrete):
                low, high = bounds_of(space)
                if np.any(np.less(part, low) | np.greater(part, high)):
                    problem = f"the environment gave the {name} {part}, outside {describe(space)}."
                    raise ConfigError(f"{problem} Widen observation_space.")

    def batch_of(self, obs: PyTree) -> tuple[int, ...]:
        """The leading axis of a batch of observations, or none for a single one."""
        _, space, first = next(parts_of(self.observation, obs))
        return np.shape(first)[:1] if np.ndim(first) > len(space.shape) else ()

    def suits(self, other: "Spaces") -> bool:
        """Whether a policy for one can play in the other. Observations' bounds may differ."""

        def layout(spaces: "Spaces") -> object:
            parts = parts_of(spaces.observation, spaces.observation)
            observed = [
                (name, (part.shape, _is_image(part)) if isinstance(part, Box) else _as_data(part))
                for name, part, _ in parts
            ]
            action = spaces.action
            limits = [np.broadcast_to(bound, action.shape).tolist() for bound in bounds_of(action)]
            return observed, type(action), limits

        return layout(self) == layout(other)

    def as_data(self) -> JsonObject:
        return {
            "observation_space": _as_data(self.observation),
            "action_space": _as_data(self.action),
            "rounds": self.rounds,
            "action_dtype": self.action_dtype,
        }

    @classmethod
    def from_data(cls, data: JsonObject) -> "Spaces":
        spaces = cls.of(_from_data(data["observation_space"]), _from_data(data["action_space"]))
        return replace(spaces, rounds=data["rounds"], action_dtype=data["action_dtype"])


def _as_data(space: NestedSpace) -> JsonObject:
    if isinstance(space, dict):
        return {"dict": [[key, _as_data(part)] for key, part in space.items()]}
    if isinstance(space, tuple):
        return {"tuple": [_as_data(part) for part in space]}
    return {name: np.asarray(value).tolist() for name, value in vars(space).items()}


def _from_data(data: JsonObject) -> NestedSpace:
    if "dict" in data:
        return {key: _from_data(part) for key, part in data["dict"]}
    if "tuple" in data:
        return tuple(map(_from_data, data["tuple"]))
    for field, kind in (("n", Discrete), ("nvec", MultiDiscrete), ("low", Box)):
        if field in data:
            return kind(**data)
    return MultiBinary(**data)


def describe(space: NestedSpace) -> str:
    if isinstance(space, dict):
        return f"Dict({', '.join(f'{key}: {describe(part)}' for key, part in space.items())})"
    if isinstance(space, tuple):
        return f"Tuple({', '.join(map(describe, space))})"
    if isinstance(space, Discrete):
        start = f", start={space.start}" if space.start else ""
        return f"Discrete({space.n}{start})"
    size = np.asarray(space.nvec).tolist() if isinstance(space, MultiDiscrete) else [*space.shape]
    return f"{type(space).__name__}({size})"
