"""Root finders and the assignment problem, which `scipy.optimize` has in C and Fortran."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain.hooks import expect, refuse, unsupported

_RTOL = 4 * float(np.finfo(float).eps)


def _at(f: Callable[..., Any], x: float, args: Any) -> float:
    value = float(f(x, *args) if isinstance(args, tuple) else f(x, args))
    if value != value:
        raise ValueError("the function's value is NaN")
    return value


def _bracket(f: Callable[..., Any], a: float, b: float, args: Any) -> tuple[float, float]:
    fa, fb = _at(f, float(a), args), _at(f, float(b), args)
    if (fa > 0 and fb > 0) or (fa < 0 and fb < 0):
        raise ValueError("f(a) and f(b) must have different signs")
    return fa, fb


def brentq(
    f: Callable[..., Any],
    a: float,
    b: float,
    args: Any = (),
    xtol: float = 2e-12,
    rtol: float = _RTOL,
    maxiter: int = 100,
) -> float:
    """By Brent's method (1973), step for step as SciPy's, so that any tolerance gives the same.

    The root lies between `x` and `other`. The `last` point is the one before `x`.
    """
    (f_last, fx), last, x = _bracket(f, a, b, args), float(a), float(b)
    if f_last == 0 or fx == 0:
        return last if f_last == 0 else x
    other, f_other, step, earlier = last, f_last, 0.0, 0.0
    for _ in range(maxiter):
        if fx != 0 and (f_last < 0) != (fx < 0):
            other, f_other, step, earlier = last, f_last, x - last, x - last
        if abs(f_other) < abs(fx):
            last, x, other, f_last, fx, f_other = x, other, x, fx, f_other, fx
        tolerance, half = (xtol + rtol * abs(x)) / 2, (other - x) / 2
        if fx == 0 or abs(half) < tolerance:
            return x
        trial = np.inf
        if abs(earlier) > tolerance and abs(fx) < abs(f_last):
            near, far = np.divide(f_last - fx, last - x), np.divide(f_other - fx, other - x)
            if last == other:
                trial = float(-fx / near)
            else:
                trial = float(
                    -fx * (f_other * far - f_last * near) / (far * near * (f_other - f_last))
                )
        is_good = 2 * abs(trial) < min(abs(earlier), 3 * abs(half) - tolerance)
        earlier, step = (step, trial) if is_good else (half, half)
        last, f_last = x, fx
        x += step if abs(step) > tolerance else tolerance if half > 0 else -tolerance
        fx = _at(f, x, args)
    raise RuntimeError("it has failed to converge")


def bisect(
    f: Callable[..., Any],
    a: float,
    b: float,
    args: Any = (),
    xtol: float = 2e-12,
    rtol: float = _RTOL,
    maxiter: int = 100,
) -> float:
    (fa, fb), x, width = _bracket(f, a, b, args), float(a), float(b - a)
    if fa == 0 or fb == 0:
        return x if fa == 0 else float(b)
    for _ in range(maxiter):
        width /= 2
        middle = x + width
        value = _at(f, middle, args)
        if value == 0 or abs(width) < xtol + rtol * abs(middle):
            return middle
        if (value < 0) == (fa < 0):
            x = middle
    raise RuntimeError("it has failed to converge")


class Result:
    """As an `OptimizeResult` or a `RootResults`."""

    def __init__(self, **fields: Any) -> None:
        self._fields = fields

    def __getattr__(self, name: str) -> Any:
        return self[name]

    def __getitem__(self, name: str) -> Any:
        if name not in self._fields:
            return unsupported(f"uses the {name} of a solver's result")
        return self._fields[name]


def root_scalar(
    f: Callable[..., Any], args: Any = (), method: str = "brentq", *, bracket: Any, **options: Any
) -> Result:
    if method not in ("brentq", "bisect"):
        refuse(f"calls root_scalar with the method {method}", "Use brentq.")
    solver = brentq if method == "brentq" else bisect
    return Result(root=solver(f, bracket[0], bracket[1], args, **options), converged=True)


def fsolve(func: Callable[..., Any], x0: Any, args: Any = (), *, xtol: float = 1.49e-8) -> Any:
    """By Newton's method. Where that gets nearer at each step, SciPy's ends at the same root."""
    if xtol > 1e-6:
        refuse("calls fsolve with a coarse tolerance", "Leave xtol out.")

    def residuals(x: Any) -> Any:
        return np.array(func(x, *args) if isinstance(args, tuple) else func(x, args), float).ravel()

    x = np.array(x0, float).ravel()
    f, slopes = residuals(x.copy()), np.zeros((len(x), len(x)))
    while True:
        for nth in range(len(x)):
            nudge = 1.49e-8 * (abs(x[nth]) or 1.0)
            slopes[:, nth] = (residuals(x + nudge * (np.arange(len(x)) == nth)) - f) / nudge
        step = -f / slopes[0] if len(x) == 1 else np.linalg.lstsq(slopes, -f)[0]
        if not f.any() or np.linalg.norm(step) <= 1e-9 * np.linalg.norm(x) + 1e-14:
            expect(
                np.linalg.norm(slopes @ step + f) < 1e-6 or not f.any(), "has no root for fsolve"
            )
            return x + step if f.any() else x
        new = residuals(x + step)
        if not np.linalg.norm(new) < np.linalg.norm(f):
            expect(False, "starts fsolve too far from a root to tell which it finds")
            return x
        x, f = x + step, new


def linear_sum_assignment(cost_matrix: Any, maximize: bool = False) -> tuple[Any, Any]:
    """By shortest augmenting paths (Crouse, 2016), with ties broken as SciPy breaks them."""
    costs = np.asarray(cost_matrix, float) * (-1 if maximize else 1)
    expect(np.isfinite(costs).all(), "has an assignment problem with costs that are not finite")
    if len(costs) > costs.shape[1]:
        rows = linear_sum_assignment(costs.T)[1]
        return np.sort(rows), np.argsort(rows)
    height, width = costs.shape
    u, v, places = np.zeros(height), np.zeros(width), np.arange(width)
    column_of, row_of = np.full(height, -1), np.full(width, -1)
    for first in range(height):
        row, column, least, left = np.int64(first), np.int64(0), 0.0, width
        lengths, came_from = np.full(width, np.inf), np.zeros(width, np.int64)
        waiting, is_seen = places[::-1].copy(), np.zeros(width, bool)
        while row >= 0:
            through = least + costs[row] - u[row] - v
            is_shorter = (through < lengths) & ~is_seen
            lengths, came_from = (
                np.where(is_shorter, through, lengths),
                np.where(is_shorter, row, came_from),
            )
            candidates = np.where(places < left, lengths[waiting], np.inf)
            least = candidates.min()
            free = np.where((candidates == least) & (row_of[waiting] < 0), places, -1).max()
            place, left = free if free >= 0 else candidates.argmin(), left - 1
            column, waiting[place] = waiting[place], waiting[left]
            row, is_seen[column] = row_of[column], True
        gains = np.where(is_seen, least - lengths, 0.0)
        u, v = u + np.where(column_of >= 0, gains[column_of], 0.0), v - gains
        u[first] += least
        while column >= 0:
            row_of[column] = row = came_from[column]
            column_of[row], column = column, column_of[row]
    return np.arange(height), column_of
