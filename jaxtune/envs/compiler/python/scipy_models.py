"""The functions and methods of SciPy that have a version in plain Python."""

import sys
from collections.abc import Callable
from functools import partial

from jaxtune.envs.compiler.plain import numerics
from jaxtune.envs.compiler.plain.scipy import (
    distributions,
    filters,
    integration,
    interpolation,
    linear_algebra,
    rotations,
    spatial,
    state_space,
)
from jaxtune.envs.compiler.python import constants, randomness
from jaxtune.envs.compiler.symbolic import heap
from jaxtune.envs.compiler.symbolic.machine import machine, refusal
from jaxtune.envs.compiler.symbolic.values import Ref, Value

Plain = Callable[..., object]

# By subpackage and name, as none of them need have been imported.
_ALWAYS: dict[str, Plain] = {
    "integrate.solve_ivp": integration.solve_ivp,
    "integrate.odeint": integration.odeint,
    "interpolate._Interpolator1D.__call__": interpolation.interp1d,
    "interpolate._PPolyBase.__call__": interpolation.piecewise_polynomial,
    "interpolate.PPoly.__call__": interpolation.piecewise_polynomial,
    "interpolate.BSpline.__call__": interpolation.b_spline,
    "interpolate.RegularGridInterpolator.__call__": interpolation.on_a_grid,
    "signal.StateSpace": state_space.StateSpace,
    "spatial.KDTree": spatial.Tree,
    "spatial.cKDTree": spatial.Tree,
    "spatial.Rotation.from_euler": rotations.from_euler,
    "spatial.Rotation.from_quat": rotations.from_quat,
    "spatial.Rotation.from_rotvec": rotations.from_rotvec,
    "spatial.Rotation.identity": rotations.identity,
    "stats.rv_generic.__call__": distributions.Frozen,
    "stats.rv_frozen.rvs": distributions.frozen_rvs,
}
_IF_TRACED: dict[str, Plain] = {
    "linalg.expm": linear_algebra.expm,
    "linalg.inv": linear_algebra.inv,
    "linalg.norm": linear_algebra.norm,
    "linalg.solve": linear_algebra.solve,
    "ndimage.convolve": filters.convolve,
    "ndimage.correlate": filters.correlate,
    "ndimage.gaussian_filter": filters.gaussian_filter,
    "ndimage.laplace": filters.laplace,
    "ndimage.uniform_filter": filters.uniform_filter,
    "signal.cont2discrete": state_space.cont2discrete,
    "signal.convolve2d": filters.convolve2d,
    "spatial.cdist": spatial.cdist,
    "spatial.cityblock": spatial.cityblock,
    "spatial.distance_matrix": spatial.distance_matrix,
    "spatial.euclidean": spatial.euclidean,
    "spatial.pdist": spatial.pdist,
    "special.logsumexp": numerics.log_sum_exp,
    "special.softmax": numerics.softmax,
}
_OF_DISTRIBUTIONS = ("cdf", "sf", "pdf", "pmf", "ppf", "mean", "std", "var")


def model_of(function: Plain) -> Callable[..., Value] | None:
    """`function` is one of SciPy's."""
    package = [*function.__module__.split("."), ""][1]
    name = getattr(function, "__qualname__", "")
    key, call = f"{package}.{name}", machine().call
    if key in _ALWAYS:
        return partial(call, _ALWAYS[key])
    if key in _IF_TRACED:
        return constants.if_traced(function, _IF_TRACED[key])
    kind, _, method = name.partition(".")
    if package != "stats":
        return None
    if kind in ("rv_generic", "rv_discrete") and method == "rvs":
        return _rvs
    if kind in ("rv_generic", "rv_discrete", "rv_continuous") and method in _OF_DISTRIBUTIONS:
        return partial(_of_distribution, method)
    if kind.endswith("_frozen") and kind.startswith("rv_") and method in _OF_DISTRIBUTIONS:
        return partial(call, distributions.of_frozen, method)
    return None


def stand_in(ref: Ref) -> Value:
    """For a tree or a rotation from before tracing, which cannot be changed. Otherwise None."""
    real: Value = ref.original
    if real is None or not ref.kind.__module__.startswith("scipy.spatial"):
        return None
    if ref.kind.__name__ in ("KDTree", "cKDTree") and real.boxsize is None:
        return machine().call(spatial.Tree, heap.made(real.data))
    if ref.kind.__name__ == "Rotation" and real.single:
        return machine().call(rotations.from_quat, heap.made(real.as_quat()))
    return None


def _rvs(distribution: Value, *args: Value, random_state: Value = None, **kwargs: Value) -> Value:
    own = random_state
    if own is None:
        own = randomness.global_in(vars(distribution.original), "_random_state")
    return machine().call(distributions.rvs, distribution, *args, random_state=own, **kwargs)


def _of_distribution(method: str, distribution: Ref, /, *args: Value, **kwargs: Value) -> Value:
    real = getattr(sys.modules["scipy.stats"], heap.read(distribution)["name"], None)
    if type(real) is not distribution.kind:
        raise refusal("uses a distribution of its own making")
    try:
        return constants.with_constants(getattr(real, method), [*args], kwargs)
    except heap.NotKnown:
        return machine().call(distributions.evaluated, distribution, method, *args, **kwargs)
