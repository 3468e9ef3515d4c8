"""What random play reveals about an environment, in its author's terms."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxtune.core.errors import LOOK_FOR_GAPS
from jaxtune.envs.spaces import Box, Space, Spaces, bounds_of, parts_of

SAME_EPISODES = (
    "different seeds give identical episodes, so all members and all retrainings are scored on the "
    "same few, which may be lucky ones."
)
_HUGE = 1e3
_FEWEST_STEPS, _MOST_STEPS = 200, 10_000
_Part = tuple[str, Space, np.ndarray]  # of an observation: its name, space and values


class Finding(NamedTuple):
    """One line of ``jaxtune check-env``. A sweep refuses a FAIL, and passes on a warn."""

    verdict: str  # ok, note, warn or FAIL
    subject: str
    text: str
    is_mild: bool = False  # a sweep then only warns of a FAIL, and leaves out a warn

    def __str__(self) -> str:
        return f"{self.verdict:<5} {self.subject}: {self.text}"


class Sample(NamedTuple):
    """Rollouts of random actions. Arrays are [copies, steps, ...] unless noted."""

    obs: list[np.ndarray]  # [n, ...] for each part of the raw observations that a policy acts on
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


def steps_to_play(max_steps: int | None) -> int:
    """Enough to see an episode end."""
    return min(max((max_steps or _MOST_STEPS) + 1, _FEWEST_STEPS), _MOST_STEPS)


def findings_in(spaces: Spaces, max_steps: int | None, sample: Sample) -> Iterator[Finding]:
    declared = parts_of(spaces.observation, spaces.observation)
    parts = [(name, space, x) for (name, space, _), x in zip(declared, sample.obs, strict=True)]
    yield Finding("ok", "shapes", "observations and rewards match the spaces")
    yield from _or_ok("dtypes", "they suit the spaces", _dtypes(parts))
    numbers = [*((name, x) for name, _, x in parts), ("reward", sample.reward)]
    yield from _or_ok("values", "all are finite", _values(numbers))
    yield from _or_ok("bounds", "observations stay inside them", _bounds(parts))
    yield _episode_ends(max_steps, sample)


def _or_ok(subject: str, ok_text: str, faults: Iterator[tuple[str, str]]) -> list[Finding]:
    found = [Finding(verdict, subject, text) for verdict, text in faults]
    return found or [Finding("ok", subject, ok_text)]


def _dtypes(parts: list[_Part]) -> Iterator[tuple[str, str]]:
    for name, space, values in parts:
        if not isinstance(space, Box) and (values % 1 != 0).any():
            problem = f"the {name} holds fractions, which its {type(space).__name__} would cut off."
            yield "FAIL", f"{problem} Give integers, or declare a Box."


def _values(numbers: list[tuple[str, np.ndarray]]) -> Iterator[tuple[str, str]]:
    for name, values in numbers:
        values = np.asarray(values, np.float64)
        if non_finite := int((~(abs(values) <= np.finfo(np.float32).max)).sum()):
            problem = f"the {name} is NaN or infinite in {non_finite:,} of {values.size:,} places"
            yield "FAIL", f"{problem}, so members would diverge. {LOOK_FOR_GAPS}"
        elif (largest := abs(values).max(initial=0)) > _HUGE:
            setting = "norm_reward" if name == "reward" else "norm_obs"
            yield "note", f"the {name} reaches {largest:.3g}. Scale it, or set {setting}: true."


def _bounds(parts: list[_Part]) -> Iterator[tuple[str, str]]:
    for name, space, values in parts:
        low, high = (np.broadcast_to(bound, values.shape) for bound in bounds_of(space))
        rounded = values.astype(np.float32)
        if (outside := (rounded < low) | (rounded > high)).any():
            example = f"{values[outside][0]:g}, outside {low[outside][0]:g} to {high[outside][0]:g}"
            # A Box's bounds are never applied, but an integer outside its range is lost.
            verdict = "warn" if isinstance(space, Box) else "FAIL"
            yield verdict, f"the {name} reaches {example}. Widen observation_space."


def _episode_ends(max_steps: int | None, sample: Sample) -> Finding:
    terminated, truncated = sample.terminated.sum(), (sample.truncated & ~sample.terminated).sum()
    steps = sample.terminated.shape[1]
    if terminated + truncated == sample.terminated.size:
        return Finding("note", "episode ends", "every episode lasts one step. Is that meant?")
    if terminated + truncated:
        length = sample.terminated.size / (terminated + truncated)
        counts = f"{terminated:,} terminated and {truncated:,} were truncated"
        return Finding("ok", "episode ends", f"{counts}, about one in {length:,.0f} steps")
    if max_steps:
        return Finding("ok", "episode ends", f"none in {steps:,} steps; the limit is {max_steps:,}")
    problem = f"none in {steps:,} random steps, so evaluations may run on to eval.max_steps."
    mend = "Give the environment a time limit."
    return Finding("warn", "episode ends", f"{problem} {mend}", is_mild=True)
