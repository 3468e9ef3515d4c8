"""From what an experiment names as `env` to an environment."""

import inspect
from collections.abc import Mapping
from typing import Any

from jaxtune.envs.checked import CheckedEnv
from jaxtune.envs.gymnax_adapter import GymnaxEnv, import_gymnax, is_gymnax
from jaxtune.errors import ConfigError, suggest, under, users_code
from jaxtune.parsing import as_declared, shown


def gymnax_id(written: str) -> str:
    """The registered id that `written` spells, in any case."""
    known = import_gymnax().registered_envs
    for env_id in known:
        if env_id.lower() == written.strip().lower():
            return env_id
    raise ConfigError(f"there is no environment {shown(written)}. {suggest(written, known)}")


def make_env(
    source: Any, kwargs: Mapping[str, Any] | None = None, params: Mapping[str, Any] | None = None
) -> CheckedEnv:
    """`source` is a gymnax id, an environment, its class, or a function that makes one."""
    kwargs, params = kwargs or {}, params or {}
    if isinstance(source, str):
        env_id = gymnax_id(source)
        with users_code(f"making {env_id}", *["kwargs"] * bool(kwargs)):
            make = import_gymnax().make
            env, _ = make(env_id, **(kwargs and _typed(kwargs, type(make(env_id)[0]))))
    elif isinstance(source, type) or (callable(source) and not hasattr(source, "step")):
        with users_code("making the environment", *["kwargs"] * bool(kwargs)):
            env = source(**_typed(kwargs, source))
    elif kwargs:
        raise ConfigError("the environment is already made. Name its class instead.", ("kwargs",))
    else:
        env = source

    if is_gymnax(env) and not hasattr(type(env), "step_env"):
        raise ConfigError(
            f"{type(env).__name__} wraps a gymnax environment, and jaxtune would bypass it. Pass "
            "the environment itself, which needs no flattening or logging, or subclass it."
        )
    if is_gymnax(env):
        with users_code("the environment"):
            return CheckedEnv(GymnaxEnv(env, params))
    if not (hasattr(env, "reset") and hasattr(env, "step")):
        raise ConfigError(f"{shown(env)} is no environment: it needs reset and step methods.")
    if params:
        raise ConfigError("only gymnax environments take params. Use kwargs.", ("params",))
    return CheckedEnv(env)


def _typed(kwargs: Mapping[str, Any], maker: Any) -> dict[str, Any]:
    """So that ``no`` is false and ``"10"`` is ten, where the constructor expects such types."""
    typed = dict(kwargs)
    for name, parameter in inspect.signature(maker).parameters.items():
        if name in typed:
            with under(name):
                typed[name] = as_declared(typed[name], parameter.annotation, parameter.default)
    return typed
