"""``hparams.env`` in a twin: which of an environment's attributes follow from each value.

The constructor is not interpreted. It is called with several values, and the copies are compared.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxtune.envs.compiler.data.arithmetic import rounded
from jaxtune.envs.compiler.differences import Differences, Place, entries_of
from jaxtune.envs.compiler.refusal import Refusal
from jaxtune.envs.compiler.setting import Setting
from jaxtune.envs.compiler.symbolic import heap, paths
from jaxtune.envs.compiler.symbolic.values import Choice, Data, Tensor, Value, is_number

Make = Callable[[Mapping[str, object]], object]
"""Makes a copy with these changes to its arguments."""

_MIXED_COPIES = 4


class _Follower(NamedTuple):
    """What is at a place for each of a setting's values."""

    name: str
    values: list[Any]
    line: tuple[float, float] | None  # its slope and intercept, if the setting is not listed

    def at(self, setting: Setting, value: Any) -> Any:
        return self.values[setting.values.index(value)]


@dataclass
class Settings:
    """The `settings` by name, and the places of the `first` copy that follow from them."""

    first: object = None
    settings: Mapping[str, Setting] = field(default_factory=dict)
    followers: dict[Place, _Follower] = field(default_factory=dict)
    containers: dict[int, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, first: object, settings: Mapping[str, Setting], make: Make) -> "Settings":
        found = cls(first, settings)
        noise = Differences.between(first, make({})).values.keys()
        for name, setting in settings.items():
            copies = [make({name: setting.as_trained(value)}) for value in setting.values]
            found._follow(name, [Differences.between(first, copy) for copy in copies], noise)
        for values in found.examples()[:_MIXED_COPIES] if len(settings) > 1 else ():
            found._check(values, Differences.between(first, make(found.arguments(values))), noise)
        return found

    def _follow(self, name: str, copies: list[Differences], noise: Any) -> None:
        setting = self.settings[name]
        for copy in copies:
            self.containers |= copy.containers
        for place in {
            place: None for copy in copies for place in copy.values if place not in noise
        }:
            if place in self.followers or place[0] not in self.containers:
                raise self._refusal(name, place, "from more than that alone")
            values = [copy.values.get(place, self._fixed(place)) for copy in copies]
            line = None if setting.is_listed else _line_through(setting, values)
            if not setting.is_listed and not line:
                raise self._refusal(name, place, "by more than a factor and a sum")
            self.followers[place] = _Follower(name, values, line)

    def _fixed(self, place: Place) -> Any:
        return (entries_of(self.containers[place[0]]) or {})[place[1]]

    def _check(self, values: Mapping[str, Any], copy: Differences, noise: Any) -> None:
        """With all values changed at once, each place must still follow from one alone."""
        for place in (copy.values.keys() - noise) | self.followers.keys():
            if not (follower := self.followers.get(place)):
                raise self._refusal(", ".join(values), place, "together")
            expected = follower.at(self.settings[follower.name], values[follower.name])
            if Differences.between([expected], [copy.values.get(place, self._fixed(place))]).values:
                raise self._refusal(follower.name, place, "from more than that alone")

    def _refusal(self, name: str, place: Place, how: str) -> Refusal:
        problem = (
            f"derives {place[1] or 'its attributes'} from hparams.env.{name} in __init__, {how}"
        )
        return Refusal(problem, "Store the value as it is, and derive the rest in reset or step.")

    def examples(self) -> list[dict[str, Any]]:
        """Sets of values, among which each of a setting's comes at least once."""
        count, rng = (
            max([len(x.values) for x in self.settings.values()], default=1),
            np.random.default_rng(0),
        )
        orders = {name: rng.permutation(count) % len(x.values) for name, x in self.settings.items()}
        return [
            {name: x.values[orders[name][nth]] for name, x in self.settings.items()}
            for nth in range(count)
        ]

    def arguments(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.settings[name].as_trained(value) for name, value in values.items()}

    def hparams(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {x.declared.name: x.encoded(values[name]) for name, x in self.settings.items()}

    def values_in(self, hp: Mapping[str, ArrayLike]) -> tuple[jax.Array, ...]:
        """What the twin takes, from a member's hyperparameters."""
        return tuple(
            jnp.asarray(hp[x.declared.name], x.declared.dtype) for x in self.settings.values()
        )

    @property
    def shapes(self) -> tuple[jax.ShapeDtypeStruct, ...]:
        return tuple(jax.ShapeDtypeStruct((), x.declared.dtype) for x in self.settings.values())

    def install(self) -> Callable[[Sequence[Data]], None]:
        """Put traced values at the places, and return what gives them each pass's own arguments.

        They stay the same objects from pass to pass, so that they never become part of the state.
        """
        placed = {
            place: self._placed(place, follower) for place, follower in self.followers.items()
        }

        def set_values(values: Sequence[Data]) -> None:
            by_name = dict(zip(self.settings, values, strict=True))
            for name, setting in self.settings.items():
                if setting.is_listed:
                    problem = f"is given a value of hparams.env.{name} that was not listed"
                    paths.limit(setting.matches(by_name[name]).any(), problem)
            for place, value in placed.items():
                follower = self.followers[place]
                data = self._data(follower, by_name[follower.name], value)
                object.__setattr__(value, "tag" if isinstance(value, Choice) else "data", data)

        return set_values

    def _placed(self, place: Place, follower: _Follower) -> Value:
        value: Value = Tensor(None, frozenset(map(type, follower.values)))
        if not follower.line:
            value = Choice(None, tuple(map(heap.existing, follower.values)))
        ref = heap.existing(self.containers[place[0]])
        content = heap.initial_content(ref)
        if isinstance(content, dict):
            ref.initial = content | {place[1]: value}
        else:
            ref.initial = tuple(value if nth == place[1] else x for nth, x in enumerate(content))
        return value

    def _data(self, follower: _Follower, given: Data, value: Value) -> Data:
        if not follower.line:
            return jnp.argmax(self.settings[follower.name].matches(given)).astype(np.int32)
        slope, intercept = follower.line
        data = rounded(given.astype(float) * slope) + intercept
        dtype = np.result_type(*value.kinds)
        return (data if dtype.kind == "f" else jnp.rint(data)).astype(dtype)


def _line_through(setting: Setting, values: list[Any]) -> tuple[float, float] | None:
    if not all(map(is_number, values)) or len({*map(type, values)}) > 1:
        return None
    xs, ys = np.array([*map(setting.as_trained, setting.values)], float), np.array(values, float)
    slope = (ys[-1] - ys[0]) / (xs[-1] - xs[0])
    tolerance = 1e-6 if isinstance(values[0], np.float32) else 1e-12
    for line in ((1.0, 0.0), (slope, 0.0), (slope, ys[0] - slope * xs[0])):
        if np.allclose(xs * line[0] + line[1], ys, rtol=tolerance, atol=0):
            return line
    return None
