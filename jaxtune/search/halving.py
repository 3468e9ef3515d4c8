"""Successive halving (Jamieson and Talwalkar 2016): at each rung, only the best trials go on."""

import numpy as np

from jaxtune.config.schema import HalvingSpec
from jaxtune.core.arrays import ceil_div


def rungs_of(spec: HalvingSpec | None, total_steps: int) -> np.ndarray:
    """The steps at which trials are compared. The last is the end."""
    steps, step = [], (spec and spec.min_steps) or total_steps
    while spec and step < total_steps:
        steps.append(step)
        step *= spec.factor
    return np.array([*steps, total_steps], np.int64)


def survivors(spec: HalvingSpec | None, trials: int, cuts: int = 1) -> int:
    """How many of `trials` are left after `cuts` rungs. It is at least one."""
    return ceil_div(trials, spec.factor**cuts) if spec else trials
