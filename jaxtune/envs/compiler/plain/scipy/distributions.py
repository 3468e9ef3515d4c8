"""The usual methods of `scipy.stats`' distributions, whose own code is far too general to trace."""

from typing import Any

import numpy as np
from scipy import special

from jaxtune.envs.compiler.plain.hooks import refuse
from jaxtune.envs.compiler.plain.seeded import Seeded

# Each distribution's number of shape parameters, and the generator's method that SciPy draws by.
_DRAWN_BY = {
    "norm": (0, "standard_normal"),
    "expon": (0, "standard_exponential"),
    "uniform": (0, "random"),
    "lognorm": (1, "standard_normal"),
    "bernoulli": (1, "binomial"),
    "gamma": (1, "standard_gamma"),
    "t": (1, "standard_t"),
    "chi2": (1, "chisquare"),
    "beta": (2, "beta"),
    "poisson": (1, "poisson"),
    "geom": (1, "geometric"),
    "binom": (2, "binomial"),
    "nbinom": (2, "negative_binomial"),
}


def rvs(
    distribution: Any, *args: Any, size: Any = None, random_state: Any = None, **named: Any
) -> Any:
    if distribution.name not in _DRAWN_BY:
        refuse(f"draws from SciPy's {distribution.name}", "Draw from self.np_random.")
    if isinstance(random_state, Seeded) or not hasattr(random_state, "uniform"):
        refuse("seeds a draw of SciPy's", "Pass random_state=self.np_random.")
    count, method = _DRAWN_BY[distribution.name]
    names = [*(distribution.shapes or "").replace(",", " ").split()[:count], "loc", "scale"]
    given = {"loc": 0, "scale": 1} | dict(zip(names, args, strict=False)) | named
    if size is None:
        size = np.broadcast_shapes(*[np.shape(value) for value in given.values()])
    if np.any(np.asarray(given["scale"]) < 0):
        raise ValueError("the scale is negative")
    draw, shapes = getattr(random_state, method), [given[name] for name in names[:count]]
    if distribution.name == "lognorm":
        drawn = np.exp(shapes[0] * draw(size=size))
    elif distribution.name == "bernoulli":
        drawn = draw(1, *shapes, size=size)
    else:
        drawn = draw(*shapes, size=size)
    drawn = drawn * given["scale"] + given["loc"]
    return drawn.item() if drawn.dtype.kind == "i" and not drawn.shape else drawn


def frozen_rvs(frozen: Any, size: Any = None, random_state: Any = None) -> Any:
    return frozen.dist.rvs(*frozen.args, size=size, random_state=random_state, **frozen.kwds)


def of_frozen(method: str, frozen: Any, *args: Any) -> Any:
    return getattr(frozen.dist, method)(*args, *frozen.args, **frozen.kwds)


class Frozen:
    """A distribution with its parameters."""

    def __init__(self, dist: Any, *args: Any, **kwds: Any) -> None:
        self.dist, self.args, self.kwds = dist, args, kwds

    def rvs(self, size: Any = None, random_state: Any = None) -> Any:
        return frozen_rvs(self, size, random_state)

    def __getattr__(self, name: str) -> Any:
        return lambda *args: of_frozen(name, self, *args)


def _gamma_density(x: Any, a: Any) -> Any:
    return np.exp(special.xlogy(a - 1, x) - x - special.gammaln(a))


def _normal_density(x: Any) -> Any:
    return np.exp(-x * x / 2) / np.sqrt(2 * np.pi)


# Each distribution's support and methods, for a location of 0 and a scale of 1.
_STANDARD: dict[str, dict[str, Any]] = {
    "norm": {
        "support": (-np.inf, np.inf),
        "pdf": _normal_density,
        "cdf": special.ndtr,
        "sf": lambda x: special.ndtr(-x),
        "ppf": special.ndtri,
    },
    "uniform": {
        "support": (0, 1),
        "pdf": np.ones_like,
        "cdf": lambda x: x,
        "sf": lambda x: 1 - x,
        "ppf": lambda q: q,
    },
    "expon": {
        "support": (0, np.inf),
        "pdf": lambda x: np.exp(-x),
        "cdf": lambda x: -np.expm1(-x),
        "sf": lambda x: np.exp(-x),
        "ppf": lambda q: -np.log1p(-q),
    },
    "lognorm": {
        "support": (0, np.inf),
        "pdf": lambda x, s: np.where(x > 0, _normal_density(np.log(x) / s) / (s * x), 0),
        "cdf": lambda x, s: special.ndtr(np.log(x) / s),
        "sf": lambda x, s: special.ndtr(-np.log(x) / s),
        "ppf": lambda q, s: np.exp(s * special.ndtri(q)),
    },
    "weibull_min": {
        "support": (0, np.inf),
        "pdf": lambda x, c: c * x ** (c - 1) * np.exp(-(x**c)),
        "cdf": lambda x, c: -np.expm1(-(x**c)),
        "sf": lambda x, c: np.exp(-(x**c)),
        "ppf": lambda q, c: (-np.log1p(-q)) ** (1 / c),
    },
    "gamma": {
        "support": (0, np.inf),
        "pdf": _gamma_density,
        "cdf": lambda x, a: special.gammainc(a, x),
        "sf": lambda x, a: special.gammaincc(a, x),
    },
    "poisson": {
        "support": (0, np.inf),
        "pmf": lambda k, mu: _gamma_density(mu, k + 1),
        "cdf": lambda k, mu: special.gammaincc(np.floor(k) + 1, mu),
        "sf": lambda k, mu: special.gammainc(np.floor(k) + 1, mu),
    },
}


def evaluated(distribution: Any, method: str, x: Any = None, *args: Any, **named: Any) -> Any:
    """As ``distribution.cdf(x, ...)``, and the like."""
    own = _STANDARD.get(distribution.name, {})
    if method not in own or x is None:
        refuse(f"takes the {method} of SciPy's {distribution.name} at a computed value")
    names = [distribution.shapes] if distribution.shapes else []
    given = dict(zip([*names, "loc", "scale"], args, strict=False)) | named
    shapes = [np.asarray(given[name], float) for name in names]
    loc, scale = np.asarray(given.get("loc", 0), float), np.asarray(given.get("scale", 1), float)
    (low, high), at, is_valid = own["support"], np.asarray(x, float), scale > 0
    for shape in shapes:
        is_valid = is_valid & ((shape >= 0) if "pmf" in own else (shape > 0))
    if method == "ppf":
        result = np.where((at >= 0) & (at <= 1), loc + scale * own[method](at, *shapes), np.nan)
    else:
        at = (at - loc) / scale
        result = own[method](at, *shapes)
        if method == "pmf":
            result = np.where(np.floor(at) < at, 0.0, result)
        result = np.where(
            at < low, float(method == "sf"), result / scale if method == "pdf" else result
        )
        result = np.where(at > high, float(method == "cdf"), result)
    return np.where(is_valid & ~np.isnan(at), result, np.nan)[()]
