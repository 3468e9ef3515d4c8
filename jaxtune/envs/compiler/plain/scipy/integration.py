"""SciPy's solvers of differential equations, by the Dormand-Prince method that is its default.

The steps are sized as in Hairer, Norsett and Wanner, *Solving Ordinary Differential Equations I*,
section II.4. SciPy sizes its own so too, and the two then have the same error.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain.hooks import expect, native, refuse, unsupported

Slope = Callable[[float, Any], Any]

_ORDER = 5
_SAFETY, _LEAST_FACTOR, _MOST_FACTOR = 0.9, 0.2, 10.0
_EXACT = 1e-9  # a tolerance at which no float32 can tell this method from `odeint`'s
_TIGHT = 1e-7  # at this tolerance, any method gives as many digits as a proof compares


@native
def _tableau() -> tuple[Any, ...]:
    from scipy.integrate import RK45

    return RK45.A, RK45.B, RK45.C, RK45.E, RK45.P


class Solution:
    def __init__(self, t: Any, y: Any) -> None:
        self.t, self.y, self.success, self.status = t, y, True, 0

    def __getattr__(self, name: str) -> Any:
        return refuse(f"uses the {name} of solve_ivp's solution", "Use only sol.t and sol.y.")


class _States:
    def __init__(self, last: Any, lowest: Any, highest: Any) -> None:
        self._last, self._lowest, self._highest = last, lowest, highest

    def _rows(self, key: Any) -> "_Course":
        return _Course(self._last[key], self._lowest[key], self._highest[key])

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, int):
            return self._rows(key)
        if not isinstance(key, tuple):
            return _refuse_steps()
        if isinstance(key[0], int) and _is_all(key[1]):
            return self._rows(key[0])
        return self._rows(key[0])[key[1]]

    @property
    def T(self) -> "_Course":
        return _Course(self._last, self._lowest, self._highest)

    def __getattr__(self, name: str) -> Any:
        return _refuse_steps()


class _Course:
    """Some values over time, of which only the `last` and the extremes are known."""

    def __init__(self, last: Any, lowest: Any, highest: Any) -> None:
        self._last, self._lowest, self._highest = last, lowest, highest

    def min(self) -> Any:
        return np.min(self._lowest)

    def max(self) -> Any:
        return np.max(self._highest)

    def __getitem__(self, key: Any) -> Any:
        return self._last if isinstance(key, int) and key == -1 else _refuse_steps()

    def __getattr__(self, name: str) -> Any:
        return _refuse_steps()


def _is_all(key: Any) -> bool:
    return isinstance(key, slice) and key.start is None and key.stop is None and key.step is None


def _refuse_steps() -> Any:
    return refuse("uses the steps within solve_ivp's solution", "Use sol.y[:, -1], or pass t_eval.")


def _size(x: Any) -> float:
    return np.sqrt(np.mean(x * x))


def _first_step(slope: Slope, t: float, y: Any, f: Any, scale: Any, span: float) -> float:
    state, rate = _size(y / scale), _size(f / scale)
    trial = min(1e-6 if min(state, rate) < 1e-5 else 0.01 * state / rate, span)
    fastest = max(rate, _size((slope(t + trial, y + trial * f) - f) / scale) / trial)
    step = max(1e-6, trial * 1e-3) if fastest <= 1e-15 else (0.01 / fastest) ** (1 / _ORDER)
    return min(100 * trial, step, span)


def _solved(
    slope: Slope,
    t: float,
    end: float,
    y: Any,
    rtol: float,
    atol: Any,
    longest: float,
    times: Any = None,
) -> Any:
    """The last state and the extremes of all steps, or else a column for each of the `times`."""
    expect(end > t, "integrates backwards in time")
    (a, b, c, e, dense), f = _tableau(), slope(t, y)
    lowest, highest = y.copy(), y.copy()
    course = None if times is None else y[:, None] * np.ones(len(times))
    step, was_rejected = _first_step(slope, t, y, f, atol + np.abs(y) * rtol, end - t), False
    while t < end:
        later = min(t + min(step, longest), end)
        step, slopes = later - t, np.zeros((len(e), len(y)))
        slopes[0] = f
        for stage in range(1, len(c)):
            slopes[stage] = slope(t + c[stage] * step, y + a[stage] @ slopes[: len(a[0])] * step)
        new = y + step * (b @ slopes[:-1])
        slopes[-1] = slope(later, new)
        error = _size(e @ slopes * step / (atol + np.maximum(np.abs(y), np.abs(new)) * rtol))
        expect(step > 1e-14 * abs(t), "has an equation that the solver gives up on")
        factor = _SAFETY * np.maximum(error, 1e-100) ** (-1 / _ORDER)
        if error < 1:
            if times is not None:
                powers = ((times - t) / step) ** np.arange(1, dense.shape[1] + 1)[:, None]
                between = y[:, None] + step * (slopes.T @ dense @ powers)
                course = np.where(times > t, between, course)
            step *= min(factor, 1.0 if was_rejected else _MOST_FACTOR)
            t, y, f, was_rejected = later, new, slopes[-1].copy(), False
            lowest, highest = np.minimum(lowest, new), np.maximum(highest, new)
        else:
            step, was_rejected = step * max(_LEAST_FACTOR, factor), True
    return (y, lowest, highest) if times is None else course


def solve_ivp(
    fun: Callable[..., Any],
    t_span: Any,
    y0: Any,
    method: str = "RK45",
    *,
    args: Any = None,
    rtol: float = 1e-3,
    atol: Any = 1e-6,
    max_step: float = np.inf,
    t_eval: Any = None,
) -> Solution:
    if method != "RK45":
        if rtol > _TIGHT or np.max(atol) > _TIGHT:
            mend = f"Use RK45, or tolerances of at most {_TIGHT}."
            refuse(f"calls solve_ivp with the method {method}", mend)
        rtol, atol = _EXACT, np.minimum(atol, _EXACT)

    def slope(t: float, y: Any) -> Any:
        return np.asarray(fun(t, y, *(args or ())), float)

    start, end = float(t_span[0]), float(t_span[1])
    problem = slope, start, end, np.array(y0, float), rtol, atol, max_step
    if t_eval is None:
        last, lowest, highest = _solved(*problem)
        if method != "RK45":  # it would have taken other steps
            lowest = highest = unsupported(f"uses the steps that the method {method} takes")
        return Solution(_Course(end, start, end), _States(last, lowest, highest))
    times = np.array(t_eval, float)
    if times[0] < start or times[-1] > end or np.any(np.diff(times) <= 0):
        raise ValueError("the values in t_eval are not in order within t_span")
    return Solution(times, _solved(*problem, times))


def odeint(func: Callable[..., Any], y0: Any, t: Any, args: Any = (), tfirst: bool = False) -> Any:
    def slope(t: float, y: Any) -> Any:
        return np.atleast_1d(np.asarray(func(t, y, *args) if tfirst else func(y, t, *args), float))

    times, states = np.asarray(t, float), np.zeros((len(t), np.size(y0)))
    states[0] = y0
    for nth in range(1, len(t)):
        before = states[nth - 1].copy()
        states[nth] = _solved(slope, times[nth - 1], times[nth], before, _EXACT, _EXACT, np.inf)[0]
    return states
