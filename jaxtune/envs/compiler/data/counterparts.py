"""The functions of NumPy and SciPy for which JAX has one that gives the same."""

import importlib
import sys
from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax.scipy import special

from jaxtune.envs.compiler.data import ragged
from jaxtune.envs.compiler.symbolic import paths
from jaxtune.envs.compiler.symbolic.conditions import every
from jaxtune.envs.compiler.symbolic.values import Content, Data, Int, data_of, is_numeric_content

_NAMES = {
    "numpy": """
        all allclose amax amin angle any append argmax argmin argsort array_equal atleast_1d
        atleast_2d average broadcast_to column_stack concatenate convolve corrcoef correlate
        count_nonzero cov cross cumprod cumsum delete diag diagflat diagonal diff digitize dot
        dstack ediff1d einsum expand_dims flip fliplr flipud full geomspace gradient hstack i0 imag
        inner insert interp isin isneginf isposinf kron lexsort linspace logspace matmul max mean
        median min moveaxis nanargmax nanargmin nancumsum nanmax nanmean nanmedian nanmin
        nanpercentile nanprod nanquantile nanstd nansum nanvar outer pad percentile polyder polyfit
        polyval prod ptp quantile ravel real repeat reshape resize roll rot90 searchsorted select
        sinc sort squeeze stack std sum swapaxes tensordot tile trace transpose trapezoid tril triu
        unwrap vander var vdot vecdot vstack
    """,
    "numpy.fft": "fft fft2 fftshift ifft ifft2 ifftshift irfft irfft2 rfft rfft2",
    "numpy.linalg": """
        cholesky cond det eigh eigvals eigvalsh inv lstsq matrix_power matrix_rank multi_dot norm
        pinv slogdet solve svd
    """,
    "scipy.integrate": "trapezoid",
    "scipy.linalg": "block_diag cholesky det expm inv solve solve_triangular toeplitz",
    "scipy.signal": "convolve correlate correlate2d fftconvolve",
    "scipy.special": """
        beta betainc boxcox boxcox1p entr erf erfc erfinv expit gamma gammaincc gammaln i0 i0e i1
        i1e kl_div log_ndtr log_softmax logit logsumexp ndtr ndtri softmax xlog1py xlogy
    """,
    "scipy.stats": "rankdata",
}


def _students_cdf(df: Data, t: Data) -> Data:
    tail = special.betainc(df / 2, 0.5, df / (df + t * t)) / 2
    chance = jnp.where(df == np.inf, special.ndtr(t), jnp.where(t > 0, 1 - tail, tail))
    return jnp.where(df > 0, chance, np.nan)


def _lower_gamma(a: Data, x: Data) -> Data:
    return jnp.where((a == 0) & (x > 0), 1.0, special.gammainc(a, x))


def _log_beta(a: Data, b: Data) -> Data:
    has_a_pole = ((a <= 0) & (a % 1 == 0)) | ((b <= 0) & (b % 1 == 0))
    return jnp.where(has_a_pole & (a + b > 0), np.inf, special.betaln(a, b))


def _poisson(tail: Callable[..., Data], k: Data, mean: Data) -> Data:
    return jnp.where((k >= 0) & (mean >= 0), tail(jnp.floor(k) + 1, mean), np.nan)


_SPECIAL: dict[str, Callable[..., Data]] = {
    **{name: getattr(jnp, name) for name in ("cbrt", "exp2", "expm1", "log1p")},
    "betaln": _log_beta,
    "chdtr": lambda df, x: _lower_gamma(df / 2, x / 2),
    "chdtrc": lambda df, x: special.gammaincc(df / 2, x / 2),
    "erfcinv": lambda x: -special.ndtri(x / 2) / np.sqrt(2),
    "gammainc": _lower_gamma,
    "pdtr": partial(_poisson, special.gammaincc),
    "pdtrc": partial(_poisson, special.gammainc),
    "psi": lambda x: jnp.where(x == 0, jnp.copysign(np.inf, -x), special.digamma(x)),
    "rel_entr": lambda x, y: jnp.where((x != x) | (y != y), np.nan, special.rel_entr(x, y)),
    "stdtr": _students_cdf,
}
# Where SciPy's conventions are not followed.
_IS_UNSURE: dict[str, Callable[..., Data]] = {
    **dict.fromkeys(
        ("chdtr", "chdtrc", "gammainc", "gammaincc", "pdtr", "pdtrc"),
        lambda a, b: (a == np.inf) | ((a <= 0) & (b == np.inf)),
    ),
    **dict.fromkeys(("kl_div", "rel_entr"), lambda a, b: jnp.isinf(a) | jnp.isinf(b)),
    "beta": lambda a, b: (a <= 0) | (b <= 0) | jnp.isinf(a + b),
    "betaln": lambda a, b: (a + b <= 0) | jnp.isinf(a) | jnp.isinf(b),
}
_ONE_TRIANGLE = ("cholesky", "eigh", "eigvalsh")
_SORTED_ARGUMENT = {"searchsorted": "a", "digitize": "bins", "interp": "xp"}
SOLVING = ("inv", "solve", "solve_triangular", "cholesky")

UNSURE_PARTS = {"eigh": (1,), "svd": (0, 2), "lstsq": (1,)}
"""Of some results: vectors whose sign is arbitrary, and residuals whose shape varies."""

_ON_COMPLEX_NAMES = """
    absolute add angle append column_stack concatenate conjugate cumsum det diag diff divide dot
    einsum equal exp expm fft fft2 fftshift full hstack ifft ifft2 ifftshift imag inv irfft irfft2
    isfinite isnan kron matmul matrix_power mean multiply negative norm not_equal ones_like outer
    positive power ravel real reshape roll solve sqrt square stack subtract sum tile trace
    transpose vdot vstack where zeros_like
"""
ON_COMPLEX = frozenset(_ON_COMPLEX_NAMES.split())


def in_jax(function: object) -> Callable[..., Data] | None:
    """It gives the same, once its arguments have the right types."""
    name = getattr(function, "__name__", "")
    homes = [x for x in _NAMES if getattr(sys.modules.get(x), name, None) is function]
    if "scipy.special" in homes and name in _SPECIAL:
        return _SPECIAL[name]
    home = next((x for x in homes if name in _NAMES[x].split()), None)
    if home is None:
        return None
    found: Callable[..., Data] = getattr(importlib.import_module(f"jax.{home}"), name)
    if home == "numpy.linalg" and name in _ONE_TRIANGLE:
        return partial(found, symmetrize_input=False)
    return partial(found, rtol=1e-15) if name == "pinv" else found


def check_arguments(name: str, numbers: list[Data], length: Int | None) -> None:
    """Of a special function. If there is a `length`, only so many rows count."""
    if name in _IS_UNSURE:
        is_unsure = ragged.filled(ragged.array_of(_IS_UNSURE[name](*numbers), length), False)
        paths.limit(~is_unsure.any(), f"calls {name} at the edge of its domain")


def check_values(function: Callable[..., object], given: dict[str, Content], result: Data) -> None:
    """The real one raises at some values, or gives what only its way of searching explains."""
    name = function.__name__
    if "linalg" in (module := function.__module__) and name != "norm":
        is_finite = every(
            jnp.isfinite(data_of(x)).all() for x in given.values() if is_numeric_content(x)
        )
        if module.startswith("scipy") or name not in (*SOLVING, "det", "matrix_power"):
            paths.limit(is_finite, f"calls {name} with what is not finite")
        if name in SOLVING:
            is_solved = jnp.isfinite(result).all() | ~jnp.asarray(is_finite)
            paths.require(is_solved, np.linalg.LinAlgError("Singular matrix"))
    if given.get("upper") or given.get("assume_a", "gen") != "gen":  # JAX reads another triangle
        a = data_of(given["a"])
        paths.limit(
            jnp.allclose(a, a.mT, 0, 1e-6 * abs(a).max()),
            f"hands {name} a matrix that is not symmetric",
        )
    if name in ("expm", "cond", "geomspace", "polyfit"):
        paths.limit(~jnp.isnan(result).any(), f"calls {name} where JAX's gives NaN")
    if name in ("nanargmax", "nanargmin"):
        paths.require((result >= 0).all(), ValueError("All-NaN slice encountered"))
    if name in _SORTED_ARGUMENT and given.get("period") is None:
        edges = data_of(given[_SORTED_ARGUMENT[name]])
        is_sorted = (edges[:-1] <= edges[1:]).all()
        if name == "digitize":
            is_sorted = is_sorted | (edges[:-1] >= edges[1:]).all()
        paths.limit(is_sorted, f"calls {name} with an array that is not sorted")
