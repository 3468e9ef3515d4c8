"""Whether two versions of an environment show the same, as far as float32 allows."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from jaxtune.envs.compiler.proof.original import Shown

_RELATIVE, _OF_THE_USUAL, _ABSOLUTE = 1e-4, 2e-5, 1e-7
_STEEPEST = 30  # so many times larger than any before, an error is a jump and no drift
_CHAOTIC = 16  # a sum of small errors grows less than so many times in half of an episode


class Agreement:
    """Compares the steps of one episode after another."""

    def __init__(self) -> None:
        self._sizes: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(()))
        self._counts: dict[str, int] = defaultdict(int)
        self._errors: list[float] = []  # of this episode's steps, in tolerances

    def start_episode(self) -> None:
        self._errors = []

    def difference(self, ours: Shown, theirs: Shown) -> str | None:
        """In words, with our value first."""
        worst, text = 0.0, None
        for name, a, b in _numbers(ours, theirs):
            errors = self._in_tolerances(name, a, b)
            if errors.max(initial=0) > worst:
                worst, place = errors.max(), np.unravel_index(errors.argmax(), errors.shape)
                entry = f"{name}[{', '.join(map(str, place))}]" if place else name
                text = f"{entry} is {a[place]:.7g}, and {b[place]:.7g} in the original"
        if worst <= 1 and (text := _other_flags(ours, theirs)):
            worst = np.inf
        self._errors.append(worst)
        return text if worst > 1 else None

    def _in_tolerances(self, name: str, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        size = np.nan_to_num(abs(theirs), posinf=0)
        self._sizes[name], self._counts[name] = self._sizes[name] + size, self._counts[name] + 1
        usual = self._sizes[name] / self._counts[name]  # a difference of large numbers is coarse
        with np.errstate(invalid="ignore"):
            errors = abs(ours - theirs) / (_RELATIVE * size + _OF_THE_USUAL * usual + _ABSOLUTE)
        is_same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
        return np.where(is_same, 0, np.nan_to_num(errors, nan=np.inf, posinf=np.inf))

    @property
    def has_been_rounded(self) -> bool:
        """Whether this episode differed in the last digits before its latest step."""
        return any(self._errors[:-1])

    @property
    def is_chaos(self) -> bool:
        """Whether the latest difference has grown out of rounding, as in a double pendulum."""
        *before, latest = self._errors
        early = max(before[: len(before) // 2], default=0)
        is_gradual = len(before) > 8 and latest < _STEEPEST * max(before)
        return is_gradual and max(before) > _CHAOTIC * early


def _numbers(ours: Shown, theirs: Shown) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    pairs = {"the observation": (ours.obs, theirs.obs), "the reward": (ours.reward, theirs.reward)}
    pairs |= {f"info[{key!r}]": (ours.metrics[key], x) for key, x in theirs.metrics.items()}
    for name, (a, b) in pairs.items():
        if b is not None:
            with np.errstate(over="ignore"):
                yield name, *(np.asarray(x, np.float32).astype(float) for x in (a, b))  # type: ignore[misc]


def _other_flags(ours: Shown, theirs: Shown) -> str | None:
    if ours.terminated != theirs.terminated:
        return f"terminated is {ours.terminated}, and {theirs.terminated} in the original"
    if ours.truncated != theirs.truncated and not theirs.terminated:
        return f"truncated is {ours.truncated}, and {theirs.truncated} in the original"
    if (
        theirs.mask is not None
        and not theirs.truncated
        and not np.array_equal(ours.mask, theirs.mask)
    ):  # type: ignore[arg-type]
        legal = [np.flatnonzero(x.mask).tolist() for x in (ours, theirs)]  # type: ignore[arg-type]
        return f"the legal actions are {legal[0]}, and {legal[1]} in the original"
    return None
