"""Reading one number from a step's info."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxtune.core.errors import ConfigError, suggest


def info_value(info: object, key: str) -> Any:
    """The entry `key`, in which dots may lead into nested dicts."""
    info = info if isinstance(info, Mapping) else {}
    outer, _, rest = key.partition(".")
    if key not in info and rest and outer in info:
        return info_value(info[outer], rest)
    if key not in info:
        hint = suggest(key, map(str, info)) if info else "Add it, or score by return."
        raise ConfigError(f"the info of an episode's last step has no {key}. {hint}")
    metric = info[key]
    if isinstance(metric, str | Mapping | None) or np.prod(np.shape(metric)) != 1:
        raise ConfigError(f"info[{key!r}] must be a single number, to be a score.")
    return metric
