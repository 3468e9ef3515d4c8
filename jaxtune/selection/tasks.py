"""The tasks that each trial trains on, and putting their scores on one scale."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from jaxtune.core.types import JsonObject

_TRIMMED, _FEWEST_TO_TRIM = 0.1, 5
_REACH = 0.5  # of the other scores' spread, that the trimmed ones may add at each end
_MOST_BEYOND = 0.1  # that a score outside a range counts for, unless the range was given
_ROUNDING = 1e-6

ScoreRange = tuple[float, float]


def range_of(scores: np.ndarray) -> ScoreRange:
    """From the lowest to the highest, as far as those are no outliers. NaN is left out.

    It reaches beyond the middle 80% of them by at most half of that part's width.
    """
    scores = np.sort(scores[np.isfinite(scores)])
    if not len(scores):
        return 0.0, 1.0
    trimmed = max(int(_TRIMMED * len(scores)), 1) if len(scores) >= _FEWEST_TO_TRIM else 0
    low, high = scores[0], scores[-1]
    if width := scores[-1 - trimmed] - scores[trimmed]:
        low = max(low, scores[trimmed] - _REACH * width)
        high = min(high, scores[-1 - trimmed] + _REACH * width)
    if high - low <= _ROUNDING * abs(high):  # all tie, and are put in the middle
        low, high = low - (abs(low) or 1) / 2, high + (abs(high) or 1) / 2
    return float(low), float(high)


class Scale(NamedTuple):
    """What maps each task's scores from its `low` and `high` to 0 and 1. Arrays are [tasks]."""

    low: np.ndarray
    high: np.ndarray
    is_given: np.ndarray

    @classmethod
    def of(cls, ranges: Sequence[ScoreRange | None], scores: Sequence[np.ndarray]) -> Self:
        """A task without a range takes that of its `scores`."""
        ends = [given or range_of(its) for given, its in zip(ranges, scores, strict=True)]
        low, high = np.transpose(np.array(ends, float))
        return cls(low, high, np.array([given is not None for given in ranges]))

    def normalised(self, scores: ArrayLike, tasks: np.ndarray | int) -> np.ndarray:
        """Outside a range that was not given they keep their order, but count for little more."""
        linear = (np.asarray(scores, float) - self.low[tasks]) / (self.high - self.low)[tasks]
        if self.is_given.all():
            return linear
        inside = np.clip(linear, 0, 1)
        beyond = (linear - inside) / (1 + abs(linear - inside) / _MOST_BEYOND)
        return np.where(self.is_given[tasks], linear, inside + beyond)


@dataclass(frozen=True)
class Tasks:
    """The default is an experiment's one `env`: a task without a name, whose scores stay as is.

    Attributes:
        steps: for which each one's members train.
        ranges: the scores that count as 0 and as 1, where those are given.
    """

    steps: tuple[int, ...] = (1,)
    names: tuple[str, ...] = ()
    ranges: tuple[ScoreRange | None, ...] = ((0.0, 1.0),)

    @classmethod
    def of(cls, total_steps: int, written: Sequence[JsonObject] | None) -> Self:
        """From the keys of those names in an experiment whose defaults are filled in."""
        if not written:
            return cls((total_steps,))
        steps = tuple(task["total_steps"] or total_steps for task in written)
        ranges = tuple(tuple(task["range"]) if task["range"] else None for task in written)
        return cls(steps, tuple(task["name"] for task in written), ranges)

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def are_named(self) -> bool:
        """Whether the experiment has `tasks`, in place of one `env`."""
        return bool(self.names)

    @property
    def columns(self) -> list[str]:
        """Those that a table has for them."""
        return ["task"] if self.are_named else []

    def name_of(self, task: int) -> str | None:
        return self.names[task] if self.are_named else None

    def in_proportion(self, steps: ArrayLike, total_steps: int, tasks: np.ndarray) -> np.ndarray:
        """The steps on those `tasks` that are the same share as `steps` are of `total_steps`."""
        own = np.array(self.steps, np.int64)[tasks]
        scaled = np.ceil(np.divide(steps, total_steps) * own - _ROUNDING).astype(np.int64)
        return np.where(own == total_steps, steps, np.maximum(scaled, 1))
