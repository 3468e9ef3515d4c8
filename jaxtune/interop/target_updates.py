"""SAC's `target_update_interval`, in both directions.

jaxtune counts gradient steps across updates. Stable-Baselines3 counts within one update, so it
moves the target at each update's first step, whatever the interval.
"""

from collections.abc import Mapping
from typing import Any

from jaxtune.core.arrays import ceil_div
from jaxtune.core.errors import ConfigError
from jaxtune.core.types import JsonObject

INTERVAL = "target_update_interval"


def as_counted_here(values: Mapping[str, Any]) -> JsonObject:
    """The changes to Stable-Baselines3's `values` that keep their meaning."""
    steps, interval = _steps_of_an_update(values), values[INTERVAL]
    if not steps % interval:
        return {}
    if interval > steps:
        return {INTERVAL: steps}
    return _in_every_step(values, ceil_div(steps, interval) / steps)


def as_counted_there(values: Mapping[str, Any]) -> JsonObject:
    """The changes to jaxtune's `values` that keep their meaning."""
    if not _steps_of_an_update(values) % values[INTERVAL]:
        return {}
    return _in_every_step(values, 1 / values[INTERVAL])


def _steps_of_an_update(values: Mapping[str, Any]) -> int:
    steps = values["gradient_steps"]
    return steps if steps >= 0 else values["train_freq"] * values["n_envs"]


def _in_every_step(values: Mapping[str, Any], moves_per_step: float) -> JsonObject:
    """Where no interval gives the same moves, smaller ones let the target follow as fast."""
    if values["tau"] == 1:
        raise ConfigError(
            f"with tau 1, the target is copied at other steps in Stable-Baselines3, which counts "
            f"{INTERVAL} within each update. Choose one that divides gradient_steps."
        )
    return {INTERVAL: 1, "tau": float(f"{1 - (1 - values['tau']) ** moves_per_step:.6g}")}
