"""An environment's two spaces, with the conversions between it and its learner."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np

from jaxtune.core.errors import ConfigError
from jaxtune.core.types import Array, JsonObject, PyTree
from jaxtune.envs.spaces.converting import converted, dtypes_in, from_json, marked, to_json, within
from jaxtune.envs.spaces.types import (
    Box,
    Bytes,
    Discrete,
    Joined,
    MultiBinary,
    MultiDiscrete,
    NestedSpace,
    Pixels,
    Space,
    bounds_of,
    describe,
    dtype_of,
    is_image,
    leaves_of,
    parts_of,
    width_of,
)

MASK_ENTRY = "action_mask"
"""Of a Dict observation, or of a step's info."""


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
    global_size: int = 0  # of the global state, where episodes hold one
    allows_empty_masks: bool = False  # a choice with no legal option may then take any

    @classmethod
    def of(cls, observation: object, action: object) -> "Spaces":
        try:
            acted = converted(action, "action_space")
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
            acted = marked(acted, False) if dtype == np.float32 else within(acted, action)
        observed = converted(observation, "observation_space")
        return cls(observed, acted, rounds, dtype.name, False, [*dtypes_in(observation, observed)])

    @classmethod
    def of_env(cls, env: object) -> "Spaces":
        spaces = cls.of(getattr(env, "observation_space", None), getattr(env, "action_space", None))
        return replace(spaces, allows_empty_masks=getattr(env, "allows_empty_masks", False))

    def told(self, teams: Mapping[str, int] | None = None) -> str:
        """For a message, after the environment's name."""
        text = f"observes {describe(self.observation)} and takes {describe(self.action)}"
        if isinstance(self.action, Box):
            text += f" from {np.min(self.action.low):g} to {np.max(self.action.high):g}"
        return f"{text}, with the teams {dict(teams)}" if teams else text

    @cached_property
    def observed(self) -> Box | Discrete:
        """What a learner observes. All but a Box or a Discrete is laid flat, and one-hot."""
        space = self.observation
        if isinstance(space, Discrete):
            return Discrete(space.n)
        if isinstance(space, Box):
            return _scaled(space) if is_image(space) else space
        parts = tuple(map(_laid_flat, leaves_of(space)))
        return Joined(-np.inf, np.inf, (sum(map(width_of, parts)),), parts)

    @property
    def are_bytes(self) -> list[bool]:
        """For each part of an observation, whether it is kept as bytes."""
        return [isinstance(part, Bytes) for part in leaves_of(self.observation)]

    def with_bytes(self, are_bytes: Sequence[bool]) -> "Spaces":
        """With each part marked by what the environment gives, whatever it has declared."""
        flags = iter(are_bytes)

        def as_given(part: Space) -> Space:
            is_bytes = next(flags)
            return marked(part, is_bytes) if isinstance(part, Box) else part

        return replace(self, observation=_mapped(as_given, self.observation))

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
        return xp.concatenate([flattened(*x, xp, batch) for x in parts_of(space, obs)], axis=-1)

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
                (name, (part.shape, is_image(part)) if isinstance(part, Box) else to_json(part))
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
            "observation_space": to_json(self.observation),
            "action_space": to_json(self.action),
            "rounds": self.rounds,
            "action_dtype": self.action_dtype,
            "masked": self.masked,
            "observation_dtypes": list(self.observation_dtypes),
            "bytes": self.are_bytes,
            "rescaled": self.rescaled,
            "mask_entry": self.mask_entry,
            **({"allows_empty_masks": True} if self.allows_empty_masks else {}),
        }

    @classmethod
    def from_data(cls, data: JsonObject) -> "Spaces":
        spaces = cls.of(from_json(data["observation_space"]), from_json(data["action_space"]))
        spaces = spaces.with_bytes(data["bytes"]) if data.get("bytes") else spaces
        names = "rounds", "action_dtype", "masked", "observation_dtypes", "rescaled", "mask_entry"
        spaces = replace(spaces, allows_empty_masks=data.get("allows_empty_masks", False))
        return replace(spaces, **{name: data[name] for name in names if name in data})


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
    return array / 255 if is_image(space) else array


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
    if isinstance(part, Box) and is_image(part):
        return _scaled(part)
    return (Bytes if isinstance(part, Bytes) else Box)(-np.inf, np.inf, (width_of(part),))
