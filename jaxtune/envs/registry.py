"""Making the environment that an experiment names as `env`."""

import copy
import importlib
import inspect
import io
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import redirect_stdout
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

from jaxtune.core.errors import SEE_THE_RECIPE, ConfigError, suggest, users_code
from jaxtune.core.parsing import shown, to_int
from jaxtune.core.signatures import signature
from jaxtune.envs.adapters.brax import BraxEnv, is_brax
from jaxtune.envs.adapters.craftax import CraftaxEnv, is_craftax
from jaxtune.envs.adapters.gymnax import GymnaxEnv, is_gymnax
from jaxtune.envs.adapters.jaxmarl import JaxMarlEnv, is_jaxmarl
from jaxtune.envs.adapters.jumanji import JumanjiEnv, is_jumanji
from jaxtune.envs.adapters.playground import PlaygroundEnv, is_playground
from jaxtune.envs.arguments import Argument, arguments_of, changed, typed, with_values
from jaxtune.envs.base import Environment
from jaxtune.envs.battle.env import Battle
from jaxtune.envs.host.factory import is_maker, with_own_tables
from jaxtune.envs.protocol import Env
from jaxtune.envs.spaces import Spaces

_Kwargs = Mapping[str, object]
_Teams = Mapping[str, Sequence[object]]
_Maker = Callable[..., object]
_OTHER_FORMS = (
    "Name others as file.py:Class, gymnasium:<id>, gymnasium:<module>:<id>, or for PettingZoo "
    "<module>:parallel_env."
)


def _library(name: str) -> ModuleType:
    """Import an optional library, silencing what Brax and JaxMARL print on import."""
    try:
        with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            return importlib.import_module(name)
    except ModuleNotFoundError as error:
        extra = name.partition(".")[0]
        raise ConfigError(
            f'{error.name} is not installed. In jaxtune\'s clone, run: pip install ".[{extra}]"'
        ) from None


def _spelt(written: str, known: Iterable[str], hint: str = "") -> str:
    for name in known:
        if name.lower() == written.lower():
            return name
    raise ConfigError(
        f"there is no environment {shown(written)}. {hint or suggest(written, known)}"
    )


def full_id(written: str) -> str:
    """The registered id that `written` names, ignoring case."""
    library, _, name = written.strip().partition(":")
    match library.lower():
        case "battle":
            return "Battle"
        case "brax":
            return f"brax:{_spelt(name, _library('brax.envs')._envs)}"
        case "jaxmarl":
            return f"jaxmarl:{_spelt(name, _library('jaxmarl').registered_envs)}"
        case "gymnasium":
            module, _, name = name.rpartition(":")
            with users_code(f"importing {module}"):
                importlib.import_module(module or "gymnasium")
            registry = _library("gymnasium").registry
            close = suggest(name, registry, likeness=0.8)
            hint = (
                f"{close if close.startswith('Did') else ''} If a package or a module of yours "
                "registers it on import, name that too, as gymnasium:<module>:<id>."
            )
            name = _spelt(name, registry, hint.lstrip())
            return ":".join(filter(None, ["gymnasium", module, name]))
    if library.endswith(".py"):
        raise ConfigError(f"name the environment in that file too, as {library}:MyEnv.")
    known = [*importlib.import_module("gymnax").registered_envs, "Battle"]
    in_gymnasium = library in getattr(sys.modules.get("gymnasium"), "registry", ())
    hint = f"{suggest(library, known)} {_OTHER_FORMS}"
    return _spelt(library, known, f"Did you mean gymnasium:{library}?" if in_gymnasium else hint)


class Constructed(NamedTuple):
    """The user's own `env`, the `source` that made it, and the `kwargs` that it was given."""

    source: Any
    kwargs: _Kwargs
    env: Any


def construct(source: Any, kwargs: _Kwargs) -> Constructed:
    """Make an environment from an id, a class or a function. An instance is taken as it is."""
    if isinstance(source, str):
        source, kwargs = _maker_of(full_id(source), kwargs)
    if not is_maker(source):
        if kwargs:
            problem = "the environment is already made. Name its class instead."
            raise ConfigError(problem, ("kwargs",))
        return Constructed(source, kwargs, source)
    kwargs, config_key = typed(kwargs, source), ["kwargs"] if kwargs else []
    with users_code("making the environment", *config_key):
        return Constructed(source, kwargs, source(**with_own_tables(kwargs)))


def unchecked_env(
    source: Any, kwargs: _Kwargs, params: _Kwargs, teams: _Teams | None = None
) -> Env:
    """A JAX environment in jaxtune's protocol, which has not been traced."""
    with users_code("the environment"):
        return in_protocol(construct(source, kwargs).env, params, teams)


def constructor_arguments(source: Any) -> dict[str, Argument]:
    """What can be given as `kwargs` to the environment that `source` names."""
    if not isinstance(source, str):
        return arguments_of(source) if is_maker(source) else {}
    env_id = full_id(source)
    library, name = env_id.partition(":")[0], env_id.rpartition(":")[2]
    if library == "gymnasium":
        spec = _gymnasium_spec(name)
        limit = {"max_episode_steps": Argument(int, spec.max_episode_steps)}
        return limit | with_values(arguments_of(spec.entry_point), spec.kwargs)
    if library == "brax":
        kind = _library("brax.envs")._envs[name]
        return arguments_of(partial(_make_brax, name)) | arguments_of(kind)
    return arguments_of(type(construct(source, {}).env))


def check_suits(spaces: Spaces, teams: Mapping[str, int], other: Environment) -> None:
    """Refuse an environment in which policies for these spaces and teams cannot play."""
    if not spaces.suits(other.spaces) or [*teams.items()] != [*other.teams.items()]:
        mend = "Give both the same spaces, and actions the same bounds."
        if spaces.suits(other.spaces):
            mend = "Give both the same teams, which can be listed as {id: ..., teams: ...}."
        raise ConfigError(
            f"it {other.spaces.told(other.teams)}, but the environment of training "
            f"{spaces.told(teams)}. {mend}"
        )


def _maker_of(env_id: str, kwargs: _Kwargs) -> tuple[_Maker, _Kwargs]:
    library, name = env_id.partition(":")[0], env_id.rpartition(":")[2]
    if library == "gymnasium":
        # It holds the spec and the class, as workers never run the script that registers it.
        spec = _gymnasium_spec(name)
        make = partial(_library("gymnasium").make, spec, disable_env_checker=True)
        return make, typed(kwargs, spec.entry_point)
    if library == "brax":
        return partial(_make_brax, name), typed(kwargs, _library("brax.envs")._envs[name])
    if library == "jaxmarl":
        make = partial(_library("jaxmarl").make, name)
        with users_code(f"making {env_id}"):
            return make, typed(kwargs, type(make())) if kwargs else kwargs
    if library == "Battle":
        return Battle, kwargs
    make = importlib.import_module("gymnax").make
    if kwargs:
        kwargs = typed(kwargs, type(make(name)[0]))
    return lambda **given: make(name, **given)[0], kwargs


def _gymnasium_spec(name: str) -> Any:
    gymnasium = _library("gymnasium")
    spec = copy.copy(gymnasium.spec(name))
    if isinstance(spec.entry_point, str):
        with users_code(f"importing {spec.entry_point}"):
            spec.entry_point = gymnasium.envs.registration.load_env_creator(spec.entry_point)
    return spec


def _make_brax(name: str, episode_length: int = 1000, **kwargs: object) -> BraxEnv:
    with warnings.catch_warnings(action="ignore"):  # that Brax no longer maintains them
        env = _library("brax.envs").get_environment(name, **kwargs)
    return BraxEnv(env, to_int(episode_length))


def in_protocol(env: Any, params: _Kwargs, teams: _Teams | None) -> Env:
    """A JAX environment of any library as a jaxtune.Env, with these changes to its params."""
    if (is_gymnax(env) or is_jaxmarl(env)) and not hasattr(type(env), "step_env"):
        library = "gymnax" if is_gymnax(env) else "JaxMARL"
        library = "Craftax" if hasattr(env, "static_env_params") else library
        raise ConfigError(
            f"{type(env).__name__} wraps a {library} environment, and jaxtune would bypass it. "
            "Pass the environment itself, which needs no flattening or logging, or subclass it."
        )
    if is_craftax(env):
        return CraftaxEnv(env, params)
    if is_gymnax(env):
        return GymnaxEnv(env, params)
    if not (hasattr(env, "reset") and hasattr(env, "step")):
        problem = f"{shown(env)} is no environment: it needs reset and step methods."
        raise ConfigError(f"{problem} {SEE_THE_RECIPE}")
    if is_jumanji(env):
        env = JumanjiEnv(env)
    elif is_playground(env):
        env = PlaygroundEnv(env)
    elif is_brax(env):
        env = BraxEnv(env)
    elif is_jaxmarl(env):
        env = JaxMarlEnv(env, teams)
    elif Env not in type(env).__mro__ and (fault := _unlike_the_protocol(env)):
        problem = f"{type(env).__name__} is of no library that jaxtune knows, and {fault}."
        raise ConfigError(f"{problem} {SEE_THE_RECIPE}")
    if params:
        env = copy.copy(env)
        env.params = changed(getattr(env, "params", None), params)
    return env


def _unlike_the_protocol(env: Any) -> str | None:
    """In words, the first thing that keeps it from being a jaxtune.Env."""
    calls = {"reset": ("key", "params"), "step": ("key", "state", "action", "params")}
    for name, arguments in calls.items():
        try:
            signature(getattr(env, name)).bind(*arguments)
        except TypeError:
            return f"its {name} does not take ({', '.join(arguments)})"
    for name in ("observation_space", "action_space"):
        if (space := getattr(env, name, None)) is None or inspect.ismethod(space):
            return f"its {name} is {'missing' if space is None else 'a method'}"
    return None
