"""Reading what a training function returns: a score or a curve, and any further metrics."""

from collections.abc import Mapping
from dataclasses import dataclass

import jax
import jax.numpy as jnp

from jaxtune.core.errors import ConfigError, suggest
from jaxtune.envs.outputs import kind_of, numbers_in

RETURN = "return"
"""The metric that stands for the function's `score`. Its other entries are ``info.<key>``."""

_FORMS = "Return a score, a curve of scores, or a dict with either under score."


@dataclass(frozen=True)
class Outputs:
    """The `scored` metric sets the length of the curves. Those `recorded` must be there too."""

    scored: str
    recorded: tuple[str, ...]

    @property
    def needed(self) -> tuple[str, ...]:
        return self.scored, *self.recorded

    def curves(self, returned: object) -> dict[str, jax.Array]:
        """Each metric's, [points]. One that has only a final value is NaN before that."""
        entries = _entries(returned)
        needed = {name: _needed(name, entries) for name in self.needed}
        points = needed[self.scored].size
        others = {name: numbers_in(x, jnp) for name, x in entries.items() if _is_array(x)}
        others = {name: x for name, x in others.items() if x is not None}
        curves = {name: x for name, x in others.items() if x.shape in ((), (points,))} | needed
        return {name: _with_length(points, x.ravel() * 1.0) for name, x in curves.items()}


def _entries(returned: object) -> dict[str, object]:
    if not isinstance(returned, Mapping):
        return {RETURN: returned}
    if "score" not in returned:
        keys = ", ".join(map(str, returned)) or "no entries"
        raise ConfigError(f"it returns a dict with {keys}, and no score. {_FORMS}")
    return {RETURN if key == "score" else f"info.{key}": x for key, x in returned.items()}


def _is_array(value: object) -> bool:
    """Of plain numbers. Weights, states and keys may be returned too, and are left alone."""
    if isinstance(value, int | float):
        return True
    dtype = getattr(value, "dtype", None)
    return dtype is not None and not jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)


def _needed(metric: str, entries: Mapping[str, object]) -> jax.Array:
    if metric not in entries:
        known = [name for name in entries if name != RETURN]
        mend = suggest(metric, known) if known else "Return a dict that has it beside the score."
        raise ConfigError(f"eval names {metric}, which it does not return. {mend}")
    name, given = "score" if metric == RETURN else metric.removeprefix("info."), entries[metric]
    array = numbers_in(given, jnp) if _is_array(given) or isinstance(given, list) else None
    if array is None or not array.size:
        raise ConfigError(f"it gives {kind_of(given)} as its {name}. {_FORMS}")
    if array.ndim > 1:
        raise ConfigError(
            f"its {name} has shape {array.shape}, and must be one number or a curve. Take the mean "
            "over every axis but that of time."
        )
    return array


def _with_length(points: int, curve: jax.Array) -> jax.Array:
    return curve if len(curve) == points else jnp.full(points, jnp.nan).at[-1].set(curve[-1])
