"""Random actions that reach further than uniform ones do."""

import numpy as np

from jaxtune.envs.masks import nearest_legal, random_action
from jaxtune.envs.spaces import Box, Spaces, has_range

_HOLDING = (0.0, 0.0, 0.7, 0.97)  # in each style of play, the chance of repeating an action
_STEPS_A_STYLE = 150


class Explorer:
    """Like a trained agent, it holds an action for a while, and goes to the bounds of a Box."""

    def __init__(self, spaces: Spaces) -> None:
        self._spaces, self._rng = spaces, np.random.default_rng(0)
        self._holding, self._last = 0.0, self._drawn()

    def __call__(self, nth: int, obs: object, mask: np.ndarray | None) -> np.ndarray:
        """The action for the `nth` step of an episode, as a learner chooses it."""
        rng, space = self._rng, self._spaces.action
        if nth % _STEPS_A_STYLE == 0:
            self._holding = rng.choice(_HOLDING)
        if rng.random() >= self._holding:
            self._last = self._drawn(mask)
            if isinstance(space, Box) and self._holding:
                bound = np.where(rng.random(space.shape) < 0.5, space.low, space.high)
                self._last = np.where(
                    has_range(space) & (rng.random(space.shape) < 0.5), bound, self._last
                )
        if isinstance(space, Box):
            return np.asarray(self._last, np.float32).clip(space.low, space.high)
        legal = self._last if mask is None else nearest_legal(self._spaces, self._last, mask)
        return np.asarray(legal, np.int32)

    def _drawn(self, mask: np.ndarray | None = None) -> np.ndarray:
        return random_action(self._spaces, self._rng, mask, as_chosen=True)
