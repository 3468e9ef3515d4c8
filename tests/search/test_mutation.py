"""The space that is sampled is the space that is mutated."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxtune as jt
from jaxtune.search.schedulers.mutation import axis_for
from jaxtune.space.forms import draw, nearest_in

UP = math.log(1.25)


@st.composite
def spaces(pick):
    kind = pick(
        st.sampled_from(["linear", "log", "whole", "whole log", "whole step", "step", "list"])
    )
    if kind == "list":
        return jt.Choice(
            pick(
                st.lists(
                    st.floats(0, 9, width=32, allow_subnormal=False),
                    min_size=2,
                    max_size=6,
                    unique=True,
                )
            )
        )
    if kind.startswith("whole"):
        low, step = (
            pick(st.integers(1, 10**4)),
            pick(st.integers(1, 200)) if "step" in kind else None,
        )
        high = low + (step or 1) * pick(st.integers(1, 10**7 if step else 2**31 - 10**5))
        return jt.Range(low, high, log="log" in kind, step=step)
    if kind == "step":
        low, step = pick(st.integers(0, 99)), pick(st.integers(1, 25))
        return jt.Range(low / 100, (low + step * pick(st.integers(1, 50))) / 100, step=step / 100)
    low = pick(st.floats(1e-9, 1e3)) if kind == "log" else pick(st.floats(-9, 9))
    return jt.Range(low, low + (abs(low) + 1e-9) * pick(st.floats(1e-3, 1e6)), log=kind == "log")


def dtype_of(form):
    return np.dtype("i4" if isinstance(getattr(form, "low", None), int) else "f4")


def assert_in_space(form, values):
    if isinstance(form, jt.Choice):
        assert np.isin(values, form.values).all()
        return
    low, high = np.array([form.low, form.high], values.dtype)
    assert ((values >= low) & (values <= high)).all()
    decoded = np.array([nearest_in(form, value) for value in values.tolist()])
    assert ((decoded >= form.low) & (decoded <= form.high)).all()
    np.testing.assert_allclose(decoded, values, rtol=1e-6 * (values.dtype.kind == "f"), atol=1e-7)
    if form.step:
        steps = (decoded - form.low) / form.step
        np.testing.assert_allclose(steps, steps.round(), atol=1e-6)


@settings(max_examples=150)
@given(spaces(), st.integers(0, 2**31), st.sampled_from([1.05, 1.25, 100]))
def test_every_move_and_draw_stays_in_the_space_and_every_move_moves(form, seed, factor):
    rng, dtype = np.random.default_rng(seed), dtype_of(form)
    axis, units = axis_for(form, dtype), np.append(rng.random(30), [0, 1 - 2**-24])
    values = np.array([draw(form, unit) for unit in units], dtype)
    assert_in_space(form, np.asarray(axis.at(jnp.float32(units))))
    for _ in range(5):
        log_factors = jnp.float32(rng.choice([-1, 1], 32) * math.log(factor))
        values, before = np.asarray(axis.moved(jnp.asarray(values), log_factors)), values
        assert values.dtype == dtype
        assert_in_space(form, values)
        assert factor == 100 or (values != before).all()


def walk(form, start, steps=500):
    """Where 2,000 values are after many moves."""
    axis = axis_for(form, dtype_of(form))
    signs = np.random.default_rng(0).choice(np.int32([-1, 1]), (steps, 2000))
    values = jnp.full(2000, start, dtype_of(form))
    return np.asarray(
        jax.lax.scan(lambda v, sign: (axis.moved(v, sign * UP),) * 2, values, signs)[1]
    )


@pytest.mark.parametrize(
    ("form", "start"),
    [
        (jt.Range(0.9, 0.9999), 0.9999),
        (jt.Range(0.0, 0.1), 0.0),
        (jt.Range(1e-5, 1e-2, log=True), 1e-5),
        (jt.Range(1, 8), 1),
        (jt.Range(128, 1024, step=128), 128),
    ],
)
def test_values_leave_a_bound_and_neither_pile_up_nor_drift(form, start):
    path = walk(form, start, steps=3000 if form.log else 500)
    assert (path[0] != np.array(start, path.dtype)).all()
    late = path[-2:].ravel()
    position = np.asarray(axis_for(form, late.dtype).position(late))
    assert position.mean() == pytest.approx(0.5, abs=0.03)
    assert np.isin(position, [0, 1]).mean() < 0.2
    assert not form.step or set(late % form.step) == {0}


@pytest.mark.parametrize(
    ("form", "start", "ends"),
    [
        (jt.Range(1e-5, 1e-2, log=True), 1e-3, [8e-4, 1.25e-3]),
        (jt.Range(0.9, 1.0), 0.95, [0.95 - UP / 20, 0.95 + UP / 20]),
        (jt.Range(16, 2048, log=True), 100, [80, 125]),
        (jt.Range(1, 8), 2, [1, 3]),
        (jt.Range(128, 1024, step=128), 256, [128, 384]),
        (jt.Choice([1e-3, 1e-5, 5e-4, 1e-4]), 1e-4, [1e-5, 5e-4]),
        (jt.Range(0.9, 1.0), 0.5, [0.9 + UP / 20]),  # an included trial may start outside
    ],
)
def test_the_size_of_one_move(form, start, ends):
    np.testing.assert_allclose(np.unique(walk(form, start, steps=1).round(7)), ends, rtol=1e-5)
