"""Stand-ins for NumPy's and Python's random generators, with the methods that tasks use."""

import math
import random
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from jaxtune.envs.compiler.plain import sampling
from jaxtune.envs.compiler.plain.hooks import is_fixed, refuse, reseed, with_a_fixed_seed
from jaxtune.envs.compiler.plain.sampling import Uniforms, shape_for

_REAL_NAMES = tuple(
    name
    for kind in (np.random.Generator, np.random.RandomState, random.Random)
    for name in dir(kind)
    if not name.startswith("__")
)


def _given(drawn: Any, size: Any) -> Any:
    """One number comes as Python's own."""
    return drawn.item() if size is None and not drawn.shape else drawn


def _array(parameter: Any) -> Any:
    return np.asarray(parameter, float)


def _require(holds: Any, problem: str) -> None:
    if not np.all(holds):
        raise ValueError(problem)


def _scale(parameter: Any) -> Any:
    _require(~(_array(parameter) < 0), "scale < 0")
    return _array(parameter)


def _positive(parameter: Any) -> Any:
    _require(_array(parameter) > 0, "a parameter is not positive")
    return _array(parameter)


def _chances(p: Any, count: int) -> Any:
    is_single = isinstance(p, np.ndarray) and p.dtype == np.float32
    tolerance = math.sqrt(np.finfo(np.float32 if is_single else np.float64).eps)
    p = _array(p)
    if len(p) != count or not np.all(p >= 0) or abs(p.sum() - 1) > tolerance:
        raise ValueError("p is no list of probabilities, one for each item")
    return p


class _StandIn:
    def __init__(self, uniforms: Uniforms) -> None:
        self._uniforms = uniforms

    def __getattr__(self, name: str) -> Any:
        if name not in _REAL_NAMES:
            raise AttributeError(name)
        return refuse(f"draws by a generator's {name}")

    def seed(self, seed: Any = None) -> None:
        reseed(seed)

    def shuffle(self, x: Any) -> None:
        order = sampling.order(self._uniforms, len(x))
        x[:] = x[order] if isinstance(x, np.ndarray) else [x[place] for place in order]


class _OfNumPy(_StandIn):
    """What both of NumPy's generators have."""

    def random(self, size: Any = None, dtype: Any = np.float64) -> Any:
        u = self._uniforms(shape_for(size), "real")
        if np.dtype(dtype) == np.float32:  # which would round some up to 1
            u = (np.floor(u * 2**24) / 2**24).astype(dtype)
        return _given(u, size)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        u = self._uniforms(shape_for(size, low, high), "real")
        return _given(_array(low) + (_array(high) - _array(low)) * u, size)

    def standard_normal(self, size: Any = None, dtype: Any = np.float64) -> Any:
        return _given(sampling.normal(self._uniforms, shape_for(size)).astype(dtype), size)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        z = sampling.normal(self._uniforms, shape_for(size, loc, scale))
        return _given(_array(loc) + _scale(scale) * z, size)

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        return _given(np.exp(self.normal(mean, sigma, size)), size)

    def multivariate_normal(
        self,
        mean: Any,
        cov: Any,
        size: Any = None,
        check_valid: str = "warn",
        *,
        method: str = "svd",
    ) -> Any:
        if check_valid == "raise":
            refuse("has multivariate_normal check its covariance")
        z = sampling.normal(self._uniforms, (*shape_for(size), len(mean)))
        factor = np.linalg.cholesky if method == "cholesky" else sampling.symmetric_root
        return _array(mean) + z @ factor(_array(cov)).T

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        waits = sampling.exponential(self._uniforms, shape_for(size, scale))
        return _given(_scale(scale) * waits, size)

    def standard_exponential(self, size: Any = None) -> Any:
        return self.exponential(1.0, size)

    def weibull(self, a: Any, size: Any = None) -> Any:
        waits = sampling.exponential(self._uniforms, shape_for(size, a))
        return _given(waits ** (1 / _positive(a)), size)

    def pareto(self, a: Any, size: Any = None) -> Any:
        waits = sampling.exponential(self._uniforms, shape_for(size, a))
        return _given(np.expm1(waits / _positive(a)), size)

    def rayleigh(self, scale: Any = 1.0, size: Any = None) -> Any:
        waits = sampling.exponential(self._uniforms, shape_for(size, scale))
        return _given(_scale(scale) * np.sqrt(2 * waits), size)

    def gumbel(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        waits = sampling.exponential(self._uniforms, shape_for(size, loc, scale))
        return _given(_array(loc) - _scale(scale) * np.log(waits), size)

    def laplace(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        u = self._uniforms(shape_for(size, loc, scale), "real") - 0.5
        return _given(_array(loc) - _scale(scale) * np.sign(u) * np.log1p(-2 * np.abs(u)), size)

    def logistic(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        u = self._uniforms(shape_for(size, loc, scale), "real")
        return _given(_array(loc) + _scale(scale) * np.log(u / (1 - u)), size)

    def triangular(self, left: Any, mode: Any, right: Any, size: Any = None) -> Any:
        u = self._uniforms(shape_for(size, left, mode, right), "real")
        width, rise = _array(right) - _array(left), _array(mode) - _array(left)
        _require((rise >= 0) & (rise <= width) & (width > 0), "the mode is not between the ends")
        early = _array(left) + np.sqrt(u * width * rise)
        late = _array(right) - np.sqrt((1 - u) * width * (width - rise))
        return _given(np.where(u * width < rise, early, late), size)

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
        logs = sampling.log_gamma(self._uniforms, shape_for(size, shape, scale), _array(shape))
        return _given(_scale(scale) * np.exp(logs), size)

    def standard_gamma(self, shape: Any, size: Any = None) -> Any:
        return self.gamma(shape, 1.0, size)

    def chisquare(self, df: Any, size: Any = None) -> Any:
        return self.gamma(_positive(df) / 2, 2.0, size)

    def standard_t(self, df: Any, size: Any = None) -> Any:
        z = sampling.normal(self._uniforms, shape_for(size, df))
        return _given(z / np.sqrt(self.chisquare(df, size) / _array(df)), size)

    def standard_cauchy(self, size: Any = None) -> Any:
        return _given(np.tan(np.pi * (self._uniforms(shape_for(size), "real") - 0.5)), size)

    def power(self, a: Any, size: Any = None) -> Any:
        return _given(self._uniforms(shape_for(size, a), "real") ** (1 / _positive(a)), size)

    def wald(self, mean: Any, scale: Any, size: Any = None) -> Any:
        """By the method of Michael, Schucany and Haas (1976)."""
        shape, mean = shape_for(size, mean, scale), _positive(mean)
        y = mean * sampling.normal(self._uniforms, shape) ** 2 / (2 * _positive(scale))
        ratio = 1 + y + np.sqrt(y * (y + 2))
        is_low = self._uniforms(shape, "real") * (1 + ratio) <= ratio
        return _given(np.where(is_low, mean / ratio, mean * ratio), size)

    def vonmises(self, mu: Any, kappa: Any, size: Any = None) -> Any:
        angles = sampling.von_mises(self._uniforms, shape_for(size, mu, kappa), _scale(kappa))
        return _given((_array(mu) + angles + np.pi) % (2 * np.pi) - np.pi, size)

    def zipf(self, a: Any, size: Any = None) -> Any:
        _require(_array(a) > 1, "a <= 1 or a is NaN")
        return _given(sampling.zipf(self._uniforms, shape_for(size, a), _array(a)), size)

    def hypergeometric(self, ngood: Any, nbad: Any, nsample: Any, size: Any = None) -> Any:
        counts = [np.asarray(count, np.int64) for count in (ngood, nbad, nsample)]
        shape = shape_for(size, ngood, nbad, nsample)
        return _given(sampling.hypergeometric(self._uniforms, shape, *counts), size)

    def beta(self, a: Any, b: Any, size: Any = None) -> Any:
        x = sampling.log_gamma(self._uniforms, shape_for(size, a, b), _positive(a))
        y = sampling.log_gamma(self._uniforms, shape_for(size, a, b), _positive(b))
        return _given(special.expit(x - y), size)

    def dirichlet(self, alpha: Any, size: Any = None) -> Any:
        logs = sampling.log_gamma(self._uniforms, (*shape_for(size), len(alpha)), _array(alpha))
        drawn = np.exp(logs - logs.max(axis=-1, keepdims=True))
        return drawn / drawn.sum(axis=-1, keepdims=True)

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Any:
        return _given(sampling.poisson(self._uniforms, shape_for(size, lam), _array(lam)), size)

    def binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        shape, trials = shape_for(size, n, p), np.asarray(n, np.int64)
        return _given(sampling.binomial(self._uniforms, shape, trials, _array(p)), size)

    def negative_binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        return self.poisson(self.gamma(_positive(n), (1 - _array(p)) / _positive(p), size), size)

    def geometric(self, p: Any, size: Any = None) -> Any:
        _require((_array(p) > 0) & (_array(p) <= 1), "p is not in (0, 1]")
        rate = -np.log1p(-np.minimum(_array(p), 1 - 2**-53))
        waits = sampling.exponential(self._uniforms, shape_for(size, p)) / rate
        return _given(np.maximum(np.ceil(waits), 1).astype(np.int64), size)

    def multinomial(self, n: Any, pvals: Any, size: Any = None) -> Any:
        chances, left = _array(pvals), np.float64(1)
        shape, count = shape_for(size, n, chances[..., 0]), chances.shape[-1]
        _require((chances >= 0) & (chances <= 1), "pvals has what is no probability")
        _require(chances[..., :-1].sum(axis=-1) <= 1 + 1e-12, "sum(pvals[:-1]) > 1.0")
        counts = np.zeros((*shape, count), np.int64)
        for nth in range(count - 1):
            chance = np.minimum(chances[..., nth] / np.maximum(left, 1e-300), 1.0)
            counts[..., nth] = self.binomial(n - counts.sum(axis=-1), chance)
            left = left - chances[..., nth]
        counts[..., -1] = n - counts.sum(axis=-1)
        return counts

    def _integers(self, low: Any, high: Any, size: Any, dtype: Any, spare: int) -> Any:
        if high is None:
            low, high = 0, low
        count = np.asarray(high, np.int64) - np.asarray(low, np.int64) + spare
        drawn = sampling.below(self._uniforms, shape_for(size, low, high), count)
        drawn = (np.asarray(low, np.int64) + drawn).astype(dtype)
        return _given(drawn, size) if dtype is int or dtype is bool else drawn

    def choice(self, a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Any:
        is_count = isinstance(a, int | np.integer)
        count, shape = a if is_count else len(a), shape_for(size)
        if p is not None:
            p = _chances(p, count)
        if size is not None and not replace:
            if math.prod(shape) > (count if p is None else np.count_nonzero(p)):
                raise ValueError("the sample is larger than the population")
            places = sampling.order(self._uniforms, count, p)[: math.prod(shape)]
            places = places if len(shape) == 1 else places.reshape(shape)
        elif p is None:
            places = sampling.below(self._uniforms, shape, count)
        else:
            places = sampling.weighted(self._uniforms, shape, p)
        if is_count:
            return _given(places, size)
        items = np.asarray(a)
        return items[places].copy() if items.ndim > 1 else items[places]

    def permutation(self, x: Any) -> Any:
        if isinstance(x, int | np.integer):
            return sampling.order(self._uniforms, int(x))
        return np.asarray(x)[sampling.order(self._uniforms, len(x))]


class Generator(_OfNumPy):
    def integers(
        self,
        low: Any,
        high: Any = None,
        size: Any = None,
        dtype: Any = np.int64,
        endpoint: bool = False,
    ) -> Any:
        return self._integers(low, high, size, dtype, int(endpoint))

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        _require(_array(low) <= _array(high), "high - low < 0")
        return super().uniform(low, high, size)

    def choice(
        self, a: Any, size: Any = None, replace: bool = True, p: Any = None, axis: int = 0
    ) -> Any:
        if axis == 0:
            return super().choice(a, size, replace, p)
        return np.take(a, super().choice(np.shape(a)[axis], size, replace, p), axis)

    def permutation(self, x: Any, axis: int = 0) -> Any:
        if axis == 0:
            return super().permutation(x)
        return np.take(x, super().permutation(np.shape(x)[axis]), axis)

    def permuted(self, x: Any, *, axis: int | None = None) -> Any:
        if axis is None:
            return self.permutation(np.ravel(x)).reshape(np.shape(x))
        return np.take_along_axis(np.asarray(x), self.random(np.shape(x)).argsort(axis), axis)

    def multivariate_hypergeometric(self, colors: Any, nsample: int) -> Any:
        stock, counts = np.asarray(colors), np.zeros(len(colors), np.int64)
        later = stock.sum() - np.cumsum(stock)
        for nth in range(len(stock)):
            counts[nth] = self.hypergeometric(stock[nth], later[nth], nsample - counts.sum())
        return counts


class RandomState(_OfNumPy):
    """It is also behind the functions of `np.random`."""

    def randint(self, low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> Any:
        return self._integers(low, high, size, dtype, 0)

    def choice(self, a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Any:
        if np.ndim(a) > 1:
            raise ValueError("a must be 1-dimensional")
        return super().choice(a, size, replace, p)

    def hypergeometric(self, ngood: Any, nbad: Any, nsample: Any, size: Any = None) -> Any:
        return super().hypergeometric(ngood, nbad, _positive(nsample), size)

    def rand(self, *shape: int) -> Any:
        return self.random(shape or None)

    def randn(self, *shape: int) -> Any:
        return self.standard_normal(shape or None)

    def random_sample(self, size: Any = None) -> Any:
        return self.random(size)


class Random(_StandIn):
    """It is also behind the functions of `random`."""

    def _numpy(self) -> RandomState:
        return RandomState(self._uniforms)

    def random(self) -> float:
        return self._numpy().random()

    def uniform(self, a: float, b: float) -> float:
        return a + (b - a) * self.random()

    def randrange(self, start: int, stop: int | None = None, step: int = 1) -> int:
        if stop is None:
            start, stop = 0, start
        count = stop - start if step == 1 else -((start - stop) // step)
        return int(start) + step * int(sampling.below(self._uniforms, (), count))

    def randint(self, a: int, b: int) -> int:
        return self.randrange(a, b + 1)

    def getrandbits(self, k: int, /) -> int:
        if k > 52:  # which is all that one uniform number has
            refuse("draws over 52 bits at once")
        return self.randrange(2**k)

    def vonmisesvariate(self, mu: float, kappa: float) -> float:
        return self._numpy().vonmises(mu, max(kappa, 0.0)) % (2 * math.pi)

    def gauss(self, mu: float = 0.0, sigma: float = 1.0) -> float:
        return mu + sigma * self._numpy().standard_normal()

    def normalvariate(self, mu: float = 0.0, sigma: float = 1.0) -> float:
        return self.gauss(mu, sigma)

    def lognormvariate(self, mu: float, sigma: float) -> float:
        return math.exp(self.gauss(mu, sigma))

    def expovariate(self, lambd: float = 1.0) -> float:
        return self._numpy().exponential() / lambd

    def betavariate(self, alpha: float, beta: float) -> float:
        return self._numpy().beta(alpha, beta)

    def gammavariate(self, alpha: float, beta: float) -> float:
        return self._numpy().gamma(alpha, beta)

    def paretovariate(self, alpha: float) -> float:
        return 1 + self._numpy().pareto(alpha)

    def weibullvariate(self, alpha: float, beta: float) -> float:
        return alpha * self._numpy().weibull(beta)

    def triangular(self, low: float = 0.0, high: float = 1.0, mode: float | None = None) -> float:
        if low == high:
            return low
        peak = 0.5 if mode is None else (mode - low) / (high - low)
        return low + (high - low) * self._numpy().triangular(0.0, peak, 1.0)

    def shuffle(self, x: Any) -> None:
        if isinstance(x, np.ndarray) and x.ndim > 1:  # it would write rows over one another
            refuse("shuffles an array's rows by `random`", "Use self.np_random.shuffle.")
        super().shuffle(x)

    def choice(self, seq: Sequence[Any]) -> Any:
        if not len(seq):
            raise IndexError("cannot choose from an empty sequence")
        return seq[self.randrange(len(seq))]

    def choices(
        self, population: Sequence[Any], weights: Any = None, *, cum_weights: Any = None, k: int = 1
    ) -> list[Any]:
        if cum_weights is not None and weights is None:
            weights = np.diff(np.append(0.0, list(cum_weights)))
        if weights is None:
            return [self.choice(population) for _ in range(k)]
        chances = _array(list(weights))
        if len(chances) != len(population) or not chances.sum() > 0:
            raise ValueError("the weights do not suit the population")
        return [population[int(sampling.weighted(self._uniforms, (), chances))] for _ in range(k)]

    def sample(self, population: Sequence[Any], k: int) -> list[Any]:
        if not 0 <= k <= len(population):
            raise ValueError("the sample is larger than the population, or is negative")
        order = sampling.order(self._uniforms, len(population))
        return [population[int(order[nth])] for nth in range(k)]


class Makers(_StandIn):
    """The functions that make a generator. Without a seed, any one is as good as another."""

    def default_rng(self, seed: Any = None) -> Any:
        if hasattr(seed, "integers"):
            return seed
        if is_fixed(seed):
            return with_a_fixed_seed("default_rng", seed)
        self.seed(seed)
        return Generator(self._uniforms)

    def RandomState(self, seed: Any = None) -> Any:
        if is_fixed(seed):
            return with_a_fixed_seed("RandomState", seed)
        self.seed(seed)
        return RandomState(self._uniforms)

    def Random(self, x: Any = None) -> Any:
        if is_fixed(x):
            return with_a_fixed_seed("Random", x)
        self.seed(x)
        return Random(self._uniforms)

    def np_random(self, seed: Any = None) -> tuple[Generator, int]:
        return self.default_rng(seed), 0
