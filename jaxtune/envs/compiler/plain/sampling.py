"""Distributions as functions of uniform numbers.

A twin interprets this code, and in a proof the original runs it. So both draw the same values.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from jaxtune.envs.compiler.plain.hooks import drawn

Shape = tuple[int, ...]
Uniforms = Callable[[Shape, str], Any]
"""Gives an array of that shape in (0, 1). The word says what for: real, normal or integer."""

_TERMS_AT_ONCE = 32
_TRIES = 12  # each is accepted with a chance of over 95%


def shape_for(size: Any, *parameters: Any) -> Shape:
    if size is None:
        return np.broadcast_shapes(*[np.shape(parameter) for parameter in parameters])
    return tuple(size) if isinstance(size, tuple | list) else (size,)


def normal(uniforms: Uniforms, shape: Shape) -> Any:
    return np.sqrt(2) * special.erfinv(2 * uniforms(shape, "normal") - 1)


def exponential(uniforms: Uniforms, shape: Shape) -> Any:
    return -np.log1p(-uniforms(shape, "real"))


def below(uniforms: Uniforms, shape: Shape, count: Any) -> Any:
    """Integers from 0 to below `count`."""
    if np.any(count <= 0):
        raise ValueError("there is nothing to draw from")
    whole = (uniforms(shape, "integer") * count).astype(np.int64)
    return drawn(np.minimum(np.maximum(whole, 0), count - 1))  # which tells the compiler its bounds


def weighted(uniforms: Uniforms, shape: Shape, weights: Any) -> Any:
    """Places in `weights`, each as often as its weight says."""
    totals = weights.cumsum()
    targets = totals[-1] * (1 - uniforms(shape, "real"))
    if not shape:
        return np.argmax(totals >= targets)
    return (totals[:, None] < targets.ravel()).sum(axis=0).reshape(shape)


def order(uniforms: Uniforms, count: int, weights: Any = None) -> Any:
    """The places below `count`, as they come when drawn without replacement."""
    waits = exponential(uniforms, (count,))
    if weights is not None:
        waits = np.where(weights > 0, waits / np.maximum(weights, 1e-300), np.inf)
    return np.argsort(waits)


def log_gamma(uniforms: Uniforms, shape: Shape, k: Any) -> Any:
    """Logarithms, as the numbers underflow for a small `k`.

    It is Marsaglia and Tsang's method (2000), with all tries made at once.
    """
    if np.any(k < 0):
        raise ValueError("shape < 0")
    d = np.where(k < 1, k + 1, k) - 1 / 3
    x = normal(uniforms, (_TRIES, *shape))
    v = np.maximum(1 + x / np.sqrt(9 * d), 1e-100) ** 3
    is_accepted = np.log(uniforms((_TRIES, *shape), "real")) < x * x / 2 + d * (1 - v + np.log(v))
    is_first = is_accepted & (np.cumsum(is_accepted, axis=0) == 1)
    boost = np.log(uniforms(shape, "real")) * np.where(k < 1, 1 / np.maximum(k, 1e-300), 0)
    return np.log(d * np.where(is_first, v, 0).sum(axis=0)) + boost


def poisson(uniforms: Uniforms, shape: Shape, mean: Any) -> Any:
    if not np.all(mean >= 0):
        raise ValueError("lam < 0 or lam is NaN")
    rate = np.maximum(mean, 1e-300)

    def log_chance(k: Any) -> Any:
        return k * np.log(rate) - rate - special.gammaln(k + 1)

    return _inverted(
        uniforms(shape, "real"), mean, mean, np.inf, log_chance, lambda k: rate / (k + 1)
    )


def binomial(uniforms: Uniforms, shape: Shape, n: Any, p: Any) -> Any:
    if not np.all((p >= 0) & (p <= 1) & (n >= 0)):
        raise ValueError("n < 0, p < 0, p > 1 or p is NaN")
    rare = np.maximum(np.minimum(p, 1 - p), 1e-300)

    def log_chance(k: Any) -> Any:
        ways = special.gammaln(n + 1.0) - special.gammaln(k + 1) - special.gammaln(n - k + 1)
        return ways + k * np.log(rare) + (n - k) * np.log1p(-rare)

    def ratio(k: Any) -> Any:
        return np.maximum(n - k, 0) / (k + 1) * rare / (1 - rare)

    count = _inverted(
        uniforms(shape, "real"), n * rare, n * rare * (1 - rare), n, log_chance, ratio
    )
    return np.where(p > 0.5, n - count, count)


def _inverted(
    u: Any,
    mean: Any,
    variance: Any,
    most: Any,
    log_chance: Callable[[Any], Any],
    ratio: Callable[[Any], Any],
) -> Any:
    """The first count whose cumulative chance reaches `u`. `ratio` leads from one's to the next's.

    Counts over eight deviations below the mean are too rare to be drawn.
    """
    spread = 8 * np.sqrt(variance)
    k = np.floor(np.maximum(mean - spread, 0))
    last = np.minimum(np.ceil(mean + spread + 24), most)
    steps = np.arange(_TERMS_AT_ONCE).reshape((-1,) + (1,) * u.ndim)
    chance, total, count = np.exp(log_chance(k)), 0.0, k
    while True:
        ratios = ratio(k + steps)
        later = chance * np.cumprod(ratios, axis=0)
        totals = total + chance + np.cumsum(later, axis=0)
        count = count + (total + chance < u) + (totals[:-1] < u).sum(axis=0)
        k, chance, total = k + _TERMS_AT_ONCE, later[-1], totals[-2]
        if np.all(k > last) or np.all(total >= u):
            return np.minimum(count, last).astype(np.int64)
