"""Whether two versions of an environment show the same, as far as float32 allows."""

import numpy as np

from jaxtune.envs.compiler.proof.original import Shown

_RELATIVE, _OF_THE_USUAL, _ABSOLUTE = 1e-4, 2e-5, 1e-7
_STEEPEST = 30  # so many times larger than any before, an error is a jump and no drift
_CHAOTIC = 16  # a sum of small errors grows less than so many times in half of an episode
_FEWEST_TO_DRIFT = 8  # steps


class Agreement:
    """Compares the steps of one episode after another."""

    def __init__(self) -> None:
        self._total, self._count = np.zeros(()), 0  # of each number's size, over all steps
        self._errors: list[float] = []  # of this episode's steps, in tolerances

    def start_episode(self) -> None:
        self._errors = []

    def difference(self, ours: Shown, theirs: Shown) -> str | None:
        """In words, with our value first."""
        # What the original does not give is not compared.
        metrics = {
            key: ours.metrics.get(key) if x is None else x for key, x in theirs.metrics.items()
        }
        theirs = theirs._replace(
            obs=ours.obs if theirs.obs is None else theirs.obs, metrics=metrics
        )
        a, b = (_numbers(shown, [*theirs.metrics]) for shown in (ours, theirs))
        errors, text = self._in_tolerances(a, b), _other_flags(ours, theirs)
        self._errors.append(np.inf if text else errors.max())
        if errors.max() <= 1:
            return text
        worst = int(errors.argmax())
        return f"{_names(theirs)[worst]} is {a[worst]:.7g}, and {b[worst]:.7g} in the original"

    def _in_tolerances(self, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        size = np.where(np.isfinite(theirs), abs(theirs), 0)
        self._total, self._count = self._total + size, self._count + 1
        is_same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
        if is_same.all():
            return np.zeros(1)
        usual = self._total / self._count  # a small difference of large numbers is coarse
        with np.errstate(invalid="ignore"):
            errors = abs(ours - theirs) / (_RELATIVE * size + _OF_THE_USUAL * usual + _ABSOLUTE)
        return np.where(is_same, 0, np.where(np.isnan(errors), np.inf, errors))

    @property
    def has_been_rounded(self) -> bool:
        """Whether this episode differed in the last digits before its latest step."""
        return any(self._errors[:-1])

    @property
    def is_chaos(self) -> bool:
        """Whether the latest difference has grown out of rounding, as in a double pendulum."""
        *before, latest = self._errors
        if len(before) < _FEWEST_TO_DRIFT or latest >= _STEEPEST * max(before):
            return False
        return max(before) > _CHAOTIC * max(before[: len(before) // 2])


def _numbers(shown: Shown, keys: list[str]) -> np.ndarray:
    metrics = np.array([shown.metrics.get(key) for key in keys], float)
    parts = np.ravel(shown.obs), [shown.reward], metrics
    with np.errstate(over="ignore"):
        return np.concatenate(parts, dtype=np.float32).astype(float)


def _names(shown: Shown) -> list[str]:
    places = np.ndindex(np.shape(shown.obs))
    entries = [f"observation{list(place)}" if place else "the observation" for place in places]
    return [*entries, "the reward", *(f"info[{key!r}]" for key in shown.metrics)]


def _other_flags(ours: Shown, theirs: Shown) -> str | None:
    if ours.terminated != theirs.terminated:
        return f"terminated is {ours.terminated}, and {theirs.terminated} in the original"
    if ours.truncated != theirs.truncated and not theirs.terminated:
        return f"truncated is {ours.truncated}, and {theirs.truncated} in the original"
    if ours.mask is None or theirs.mask is None or theirs.truncated:
        return None
    a, b = np.flatnonzero(ours.mask).tolist(), np.flatnonzero(theirs.mask).tolist()
    return None if a == b else f"the legal actions are {a}, and {b} in the original"
