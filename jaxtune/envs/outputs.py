"""Reading what an environment's reset and step return, and naming what has the wrong form.

Worker processes import this, but not JAX.
"""

from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from jaxtune.core.errors import ConfigError, suggest
from jaxtune.envs.spaces import NestedSpace, describe, parts_of


def kind_of(given: object) -> str:
    """Such as ``a dict``, for a message."""
    if given is None:
        return "None"
    if hasattr(given, "shape") and hasattr(given, "dtype"):
        return f"an array {given.dtype}{list(np.shape(given))}"
    name = type(given).__name__
    return f"{'an' if name[0] in 'aeiouAEIOU' else 'a'} {name}"


def numbers_in(given: object, xp: ModuleType = np) -> Any:
    """`given` as an array of real numbers, or None if it is not one."""
    if isinstance(given, Mapping | str | bytes | None):
        return None
    try:
        array = xp.asarray(given)
        if array.dtype.kind == "O" and None not in array.ravel().tolist():  # as a Decimal is
            array = array.astype(float)
    except (TypeError, ValueError):
        return None
    return None if array.dtype.kind in "OUSMmc" else array


def check_observation(space: NestedSpace, obs: object, xp: ModuleType = np) -> None:
    """Refuse one that holds anything but numbers where its space has an array."""
    for name, declared, part in parts_of(space, obs):
        if numbers_in(part, xp) is None:
            found = kind_of(part)
            found += " that is no array of numbers" if isinstance(part, list | tuple) else ""
            mend = "Make them agree."
            if isinstance(part, Mapping):
                mend = f"Declare a Dict space with the entries {', '.join(map(str, part))}."
            says = f"observation_space says {describe(declared)}"
            raise ConfigError(f"the {name} is {found}, but {says}. {mend}")


def as_number(given: Any, name: str = "reward") -> float:
    """Also from an array of one number."""
    if isinstance(given, float | int | np.floating | np.integer):
        return float(given)
    array = numbers_in(given)
    if array is None:
        raise ConfigError(f"the {name} is {kind_of(given)}. Give a single number.")
    if array.size != 1:
        mend = ", as with MO-Gymnasium's LinearReward wrapper" if name == "reward" else ""
        raise ConfigError(f"the {name} has {array.size} numbers. Give one{mend}.")
    return float(array.reshape(()))


def as_flag(given: Any, name: str) -> bool:
    """Whether an episode is `terminated` or `truncated`. None is false."""
    if isinstance(given, bool | np.bool_ | None):
        return bool(given)
    array = numbers_in(given)
    if array is None or array.size != 1:
        raise ConfigError(f"step gives {kind_of(given)} as {name}. Give True or False.")
    return bool(array.reshape(()))


def info_value(info: object, key: str) -> Any:
    """The entry `key`, in which dots may lead into nested dicts."""
    info = info if isinstance(info, Mapping) else {}
    outer, _, rest = key.partition(".")
    if key not in info and rest and outer in info:
        return info_value(info[outer], rest)
    if key not in info:
        names = [*map(str, info)]
        hint = f"Its keys are {', '.join(names)}." if info else "It has no keys."
        close = suggest(key, names)
        mend = close if close.startswith("Did") else "Add it, or name another metric."
        raise ConfigError(f"the info of an episode's last step has no {key}. {hint} {mend}")
    metric = info[key]
    if isinstance(metric, str | Mapping | None) or np.prod(np.shape(metric)) != 1:
        raise ConfigError(f"info[{key!r}] must be a single number, to be a metric.")
    return metric


def outline_of(info: object) -> dict[str, object]:
    """An info's keys at any depth, with 0 for each single number and None for anything else."""
    outline: dict[str, object] = {}
    for key, value in info.items() if isinstance(info, Mapping) else ():
        if isinstance(value, Mapping):
            outline[str(key)] = outline_of(value)
        else:
            numbers = numbers_in(value)
            outline[str(key)] = 0 if numbers is not None and numbers.size == 1 else None
    return outline


def check_by_agent(given: object, name: str, method: str, agents: Iterable[object] = ()) -> None:
    """Refuse what is no dict by the agents' names, or lacks one of these `agents`."""
    if not isinstance(given, Mapping):
        problem = f"{method} gives {kind_of(given)} as the {name}."
        raise ConfigError(f"{problem} Give a dict, by the agents' names.")
    for agent in agents:
        if agent not in given:
            raise ConfigError(f"{method} gives {name} with no entry {agent!r}. Add it.")


def check_count(returned: object, method: str, *names: str) -> None:
    """Refuse what is not one value for each of the `names`."""
    count = len(returned) if isinstance(returned, tuple | list) else None
    if count != len(names):
        found = kind_of(returned) if count is None else f"{count} values"
        raise ConfigError(f"{method} returned {found}. Return ({', '.join(names)}).")


def flat_global_state(given: object, xp: ModuleType = np) -> Any:
    """An array, or a dict or tuple of arrays, as float32 [size]. Images are scaled to at most 1."""
    if isinstance(given, Mapping) and given:
        given = tuple(given[name] for name in sorted(given))
    if isinstance(given, tuple) and given:
        return xp.concatenate([flat_global_state(part, xp) for part in given])
    array = numbers_in(given, xp)
    if array is None or not array.size:
        problem = (
            f"the global state must be an array, or a dict of arrays, and is {kind_of(given)}."
        )
        raise ConfigError(f"{problem} Return one, or use critic: local.")
    is_an_image = array.dtype == np.uint8 and array.ndim == 3
    return xp.asarray(given, np.float32).ravel() / (255 if is_an_image else 1)
