"""``hparams.env``: the training environment's params and arguments, as hyperparameters.

A name's type follows from the environment and from the values that are written. It is a *value*,
which varies within a program, wherever that works, and otherwise a *structure*.
"""

import copy
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from jaxtune.core.errors import ConfigError, under
from jaxtune.core.hyperparameters import Hyperparameter
from jaxtune.core.parsing import shown
from jaxtune.envs.base import Environment
from jaxtune.envs.host.unwrapping import close, dicts_of
from jaxtune.envs.overrides import Overrides, has_entries, laid_over
from jaxtune.envs.spaces import Spaces
from jaxtune.space.env_hparams import PREFIX, entries_of
from jaxtune.space.forms import Range, Schedule, draw
from jaxtune.space.search_space import Config, SearchSpace
from jaxtune.task.declarations import Written, typed_declaration
from jaxtune.task.settable import UNKNOWN, Found, Settable, settings_in

# The methods of a dict that read one entry, and those that read all.
_BY_KEY = ("__getitem__", "__contains__", "get", "pop", "setdefault")
_WHOLE = ("__iter__", "keys", "values", "items", "copy", "popitem", "__or__", "__ror__", "__repr__")
_IN_A_RANGE = (0.02, 0.19, 0.37, 0.53, 0.71, 0.93)


class EnvHparams(ABC):
    """Declares what is `written` for the `fixed` environment. Each runtime has a subclass.

    Attributes:
        overrides: where each name's value goes.
    """

    def __init__(
        self, fixed: Environment, settable: Settable, written: Written, overrides: Overrides
    ) -> None:
        self._fixed, self._settable, self._written = fixed, settable, written
        self.overrides = overrides
        self._declared = {x.removeprefix(PREFIX): self._declare(x) for x in written.names}

    @abstractmethod
    def env_for(self, structure: Config) -> Environment:
        """What the members of one structure train on."""

    @abstractmethod
    def _can_vary(
        self, name: str, declared: Hyperparameter, ends: list[Any], fixed: object
    ) -> bool:
        """Whether members of one program can differ in it. Refuses `ends` that cannot be made."""

    @abstractmethod
    def _made_from(self, kwargs: Config) -> object:
        """A new environment whose constructor is given these very objects among its arguments."""

    @property
    def declarations(self) -> list[Hyperparameter]:
        return list(self._declared.values())

    def _of(self, kind: str) -> dict[str, Hyperparameter]:
        return {name: each for name, each in self._declared.items() if each.kind == kind}

    def _values_in(self, structure: Config) -> Config:
        return {name: structure[each.name] for name, each in self._of("structure").items()}

    def _spread_over(self, declared: Hyperparameter) -> list[Any]:
        """The values that are listed for it, or a range's ends and some points between them."""
        space = self._written.space_of(declared)
        values, form = space.reach(declared.name), space.forms[declared.name]
        if isinstance(form, Range):
            return [*dict.fromkeys(values + [draw(form, unit) for unit in _IN_A_RANGE])]
        return values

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
        self.overrides.paths[name] = found.path
        if self._written.is_exact:
            with under("hparams", column):
                self._check_entries(name, values)
                self._check_is_looked_up(found, values[0])
            self._keep_other_entries(name, found, values[0])
        with under("hparams"):
            if self._can_vary(name, declared, ends, found.entry.value):
                return declared
            _check_can_be_listed(space, column)
        return replace(declared, kind="structure")

    def _check_entries(self, name: str, values: list[Any]) -> None:
        """Dicts that are listed whole may have no entry that could not be set by its own name."""
        for value in values:
            for path, _ in entries_of({name: value}):
                self._settable.find(".".join(map(str, path)))

    def _check_is_looked_up(self, found: Found, value: object) -> None:
        """Refuse a new entry of a dict from which the constructor only takes others."""
        part, argument, keys = found.path
        if found.entry.value is not UNKNOWN or part != "kwargs" or len(keys) != 1:
            return
        settings, is_ignored = {**_entries_given(found), keys[0]: value}, False
        with suppress(Exception):  # which is told as its values are tried
            is_ignored = _ignores(lambda x: self._made_from({argument: x}), settings, keys[0])
        if is_ignored:
            raise ConfigError(
                f"has no effect, as the environment never looks up {keys[0]} in {argument}. Check "
                "its spelling. If it counts only with other settings, give it in env.kwargs too."
            )

    def _keep_other_entries(self, name: str, found: Found, value: object) -> None:
        """Note the whole argument that `value` is laid over, so that the rest of it stays."""
        part, argument, keys = found.path
        if has_entries(found.whole) or type(found.whole) is tuple:
            self.overrides.fixed.setdefault((part, argument), found.whole)
        held = settings_in(self._settable.dicts, argument) if part == "kwargs" else {}
        is_a_dict = keys or isinstance(value, dict)
        if held and is_a_dict and not self._fills_in(held, argument, {name: value}):
            self.overrides.fixed[part, argument] = laid_over(held, _entries_given(found))

    def _fills_in(self, held: dict[Any, Any], argument: str, values: Config) -> bool:
        """Whether the environment fills in its own defaults for the entries that it lacks."""
        with suppress(ConfigError):
            env = self._made_from(self.overrides.changes("kwargs", copy.deepcopy(values)))
            fills_in = _has_keys_of(settings_in(dicts_of(env), argument), held)
            close(env)
            return fills_in
        return False


def _ignores(
    make: Callable[[dict[Any, Any]], Any], settings: Mapping[Any, Any], key: Hashable
) -> bool:
    """Whether `make` is sure to ignore `key`: it never looks it up, and keeps no way to later."""
    is_read = False

    def watching(method: str) -> Callable[..., object]:
        def call(self: dict[Any, Any], *arguments: object) -> object:
            nonlocal is_read
            is_read |= method in _WHOLE or arguments[0] == key
            return getattr(dict, method)(self, *arguments)

        return call

    watched = type("Settings", (dict,), {x: watching(x) for x in _BY_KEY + _WHOLE})(settings)
    kept, env = weakref.ref(watched), make(watched)
    del watched
    is_ignored = not is_read and kept() is None
    close(env)
    return is_ignored


def _entries_given(found: Found) -> Mapping[Any, object]:
    return found.whole if isinstance(found.whole, Mapping) else {}


def _has_keys_of(one: object, other: Mapping[object, object]) -> bool:
    return isinstance(one, Mapping) and all(
        key in one and (not isinstance(item, Mapping) or _has_keys_of(one[key], item))
        for key, item in other.items()
    )


@contextmanager
def blaming(key: str, value: object) -> Iterator[None]:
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
