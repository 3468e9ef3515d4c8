"""The methods of `scipy.stats`' distributions, whose own code is far too general to trace.

They call the formulas that SciPy has each distribution define, such as `_cdf` and `_rvs`.
"""

from typing import Any

import numpy as np
from scipy import special

from jaxtune.envs.compiler.plain.hooks import expect, refuse, unsupported
from jaxtune.envs.compiler.plain.seeded import Seeded

EVALUATED = ("pdf", "logpdf", "pmf", "logpmf", "cdf", "sf", "ppf")
MOMENTS = ("mean", "var", "std")


def _is_discrete(distribution: Any) -> bool:
    return hasattr(distribution, "pmf")


def _parameters(distribution: Any, args: Any, named: Any) -> tuple[list[Any], dict[str, Any]]:
    """Its shape parameters, and then `loc`, `scale` and `size` by name."""
    names = (distribution.shapes or "").replace(",", " ").split()
    others = ["loc", "size"] if _is_discrete(distribution) else ["loc", "scale", "size"]
    given = dict(zip([*names, *others], args, strict=False)) | named
    if any(name not in names and name not in others for name in given):
        raise TypeError("it got an unexpected keyword argument")
    return [np.asarray(given[name]) for name in names], {"loc": 0, "scale": 1, "size": None} | given


def as_generator(seed: Any) -> Any:
    if isinstance(seed, Seeded) or not hasattr(seed, "uniform"):
        refuse("seeds a draw of SciPy's", "Pass random_state=self.np_random.")
    return seed


def rvs(distribution: Any, *args: Any, random_state: Any = None, **named: Any) -> Any:
    generator = as_generator(random_state)
    shapes, given = _parameters(distribution, args, named)
    loc, scale, size = np.asarray(given["loc"]), np.asarray(given["scale"]), given["size"]
    if size is None:
        size = np.broadcast_shapes(*[value.shape for value in (*shapes, loc, scale)])
    size = tuple(size) if isinstance(size, tuple | list) else (size,)
    if not np.all(np.logical_and(distribution._argcheck(*shapes), scale >= 0)):
        raise ValueError("Domain error in arguments")
    if np.all(scale == 0):
        return loc * np.ones(size)
    drawn = distribution._rvs(*shapes, size=size, random_state=generator) * scale + loc
    if not _is_discrete(distribution) or hasattr(distribution, "xk"):
        return drawn
    return drawn.astype(np.int64) if size else int(drawn)


def of_frozen(method: str, frozen: Any, *args: Any, **named: Any) -> Any:
    if method == "rvs":
        named, args = dict(zip(["size", "random_state"], args, strict=False)) | named, ()
    return getattr(frozen.dist, method)(*args, *frozen.args, **frozen.kwds, **named)


class Frozen:
    """A distribution with its parameters."""

    def __init__(self, dist: Any, *args: Any, **kwds: Any) -> None:
        self.dist, self.args, self.kwds = dist, args, kwds

    def __getattr__(self, name: str) -> Any:
        return lambda *args, **named: of_frozen(name, self, *args, **named)


def evaluated(distribution: Any, method: str, x: Any, *args: Any, **named: Any) -> Any:
    """As ``distribution.cdf(x, ...)``, and the like."""
    shapes, given = _parameters(distribution, args, named)
    loc, scale = np.asarray(given["loc"], float), np.asarray(given["scale"], float)
    at, (low, high) = np.asarray(x, float), distribution._get_support(*shapes)
    is_valid = np.logical_and(distribution._argcheck(*shapes), scale > 0) & ~np.isnan(at)
    formula, is_discrete = getattr(distribution, "_" + method), _is_discrete(distribution)
    if method == "ppf":
        result = np.where(at == 0, low - int(is_discrete), formula(at, *shapes))
        result = loc + scale * np.where(at == 1, high, result)
        return np.where(is_valid & (at >= 0) & (at <= 1), result, np.nan)[()]
    at = (at - loc) / scale
    result = formula(at, *shapes)
    if method in ("cdf", "sf"):
        result = np.where(at < low if is_discrete else at <= low, float(method == "sf"), result)
        result = np.where(at >= high, float(method == "cdf"), result)
    else:
        if is_discrete:
            is_inside = (at >= low) & (at <= high) & (np.floor(at) == at)
        else:
            is_inside = distribution._support_mask(at, *shapes)
        if method.startswith("log"):
            result = np.where(is_inside, result - np.log(scale), -np.inf)
        else:
            result = np.where(is_inside, result / scale, 0.0)
    return np.where(is_valid, result, np.nan)[()]


def moment(distribution: Any, method: str, *args: Any, **named: Any) -> Any:
    shapes, given = _parameters(distribution, args, named)
    mean, variance, _, _ = distribution._stats(*shapes)
    if mean is None or variance is None:
        return unsupported(f"takes the {method} of SciPy's {distribution.name} at a computed value")
    scale = np.asarray(given["scale"], float)
    result = given["loc"] + scale * mean if method == "mean" else scale * scale * variance
    is_valid = np.logical_and(distribution._argcheck(*shapes), scale > 0)
    return np.where(is_valid, np.sqrt(result) if method == "std" else result, np.nan)[()]


# In place of the formulas that SciPy has in C++, or in a form that cannot be traced.


def apply_where(cond: Any, args: Any, f1: Any, f2: Any = None, *, fill_value: Any = None) -> Any:
    given = args if isinstance(args, tuple) else (args,)
    return np.where(cond, f1(*given), fill_value if f2 is None else f2(*given))


def lazy_where(cond: Any, arrays: Any, f: Any, fillvalue: Any = None, f2: Any = None) -> Any:
    return apply_where(cond, tuple(arrays), f, f2, fill_value=fillvalue)


def beta_density(beta: Any, x: Any, a: Any, b: Any) -> Any:
    return np.exp(special.xlogy(a - 1.0, x) + special.xlog1py(b - 1.0, -x) - special.betaln(a, b))


def chance(distribution: Any, k: Any, *shapes: Any) -> Any:
    return np.exp(distribution._logpmf(k, *shapes))


def binomial_tail(binom: Any, k: Any, n: Any, p: Any) -> Any:
    return special.betainc(np.floor(k) + 1, n - np.floor(k), p)


def binomial_cdf(binom: Any, k: Any, n: Any, p: Any) -> Any:
    return np.where(k >= n, 1.0, special.betainc(n - np.floor(k), np.floor(k) + 1, 1.0 - p))


def negative_binomial_cdf(nbinom: Any, k: Any, n: Any, p: Any) -> Any:
    return special.betainc(n, np.floor(k) + 1, p)


def negative_binomial_tail(nbinom: Any, k: Any, n: Any, p: Any) -> Any:
    return special.betainc(np.floor(k) + 1, n, 1.0 - p)


def quantile(distribution: Any, q: Any, *shapes: Any) -> Any:
    """The least value whose cdf reaches `q`, by bisection. No value is negative."""
    is_discrete, (_, most) = _is_discrete(distribution), distribution._get_support(*shapes)
    far = np.ceil(distribution.mean(*shapes) + 40 * distribution.std(*shapes) + 50 + 0 * q)
    below, above = 0 * far - int(is_discrete), np.minimum(far, most)
    goal = q * (1 - 1e-13 * is_discrete)  # a tie, as at a fair coin's median, survives rounding
    is_within = (distribution._cdf(above, *shapes) >= goal) | (above == most)
    expect(np.all(is_within | ~(q < 1) | np.isnan(far)), "takes a quantile far out in a tail")
    while np.any(above - below > (1 if is_discrete else 1e-13 * above + 1e-30)):
        middle = np.ceil((below + above) / 2) if is_discrete else (below + above) / 2
        is_reached = distribution._cdf(middle, *shapes) >= goal
        below = np.where(is_reached, below, middle)[()]
        above = np.where(is_reached, middle, above)[()]
    return above


def truncated_normal_quantile(truncnorm: Any, q: Any, a: Any, b: Any) -> Any:
    sign = np.where(a > 0, -1.0, 1.0)  # the lower tail has all its digits
    first, last = special.ndtr(sign * a), special.ndtr(sign * b)
    return sign * special.ndtri((1 - q) * first + q * last)
