"""Looking behind an environment's wrappers."""

from collections.abc import Callable, Iterator


def layers_of(env: object) -> Iterator[object]:
    """An environment's wrappers from the outside in, and then itself."""
    yield env
    inner = getattr(env, "__dict__", {}).get("env")
    if hasattr(inner, "step") and inner is not env:
        yield from layers_of(inner)


def innermost(env: object) -> object:
    return getattr(env, "unwrapped", env)


def mask_method_of(env: object) -> Callable[[], object] | None:
    """Its ``action_masks``, also from behind wrappers."""
    methods = (getattr(layer, "action_masks", None) for layer in layers_of(env))
    return next(filter(callable, methods), None)
