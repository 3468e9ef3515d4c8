"""Spaces of observations and actions, and the plain arrays that learners see in their place.

Worker processes import this file, so it must not import JAX.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from types import ModuleType
from typing import Any, ClassVar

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


class Bytes(Box):
    """An array of uint8, which stays bytes in buffers and between processes."""

    divisor: ClassVar[int] = 1  # of each byte, as a learner sees it


class Pixels(Bytes):
    """An image of bytes, with an axis of channels."""

    divisor = 255


@dataclass(frozen=True, eq=False)
class Joined(Box):
    """The `parts` of an observation, laid flat and joined. Only an image's has three axes."""

    parts: tuple[Box, ...] = ()


MASK_ENTRY = "action_mask"
"""Of a Dict observation, or of a step's info."""

Space = Discrete | MultiDiscrete | MultiBinary | Box
NestedSpace = Space | dict[Any, "NestedSpace"] | tuple["NestedSpace", ...]
_OBSERVED = "Box, Discrete, MultiDiscrete, MultiBinary, Dict or Tuple"
_FEWEST_BYTES = 32  # fewer save too little to be worth keeping apart from the floats
_WIDEST_RANGE = 1e8  # in a wider one, float32 cannot even tell neighbouring integers apart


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
        box = Box(low, high, _shape(space.shape))
        return _marked(box, isinstance(space, Bytes) or getattr(space, "dtype", None) == np.uint8)
    found = "missing" if space is None else f"a {type(space).__name__}"
    raise ConfigError(f"{name} is {found}, which is not supported. Use {_OBSERVED}.")


def _marked(box: Box, is_bytes: bool) -> Box:
    """As the kind of Box that says how its numbers are kept."""
    if is_bytes and _is_image(box):
        return Pixels(box.low, box.high, box.shape)
    kind = Bytes if is_bytes and math.prod(box.shape) >= _FEWEST_BYTES else Box
    return kind(box.low, box.high, box.shape)


def _inside(box: Box, declared: Any) -> Box:
    """The `box`, with any bound that float32 has rounded out of the `declared` space moved in."""
    is_under = np.isfinite(box.low) & (box.low < np.float64(declared.low))
    is_over = np.isfinite(box.high) & (box.high > np.float64(declared.high))
    low = np.where(is_under, np.nextafter(box.low, box.high), box.low)
    high = np.where(is_over, np.nextafter(box.high, low), box.high)
    return Box(low, high, box.shape)


def has_range(space: Box) -> np.ndarray:
    """bool [*shape]: where the bounds can serve as a scale.

    Elsewhere one is infinite, or stands in for that, as 1e10 or the largest float32 does.
    """
    low, high = (np.broadcast_to(np.float64(x), space.shape) for x in (space.low, space.high))
    with np.errstate(invalid="ignore"):
        width = high - low
    # A range that lies far from zero, such as 1e9 to 2e9, is merely in small units.
    return (width < _WIDEST_RANGE) | (width < 1000 * abs(np.clip(0, low, high)))


def _dtypes_in(declared: Any, space: NestedSpace) -> Iterator[str | None]:
    """The types that an environment's own space declares, in the order of the converted one."""
    if isinstance(space, dict | tuple):
        for key in space if isinstance(space, dict) else range(len(space)):
            yield from _dtypes_in(getattr(declared, "spaces", declared)[key], space[key])
    else:
        dtype = getattr(declared, "dtype", None)
        yield None if dtype is None else np.dtype(dtype).name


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


def leaves_of(space: NestedSpace) -> list[Space]:
    return [leaf for _, leaf, _ in parts_of(space, space)]


def _is_image(space: Space) -> bool:
    if len(space.shape) != 3:
        return False
    low, high = bounds_of(space)
    return bool(np.all(low == 0) and np.all(high == 255))


def width_of(space: Space) -> int:
    if isinstance(space, Discrete):
        return space.n
    return int(space.nvec.sum()) if isinstance(space, MultiDiscrete) else math.prod(space.shape)


def _one_hot(space: Discrete | MultiDiscrete, flat: Array) -> Array:
    low, high = (np.ravel(bound) for bound in bounds_of(space))
    values = np.concatenate([np.arange(a, b + 1) for a, b in zip(low, high, strict=True)])
    return flat[..., np.repeat(np.arange(len(low)), high - low + 1)] == values


def _checked(name: str, space: Space, part: PyTree, xp: ModuleType, batch: tuple[int, ...]) -> Any:
    array = xp.asarray(part, dtype_of(space))
    if array.shape != batch + space.shape:
        raise ConfigError(
            f"the {name} has shape {array.shape}, but observation_space says "
            f"{batch + space.shape}. Make them agree."
        )
    return array / 255 if _is_image(space) else array


def flattened(name: str, space: Space, part: PyTree, xp: ModuleType, batch: tuple[int, ...]) -> Any:
    """One part of raw observations as float32 [*batch, width], with integers one-hot."""
    flat = _checked(name, space, part, xp, batch).reshape(*batch, math.prod(space.shape))
    if isinstance(space, Discrete | MultiDiscrete):
        flat = _one_hot(space, flat)
    return xp.asarray(flat, "f4")


def _scaled(image: Box) -> Box:
    return type(image)(0, 1, image.shape)


def _laid_flat(part: Space) -> Box:
    """As a learner sees it among other parts."""
    if isinstance(part, Box) and _is_image(part):
        return _scaled(part)
    return (Bytes if isinstance(part, Bytes) else Box)(-np.inf, np.inf, (width_of(part),))


def _mapped(change: Callable[[Space], Space], space: NestedSpace) -> NestedSpace:
    if isinstance(space, dict):
        return {key: _mapped(change, part) for key, part in space.items()}
    return tuple(_mapped(change, x) for x in space) if isinstance(space, tuple) else change(space)


@dataclass(frozen=True, eq=False)
class Spaces:
    """An environment's two spaces, and the conversions to and from a learner's plain arrays."""

    observation: NestedSpace
    action: Space
    rounds: bool = False  # the actions are a Box of integers
    action_dtype: str | None = None  # of the environment's own space
    masked: bool = False  # the environment's action mask is applied
    observation_dtypes: Sequence[str | None] = ()  # of each part, where its space declares one
    rescaled: bool = False  # where agents' bounds differ, actions are scaled to each's, not clipped
    mask_entry: str = MASK_ENTRY  # where a Dict observation holds the mask
    mask_lists_actions: bool = False  # of two actions, [0, 1] then means both, not the second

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
        if isinstance(acted, Box):
            acted = _marked(acted, False) if dtype == np.float32 else _inside(acted, action)
        observed = _converted(observation, "observation_space")
        return cls(observed, acted, rounds, dtype.name, False, [*_dtypes_in(observation, observed)])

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
            return _scaled(space) if _is_image(space) else space
        parts = tuple(map(_laid_flat, leaves_of(space)))
        return Joined(-np.inf, np.inf, (sum(map(width_of, parts)),), parts)

    @property
    def are_bytes(self) -> list[bool]:
        """For each part of an observation, whether it is kept as bytes."""
        return [isinstance(part, Bytes) for part in leaves_of(self.observation)]

    def with_bytes(self, are_bytes: Sequence[bool]) -> "Spaces":
        """With each part marked by what the environment gives, whatever it has declared."""
        flags = iter(are_bytes)

        def marked(part: Space) -> Space:
            is_bytes = next(flags)
            return _marked(part, is_bytes) if isinstance(part, Box) else part

        return replace(self, observation=_mapped(marked, self.observation))

    @property
    def are_images(self) -> list[bool]:
        """For each part of an observation, whether it is an image of bytes."""
        return [isinstance(part, Pixels) for part in leaves_of(self.observation)]

    @cached_property
    def options(self) -> list[int]:
        """How many options each choice of an action has. Continuous actions have no choices."""
        if isinstance(self.action, Box):
            return []
        low, high = bounds_of(self.action)
        return np.broadcast_to(high - low + 1, self.action.shape).ravel().tolist()

    @cached_property
    def mask_size(self) -> int:
        return sum(self.options)

    @cached_property
    def mask_columns(self) -> slice | None:
        """Where the action mask is in what a learner observes, if a Dict observation holds it."""
        space, entry = self.observation, self.mask_entry
        if not isinstance(space, dict) or not isinstance(space.get(entry), Box | MultiBinary):
            return None
        before = list(space.values())[: list(space).index(entry)]
        start = sum(width_of(leaf) for part in before for leaf in leaves_of(part))
        return slice(start, start + math.prod(space[entry].shape))  # type: ignore[union-attr]

    @cached_property
    def chosen(self) -> Space:
        """What a learner chooses from: integers start at 0."""
        if isinstance(self.action, Discrete):
            return Discrete(self.action.n)
        return MultiDiscrete(self.action.nvec) if hasattr(self.action, "nvec") else self.action

    def observe(self, obs: PyTree, xp: ModuleType = np, batch: tuple[int, ...] = ()) -> Any:
        """Convert raw observations with leading axes `batch`. `xp` is NumPy or jax.numpy."""
        space = self.observation
        if isinstance(space, Box | Discrete):
            array = _checked("observation", space, obs, xp, batch)
            return array - space.start if isinstance(space, Discrete) else array
        columns = [flattened(*part, xp, batch) for part in parts_of(space, obs)]
        return xp.concatenate(columns, axis=-1)

    def act(self, chosen: Array) -> Any:
        """Convert a learner's action to the form that the environment takes."""
        if self.rounds:
            return chosen.round().astype(np.int32)
        return chosen + self.action.start if hasattr(self.action, "start") else chosen

    def mask_for_learner(self, mask: Any, xp: ModuleType, batch: tuple[int, ...]) -> Any:
        """The environment's mask [*batch, mask_size], or None, as a learner takes it."""
        return mask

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
            return observed, type(spaces.action), spaces.action.shape

        def are_equal(ours: Any, theirs: Any) -> bool:
            """Up to the direction in which float32 has rounded them."""
            ours, theirs = np.float32(ours), np.float32(theirs)
            return bool(np.all(np.nextafter(ours, theirs) == theirs))

        bounds = bounds_of(self.action), bounds_of(other.action)
        return layout(self) == layout(other) and all(map(are_equal, *bounds))

    def as_data(self) -> JsonObject:
        return {
            "observation_space": _as_data(self.observation),
            "action_space": _as_data(self.action),
            "rounds": self.rounds,
            "action_dtype": self.action_dtype,
            "masked": self.masked,
            "observation_dtypes": list(self.observation_dtypes),
            "bytes": self.are_bytes,
            "rescaled": self.rescaled,
            "mask_entry": self.mask_entry,
        }

    @classmethod
    def from_data(cls, data: JsonObject) -> "Spaces":
        spaces = cls.of(_from_data(data["observation_space"]), _from_data(data["action_space"]))
        spaces = spaces.with_bytes(data["bytes"]) if data.get("bytes") else spaces
        names = "rounds", "action_dtype", "masked", "observation_dtypes", "rescaled", "mask_entry"
        return replace(spaces, **{name: data[name] for name in names if name in data})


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
    return f"{'Box' if isinstance(space, Box) else type(space).__name__}({size})"
