"""How each function and method of SciPy is compiled, unless JAX has its like."""

from collections.abc import Callable
from functools import partial

import numpy as np

from jaxtune.envs.compiler.plain.scipy import (
    distributions,
    filters,
    images,
    integration,
    interpolation,
    quadrature,
    roots,
    rotations,
    sparse,
    spatial,
    state_space,
    summaries,
)
from jaxtune.envs.compiler.python import constants, libraries, randomness
from jaxtune.envs.compiler.symbolic import heap
from jaxtune.envs.compiler.symbolic.machine import machine, opaque, refusal
from jaxtune.envs.compiler.symbolic.values import Ref, Value

Plain = Callable[..., object]


def _alike(package: str, module: object, names: str) -> dict[str, Plain]:
    return {f"{package}.{name}": getattr(module, name) for name in names.split()}


_BISECTED = ("beta", "binom", "gamma", "nbinom", "poisson")
# By subpackage and name, as none of them need have been imported.
_ALWAYS: dict[str, Plain] = {
    **_alike("integrate", integration, "solve_ivp odeint"),
    "integrate.quad": quadrature.quad,
    **_alike("optimize", roots, "brentq bisect fsolve root_scalar"),
    **_alike(
        "spatial.Rotation", rotations, "from_euler from_matrix from_quat from_rotvec identity"
    ),
    "interpolate._Interpolator1D.__call__": interpolation.interp1d,
    "interpolate._PPolyBase.__call__": interpolation.piecewise_polynomial,
    "interpolate.PPoly.__call__": interpolation.piecewise_polynomial,
    "interpolate.BSpline.__call__": interpolation.b_spline,
    "interpolate.RegularGridInterpolator.__call__": interpolation.on_a_grid,
    "optimize.OptimizeResult": roots.Result,
    "signal.StateSpace": state_space.StateSpace,
    "spatial.KDTree": spatial.Tree,
    "spatial.cKDTree": spatial.Tree,
    "stats.linregress": summaries.linregress,
    "stats.rv_generic.__call__": distributions.Frozen,
    "stats.beta_gen._pdf": distributions.beta_density,
    "stats.binom_gen._cdf": distributions.binomial_cdf,
    "stats.binom_gen._sf": distributions.binomial_tail,
    "stats.nbinom_gen._cdf": distributions.negative_binomial_cdf,
    "stats.nbinom_gen._sf": distributions.negative_binomial_tail,
    "stats.truncnorm_gen._ppf": distributions.truncated_normal_quantile,
    **{f"stats.{x}_gen._pmf": distributions.chance for x in ("binom", "nbinom")},
    **{f"stats.{x}_gen._ppf": distributions.quantile for x in _BISECTED},
    "_lib.check_random_state": distributions.as_generator,
    "_lib.apply_where": distributions.apply_where,
    "_external.apply_where": distributions.apply_where,  # from SciPy 1.18 on
    "_lib._lazywhere": distributions.lazy_where,
}
_IF_TRACED: dict[str, Plain] = {
    **_alike("ndimage", filters, "convolve correlate laplace"),
    **_alike(
        "ndimage", filters, "gaussian_filter gaussian_filter1d uniform_filter uniform_filter1d"
    ),
    **_alike(
        "ndimage", images, "center_of_mass distance_transform_edt label map_coordinates shift"
    ),
    **_alike("signal", filters, "convolve2d lfilter sosfilt"),
    **_alike("spatial", spatial, "cdist cityblock distance_matrix euclidean pdist"),
    **_alike("stats", summaries, "entropy kurtosis percentileofscore skew zscore"),
    **{f"ndimage.{x}_filter": partial(filters.ranked, x) for x in ("maximum", "median", "minimum")},
    **{
        f"interpolate.{x}": partial(interpolation.Spline, x)
        for x in ("CubicSpline", "make_interp_spline")
    },
    "interpolate.interp1d": interpolation.Polyline,
    "linalg.norm": spatial.norm,
    "ndimage.binary_dilation": partial(images.morphed, True),
    "ndimage.binary_erosion": partial(images.morphed, False),
    "optimize.linear_sum_assignment": roots.linear_sum_assignment,
    "signal.cont2discrete": state_space.cont2discrete,
    "spatial.squareform": spatial.square_form,
}
# These are linear in the argument at that place.
_LINEAR = {
    **{f"integrate.{x}": 0 for x in ("cumulative_trapezoid", "simpson")},
    **{f"ndimage.{x}": 0 for x in ("convolve1d", "correlate1d", "rotate", "sobel", "zoom")},
    **{f"signal.{x}": 0 for x in ("decimate", "detrend", "resample", "savgol_filter")},
    "linalg.cho_solve": 1,
    "linalg.lu_solve": 1,
    "signal.filtfilt": 2,
    "signal.sosfiltfilt": 1,
}


def model_of(function: Plain) -> Callable[..., Value] | None:
    """`function` is one of SciPy's."""
    package = [*function.__module__.split("."), ""][1]
    name = getattr(function, "__qualname__", "")
    key, call = f"{package}.{name}", machine().call
    if key in _ALWAYS:
        return partial(call, _ALWAYS[key])
    if key in _IF_TRACED:
        return partial(_if_traced, function, _IF_TRACED[key])
    if key in _LINEAR:
        return partial(_if_traced, function, partial(filters.linear, function, _LINEAR[key]))
    kind, _, method = name.partition(".")
    if package != "stats" or not kind.startswith("rv_") or method.startswith(("_", "random_state")):
        return None
    if kind.endswith("_frozen"):
        return partial(call, distributions.of_frozen, method)
    if method == "freeze":
        return partial(call, distributions.Frozen)
    return _rvs if method == "rvs" else partial(_of_distribution, method)


def _if_traced(function: Plain, plain: Plain, /, *args: Value, **kwargs: Value) -> Value:
    libraries.refuse_writes_by_scipy(function, [*args], kwargs)
    return constants.if_traced(function, plain)(*args, **kwargs)


def stand_in(value: Value) -> Value:
    """For a tree, a rotation or a sparse matrix from before tracing. Anything else stays itself."""
    real: Value = value.original if isinstance(value, Ref) else None
    kind, call = type(real), machine().call
    if not kind.__module__.startswith(("scipy.spatial", "scipy.sparse")):
        return value
    if heap.read(value) is not heap.initial_content(value):
        raise refusal(f"changes a {kind.__name__}")
    if kind.__name__ in ("KDTree", "cKDTree") and real.boxsize is None:
        return call(spatial.Tree, heap.made(real.data))
    if kind.__name__ == "Rotation":
        return call(rotations.from_quat, heap.made(real.as_quat()))
    if hasattr(real, "tocoo") and real.ndim == 2:
        listed = real.tocoo()
        return call(sparse.Matrix, real.shape, *heap.made((listed.row, listed.col, listed.data)))
    return value


def _rvs(distribution: Ref, *args: Value, random_state: Value = None, **kwargs: Value) -> Value:
    if random_state is None:
        # A distribution that is frozen in a proof takes NumPy's global generator anew.
        randomness.global_in(vars(np.random.mtrand), "_rand")
        random_state = machine().attribute(distribution, "random_state")
    return machine().call(
        distributions.rvs, distribution, *args, random_state=random_state, **kwargs
    )


def _of_distribution(method: str, distribution: Ref, /, *args: Value, **kwargs: Value) -> Value:
    try:
        if distribution.kind.__module__.startswith("scipy"):  # or its formulas may have an effect
            return constants.with_constants(getattr(distribution.original, method), [*args], kwargs)
    except heap.NotKnown:
        pass
    if method in distributions.MOMENTS:
        return machine().call(distributions.moment, distribution, method, *args, **kwargs)
    if method in distributions.EVALUATED:
        return machine().call(distributions.evaluated, distribution, method, *args, **kwargs)
    return opaque(f"takes the {method} of a distribution at a computed value")
