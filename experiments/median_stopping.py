"""A scheduler of one's own: the median stopping rule (Golovin et al. 2017).

scheduler: {type: median_stopping.py:MedianStopping, interval: 20_000}
"""

import numpy as np

import jaxtune as jt


class MedianStopping(jt.Scheduler):
    """Stops a trial whose best score so far is below the median of all trials' running means."""

    survivors_first = True

    def __init__(self, interval: int = 10_000):
        self.interval = interval

    def rounds(self, total_steps):
        return range(self.interval, total_steps, self.interval)

    def decide(self, round, state):
        # `state` is saved with the run. It lets later waves be held to the earlier ones too.
        curves = state.setdefault("curves", {})
        for trial, score in zip(round.trials, round.scores, strict=True):
            if not np.isnan(score):
                curves.setdefault(str(trial), []).append(score)

        as_far = [curve for curve in curves.values() if len(curve) >= round.number]
        if not as_far:  # all have diverged
            return jt.Decision()
        median = np.median([np.mean(curve[: round.number]) for curve in as_far])
        best = np.array([max(curves.get(str(trial), [-np.inf])) for trial in round.trials])
        return jt.Decision(stop=np.isnan(round.scores) | (best < median))

    def survivors(self, trials, rounds):
        # A guess, for --dry-run and for the layout.
        return trials // (rounds + 1)
