"""One copy of a Gymnasium environment, which writes what it does into its row."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxtune.core.errors import ConfigError
from jaxtune.envs.host.layers import innermost, mask_method_of
from jaxtune.envs.host.rows import SCALARS, StepBatch
from jaxtune.envs.info import info_value
from jaxtune.envs.masks import checked_mask, offered_mask
from jaxtune.envs.packing import Words
from jaxtune.envs.spaces import Spaces

_OLD_GYM = (
    "the environment has the old Gym interface. Gymnasium's is reset(self, *, seed=None, "
    "options=None), which returns (observation, info), and step(self, action), which returns "
    "(observation, reward, terminated, truncated, info). Port it, or wrap it with shimmy."
)


def checked_reset(env: Any, seed: int | None) -> tuple[Any, Any]:
    try:
        started = env.reset() if seed is None else env.reset(seed=seed)
    except TypeError as error:
        if not re.search(
            r"reset\(\) got an unexpected keyword argument '(seed|options)'", str(error)
        ):
            raise
        raise ConfigError(f"reset takes no seed or options, so {_OLD_GYM}") from None
    is_pair = isinstance(started, tuple) and len(started) == 2
    if not is_pair or not isinstance(started[1], Mapping | None):
        raise ConfigError(f"reset returned no (observation, info), so {_OLD_GYM}")
    return started


def checked_step(env: Any, action: object) -> tuple[Any, ...]:
    stepped = env.step(action)
    if len(stepped) != 5:
        raise ConfigError(f"step returned {len(stepped)} values, so {_OLD_GYM}")
    return stepped


def mask_of(
    spaces: Spaces, env: object, obs: object, info: object, has_ended: bool = False
) -> np.ndarray | None:
    """The mask that an environment offers now, if any."""
    given = offered_mask(spaces, mask_method_of(env), obs, info)
    return checked_mask(spaces, given, type(innermost(env)).__name__, has_ended)


class GymnasiumCopy:
    """`rows` are [1, row size]. If it `resets`, a new episode starts as soon as one ends."""

    def __init__(
        self, env: Any, spaces: Spaces, rows: np.ndarray, resets: bool, info_key: str | None
    ) -> None:
        self.env, self._spaces, self._resets, self._info_key = env, spaces, resets, info_key
        self._words, (self._final, self._first) = Words(spaces), StepBatch.of(rows[0])[:2]
        # NumPy takes five times as long to set one number.
        self._scalars = rows[0, -SCALARS:].data.cast("B").cast("f")

    def reset(self, seed: int | None) -> None:
        obs, info = checked_reset(self.env, seed)
        self._words.write(self._first, obs)
        if self._spaces.masked:
            self._words.write_mask(self._first, mask_of(self._spaces, self.env, obs, info))

    def step(self, action: object, cut: bool) -> None:
        """With `cut`, this step is the episode's last, whatever the environment says."""
        obs, reward, terminated, truncated, info = checked_step(self.env, action)
        self._words.write(self._final, obs, not terminated)
        if self._spaces.masked and not terminated:
            mask = mask_of(self._spaces, self.env, obs, info, truncated or cut)
            self._words.write_mask(self._final, mask)
        scalars = self._scalars  # in the order of StepBatch
        scalars[0] = scalars[4] = reward if isinstance(reward, float) else as_number(reward)
        scalars[1], scalars[2] = bool(terminated), bool(truncated)
        if terminated or truncated or cut:
            if self._info_key:
                scalars[3] = as_number(info_value(info, self._info_key))
            if self._resets:
                self.reset(None)


def as_number(given: Any) -> Any:
    """Also from an array of one number."""
    return float(given) if isinstance(given, int | np.generic) else float(np.reshape(given, ()))
