"""``hparams.env`` in a twin: which of an environment's attributes follow from each value.

The constructor is not interpreted. It is called with several values, and the copies are compared.
"""

from collections.abc import Callable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxtune.envs.compiler.data.rounding import rounded
from jaxtune.envs.compiler.differences import Differences, Place, entries_of
from jaxtune.envs.compiler.refusal import Refusal
from jaxtune.envs.compiler.setting import Setting
from jaxtune.envs.compiler.symbolic import heap, paths
from jaxtune.envs.compiler.symbolic.values import Choice, Data, Tensor, Value, is_number

Values = Mapping[str, Any]
"""One for each name under ``hparams.env``."""

Make = Callable[[Values], object]
"""Makes a copy with these changes to its arguments."""

_MIXED_COPIES = 4


class _Dependent(NamedTuple):
    """What is at a place for each value of the setting with that `name`."""

    name: str
    values: list[Any]
    line: tuple[float, float] | None  # its slope and intercept, if the setting is not listed


@dataclass
class Variation:
    """The `settings` by name, and the places of one copy that depend on them."""

    settings: Mapping[str, Setting] = field(default_factory=dict)
    _dependents: dict[Place, _Dependent] = field(default_factory=dict)
    _containers: dict[int, object] = field(default_factory=dict)

    @classmethod
    def of(cls, env: object, settings: Mapping[str, Setting], make: Make) -> "Variation":
        found = cls(settings)
        if not settings:
            return found

        def changes(values: Values) -> Differences:
            return Differences.between(env, make(found.arguments(values)))

        noise = changes({}).values.keys()
        for name, setting in settings.items():
            found._add(name, [changes({name: value}) for value in setting.values], noise)
        if len(settings) > 1:
            for values in found.examples()[:_MIXED_COPIES]:
                found._check(values, changes(values), noise)
        return found

    def _add(self, name: str, copies: list[Differences], noise: AbstractSet[Place]) -> None:
        setting = self.settings[name]
        for copy in copies:
            self._containers |= copy.containers
        places = [place for copy in copies for place in copy.values if place not in noise]
        for place in dict.fromkeys(places):
            if place in self._dependents or place[0] not in self._containers:
                raise _refusal(name, place, "and from another argument")
            values = [self._in(copy, place) for copy in copies]
            line = None if setting.is_listed else _line_through(setting, values)
            if not setting.is_listed and not line:
                raise _refusal(name, place, "by more than a factor and a sum")
            self._dependents[place] = _Dependent(name, values, line)

    def _in(self, copy: Differences, place: Place) -> object:
        unchanged = entries_of(self._containers[place[0]]) or {}
        return copy.values.get(place, unchanged[place[1]])

    def _check(self, values: Values, copy: Differences, noise: AbstractSet[Place]) -> None:
        """With all values changed at once, each place must still follow from one alone."""
        for place in copy.values.keys() - noise - self._dependents.keys():
            raise _refusal(" and ".join(values), place, "together")
        for place, (name, known, _) in self._dependents.items():
            expected = known[self.settings[name].values.index(values[name])]
            if Differences.between([expected], [self._in(copy, place)]).values:
                raise _refusal(name, place, "and from another argument")

    def examples(self) -> list[Values]:
        """Some combinations, among which each value of each setting comes at least once."""
        count = max((len(setting.values) for setting in self.settings.values()), default=1)
        rng, examples = np.random.default_rng(0), [dict[str, Any]() for _ in range(count)]
        for name, setting in self.settings.items():
            for example, nth in zip(examples, rng.permutation(count), strict=True):
                example[name] = setting.values[nth % len(setting.values)]
        return [*examples]

    def arguments(self, values: Values) -> Values:
        """For the original's constructor."""
        return {name: self.settings[name].as_trained(value) for name, value in values.items()}

    def hparams(self, values: Values) -> dict[str, ArrayLike]:
        """As a member has them."""
        return {x.declared.name: x.encoded(values[name]) for name, x in self.settings.items()}

    def values_in(self, hp: Mapping[str, ArrayLike]) -> Values:
        return {name: x.decoded(hp[x.declared.name]) for name, x in self.settings.items()}

    def arrays_in(self, hp: Mapping[str, ArrayLike]) -> list[jax.Array]:
        """What the twin takes."""
        return [jnp.asarray(hp[x.declared.name], x.declared.dtype) for x in self.settings.values()]

    @property
    def shapes(self) -> list[jax.ShapeDtypeStruct]:
        return [jax.ShapeDtypeStruct((), x.declared.dtype) for x in self.settings.values()]

    def install(self) -> Callable[[Sequence[Data]], None]:
        """Put traced values at the places, and return what gives them each pass's own arguments.

        They stay the same objects from pass to pass, so that they never become part of the state.
        """
        placed = [(self._placed(place, x), x) for place, x in self._dependents.items()]

        def set_values(arrays: Sequence[Data]) -> None:
            pairs = zip(self.settings.items(), arrays, strict=True)
            given = {name: _tag_or_number(name, setting, x) for (name, setting), x in pairs}
            for value, (name, _, line) in placed:
                if line:
                    object.__setattr__(value, "data", _on_line(line, given[name], value))
                else:
                    object.__setattr__(value, "tag", given[name])

        return set_values

    def _placed(self, place: Place, dependent: _Dependent) -> Value:
        value: Value = Tensor(None, frozenset(map(type, dependent.values)))
        if not dependent.line:
            value = Choice(None, tuple(map(heap.existing, dependent.values)))
        ref = heap.existing(self._containers[place[0]])
        content = heap.initial_content(ref)
        if isinstance(content, dict):
            ref.initial = content | {place[1]: value}
        else:
            ref.initial = tuple(value if nth == place[1] else x for nth, x in enumerate(content))
        return value


def _tag_or_number(name: str, setting: Setting, given: Data) -> Data:
    if not setting.is_listed:
        return given
    matches = setting.matches(given)
    paths.limit(matches.any(), f"is given a value of hparams.env.{name} that was not listed")
    return jnp.argmax(matches).astype(np.int32)


def _on_line(line: tuple[float, float], given: Data, like: Tensor) -> Data:
    data, dtype = rounded(given.astype(float) * line[0]) + line[1], np.result_type(*like.kinds)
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


def _refusal(name: str, place: Place, how: str) -> Refusal:
    problem = f"derives {place[1] or 'its attributes'} from hparams.env.{name} in __init__, {how}"
    return Refusal(problem, "Store the value as it is, and derive the rest in reset or step.")
