"""Converting an experiment's `kwargs` and `params` to the types that an environment expects."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jaxtune.core.errors import ConfigError, Key, suggest, under
from jaxtune.core.parsing import as_declared


def typed(
    kwargs: Mapping[str, object], maker: Callable[..., object], key: Key = ("kwargs",)
) -> dict[str, object]:
    """Convert `kwargs` to the types that `maker` declares: ``no`` to False, ``"10"`` to 10."""
    if not kwargs:
        return {}
    result = dict(kwargs)
    for name, parameter in inspect.signature(maker).parameters.items():
        if name in result:
            with under(*key, name):
                result[name] = as_declared(result[name], parameter.annotation, parameter.default)
    return result


def changed(params: Any, changes: Mapping[str, object]) -> Any:
    """A copy of `params` (a dataclass, a named tuple or a dict) with `changes` made."""
    if not changes:
        return params
    is_dataclass, is_dict = dataclasses.is_dataclass(params), isinstance(params, Mapping)
    if is_dataclass:
        declared = {field.name: field.type for field in dataclasses.fields(params)}
    else:
        declared = dict.fromkeys(params if is_dict else getattr(params, "_fields", ()))
    if not declared:
        raise ConfigError("this environment has no named params. Use kwargs.", ("params",))
    new = {}
    for name, value in changes.items():
        with under("params", name):
            if name not in declared:
                raise ConfigError(
                    f"the environment has no such parameter. {suggest(name, declared)}"
                )
            old = params[name] if is_dict else getattr(params, name)
            value = np.asarray(value) if isinstance(value, list) else value
            new[name] = as_declared(value, declared[name], old)
    if is_dataclass:
        return dataclasses.replace(params, **new)
    return {**params, **new} if is_dict else params._replace(**new)
