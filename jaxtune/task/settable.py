"""Finding what a name under ``hparams.env`` means: an argument, a param, or an entry of one."""

import difflib
import inspect
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from jaxtune.config.references import resolve
from jaxtune.config.schema import EnvSpec
from jaxtune.core.errors import ConfigError, suggest
from jaxtune.core.other_tools import LIKE_A_SLIP
from jaxtune.envs.arguments import Argument, arguments_of, named_params, with_values
from jaxtune.envs.host.factory import Wrapping
from jaxtune.envs.overrides import ArgumentPath, Part, has_entries
from jaxtune.envs.protocol import Env
from jaxtune.envs.registry import constructor_arguments

UNKNOWN = inspect.Parameter.empty
"""The value of an entry that neither the experiment nor the environment shows."""

Dicts = Mapping[str, dict[Any, Any]]
"""An environment's attributes that are dicts, by name."""

_KEYS_OF_FORMS = ("low", "high", "log", "grid", "choice", "schedule", "min", "max", "values")


class Found(NamedTuple):
    """A name's `path`, the fixed `entry` there, and the `whole` argument that holds it."""

    path: ArgumentPath
    entry: Argument
    whole: object


def params_of(env: Env) -> Any:
    return getattr(env, "own_params", getattr(env, "params", None))


def settings_in(dicts: Dicts, argument: str) -> dict[Any, Any]:
    """Among an environment's `dicts`, the one in which it keeps that argument and its defaults."""
    names = [argument, f"_{argument}", *["config"] * argument.endswith(("config", "cfg"))]
    return next((dicts[name] for name in names if name in dicts), {})


class Settable:
    """What can be set of the environment `spec`, whose `params` and `dicts` are these."""

    def __init__(
        self, spec: EnvSpec, params: object, dicts: Dicts, wrappers: Sequence[Wrapping] = ()
    ) -> None:
        self._spec, self.dicts = spec, dicts
        self.known: dict[Part, dict[str, Argument]] = {
            "kwargs": with_values(constructor_arguments(resolve(spec.id)), spec.kwargs),
            "params": named_params(params),
        }
        self._wrappers = [wrapper_name(load()) for load, _ in wrappers]
        for nth, (load, kwargs) in enumerate(wrappers):
            self.known[nth] = with_values(wrapper_arguments(load()), kwargs)

    def find(self, name: str) -> Found:
        part, argument, rest = self._argument_of(name)
        entry = whole = self.known[part][argument]
        held = settings_in(self.dicts, argument) if part == "kwargs" else {}
        keys: list[Hashable] = []
        while rest:
            where = ".".join(map(str, [argument, *keys]))
            key, rest, entry = _entry_of(entry.value, held, rest, where, is_first=not keys)
            held = held[key] if isinstance(held.get(key), dict) else {}
            keys.append(key)
        return Found(ArgumentPath(part, argument, tuple(keys)), entry, whole.value)

    def _argument_of(self, name: str) -> tuple[Part, str, str]:
        """The constructor comes first, as it may derive more from a value than that one param."""
        match = _first_key(name, self.known["kwargs"])
        if match and match[0] not in self._spec.params:
            return "kwargs", *match
        if match := _first_key(name, self.known["params"]):
            return "params", *match
        takers = [
            (nth, *match)
            for nth, wrapper in enumerate(self._wrappers)
            if (match := _first_key(name.removeprefix(f"{wrapper}."), self.known[nth]))
        ]
        if len(takers) == 1:
            return takers[0]
        if takers:
            wrappers = [self._wrappers[nth] for nth, *_ in takers]
            mend = f"Say which, as in hparams.env.{wrappers[0]}.{name}."
            if len({*wrappers}) == 1:
                mend = "Give the one to search a class of its own."
            raise ConfigError(f"the wrappers {' and '.join(wrappers)} each take it. {mend}")
        parts = [self.known["params"], *self.known.values()]
        if not (known := list(dict.fromkeys(str(each) for part in parts for each in part))):
            raise ConfigError(
                "the environment has no named params and no constructor arguments. Name its class, "
                "and give the fixed values of any **kwargs under env.kwargs."
            )
        guess, listed = suggest(name.rpartition(".")[2], known), f"Choose from {', '.join(known)}."
        advice = guess if guess == listed else f"{guess} {listed}"
        for argument, (_, value) in self.known["kwargs"].items():
            held = settings_in(self.dicts, argument)
            if isinstance(value, Mapping) and (name in value or name in held):
                advice = f"Did you mean {argument}.{name}?"
        raise ConfigError(f"the environment has no such param or argument. {advice}")


def wrapper_name(wrapper: object) -> str:
    return getattr(getattr(wrapper, "func", wrapper), "__name__", "wrapper")


def wrapper_arguments(wrapper: Any) -> dict[str, Argument]:
    return {name: x for name, x in [*arguments_of(wrapper).items()][1:] if name != "env"}


def _first_key(name: str, entries: Mapping[Any, object]) -> tuple[Any, str] | None:
    """The key that a dotted name starts with, which may be a number or have dots, and the rest."""
    keys = [key for key in entries if f"{name}.".startswith(f"{key}.")]
    if not keys:
        return None
    key = max(keys, key=lambda key: len(str(key)))
    return key, name[len(str(key)) + 1 :]


def _entry_of(
    value: object, held: Mapping[Any, Any], name: str, where: str, is_first: bool
) -> tuple[Hashable, str, Argument]:
    """The key in the fixed `value` that `name` starts with, the rest of the name, and the entry.

    `held` is the environment's own version of that dict, if it shows one.
    """
    key, _, rest = name.partition(".")
    given = named_params(value) if has_entries(value) else {}
    entries = with_values({}, held) | given
    if match := _first_key(name, entries):
        return *match, entries[match[0]]
    is_open = isinstance(value, Mapping) or value is None or value is UNKNOWN
    if not entries and (not is_open or key in _KEYS_OF_FORMS):
        raise ConfigError(
            f"{where} has no entry {key}. To search it, write {{low: ..., high: ...}}, "
            "{grid: [...]}, {choice: [...]} or {schedule: {...}}. If it is a dict, give its fixed "
            "entries under env too."
        )
    names = [*map(str, entries)]
    if not is_open:
        raise ConfigError(f"{where} has no entry {key}. {suggest(key, names)}")
    # Where it fills in defaults of its own, those are the entries that it reads.
    is_a_slip = is_first or difflib.get_close_matches(key, names, 1, LIKE_A_SLIP)
    if (held.keys() - given.keys() and is_a_slip) or key.isdecimal():
        guess = f" {suggest(key, names)}" if names else ""
        raise ConfigError(
            f"{where} has no entry {key}.{guess} If the environment does read it, give it a fixed "
            "value under env too."
        )
    return key, rest, Argument(None, UNKNOWN)
