"""The checks of `jaxtune check-env`: what random rollouts reveal about an environment."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxtune.envs.registry import AnyEnv
from jaxtune.envs.spaces import Box, Space, bounds_of, parts_of

_HUGE = 1e3
_Part = tuple[str, Space, np.ndarray]  # of an observation: its name, space and values


class Finding(NamedTuple):
    verdict: str  # ok, note, warn or FAIL
    subject: str
    text: str

    def __str__(self) -> str:
        return f"{self.verdict:<5} {self.subject}: {self.text}"


class Sample(NamedTuple):
    """Rollouts of random actions. Arrays are [copies, steps, ...] unless noted."""

    first_obs: np.ndarray  # [copies, ...]
    obs: list[np.ndarray]  # one for each part of the raw observation
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    alive: np.ndarray | None = None


def findings_in(env: AnyEnv, sample: Sample) -> Iterator[Finding]:
    spaces = parts_of(env.spaces.observation, env.spaces.observation)
    seen = slice(None) if sample.alive is None else sample.alive
    parts = [(name, space, x[seen]) for (name, space, _), x in zip(spaces, sample.obs, strict=True)]
    yield Finding("ok", "shapes", "observations and rewards match the spaces")
    yield from _or_ok("dtypes", "they suit the spaces", _dtypes(parts))
    numbers = [(name, x) for name, _, x in parts]
    numbers += [("first observation", sample.first_obs), ("reward", sample.reward)]
    yield from _or_ok("values", "all are finite", _values(numbers))
    yield from _or_ok("bounds", "observations stay inside them", _bounds(parts))
    yield _episode_ends(env.max_steps, sample)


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
            yield "FAIL", f"{problem}, so members would diverge. Look for gaps in data, or x / 0."
        elif (largest := abs(values).max(initial=0)) > _HUGE:
            setting = "norm_reward" if name == "reward" else "norm_obs"
            yield "warn", f"the {name} reaches {largest:.3g}. Scale it, or set {setting}: true."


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
    return Finding("warn", "episode ends", f"{problem} Give the environment a time limit.")
