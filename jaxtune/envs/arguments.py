"""Converting an experiment's `kwargs` and `params` to the types that an environment expects."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxtune.core.errors import ConfigError, Key, suggest, under
from jaxtune.core.parsing import as_declared
from jaxtune.core.signatures import signature


class Argument(NamedTuple):
    """A constructor's argument or a param: its annotation, if any, and its present value."""

    annotation: object
    value: object


def arguments_of(maker: Callable[..., object]) -> dict[str, Argument]:
    """What `maker` takes by name. A class with ``**kwargs`` also takes what its bases do."""
    given = maker.keywords if isinstance(maker, partial) else {}
    inner = maker.func if isinstance(maker, partial) else maker
    found: dict[str, Argument] = {}
    for each in [maker, *getattr(inner, "__mro__", ())[1:-1]]:
        try:
            parameters = signature(each).parameters.values()
        except ValueError:  # a class that is written in C
            break
        for x in parameters:
            if x.kind in (x.POSITIONAL_OR_KEYWORD, x.KEYWORD_ONLY):
                found.setdefault(x.name, Argument(x.annotation, x.default))
        if all(x.kind != x.VAR_KEYWORD for x in parameters):
            break
    return with_values(found, given)


def with_values(known: Mapping[str, Argument], values: Mapping[str, object]) -> dict[str, Argument]:
    annotations = {name: argument.annotation for name, argument in known.items()}
    return {**known, **{name: Argument(annotations.get(name), x) for name, x in values.items()}}


def named_params(params: Any) -> dict[str, Argument]:
    """The fields of a dataclass, a named tuple or a dict."""
    if dataclasses.is_dataclass(params):
        fields = dataclasses.fields(params)
        return {field.name: Argument(field.type, getattr(params, field.name)) for field in fields}
    if isinstance(params, Mapping):
        return with_values({}, params)
    return {name: Argument(None, getattr(params, name)) for name in getattr(params, "_fields", ())}


def fields_of(record: object) -> dict[str, Any]:
    """As `named_params`, with the values alone."""
    return {name: field.value for name, field in named_params(record).items()}


def typed(
    kwargs: Mapping[str, object], maker: Callable[..., object], key: Key = ("kwargs",)
) -> dict[str, object]:
    """Convert `kwargs` to the types that `maker` declares: ``no`` to False, ``"10"`` to 10."""
    if not kwargs:
        return {}
    result = dict(kwargs)
    for name, argument in arguments_of(maker).items():
        if name in result:
            with under(*key, name):
                result[name] = as_declared(result[name], *argument)
    return result


def changed(params: Any, changes: Mapping[str, object]) -> Any:
    """A copy of `params` (a dataclass, a named tuple or a dict) with `changes` made."""
    if not changes:
        return params
    if not (declared := named_params(params)):
        raise ConfigError("this environment has no named params. Use kwargs.", ("params",))
    new = {}
    for name, value in changes.items():
        with under("params", name):
            if name not in declared:
                raise ConfigError(
                    f"the environment has no such parameter. {suggest(name, declared)}"
                )
            value = np.asarray(value) if isinstance(value, list) else value
            new[name] = as_declared(value, *declared[name])
    if dataclasses.is_dataclass(params):
        return dataclasses.replace(params, **new)  # type: ignore[type-var]
    return {**params, **new} if isinstance(params, Mapping) else params._replace(**new)
