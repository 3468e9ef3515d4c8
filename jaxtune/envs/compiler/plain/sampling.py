"""Distributions as functions of uniform numbers.

A twin interprets this code, and in a proof the original runs it. So both draw the same values.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from jaxtune.envs.compiler.plain.hooks import drawn, is_constant

Shape = tuple[int, ...]
Uniforms = Callable[[Shape, str], Any]
"""Gives an array of that shape in (0, 1). The word says what for: real, normal or integer."""

_TERMS_AT_ONCE = 32
_TRIES = 5  # each is accepted with a chance of over 95%, and one in 3 million draws has none
_MANY_TRIES = 32  # each is accepted with a chance of over 65%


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
    if not is_constant(shape):  # only an array's first axis can vary
        return (totals < targets[..., None]).sum(axis=-1)
    return (totals[:, None] < targets.ravel()).sum(axis=0).reshape(shape)


def order(uniforms: Uniforms, count: int, weights: Any = None) -> Any:
    """The places below `count`, as they come when drawn without replacement."""
    waits = exponential(uniforms, (count,))
    if weights is not None:
        waits = np.where(weights > 0, waits / np.maximum(weights, 1e-300), np.inf)
    return np.argsort(waits)


def symmetric_root(cov: Any) -> Any:
    """It depends on no eigenvector's sign. As in NumPy, a negative variance counts as positive."""
    variances, axes = cov.__array_namespace__().linalg.eigh(cov)
    return (axes * abs(variances) ** 0.5) @ axes.T


def _column(parameter: Any) -> Any:
    """It broadcasts over tries or terms. They lie along the last axis, as the first may vary."""
    return np.asarray(parameter)[..., None]


def _accepted(tries: Any, is_accepted: Any) -> Any:
    """The last that is, or else the first, whose distribution is nearly right."""
    places = np.arange(tries.shape[-1])
    last = np.where(is_accepted, places, 0).max(axis=-1)
    return np.where(places == _column(last), tries, 0).sum(axis=-1)


def log_gamma(uniforms: Uniforms, shape: Shape, k: Any) -> Any:
    """Logarithms, as the numbers underflow for a small `k`.

    It is Marsaglia and Tsang's method (2000), with all tries made at once.
    """
    if np.any(k < 0):
        raise ValueError("shape < 0")
    d = _column(np.where(k < 1, k + 1, k) - 1 / 3)
    x = normal(uniforms, (*shape, _TRIES))
    v = np.maximum(1 + x / np.sqrt(9 * d), 1e-100) ** 3
    is_accepted = np.log(uniforms((*shape, _TRIES), "real")) < x * x / 2 + d * (1 - v + np.log(v))
    boost = np.log(uniforms(shape, "real")) * np.where(k < 1, 1 / np.maximum(k, 1e-300), 0)
    return np.log(_accepted(d * v, is_accepted)) + boost


def von_mises(uniforms: Uniforms, shape: Shape, kappa: Any) -> Any:
    """Angles round 0, by Best and Fisher's method (1979)."""
    half = _column(0.5 / np.maximum(kappa, 1e-100))
    r, z = half + np.sqrt(1 + half * half), np.cos(np.pi * uniforms((*shape, _MANY_TRIES), "real"))
    d = z / (r + z)
    is_accepted = uniforms((*shape, _MANY_TRIES), "real") <= (1 - d) * np.exp(d)
    cosine = np.clip(_accepted((1 + r * z) / (r + z), is_accepted), -1, 1)
    return np.sign(uniforms(shape, "real") - 0.5) * np.arccos(cosine)


def zipf(uniforms: Uniforms, shape: Shape, a: Any) -> Any:
    """By Devroye's method (1986)."""
    power = _column(a - 1)
    x = np.floor(uniforms((*shape, _MANY_TRIES), "real") ** (-1 / power))
    growth, b = np.expm1(power * np.log1p(1 / x)), 2**power
    is_accepted = uniforms((*shape, _MANY_TRIES), "real") * x * growth * b <= (1 + growth) * (b - 1)
    return _accepted(x, is_accepted & (x < 2.0**63)).astype(np.int64)


def poisson(uniforms: Uniforms, shape: Shape, mean: Any) -> Any:
    if not np.all(mean >= 0):
        raise ValueError("lam < 0 or lam is NaN")
    rate = np.maximum(mean, 1e-300)

    def log_chance(k: Any) -> Any:
        return k * np.log(rate) - rate - special.gammaln(k + 1)

    def ratio(k: Any) -> Any:
        return _column(rate) / (k + 1)

    return _inverted(uniforms(shape, "real"), mean, mean, (0, np.inf), log_chance, ratio)


def _log_ways(n: Any, k: Any) -> Any:
    return special.gammaln(n + 1.0) - special.gammaln(k + 1.0) - special.gammaln(n - k + 1.0)


def binomial(uniforms: Uniforms, shape: Shape, n: Any, p: Any) -> Any:
    if not np.all((p >= 0) & (p <= 1) & (n >= 0)):
        raise ValueError("n < 0, p < 0, p > 1 or p is NaN")
    rare = np.maximum(np.minimum(p, 1 - p), 1e-300)

    def log_chance(k: Any) -> Any:
        return _log_ways(n, k) + k * np.log(rare) + (n - k) * np.log1p(-rare)

    def ratio(k: Any) -> Any:
        return np.maximum(_column(n) - k, 0) / (k + 1) * _column(rare / (1 - rare))

    u, mean = uniforms(shape, "real"), n * rare
    count = _inverted(u, mean, mean * (1 - rare), (0, n), log_chance, ratio)
    return np.minimum(np.maximum(np.where(p > 0.5, n - count, count), 0), n)  # for its bounds


def hypergeometric(uniforms: Uniforms, shape: Shape, good: Any, bad: Any, n: Any) -> Any:
    if not np.all((good >= 0) & (bad >= 0) & (n >= 0) & (n <= good + bad)):
        raise ValueError("a count is negative, or ngood + nbad < nsample")

    def log_chance(k: Any) -> Any:
        return _log_ways(good, k) + _log_ways(bad, n - k) - _log_ways(good + bad, n)

    def ratio(k: Any) -> Any:
        left = np.maximum(_column(good) - k, 0) * np.maximum(_column(n) - k, 0)
        return left / ((k + 1) * (_column(bad - n) + k + 1))

    total = np.maximum(good + bad, 1.0)
    mean, ends = n * good / total, (np.maximum(n - bad, 0), np.minimum(good, n))
    variance = mean * bad / total * (total - n) / np.maximum(total - 1, 1)
    return _inverted(uniforms(shape, "real"), mean, variance, ends, log_chance, ratio)


def _inverted(
    u: Any,
    mean: Any,
    variance: Any,
    ends: tuple[Any, Any],
    log_chance: Callable[[Any], Any],
    ratio: Callable[[Any], Any],
) -> Any:
    """The first count whose cumulative chance reaches `u`. `ratio` leads from one's to the next's.

    Counts over eight deviations below the mean are too rare to be drawn.
    """
    spread = 8 * np.sqrt(variance)
    k = np.floor(np.maximum(mean - spread, ends[0]))
    last = np.minimum(np.ceil(mean + spread + 24), ends[1]).astype(np.int64)
    chance, total, count = np.exp(log_chance(k)), 0.0, k
    terms = _TERMS_AT_ONCE
    if is_constant(ends[1]):
        terms = int(min(np.max(ends[1], initial=0) + 2, terms))
    while True:
        ratios = ratio(_column(k) + np.arange(terms))
        later = _column(chance) * np.cumprod(ratios, axis=-1)
        totals = _column(total + chance) + np.cumsum(later, axis=-1)
        count = count + (total + chance < u) + (totals[..., :-1] < _column(u)).sum(axis=-1)
        k, chance, total = k + terms, later[..., -1], totals[..., -2]
        if terms < _TERMS_AT_ONCE or np.all(k > last) or np.all(total >= u):
            return np.minimum(np.maximum(count.astype(np.int64), 0), last)
