"""What jaxtune calls on an environment, and the parts of Gymnasium that are not read as written."""

from typing import Any

import numpy as np

from jaxtune.envs.host.gymnasium_copy import FINAL_KEYS


def reset(env: Any) -> tuple[Any, Any]:
    obs, info = env.reset()
    return obs, info or {}


def step(env: Any, action: Any) -> tuple[Any, Any, bool, bool, Any]:
    """As a worker takes it."""
    obs, reward, terminated, truncated, info = env.step(action)
    terminated, truncated, info = bool(terminated), bool(truncated), info or {}
    if terminated or truncated:
        if info.get("TimeLimit.truncated"):
            terminated, truncated = False, True
        for key in FINAL_KEYS[::-1]:
            if info.get(key) is not None:
                obs = info[key]
    return obs, reward, terminated, truncated, info


def listed_as_flags(actions: Any, start: int, n: int) -> Any:
    flags = np.zeros(n, bool)
    for action in actions:
        if action >= start:  # or it is padding
            flags[action - start] = True
    return flags


def unchecked_reset(checker: Any, *, seed: Any = None, options: Any = None) -> Any:
    """For the wrapper that only warns of faults in the first calls."""
    return checker.env.reset(seed=seed, options=options)


def unchecked_step(checker: Any, action: Any) -> Any:
    return checker.env.step(action)


def is_in_discrete(space: Any, x: Any) -> bool:
    if isinstance(x, np.ndarray):
        return x.shape == () and x.dtype.kind in "iu" and is_in_discrete(space, x.item())
    return isinstance(x, int | np.integer) and bool(space.start <= x < space.start + space.n)


def items_of(mapping: Any) -> list[tuple[Any, Any]]:
    """For a Dict space, which has this method from a module without source."""
    return [(key, mapping[key]) for key in mapping]


def values_of(mapping: Any) -> list[Any]:
    return [mapping[key] for key in mapping]


def stacked(space: Any, items: Any, out: Any) -> Any:
    """As `gymnasium.vector.utils.concatenate`."""
    out[...] = np.array(list(items), out.dtype)
    return out


def flat(mask: Any) -> Any:
    """It may have a row for each choice, and those may differ in length."""
    if isinstance(mask, list | tuple) and np.ndim(mask[0]):
        return np.concatenate([np.ravel(row) for row in mask])
    return np.ravel(mask)
