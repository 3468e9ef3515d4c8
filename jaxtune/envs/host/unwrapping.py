"""Looking behind an environment's wrappers."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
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


@contextmanager
def discarding(env: Any) -> Iterator[Any]:
    """Close it afterwards. It has served by then, so an error in that is no fault."""
    try:
        yield env
    finally:
        with suppress(Exception):
            env.close()


def dicts_of(env: object) -> dict[str, dict[Any, Any]]:
    """Its attributes that are dicts, among which it may keep its settings."""
    attributes = getattr(innermost(env), "__dict__", {})
    return {name: value for name, value in attributes.items() if isinstance(value, dict)}
