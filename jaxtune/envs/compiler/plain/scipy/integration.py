"""SciPy's solvers of differential equations, by its explicit Runge-Kutta methods.

The steps are sized as in Hairer, Norsett and Wanner, *Solving Ordinary Differential Equations I*,
section II.4. SciPy sizes its own so too, and the two then have the same error.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain.hooks import expect, native, refuse, unsupported
from jaxtune.envs.compiler.plain.scipy.roots import brentq

Slope = Callable[[float, Any], Any]

_SAFETY, _LEAST_FACTOR, _MOST_FACTOR = 0.9, 0.2, 10.0
_EXACT = 1e-9  # a tolerance at which no float32 can tell this method from `odeint`'s
_TIGHT = 1e-7  # at this tolerance, any method gives as many digits as a proof compares


@native
def _tableau(method: str) -> tuple[Any, ...]:
    from scipy import integrate

    own = getattr(integrate, method)
    return own.A, own.B, own.C, own.E, own.P, own.order


class Solution:
    def __init__(self, t: Any, y: Any, status: int = 0, events: Any = (None, None)) -> None:
        self.t, self.y, self.success, self.status = t, y, True, status
        self.t_events, self.y_events = events

    def __getattr__(self, name: str) -> Any:
        return unsupported(f"uses the {name} of solve_ivp's solution", "Use sol.t and sol.y.")

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)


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


class _Solver:
    """It goes from `t` towards `end`, and keeps what interpolates within its latest step."""

    def __init__(
        self,
        slope: Slope,
        t: float,
        end: float,
        y: Any,
        rtol: float,
        atol: Any,
        longest: float,
        method: str = "RK45",
    ) -> None:
        expect(end > t, "integrates backwards in time")
        self.slope, self.t, self.end, self.y, self.f = slope, t, end, y, slope(t, y)
        self.rtol, self.atol, self.longest, self.tableau = rtol, atol, longest, _tableau(method)
        self.step, self.was_rejected = self._first_step(), False
        self.latest = t, end - t, y, np.zeros((len(y), self.tableau[4].shape[1]))

    def _first_step(self) -> float:
        t, y, f, span = self.t, self.y, self.f, self.end - self.t
        scale = self.atol + np.abs(y) * self.rtol
        state, rate = _size(y / scale), _size(f / scale)
        trial = min(1e-6 if min(state, rate) < 1e-5 else 0.01 * state / rate, span)
        fastest = max(rate, _size((self.slope(t + trial, y + trial * f) - f) / scale) / trial)
        step = (0.01 / np.maximum(fastest, 1e-15)) ** (1 / self.tableau[-1])
        return min(100 * trial, max(1e-6, trial * 1e-3) if fastest <= 1e-15 else step, span)

    def has_stepped(self) -> bool:
        """Try one step."""
        (a, b, c, e, dense, order), t, y = self.tableau, self.t, self.y
        later = min(t + min(self.step, self.longest), self.end)
        step, slopes = later - t, np.zeros((len(e), len(y)))
        slopes[0] = self.f
        for stage in range(1, len(c)):
            change = a[stage] @ slopes[: len(a[0])] * step
            slopes[stage] = self.slope(t + c[stage] * step, y + change)
        new = y + step * (b @ slopes[:-1])
        slopes[-1] = self.slope(later, new)
        scale = self.atol + np.maximum(np.abs(y), np.abs(new)) * self.rtol
        error = _size(e @ slopes * step / scale)
        expect(step > 1e-14 * abs(t), "has an equation that the solver gives up on")
        factor = _SAFETY * np.maximum(error, 1e-100) ** (-1 / order)
        if error < 1:
            self.step = step * min(factor, 1.0 if self.was_rejected else _MOST_FACTOR)
            self.t, self.y, self.f = later, new, slopes[-1].copy()
            self.latest = t, step, y.copy(), slopes.T @ dense
        else:
            self.step = step * max(_LEAST_FACTOR, factor)
        self.was_rejected = not error < 1
        return not self.was_rejected

    def at(self, times: Any) -> Any:
        """A column for each."""
        t, step, y, factors = self.latest
        powers = ((times - t) / step) ** np.arange(1, factors.shape[1] + 1)[:, None]
        return y[:, None] + step * (factors @ powers)

    def last_state(self) -> Any:
        while self.t < self.end:
            self.has_stepped()
        return self.y


def _at_times(solver: _Solver, times: Any) -> Solution:
    if times[0] < solver.t or times[-1] > solver.end or np.any(np.diff(times) <= 0):
        raise ValueError("the values in t_eval are not in order within t_span")
    course = solver.y[:, None] * np.ones(len(times))
    while solver.t < solver.end:
        if solver.has_stepped():
            course = np.where(times > solver.latest[0], solver.at(times), course)
    return Solution(times, course)


def _until_an_event(solver: _Solver, events: Any, args: Any, has_own_steps: bool) -> Solution:
    def levels(t: float, y: Any) -> Any:
        return np.array([float(event(t, y, *args)) for event in events], float)

    def level(t: float, event: Any) -> float:
        return float(event(t, solver.at(t)[:, 0], *args))

    if not all(getattr(event, "terminal", False) == 1 for event in events):
        refuse("gives solve_ivp an event that is not terminal")
    directions = np.array([getattr(event, "direction", 0) for event in events], float)
    start, lowest, highest = solver.t, solver.y.copy(), solver.y.copy()
    before, has_crossed = levels(start, solver.y), np.zeros(len(events), bool)
    while solver.t < solver.end and not has_crossed.any():
        lowest, highest = np.minimum(lowest, solver.y), np.maximum(highest, solver.y)
        if solver.has_stepped() and events:
            after = levels(solver.t, solver.y)
            has_risen, has_fallen = (before <= 0) & (after >= 0), (before >= 0) & (after <= 0)
            has_crossed = (has_risen & (directions >= 0)) | (has_fallen & (directions <= 0))
            before = after
    t, y, first = solver.t, solver.y, -1
    for nth, event in enumerate(events):
        if has_crossed[nth]:
            root = brentq(level, solver.latest[0], solver.t, (event,), 1e-15)
            if first < 0 or root < t:
                t, y, first = root, solver.at(root)[:, 0].copy(), nth
    lowest, highest = np.minimum(lowest, y), np.maximum(highest, y)
    if not has_own_steps:
        lowest = highest = unsupported("uses the steps that a method other than RK45 takes")
    counts = [int(first == nth) for nth in range(len(events))]
    found = [[np.array([x], float)[:count] for count in counts] or None for x in (t, y)]
    return Solution(_Course(t, start, t), _States(y, lowest, highest), int(first >= 0), found)


def _exact(what: str, rtol: float, atol: Any) -> tuple[float, Any]:
    """The tolerances for standing in for another method."""
    if rtol > _TIGHT or np.max(atol) > _TIGHT:
        refuse(f"calls {what}", f"Use solve_ivp with RK45, or tolerances of at most {_TIGHT}.")
    return _EXACT, np.minimum(atol, _EXACT)


def solve_ivp(
    fun: Callable[..., Any],
    t_span: Any,
    y0: Any,
    method: str = "RK45",
    t_eval: Any = None,
    dense_output: bool = False,
    events: Any = None,
    *,
    args: Any = None,
    rtol: float = 1e-3,
    atol: Any = 1e-6,
    max_step: float = np.inf,
    first_step: float | None = None,
) -> Solution:
    """What `dense_output` adds to the solution is refused where it is used."""
    if not (has_own_steps := method in ("RK23", "RK45")):
        (rtol, atol), method = _exact(f"solve_ivp with the method {method}", rtol, atol), "RK45"

    def slope(t: float, y: Any) -> Any:
        return np.asarray(fun(t, y, *(args or ())), float)

    start, end = float(t_span[0]), float(t_span[1])
    solver = _Solver(slope, start, end, np.array(y0, float), rtol, atol, max_step, method)
    if first_step is not None:
        if not 0 < first_step <= end - start:
            raise ValueError("first_step is not within the bounds")
        solver.step = first_step
    if t_eval is None:
        listed = [events] if callable(events) else events or []
        return _until_an_event(solver, listed, args or (), has_own_steps)
    if events:
        refuse("gives solve_ivp both t_eval and events", "Leave t_eval out, and use sol.y[:, -1].")
    return _at_times(solver, np.array(t_eval, float))


def odeint(
    func: Callable[..., Any],
    y0: Any,
    t: Any,
    args: Any = (),
    *,
    rtol: float | None = None,
    atol: Any = None,
    hmax: float = 0.0,
    tfirst: bool = False,
) -> Any:
    def slope(t: float, y: Any) -> Any:
        return np.atleast_1d(np.asarray(func(t, y, *args) if tfirst else func(y, t, *args), float))

    tolerances = _exact(
        "odeint with coarse tolerances", rtol or 0, _EXACT if atol is None else atol
    )
    times, states = np.asarray(t, float), np.zeros((len(t), np.size(y0)))
    states[0] = y0
    for nth in range(1, len(t)):
        problem = slope, times[nth - 1], times[nth], states[nth - 1].copy()
        states[nth] = _Solver(*problem, *tolerances, hmax or np.inf).last_state()
    return states
