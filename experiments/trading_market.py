"""The market that trading_pandas.py and trading_jax.py share: synthetic, seeded and learnable."""

import functools

import numpy as np

PERIODS = {"train": (0, 6000), "score": (6000, 9000), "test": (9000, 12_000)}
WINDOW = 8  # days of past returns in an observation
DAYS = 100  # in an episode
POSITIONS = (-1, 0, 1)  # short, out and long: the actions


@functools.cache
def history():
    """Each day's closing price, and an indicator that tells of the next days' trend, noisily."""
    rng, n = np.random.default_rng(0), PERIODS["test"][1]
    trend = np.zeros(n)
    for day, shock in enumerate(rng.normal(size=n)):
        trend[day] = 0.9 * trend[day - 1] + 0.44 * shock
    returns = 0.0003 + 0.003 * np.roll(trend, 1) + 0.01 * rng.normal(size=n)
    return 100 * np.exp(returns.cumsum()), trend + 0.7 * rng.normal(size=n)


def starts(period):
    """The first day on which an episode may start, and the first on which none may."""
    if period not in PERIODS:
        raise ValueError(f"period must be one of {', '.join(PERIODS)}, not {period!r}")
    first, end = PERIODS[period]
    return first + WINDOW, end - DAYS
