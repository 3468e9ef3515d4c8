"""The usual methods of `scipy.stats`' distributions, whose own code is far too general to trace."""

from typing import Any

import numpy as np
from scipy import special

from jaxtune.envs.compiler.plain.hooks import refuse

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
    if not hasattr(random_state, "uniform"):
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


def _normal_scale(distribution: Any, scale: Any) -> Any:
    if distribution.name != "norm":
        refuse(f"uses SciPy's distribution {distribution.name}")
    return np.where(np.asarray(scale) > 0, np.asarray(scale, float), np.nan)


def cdf(distribution: Any, x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    scale = _normal_scale(distribution, scale)
    return special.ndtr((np.asarray(x, float) - loc) / scale)


def pdf(distribution: Any, x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    scale = _normal_scale(distribution, scale)
    return np.exp(-(((np.asarray(x, float) - loc) / scale) ** 2) / 2) / np.sqrt(2 * np.pi) / scale


def ppf(distribution: Any, q: Any, loc: Any = 0, scale: Any = 1) -> Any:
    scale = _normal_scale(distribution, scale)
    return loc + scale * special.ndtri(np.asarray(q, float))
