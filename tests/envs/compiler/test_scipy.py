"""The plain versions of SciPy's functions give what SciPy does."""

from functools import partial

import numpy as np
import pytest
from scipy import (
    integrate,
    interpolate,
    linalg,
    ndimage,
    optimize,
    signal,
    sparse,
    spatial,
    special,
    stats,
)
from scipy.spatial.transform import Rotation

from jaxtune.envs.compiler.plain.scipy import filters, images, roots, summaries
from tests.envs.compiler.expressions import differences, is_refused

XS, YS = np.array([0, 0.5, 1.5, 2, 4]), np.array([1, 3, 2, -1, 0.5])
GRID = np.random.default_rng(0).random((5, 4))
KERNEL = np.array([[1, 2, 0], [3, -1, 5]])
CURVES = [
    interpolate.interp1d(XS, YS, fill_value="extrapolate"),
    interpolate.interp1d(XS, GRID.T, "previous", bounds_error=False, fill_value=(1, 2)),
    interpolate.interp1d(XS, YS, "nearest", fill_value="extrapolate"),
    interpolate.interp1d(XS, YS, "quadratic", bounds_error=False),
    interpolate.CubicSpline(XS, GRID),
    interpolate.PchipInterpolator(XS, YS, extrapolate=False),
]
BOUNDED = interpolate.interp1d(XS, YS, "next")
TABLE = interpolate.RegularGridInterpolator((XS, XS[:4]), GRID, bounds_error=False, fill_value=None)
TREE, TILT, DEMAND = spatial.cKDTree(GRID), Rotation.from_rotvec([0.1, 0.2, 0.3]), stats.poisson(3)
SPARSE = sparse.csr_matrix(GRID.round())
SOS = signal.butter(4, 0.3, output="sos")
CASES = [
    {"x": 0.5, "a": np.array([0.25, 1.5, 4, 0])},
    {"x": 3.0, "a": np.array([-1, 0.7, 2, 5.5])},
    {"x": -0.3, "a": np.array([0.9, 0.1, 1, 3])},
]


def calling(curve):
    return lambda a: curve(a)


def turned(a):
    rotation = Rotation.from_euler("xyz", a[:3]) * TILT.inv()
    parts = (
        rotation.as_quat(),
        rotation.apply(a[1:]),
        rotation.as_euler("ZXY"),
        rotation.as_rotvec(),
    )
    return np.concatenate(parts)


def test_functions_agree():
    functions = [
        *map(calling, CURVES),
        lambda x: BOUNDED(x),
        lambda x: CURVES[4](x, 1),
        lambda x, a: TABLE((x, a)),
        lambda a: TREE.query(a),
        lambda a: spatial.distance.cdist([a], GRID, "cityblock"),
        turned,
        lambda a: linalg.expm(a.reshape(2, 2)),
        lambda a: signal.StateSpace(a.reshape(2, 2), *[np.eye(2)] * 3).to_discrete(0.1).B,
        lambda x: signal.convolve2d(GRID * x, KERNEL, "same", "wrap"),
        lambda x: ndimage.convolve(GRID * x, KERNEL),
        lambda x: ndimage.gaussian_filter(ndimage.laplace(GRID * x), 0.5, mode="nearest"),
        lambda a: special.logsumexp(a),
        lambda x, a: [stats.norm(1, x).sf(a), stats.expon.ppf(a, x), stats.lognorm.pdf(a, x)],
        lambda a: [DEMAND.pmf(a), DEMAND.cdf(a), a * DEMAND.ppf(0.9)],
        lambda a: (TILT * Rotation.from_rotvec(np.outer(a, [0, 1, 1]))).as_matrix(),
        lambda a: SPARSE @ a,
        lambda a: signal.savgol_filter(a, 3, 1),
        lambda a: signal.lfilter([1], [1, -0.5], a),
        lambda a: interpolate.CubicSpline(XS[:4], a)(a),
        lambda x: optimize.brentq(lambda v: v**3 - x, -1, 1.2, xtol=1e-2),
        lambda x: optimize.newton(lambda v: v * v - 2 - x, 1.0, lambda v: 2 * v),
        lambda x: integrate.quad(lambda v: np.exp(-4 * (v - 40 - x) ** 2), 0, 200)[0],
        lambda x: stats.binom.ppf(0.5, 5, x),
        lambda a: [special.pdtr(a, 2.0), special.psi(a), special.betaln(a, 4.0)],
        lambda x: x * linalg.solve_discrete_are(*[np.eye(1)] * 4),
    ]
    assert not differences(functions, CASES, rtol=1e-9)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: [ndimage.sobel(a, output=a), a][1],
        lambda: ndimage.label(XS, output=np.zeros(5, np.int32)),
        lambda a: linalg.inv(np.diag(a), overwrite_a=True),
        lambda: sparse.random(2, 2).sum(),
        lambda: [SPARSE.setdiag(1), 0][1],
        lambda a: [setattr(SPARSE, "data", a), SPARSE @ a][1],
        lambda a: np.linalg.eigh(np.diag(a))[1],
        lambda a: np.linalg.matrix_rank(np.diag(a), rtol=0.1),
        lambda a: ndimage.sobel(a, output=int),
    ],
)
def test_effects_and_arbitrary_results_are_refused(function):
    assert is_refused(function, CASES[0])


def cubic(x, k):
    return x**3 - np.sin(5 * x) - k


# Each has its plain version, the real one, and their arguments for a grid of random numbers.
PAIRS = [
    (roots.brentq, optimize.brentq, lambda g: (cubic, -3, 2, (g[0, 0],), 10 ** (-9 * g[0, 1]))),
    (roots.bisect, optimize.bisect, lambda g: (cubic, -3, 2, (g[0, 0],), 1e-3)),
    (
        roots.fsolve,
        optimize.fsolve,
        lambda g: (lambda x: x**3 + x[::-1] / 9 - g[0] - 1, np.ones(4)),
    ),
    (roots.linear_sum_assignment, optimize.linear_sum_assignment, lambda g: ((3 * g).round(),)),
    (filters.lfilter, signal.lfilter, lambda g: (g[0, :2], g[1, :3] + 1, g, 0, g[:2])),
    (filters.sosfilt, signal.sosfilt, lambda g: (SOS, g[0], -1, g[:2, :2])),
    (partial(filters.ranked, "median"), ndimage.median_filter, lambda g: (g, (2, 3))),
    (partial(images.morphed, True), ndimage.binary_dilation, lambda g: (g > 0.9, KERNEL > 0, 2)),
    (partial(images.morphed, False), ndimage.binary_erosion, lambda g: (g > 0.2,)),
    (images.label, ndimage.label, lambda g: (g > 0.5,)),
    (
        images.distance_transform_edt,
        ndimage.distance_transform_edt,
        lambda g: (g > g.min(), (1, 2)),
    ),
    (
        partial(images.shift, order=1),
        partial(ndimage.shift, order=1),
        lambda g: (g, g[0, :2] - 0.5),
    ),
    (summaries.linregress, stats.linregress, lambda g: (g[0], g[1])),
    (summaries.kurtosis, stats.kurtosis, lambda g: (g,)),
    (summaries.zscore, stats.zscore, lambda g: (g, 1, 1)),
    (summaries.percentileofscore, stats.percentileofscore, lambda g: (g[0].round(), 1)),
]


@pytest.mark.parametrize(("plain", "real", "arguments"), PAIRS)
def test_plain_versions_agree(plain, real, arguments):
    for grid in np.random.default_rng(0).random((30, 5, 4)):
        results = [function(*arguments(grid)) for function in (plain, real)]
        for ours, theirs in zip(
            *[x if isinstance(x, tuple) else [x] for x in results], strict=True
        ):
            np.testing.assert_allclose(ours, theirs, rtol=1e-8, atol=1e-12, strict=True)
