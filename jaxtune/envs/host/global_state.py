"""Reading the global state of a Python environment, for a central critic."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxtune.core.errors import ConfigError
from jaxtune.envs.host.unwrapping import layers_of
from jaxtune.envs.outputs import flat_global_state
from jaxtune.envs.packing import Words


def global_state_method(env: object, has_agents: bool) -> Callable[[], Any] | None:
    """``global_state``, or PettingZoo's ``state``. Gymnasium's wrappers pass no method on."""
    names = ["global_state", "state"] if has_agents else ["global_state"]
    methods = (getattr(layer, name, None) for name in names for layer in layers_of(env))
    return next(filter(callable, methods), None)


def global_size(env: object, has_agents: bool) -> int:
    """Of an environment that has been reset. It is 0 if that has no global state."""
    try:
        method = global_state_method(env, has_agents)
        return flat_global_state(method()).size if method else 0
    except NotImplementedError:  # as PettingZoo's base classes raise
        return 0


class GlobalStateWriter:
    """Into a row of `words`, if those have room for one."""

    def __init__(self, env: object, words: Words, has_agents: bool) -> None:
        is_wanted, self._words = bool(words.spaces.global_size), words
        self._method = global_state_method(env, has_agents) if is_wanted else None

    def write(self, row: np.ndarray) -> None:
        if not self._method:
            return
        state, place = flat_global_state(self._method()), self._words.global_state_in(row)
        if state.size != place.size:
            raise ConfigError(
                f"the global state has {state.size} numbers, and had {place.size} after reset. "
                "Keep its size, also when agents have left."
            )
        place[:] = state
