"""The plain versions of SciPy's functions give what SciPy does."""

import numpy as np
from scipy import interpolate, linalg, ndimage, signal, spatial, special, stats
from scipy.spatial.transform import Rotation

from tests.envs.compiler.expressions import differences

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
    ]
    assert not differences(functions, CASES, rtol=1e-9)
