"""``hparams.env``: the training environment's params and arguments, as hyperparameters.

A name's type follows from the environment and from the values that are written. It is a *value*,
which varies within a program, wherever that works, and otherwise a *structure*.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxtune.config.env_names import PREFIX
from jaxtune.config.references import resolve
from jaxtune.config.schema import EnvSpec
from jaxtune.config.space import Config, SearchSpace
from jaxtune.config.values import Range, Schedule, as_trained, as_written
from jaxtune.core.errors import ConfigError, suggest, under
from jaxtune.core.hyperparameters import Hyperparameter
from jaxtune.core.parsing import as_declared, shown
from jaxtune.envs.arguments import Argument, named_params, with_values
from jaxtune.envs.checked import CheckedEnv
from jaxtune.envs.constants import Hoisted
from jaxtune.envs.host.factory import HostEnv
from jaxtune.envs.protocol import Env
from jaxtune.envs.registry import AnyEnv, constructor_arguments, make_env, unchecked_env
from jaxtune.envs.spaces import Spaces
from jaxtune.envs.varied import VariedEnv

Part = Literal["kwargs", "params"]


class Written(NamedTuple):
    """The ``env.NAME`` entries of `hparams`, and those of each included trial."""

    hparams: Config
    include: Sequence[Config]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for each in [self.hparams, *self.include] for name in each))

    def forms_of(self, name: str) -> list[object]:
        return [each[name] for each in [self.hparams, *self.include] if name in each]

    def space_of(self, declared: Hyperparameter) -> SearchSpace:
        name = declared.name
        own = [{name: each[name]} if name in each else {} for each in [self.hparams, *self.include]]
        return SearchSpace([declared], own[0], own[1:])


class EnvHparams:
    """Declares what is `written` for the environment `spec`, which has been made as `fixed`."""

    def __init__(self, spec: EnvSpec, fixed: AnyEnv, written: Written) -> None:
        self._spec, self._fixed, self._written = spec, fixed, written
        self._declared: dict[str, tuple[Part, Hyperparameter]] = {}
        self._made: dict[str, AnyEnv] = {}
        if not written.names:
            return
        self._source = resolve(spec.id)
        self._arguments = with_values(constructor_arguments(self._source), spec.kwargs)
        self._params = {}
        if isinstance(fixed, CheckedEnv):
            self._params = named_params(getattr(fixed.original, "own_params", fixed.params[0]))
        self._unread: list[str] = []
        for name in written.names:
            self._declared[name.removeprefix(PREFIX)] = self._declare(name)
        # Under another structure it might be read.
        if self._unread and all(each.kind == "value" for each in self.declarations):
            problem = "has no effect, as the environment's reset and step never use it. Remove it."
            raise ConfigError(problem, ("hparams", self._unread[0]))

    @property
    def declarations(self) -> list[Hyperparameter]:
        return [declared for _, declared in self._declared.values()]

    def env_for(self, structure: Config) -> AnyEnv:
        """What the members of one structure train on."""
        if not self._declared:
            return self._fixed
        kwargs, params = (
            {name: structure[d.name] for name, d in self._of(part, "structure").items()}
            for part in ("kwargs", "params")
        )
        if isinstance(self._fixed, HostEnv):
            return self._fixed.with_arguments(kwargs, self._of("kwargs", "value"))
        if (key := repr((kwargs, params))) not in self._made:
            with _blaming("env", kwargs | params):
                self._made[key] = self._compiled_env(kwargs, params)
        return self._made[key]

    def _of(self, part: str, kind: str) -> dict[str, Hyperparameter]:
        return {n: d for n, (its, d) in self._declared.items() if (its, d.kind) == (part, kind)}

    def _compiled_env(self, kwargs: Config, params: Config) -> CheckedEnv:
        env = self._fixed
        if kwargs or params:
            env = make_env(self._source, self._spec.kwargs | kwargs, self._spec.params | params)
            self._check_spaces(env.spaces, env.teams)
            if self._fixed.spaces.masked:
                env.apply_masks()
        assert isinstance(env, CheckedEnv)
        varied = self._of("kwargs", "value"), self._of("params", "value")
        remake = partial(self._unchecked, params=params, kwargs=kwargs)
        return VariedEnv(env, remake, *varied) if any(varied) else env

    def _unchecked(self, changes: Mapping[str, object], kwargs: Config, params: Config) -> Env:
        kwargs = {**self._spec.kwargs, **kwargs, **changes}
        return unchecked_env(self._source, kwargs, self._spec.params | params)

    def _check_spaces(self, spaces: Spaces, teams: Mapping[str, int]) -> None:
        fixed = self._fixed
        if not fixed.spaces.suits(spaces) or [*teams.items()] != [*fixed.teams.items()]:
            raise ConfigError(
                f"it {spaces.told(teams)}. But every member is scored on the fixed environment, "
                f"which {fixed.spaces.told(fixed.teams)}. Run a sweep for each such value."
            )

    def _declare(self, column: str) -> tuple[Part, Hyperparameter]:
        name = column.removeprefix(PREFIX)
        with under("hparams", column):
            part = self._part_of(name)
            argument = (self._arguments if part == "kwargs" else self._params)[name]
            declared = _typed_declaration(column, argument, self._written)
        space = self._written.space_of(declared)
        values = space.reach(column)
        if column not in self._written.hparams:
            values = [x for x in values if x != declared.default] or values
        ends = [min(values), max(values)] if declared.is_number else values
        with under("hparams"):
            if isinstance(self._fixed, HostEnv):
                self._try_on_host(self._fixed, name, ends, argument.value)
                is_value = declared.type is not _plain_data
            else:
                part, is_value = self._try_tracing(self._fixed, name, part, declared, ends)
            if not is_value:
                _check_can_be_listed(space, column)
        return part, declared if is_value else replace(declared, kind="structure")

    def _part_of(self, name: str) -> Part:
        """The constructor comes first, as it may derive more from a value than that one param."""
        if name in self._arguments and name not in self._spec.params:
            return "kwargs"
        if name in self._params:
            return "params"
        known = list(dict.fromkeys([*self._params, *self._arguments]))
        if not known:
            raise ConfigError(
                "the environment has no named params and no constructor arguments. Name its class, "
                "and give the fixed values of any **kwargs under env.kwargs."
            )
        guess, listed = suggest(name, known), f"Choose from {', '.join(known)}."
        advice = guess if guess == listed else f"{guess} {listed}"
        raise ConfigError(f"the environment has no such param or argument. {advice}")

    def _try_on_host(self, env: HostEnv, name: str, values: list[Any], fixed: object) -> None:
        for value in values if env.can_be_remade else ():
            with _blaming(PREFIX + name, value):
                self._check_spaces(*env.spaces_with({name: value}))
        other = next((value for value in values[::-1] if repr(value) != repr(fixed)), values[-1])
        env.rival_arguments = {**env.rival_arguments, name: other}

    def _try_tracing(
        self, fixed: CheckedEnv, name: str, part: Part, declared: Hyperparameter, values: list[Any]
    ) -> tuple[Part, bool]:
        """Where the value goes, and whether it can be traced there."""
        if not declared.is_number and (declared.type is not bool or part == "kwargs"):
            return part, False
        for value in values:
            changes: dict[str, Config] = {"kwargs": {}, "params": {}, part: {name: value}}
            with _blaming(declared.name, value):
                env = self._unchecked({}, **changes)
                self._check_spaces(Spaces.of_env(env), getattr(env, "teams", None) or {})
            if getattr(env, "max_steps", None) != fixed.max_steps:
                return part, False
        # A constructor that calls float() on its argument may only be putting it into params.
        is_param_too = part == "kwargs" and name in self._params and declared.type is float
        remake = partial(self._unchecked, kwargs={}, params={})
        places: list[Part] = [part, "params"] if is_param_too else [part]
        for place in places:
            own = {name: declared}
            varied = (own, {}) if place == "kwargs" else ({}, own)
            with suppress(ConfigError):  # as when it sets a shape, or Python branches on it
                if not VariedEnv(fixed, remake, *varied, Hoisted()).reads_its_values():
                    self._unread.append(declared.name)
                return place, True
        return part, False


@contextmanager
def _blaming(key: str, value: object) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"with {shown(value)}, {error.problem}", (key,)) from None


def _check_can_be_listed(space: SearchSpace, name: str) -> None:
    form = space.forms[name]
    is_continuous = isinstance(form, Range) and isinstance(form.low, float)
    if is_continuous or any(
        isinstance(each.get(name), Schedule) for each in [space.forms, *space.included]
    ):
        raise ConfigError(
            "each of its values needs a program of its own, as when it sets a shape or the time "
            "limit, or Python branches on it. Give one value, a grid or a choice. To vary it "
            "freely, use it only in jax.numpy's arithmetic.",
            (name,),
        )


def _typed_declaration(name: str, argument: Argument, written: Written) -> Hyperparameter:
    default = as_written(
        np.asarray(argument.value) if _is_array(argument.value) else argument.value
    )
    if getattr(argument.value, "dtype", None) == np.float32 and isinstance(default, float):
        default = as_trained(default)
    values = [
        as_declared(value, argument.annotation, default)
        for form in written.forms_of(name)
        for value in _values_in(form)
    ]
    if written.include:  # a trial that does not list it has the fixed value
        values.append(_plain_data(default))
    return Hyperparameter(name, "value", _type_of(values, default), default, "")


def _is_array(value: object) -> bool:
    return hasattr(value, "__array_namespace__")


def _values_in(form: object) -> list[object]:
    """Of a form that has not been checked yet."""
    match form:
        case {"choice": list(values)} | {"grid": list(values)}:
            return values
        case {"schedule": dict(points)}:
            return list(points.values())
        case {"low": low, "high": high, **rest}:
            return [low, high, rest.get("step") or low]
    return [form]


def _type_of(values: list[object], default: object) -> Any:
    kinds = set(map(type, values))
    # Where one number or switch is expected, anything else is a mistyped form.
    if kinds & {list, dict} and type(default) in (bool, int, float):
        return type(default)
    if kinds <= {int, float}:
        return float if float in kinds or isinstance(default, float) else int
    if kinds == {bool}:
        return bool
    words = tuple(dict.fromkeys(map(str, values)))
    if kinds == {str} and len({word.strip().lower() for word in words}) == len(words):
        return words
    return _plain_data


def _plain_data(value: object) -> object:
    """`value`, if best.yaml could hold it."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _plain_data(item)
    elif not isinstance(value, str | int | float | None):
        raise ConfigError(
            f"{shown(value)} cannot be written to a file. Search numbers, words, or lists of "
            "those, and look the object up in the constructor."
        )
    return value
