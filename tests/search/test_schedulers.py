from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtune as jt
from jaxtune.search.protocols import SchedulerContext
from jaxtune.space.forms import as_written
from jaxtune.space.search_space import SearchSpace

KEY = jax.random.key(0)
SPACE = SearchSpace(
    jt.PPO.hyperparameters,
    as_written({"vf_coef": jt.Range(0, 1), "n_epochs": jt.Range(2, 10, step=2)}),
)
CONTEXT = SchedulerContext(
    total_steps=10**6,
    trials=4,
    space=SPACE.drawn,
    declared=SPACE.declared,
    largest_rollout=SPACE.largest_rollout,
    warm_up_steps=0,
    deterministic=False,
)
SCHEDULERS = {"pbt": jt.PBT().for_run(CONTEXT), "pb2": jt.PB2(window=64).for_run(CONTEXT)}
STEP = {name: jax.jit(scheduler.step) for name, scheduler in SCHEDULERS.items()}


@pytest.mark.parametrize("name", SCHEDULERS)
@pytest.mark.parametrize(
    ("scores", "donors"),
    [
        ([1, 4, 3, 2], [1, 1, 2, 3]),
        ([20, np.nan, 10, np.inf], [0, 0, 2, 0]),
        ([np.nan, np.nan, -5, -np.inf], [2, 2, 2, 2]),
        ([np.nan] * 4, [0, 1, 2, 3]),
        ([7, 7, 7, 7], [0, 1, 2, 0]),
    ],
)
def test_the_exploit_step(name, scores, donors):
    values = {
        "vf_coef": jnp.array([0.1, 0.3, 0.5, 0.7]),
        "n_epochs": jnp.array([2, 4, 6, 8]),
        "other": jnp.arange(4.0),
    }
    state, chosen, new = STEP[name](
        SCHEDULERS[name].initial_state(4), KEY, jnp.float32(scores), values
    )
    assert chosen.tolist() == donors
    kept = np.array(donors) == np.arange(4)
    np.testing.assert_array_equal(new["vf_coef"] == values["vf_coef"], kept)
    assert new["other"].tolist() == donors
    assert set(new["n_epochs"].tolist()) <= {2, 4, 6, 8, 10}
    _, _, again = STEP[name](state, KEY, jnp.arange(4.0), new)
    assert ((again["vf_coef"] >= 0) & (again["vf_coef"] <= 1)).all()


def test_pb2_finds_a_good_value_and_follows_it_when_it_moves():
    state, rng, scores = (
        SCHEDULERS["pb2"].initial_state(16),
        np.random.default_rng(0),
        np.zeros(16, "f4"),
    )
    values, chosen = {"vf_coef": np.linspace(0, 1, 16, dtype="f4")}, []
    values["n_epochs"] = np.full(16, 2, "i4")
    for nth, best in enumerate([0.8] * 8 + [0.2] * 8):
        scores = scores - (values["vf_coef"] - best) ** 2 + rng.normal(0, 0.01, 16).astype("f4")
        state, donors, values = jax.device_get(
            STEP["pb2"](state, jax.random.key(nth), scores, values)
        )
        scores = scores[donors]
        chosen.append(values["vf_coef"][donors != np.arange(16)])
    assert state["inputs"].shape == (64, 3)
    # A blind draw would miss by 0.3 at the median.
    assert np.median(abs(np.array(chosen[2:8]) - 0.8)) < 0.15
    assert np.median(abs(np.array(chosen[11:]) - 0.2)) < 0.15


def test_the_settings_of_pbt_step_take_effect():
    scores, rates = jnp.arange(400.0), {"rate": jnp.full(400, 1e-3)}
    space = {"rate": jt.Range(1e-6, 1, log=True)}

    def step(**settings):
        jitted = jax.jit(partial(jt.pbt_step, space=space, **settings))
        agents, hparams, donors = jax.device_get(jitted(KEY, scores, {"w": scores}, rates))
        assert (agents["w"] == donors).all()
        replaced = np.flatnonzero(donors != np.arange(400))
        return (
            replaced,
            donors[replaced],
            np.asarray(hparams["rate"])[replaced].astype(float).round(8),
        )

    replaced, donors, new = step()
    assert replaced.tolist() == list(range(160))
    assert donors.min() >= 240
    assert len(set(donors.tolist())) > 50
    assert 0.6 < np.isin(new, [5e-4, 2e-3]).mean() < 0.9
    replaced, donors, new = step(quantile=0.1, resample_probability=0, factors=[0.5, 3], mode="min")
    assert replaced.tolist() == list(range(360, 400))
    assert donors.max() < 40
    assert set(new) == {5e-4, 3e-3}
    with pytest.raises(jt.ConfigError, match="quantile: must be"):
        step(quantile=0.9)


def test_pbt_solves_the_papers_toy_problem_inside_a_scan():
    """Maximise 1.2 - θ0² - θ1² by ascending 1.2 - h0·θ0² - h1·θ1² (Jaderberg et al. 2017)."""
    space = {"h0": jt.Range(0, 1), "h1": jt.Range(0, 1)}
    start = jnp.full((2, 2), 0.9), {"h0": jnp.array([1.0, 0]), "h1": jnp.array([0.0, 1])}

    def best_score(exploits):
        def interval(carry, key):
            theta, h = carry
            theta *= (1 - 2 * 0.05 * jnp.stack([h["h0"], h["h1"]], axis=1)) ** 4
            scores = 1.2 - (theta**2).sum(axis=1)
            if exploits:
                theta, h, _ = jt.pbt_step(key, scores, theta, h, space)
            return (theta, h), scores.max()

        return jax.lax.scan(interval, start, jax.random.split(KEY, 50))[1][-1]

    assert best_score(exploits=False) == pytest.approx(0.39)
    assert best_score(exploits=True) == pytest.approx(1.2, abs=1e-3)
