"""A sampler of one's own: each wave is drawn around the best trial so far.

search: {type: hill_climbing.py:HillClimbing, wave: 16, step: 0.2}
"""

import numpy as np

import jaxtune as jt


class HillClimbing(jt.Sampler):
    """`step` is the first deviation, as a share of each range. It halves when no trial gains."""

    def __init__(self, step: float = 0.2):
        self.step = step

    def propose(self, space, history, n, rng, state):
        scored = [trial for trial in history if not np.isnan(trial.score)]
        if not scored:
            return [{name: draw(form, rng) for name, form in space.items()} for _ in range(n)]

        # `state` is saved with the run, so a resumed one goes on with the same step.
        best = min(scored, key=lambda trial: trial.rank)
        step = state.get("step", self.step)
        if best.hparams == state.get("best"):
            step /= 2
        state.update(step=step, best=best.hparams)
        return [
            {name: move(form, best.hparams[name], step, rng) for name, form in space.items()}
            for _ in range(n)
        ]


def draw(form, rng):
    if isinstance(form, jt.Choice):
        return form.values[rng.integers(len(form.values))]
    if form.log:
        return np.exp(rng.uniform(np.log(form.low), np.log(form.high)))
    return rng.uniform(form.low, form.high)


def move(form, value, step, rng):
    """jaxtune rounds the result for a range of integers, or one with a step."""
    if isinstance(form, jt.Choice):
        return draw(form, rng) if rng.random() < step else value
    while True:
        if form.log:
            moved = value * (form.high / form.low) ** rng.normal(0, step)
        else:
            moved = value + (form.high - form.low) * rng.normal(0, step)
        if form.low <= moved <= form.high:
            return moved
