"""One copy of a Gymnasium environment, which writes what it does into its row."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxtune.core.errors import ConfigError
from jaxtune.envs.host.global_state import GlobalStateWriter
from jaxtune.envs.host.mask_reader import MaskReader
from jaxtune.envs.host.rows import SCALARS, KeepInfo, StepBatch
from jaxtune.envs.outputs import as_flag, as_number, check_count, check_observation
from jaxtune.envs.packing import Words
from jaxtune.envs.spaces import Spaces

_OLD_GYM = (
    "the environment has the old Gym interface. Gymnasium's is reset(self, *, seed=None, "
    "options=None), which returns (observation, info), and step(self, action), which returns "
    "(observation, reward, terminated, truncated, info). Port it, or wrap it with shimmy."
)
FINAL_KEYS = ("final_obs", "final_observation", "terminal_observation")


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
    if type(stepped) is not tuple or len(stepped) != 5:
        if isinstance(stepped, tuple | list) and len(stepped) == 4:
            raise ConfigError(f"step returned 4 values, so {_OLD_GYM}")
        check_count(stepped, "step", "observation", "reward", "terminated", "truncated", "info")
    return stepped


def single_agent_step(env: Any, action: object) -> tuple[Any, float, bool, bool, Any]:
    """A step whose reward and flags are plain, and whose observation is of this episode."""
    obs, reward, terminated, truncated, info = checked_step(env, action)
    if type(terminated) is not bool or type(truncated) is not bool:
        terminated, truncated = as_flag(terminated, "terminated"), as_flag(truncated, "truncated")
    if (terminated or truncated) and isinstance(info, Mapping):
        # One that was ported from Gym may still tell its time limit so, or reset itself.
        if info.get("TimeLimit.truncated"):
            terminated, truncated = False, True
        obs = next((info[key] for key in FINAL_KEYS if info.get(key) is not None), obs)
    return obs, reward if type(reward) is float else as_number(reward), terminated, truncated, info


def write_observation(words: Words, row: np.ndarray, obs: object, is_seen: bool = True) -> None:
    """As `words.write`, but a wrong form is named."""
    try:
        words.write(row, obs, is_seen)
    except (FloatingPointError, RuntimeWarning):  # the environment has made them errors
        with np.errstate(all="ignore"):
            words.write(row, obs, is_seen)
    except (TypeError, ValueError):
        check_observation(words.spaces.observation, obs)
        raise


class GymnasiumCopy:
    """`rows` are [1, row size]. If it `resets`, a new episode starts as soon as one ends."""

    def __init__(
        self, env: Any, spaces: Spaces, rows: np.ndarray, resets: bool, keep_info: KeepInfo | None
    ) -> None:
        self.env, self._spaces, self._resets, self._keep_info = env, spaces, resets, keep_info
        self._words, (self._final, self._first) = Words(spaces), StepBatch.of(rows[0])[:2]
        # NumPy takes five times as long to set one number.
        self._scalars = rows[0, -SCALARS:].data.cast("B").cast("f")
        self._masks = MaskReader(env)
        self._global_state = GlobalStateWriter(env, self._words, has_agents=False)

    def reset(self, seed: int | None) -> None:
        obs, info = checked_reset(self.env, seed)
        write_observation(self._words, self._first, obs)
        self._global_state.write(self._first)
        if self._spaces.masked:
            mask = self._masks.read(self._spaces, obs, info, is_first=True)
            self._words.write_mask(self._first, mask)

    def step(self, action: object, cut: bool) -> None:
        """With `cut`, this step is the episode's last, whatever the environment says."""
        obs, reward, terminated, truncated, info = single_agent_step(self.env, action)
        write_observation(self._words, self._final, obs, not terminated)
        self._global_state.write(self._final)
        if self._spaces.masked and not terminated:
            mask = self._masks.read(self._spaces, obs, info, has_ended=truncated or cut)
            self._words.write_mask(self._final, mask)
        scalars = self._scalars  # in the order of StepBatch
        scalars[0] = scalars[3] = reward
        scalars[1], scalars[2] = terminated, truncated
        if terminated or truncated or cut:
            if self._keep_info:
                self._keep_info([info])
            if self._resets:
                self.reset(None)
