"""Telling which library an environment and its wrappers come from, without importing any."""

from collections.abc import Callable
from typing import Any


def inherits(env: object, package: str, *names: str) -> bool:
    """Whether its class is, or derives from, one of these classes of that package."""
    return any(
        kind.__name__ in names and kind.__module__.partition(".")[0] == package
        for kind in type(env).__mro__
    )


def layers_of(env: object, is_a_layer: Callable[[object], bool]) -> list[Any]:
    """Its wrappers from the outermost inwards, and last the environment itself."""
    inner = next(filter(is_a_layer, vars(env).values()), None)
    return [env] if inner is None else [env, *layers_of(inner, is_a_layer)]
