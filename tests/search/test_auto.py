"""`search: auto`: its recipe, its portfolio and its second wave."""

import json

import numpy as np
import pytest

import jaxtune as jt
from jaxtune.search.protocols import SamplerContext
from jaxtune.search.samplers.auto import AutoSampler
from jaxtune.search.samplers.sobol import sobol_draws
from jaxtune.space.forms import holds
from tests.search.support import spec_with
from tests.support import ROOT

PORTFOLIOS = json.loads((ROOT / "jaxtune/search/samplers/portfolio.json").read_text())


@pytest.mark.parametrize(
    ("keys", "waves", "scheduler"),
    [
        ({}, [16, 16], "halving"),
        ({"scheduler": None}, [16, 16], None),
        ({"scheduler": "pbt"}, [32], "pbt"),
        ({"trials": 6}, [6], None),
        ({"total_steps": 16}, [16, 16], None),
        ({"search": {"type": "auto", "wave": [8, 16, 4]}}, [8, 16, 4, 4], "halving"),
        ({"hparams": {"learning_rate": jt.Grid([0.1, 0.2])}, "trials": None}, [2], None),
    ],
)
def test_it_takes_any_experiment(keys, waves, scheduler):
    spec = spec_with(**{"search": "auto", "trials": 32} | keys)
    assert spec.sizes.drawn == waves
    assert (spec.written["scheduler"] or {}).get("type") == scheduler


def first_wave(space, algo, n=16):
    context = SamplerContext(algo=algo, space=space, draws=2 * n, wave=n, warm_start=None)
    sampler = AutoSampler().for_run(context)
    return sampler.propose(space, [], n, np.random.default_rng(0), {})


@pytest.mark.parametrize("algo", ["ppo", "a2c", "dqn", "sac"])
def test_half_of_the_first_wave_is_the_portfolio_as_far_as_the_space_reaches(algo):
    rates = [config["learning_rate"] for config in PORTFOLIOS[algo]]
    space = {"learning_rate": jt.Range(1e-5, 1.0, log=True), "gamma": jt.Range(0.1, 0.2)}
    space |= {"n_steps": jt.Choice([1, 100, 999]), "own": jt.Choice(["a", "b"])}
    draws, sobol = first_wave(space, algo), sobol_draws(space, 16, np.random.default_rng(0))
    assert [draw["learning_rate"] for draw in draws[:8]] == rates
    assert [(x["gamma"], x["own"]) for x in draws] == [(x["gamma"], x["own"]) for x in sobol]
    assert all(holds(space[name], value) for draw in draws for name, value in draw.items())
    assert draws[8:] == sobol[8:]
    assert first_wave(space, "own.py:Learner") == sobol


def test_the_second_wave_finds_what_matters_among_much_that_does_not():
    space = {f"x{nth}": jt.Range(0.0, 1.0) for nth in range(10)}
    space |= {"size": jt.Choice([64, 1, 16, 4]), "kind": jt.Choice(["a", "b", "c"])}
    rng = np.random.default_rng(0)
    tried = sobol_draws(space, 64, rng)
    scores = [-4 * abs(x["x3"] - 0.3) + (x["kind"] == "b") + (x["size"] > 4) for x in tried]
    ranks = np.argsort(np.argsort(-(scores + 0.3 * rng.normal(size=64))))
    history = [jt.Trial(draw, -rank, rank) for draw, rank in zip(tried, ranks, strict=True)]
    picks = AutoSampler().propose(space, history, 300, rng, {})
    assert np.mean([abs(x["x3"] - 0.3) < 0.3 for x in picks]) > 0.9
    assert np.mean([x["kind"] == "b" and x["size"] > 4 for x in picks]) > 0.8
    assert len({repr(x) for x in picks}) == 300
