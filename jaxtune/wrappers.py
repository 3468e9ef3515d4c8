"""Two Gymnasium wrappers that score a task by its own reward, whatever other wrappers make of it.

Put `RecordReward` inside those, and `RestoreReward` round them, in ``eval.env``.
"""

from typing import Any, SupportsFloat

import gymnasium

from jaxtune.core.errors import ConfigError
from jaxtune.envs.host.unwrapping import layers_of
from jaxtune.envs.outputs import as_number

_Step = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]


class RecordReward(gymnasium.Wrapper):
    """Adds up the rewards that pass through it, as a wrapper round it may take many steps."""

    unclaimed = 0.0

    def reset(self, **settings: Any) -> tuple[Any, dict[str, Any]]:
        self.unclaimed = 0.0
        return self.env.reset(**settings)

    def step(self, action: Any) -> _Step:
        outcome = self.env.step(action)
        self.unclaimed += as_number(outcome[1])
        return outcome


class RestoreReward(gymnasium.Wrapper):
    """Gives the reward that the nearest `RecordReward` inside it has seen since the last step."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        records = [layer for layer in layers_of(env) if isinstance(layer, RecordReward)]
        if not records:
            raise ConfigError("RestoreReward needs jaxtune.wrappers:RecordReward before it.")
        self._record = records[0]

    def step(self, action: Any) -> _Step:
        obs, _, terminated, truncated, info = self.env.step(action)
        reward, self._record.unclaimed = self._record.unclaimed, 0.0
        return obs, reward, terminated, truncated, info
