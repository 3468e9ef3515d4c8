"""``hparams.env``: the training environment's params and arguments, as hyperparameters.

A name's type follows from the environment and from the values that are written. It is a *value*,
which varies within a program, wherever that works, and otherwise a *structure*.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from jaxtune.config.references import resolve
from jaxtune.config.schema import EnvSpec
from jaxtune.core.errors import ConfigError, under
from jaxtune.core.hyperparameters import Hyperparameter
from jaxtune.core.parsing import shown
from jaxtune.envs.arguments import arguments_of, named_params
from jaxtune.envs.checked import CheckedEnv
from jaxtune.envs.constants import Hoisted
from jaxtune.envs.host.factory import HostEnv
from jaxtune.envs.host.layers import dicts_of
from jaxtune.envs.places import Place, Places, has_entries, laid_over
from jaxtune.envs.protocol import Env
from jaxtune.envs.registry import AnyEnv, make_env, unchecked_env
from jaxtune.envs.spaces import Spaces
from jaxtune.envs.varied import VariedEnv, are_alike
from jaxtune.envs.watched import ignores
from jaxtune.space.env_names import PREFIX, entries_of
from jaxtune.space.forms import Range, Schedule, draw
from jaxtune.space.search_space import Config, SearchSpace
from jaxtune.task.declarations import Written, plain_data, typed_declaration
from jaxtune.task.places import UNKNOWN, Found, Settable, params_of, settings_in

_MOST_TRIED = 16  # values or structures, each of which is made and traced
_IN_A_RANGE = (0.1, 0.37, 0.71)


class EnvHparams:
    """Declares what is `written` for the environment `spec`, which has been made as `fixed`."""

    def __init__(self, spec: EnvSpec, fixed: AnyEnv, written: Written) -> None:
        self._spec, self._fixed, self._written = spec, fixed, written
        self._declared: dict[str, Hyperparameter] = {}
        self._places = Places()
        self._made: dict[str, AnyEnv] = {}
        if not written.names:
            return
        self._source, self._settable = resolve(spec.id), Settable(spec, fixed)
        self._unread: list[str] = []
        if isinstance(fixed, HostEnv):
            fixed.factory = replace(fixed.factory, places=self._places)
        for column in written.names:
            self._declared[column.removeprefix(PREFIX)] = self._declare(column)
        if isinstance(fixed, HostEnv):
            fixed.make_with(fixed.factory)  # now that it has all the places
        for name in self._unread:
            if not self._is_read_in_a_structure(name):
                problem = "has no effect, as the environment's reset and step never use it."
                raise ConfigError(f"{problem} Remove it.", ("hparams", PREFIX + name))

    @property
    def declarations(self) -> list[Hyperparameter]:
        return list(self._declared.values())

    def env_for(self, structure: Config) -> AnyEnv:
        """What the members of one structure train on."""
        if not self._declared:
            return self._fixed
        values = {name: structure[d.name] for name, d in self._of("structure").items()}
        if isinstance(self._fixed, HostEnv):
            return self._fixed.with_arguments(values, self._of("value"))
        if (key := repr(values)) not in self._made:
            with _blaming("env", values):
                self._made[key] = self._compiled_env(values, self._of("value"))
        return self._made[key]

    def _of(self, kind: str) -> dict[str, Hyperparameter]:
        return {name: each for name, each in self._declared.items() if each.kind == kind}

    def _compiled_env(
        self, values: Config, varied: Mapping[str, Hyperparameter], hoisted: Hoisted | None = None
    ) -> CheckedEnv:
        env = self._fixed
        if values:
            env = make_env(self._source, *self._settings(values), teams=self._spec.teams)
            self._check_spaces(env.spaces, env.teams)
            if self._fixed.spaces.masked:
                env.apply_masks()
        assert isinstance(env, CheckedEnv)
        if not varied:
            return env
        return VariedEnv(env, partial(self._unchecked, values), varied, self._places, hoisted)

    def _settings(self, values: Mapping[str, object]) -> tuple[Config, Config]:
        """The `kwargs` and `params` of the environment that has these values."""
        spec, places, own = self._spec, self._places, None
        kwargs = spec.kwargs | places.changes("kwargs", values)
        if any(("params", places.place[name].argument) in places.fixed for name in values):
            own = params_of(unchecked_env(self._source, kwargs, spec.params, spec.teams))
        return kwargs, spec.params | places.changes("params", values, own)

    def _unchecked(self, values: Config, more: Mapping[str, object] | None = None) -> Env:
        settings = self._settings({**values, **(more or {})})
        return unchecked_env(self._source, *settings, self._spec.teams)

    def _check_spaces(self, spaces: Spaces, teams: Mapping[str, int]) -> None:
        fixed = self._fixed
        if not fixed.spaces.suits(spaces) or [*teams.items()] != [*fixed.teams.items()]:
            raise ConfigError(
                f"it {spaces.told(teams)}. But every member is scored on the fixed environment, "
                f"which {fixed.spaces.told(fixed.teams)}. Run a sweep for each such value."
            )

    def _declare(self, column: str) -> Hyperparameter:
        name = column.removeprefix(PREFIX)
        with under("hparams", column):
            found = self._settable.find(name)
            declared = typed_declaration(column, found.entry, self._written)
        space = self._written.space_of(declared)
        values = space.reach(column)
        if column not in self._written.hparams:
            values = [x for x in values if x != declared.default] or values
        ends = [min(values), max(values)] if declared.is_number else values
        if self._written.is_exact:
            with under("hparams", column):
                self._check_entries(name, values)
                self._check_is_looked_up(found, values[0])
        self._add_place(name, found, values)
        with under("hparams"):
            if isinstance(self._fixed, HostEnv):
                self._try_on_host(self._fixed, name, ends, found.entry.value)
                is_value = declared.type is not plain_data
            else:
                is_value = self._can_be_traced(name, declared, ends, _spread_over(space, column))
            if not is_value:
                _check_can_be_listed(space, column)
        return declared if is_value else replace(declared, kind="structure")

    def _check_entries(self, name: str, values: list[Any]) -> None:
        """Dicts that are listed whole may have no entry that could not be set by its own name."""
        for value in values:
            for path, _ in entries_of({name: value}):
                self._settable.find(".".join(map(str, path)))

    def _check_is_looked_up(self, found: Found, value: object) -> None:
        """Refuse a new entry of a dict from which the constructor only takes others."""
        (part, argument, keys), fixed, spec = found.place, self._fixed, self._spec
        if found.entry.value is not UNKNOWN or part != "kwargs" or len(keys) != 1:
            return

        def make(settings: dict[Any, Any]) -> object:
            changes = {argument: settings}
            if isinstance(fixed, HostEnv):
                return replace(fixed.factory, kwargs={**fixed.factory.kwargs, **changes}).make()
            return unchecked_env(self._source, spec.kwargs | changes, spec.params, spec.teams)

        given, is_ignored = found.whole if isinstance(found.whole, Mapping) else {}, False
        with suppress(Exception):  # which is told as its values are tried
            can_be_made = not isinstance(fixed, HostEnv) or fixed.can_be_remade
            is_ignored = can_be_made and ignores(make, {**given, keys[0]: value}, keys[0])
        if is_ignored:
            raise ConfigError(
                f"has no effect, as the environment never looks up {keys[0]} in {argument}. Check "
                "its spelling. If it counts only with other settings, give it in env.kwargs too."
            )

    def _add_place(self, name: str, found: Found, values: list[Any]) -> None:
        """Note where it goes, and what keeps the other entries of a dict as they are."""
        part, argument, keys = self._places.place[name] = found.place
        if not self._written.is_exact:
            return
        if has_entries(found.whole) or type(found.whole) is tuple:
            self._places.fixed.setdefault((part, argument), found.whole)
        held = settings_in(self._settable.dicts, argument) if part == "kwargs" else {}
        is_a_dict = keys or isinstance(values[0], dict)
        if held and is_a_dict and not self._keeps_entries(held, argument, {name: values[0]}):
            given = found.whole if isinstance(found.whole, Mapping) else {}
            self._places.fixed[part, argument] = laid_over(held, given)

    def _keeps_entries(self, held: dict[Any, Any], argument: str, values: Config) -> bool:
        """Whether the environment fills in its own defaults for the entries that it lacks."""
        try:
            if not isinstance(self._fixed, HostEnv):
                dicts = dicts_of(self._unchecked(values))
            else:
                dicts = self._fixed.dicts_with(values) if self._fixed.can_be_remade else {}
        except ConfigError:
            return False
        return _has_keys_of(settings_in(dicts, argument), held)

    def _try_on_host(self, env: HostEnv, name: str, values: list[Any], fixed: object) -> None:
        for value in values if env.can_be_remade else ():
            with _blaming(PREFIX + name, value):
                self._check_spaces(*env.spaces_with({name: value}))
        other = next((value for value in values[::-1] if repr(value) != repr(fixed)), values[-1])
        env.rival_arguments = {**env.rival_arguments, name: other}

    def _can_be_traced(
        self, name: str, declared: Hyperparameter, ends: list[Any], spread: list[Any]
    ) -> bool:
        place = self._places.place[name]
        if place.part == "params" and self._written.is_exact:
            self._check_nothing_follows_from(name, spread)
        if not declared.is_number and (declared.type is not bool or place.part == "kwargs"):
            return False
        for value in ends:
            with _blaming(declared.name, value):
                env = self._unchecked({name: value})
                self._check_spaces(Spaces.of_env(env), getattr(env, "teams", None) or {})
            if getattr(env, "max_steps", None) != self._fixed.max_steps:
                return False
        if self._traces(name, declared):
            return True
        # A constructor that calls float() on its argument may only be putting it into params.
        is_param_too = place.part == "kwargs" and name in self._settable.known["params"]
        if not is_param_too or declared.type is not float:
            return False
        spec = self._spec

        def make(kwargs: Config, params: Config) -> Env:
            return unchecked_env(
                self._source, spec.kwargs | kwargs, spec.params | params, spec.teams
            )

        with suppress(ConfigError):
            if not self._written.is_exact or _sets_only_its_param(make, name, spread):
                self._places.place[name] = Place("params", name)
                if self._traces(name, declared):
                    return True
        self._places.place[name] = place
        return False

    def _traces(self, name: str, declared: Hyperparameter) -> bool:
        try:
            if not self._is_read(name, declared, {}):
                self._unread.append(name)
        except ConfigError:  # as when it sets a shape, or Python branches on it
            return False
        return True

    def _is_read(self, name: str, declared: Hyperparameter, structure: Config) -> bool:
        env = self._compiled_env(structure, {name: declared}, Hoisted())
        return isinstance(env, VariedEnv) and env.reads_its_values()

    def _is_read_in_a_structure(self, name: str) -> bool:
        """Whether a value that the fixed environment ignores may count in another that trains."""
        options = {
            other: _spread_over(self._written.space_of(declared), declared.name)
            for other, declared in self._of("structure").items()
        }
        points = [*itertools.islice(itertools.product(*options.values()), _MOST_TRIED)]
        if not options or len(points) == _MOST_TRIED or not self._written.is_exact:
            return bool(options)
        with suppress(ConfigError):  # which is told as that structure is planned
            structures = (dict(zip(options, point, strict=True)) for point in points)
            return any(self._is_read(name, self._declared[name], each) for each in structures)
        return True

    def _check_nothing_follows_from(self, name: str, values: list[Any]) -> None:
        """Refuse the param of a ready-made environment whose class derives more from that value."""
        assert isinstance(self._fixed, CheckedEnv)
        kind = type(self._fixed.original)
        if name in self._spec.params or name not in arguments_of(kind):
            return
        try:
            is_alone = _sets_only_its_param(partial(unchecked_env, kind), name, values)
        except ConfigError:  # its class needs arguments that only its maker knows
            return
        if not is_alone:
            raise ConfigError(
                f"{kind.__name__}'s constructor derives more from {name} than this param, and that "
                "would not follow. Name the class as env, and not an object or a function that "
                "lacks this argument.",
                (PREFIX + name,),
            )


def idle_params(spec: EnvSpec, env: AnyEnv) -> list[str]:
    """A fault for each number in the `params` of `spec` that makes no difference to `env`."""
    if not isinstance(env, CheckedEnv):
        return []
    faults, source = [], resolve(spec.id)
    for name in [name for name, value in spec.params.items() if type(value) in (int, float)]:
        declared = Hyperparameter(name, "value", type(spec.params[name]), None, "")
        places, others = Places({name: Place("params", name)}), spec.params.copy()
        del others[name]
        with suppress(ConfigError):  # as when it sets a shape, or Python branches on it
            varied = VariedEnv(env, lambda _: env.original, {name: declared}, places, Hoisted())
            if varied.reads_its_values(or_info=True):
                continue
            without = unchecked_env(source, spec.kwargs, others, spec.teams)
            before = named_params(params_of(without))[name].value
            is_same = repr(Spaces.of_env(without)) == repr(Spaces.of_env(env.original))
            is_same &= getattr(without, "max_steps", None) == env.max_steps
            if is_same and np.any(before != spec.params[name]):
                problem = "has no effect, as the environment's reset and step never use it."
                faults.append(f"params.{name} {problem} Remove it.")
    return faults


def _sets_only_its_param(
    make: Callable[[Config, Config], Env], name: str, values: list[Any]
) -> bool:
    """Whether these values give the same environment as a constructor's argument and as a param."""
    return all(are_alike(make({name: x}, {}), make({}, {name: x})) for x in values)


def _spread_over(space: SearchSpace, name: str) -> list[Any]:
    """Some of the values that `name` can take: all that are listed, if they are few."""
    values, form = space.reach(name), space.forms[name]
    if isinstance(form, Range):
        values = [*dict.fromkeys(values + [draw(form, unit) for unit in _IN_A_RANGE])]
    nths = np.linspace(0, len(values) - 1, min(len(values), _MOST_TRIED)).round()
    return [values[int(nth)] for nth in nths]


def _has_keys_of(one: object, other: Mapping[object, object]) -> bool:
    return isinstance(one, Mapping) and all(
        key in one and (not isinstance(item, Mapping) or _has_keys_of(one[key], item))
        for key, item in other.items()
    )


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
            "limit, or goes through Python's if, math or NumPy. Give one value, a grid or a "
            "choice. To vary it freely, use it only in jax.numpy's arithmetic.",
            (name,),
        )
