"""Looking behind an environment's wrappers."""

from collections.abc import Iterator
from typing import Any

from jaxtune.core.errors import users_code


def layers_of(env: object) -> Iterator[object]:
    """An environment's wrappers from the outside in, and then itself."""
    yield env
    inner = getattr(env, "__dict__", {}).get("env")
    if hasattr(inner, "step") and inner is not env:
        yield from layers_of(inner)


def innermost(env: object) -> object:
    return getattr(env, "unwrapped", env)


def close(env: object) -> None:
    with users_code("the environment's close"):
        getattr(env, "close", lambda: None)()


def dicts_of(env: object) -> dict[str, dict[Any, Any]]:
    """Its attributes that are dicts, among which it may keep its settings."""
    attributes = getattr(innermost(env), "__dict__", {})
    return {name: value for name, value in attributes.items() if isinstance(value, dict)}
