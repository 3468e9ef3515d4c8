"""The stand-ins for SciPy's solvers end where SciPy's do."""

import numpy as np
import pytest
from scipy import integrate

from jaxtune.envs.compiler.plain.scipy import integration
from tests.envs.compiler.expressions import differences


def oscillator(t, y, damping):
    return [y[1], damping * (1 - y[0] ** 2) * y[1] - y[0] + np.sin(t)]


@pytest.mark.parametrize(
    "options", [{}, {"rtol": 1e-6, "atol": 1e-9}, {"max_step": 0.05}, {"method": "RK23"}]
)
def test_solve_ivp_takes_scipys_own_steps(options):
    own, real = (
        module.solve_ivp(oscillator, (1, 6), [2, 0], args=(4,), **options).y
        for module in (integration, integrate)
    )
    np.testing.assert_allclose(own[:, -1], real[:, -1], rtol=1e-9)
    np.testing.assert_allclose([own[1].max(), own[0, :].min()], [real[1].max(), real[0].min()])
    assert own[1][-1] == own[1, -1] == own.T[-1][1]


@pytest.mark.parametrize("options", [{}, {"method": "LSODA", "rtol": 1e-8, "atol": 1e-8}])
def test_solve_ivp_gives_the_states_at_the_times_asked_for(options):
    own, real = (
        module.solve_ivp(oscillator, (1, 3), [2, 0], args=(4,), t_eval=[1, 1.2, 2.5], **options).y
        for module in (integration, integrate)
    )
    np.testing.assert_allclose(own, real, rtol=1e-5 if options else 1e-9, atol=1e-12)


def stopping(level, direction):
    def event(t, y, damping):
        return y[0] - level

    event.terminal, event.direction = True, direction
    return event


@pytest.mark.parametrize("levels", [[(1, 0)], [(9, 0)], [(0.5, 1), (0.99, -1), (1, -1)], [(1, 1)]])
def test_solve_ivp_stops_at_the_first_event(levels):
    events = [stopping(*level) for level in levels]
    own, real = (
        module.solve_ivp(oscillator, (0, 9), [2, 0], args=(1,), events=events)
        for module in (integration, integrate)
    )
    assert own.status == real.status
    np.testing.assert_allclose([own.t[-1], *own.y[:, -1]], [real.t[-1], *real.y[:, -1]], rtol=1e-9)
    for ours, theirs in zip(own.t_events, real.t_events, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9)


def test_odeint_agrees_to_its_tolerance():
    own, real = (
        module.odeint(oscillator, [2, 0], [0, 0.5, 2], args=(1,), tfirst=True)
        for module in (integration, integrate)
    )
    np.testing.assert_allclose(own, real, rtol=1e-6)


def test_solve_ivp_is_compiled():
    def solved(x):
        solution = integrate.solve_ivp(
            oscillator, (0, 2), [x, 0], args=(x,), events=stopping(2.9, -1)
        )
        return [solution.y[0][-1], len(solution.t_events[0])]

    def course(x):
        return integrate.solve_ivp(oscillator, (0, 2), [x, 0], args=(x,), t_eval=[0.5, 2]).y

    assert not differences([solved, course], [{"x": 0.5}, {"x": 3.0}], rtol=1e-9)
