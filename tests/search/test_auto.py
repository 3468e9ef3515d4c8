"""`search: auto`: its recipe, its portfolio and its second wave."""

import json

import numpy as np
import pytest

import jaxtune as jt
from jaxtune.learners.registry import LEARNERS
from jaxtune.search.protocols import SamplerContext
from jaxtune.search.samplers.auto import AutoSampler
from jaxtune.search.samplers.sobol import sobol_draws
from jaxtune.space.forms import holds
from jaxtune.store import upgrades
from tests.support import ROOT, manifest_of, small, spec_of

PORTFOLIOS = json.loads((ROOT / "jaxtune/search/samplers/portfolio.json").read_text())
RATES = [nth / 1000 for nth in range(1, 21)]
MANY = dict.fromkeys(
    ["gamma", "gae_lambda", "ent_coef", "vf_coef", "clip_range"], jt.Range(0.1, 0.9)
)


def unnamed(**keys):
    """An experiment that has a `search` only if the `keys` do."""
    experiment = small(env="CartPole-v1", **keys)
    return {key: x for key, x in experiment.items() if key != "search" or key in keys}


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
        ({"hparams": {"learning_rate": jt.Grid(RATES)}, "trials": None}, [20], None),
        ({"include": [{"learning_rate": rate} for rate in RATES], "trials": 0}, [0], None),
        ({"hparams": MANY, "trials": 20}, [20], "halving"),
        ({"hparams": MANY, "trials": 24}, [12, 12], "halving"),
        ({"search": {"wave": 8}}, [8] * 4, "halving"),
    ],
)
def test_it_is_the_default_and_takes_any_experiment(keys, waves, scheduler):
    spec = spec_of(unnamed(**{"trials": 32} | keys))
    assert spec.written["search"]["type"] == "auto"
    assert spec.sizes.drawn == waves
    assert (spec.written["scheduler"] or {}).get("type") == scheduler


def stored_with(search, is_named):
    """Manifests did not record whether a search was named while Sobol was the default."""
    stored = manifest_of(spec_of(unnamed(search=search, trials=32)))
    of_0_2_0 = {"format": 2, "races": True}
    return stored if is_named else upgrades.manifest(stored | of_0_2_0)


@pytest.mark.parametrize("keys", [{}, {"search": {}}, {"search": "sobol"}, {"trials": 48}])
def test_a_run_that_took_sobol_by_default_keeps_it(keys):
    stored, experiment = stored_with("sobol", is_named=False), unnamed(**{"trials": 32} | keys)
    for _ in range(2):  # the manifest that a resume writes must serve the next
        spec = spec_of(experiment, stored)
        assert (spec.written["search"]["type"], spec.written["scheduler"]) == ("sobol", None)
        assert spec.sizes.drawn == [experiment["trials"]]
        stored = upgrades.manifest(manifest_of(spec) | {"format": upgrades.FORMAT})


@pytest.mark.parametrize(("search", "is_named"), [("sobol", True), ("random", False)])
def test_leaving_out_a_search_that_was_named_is_a_change(search, is_named):
    with pytest.raises(jt.ConfigError, match=f"search.type: .?{search}.? → .?auto"):
        spec_of(unnamed(trials=32), stored_with(search, is_named))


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
    assert first_wave(space, f"{ROOT}/experiments/reinforce.py:Reinforce") == sobol
    assert first_wave(space, type("Mine", (LEARNERS[algo],), {})) == draws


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


def picks_after(scores, state=()):
    """From 40 trials spread over x, which rank as their `scores` do, or else from low x to high."""
    ranks = np.argsort(np.argsort(-scores, kind="stable"))
    history = [jt.Trial({"x": (n + 0.5) / 40}, scores[n], ranks[n]) for n in range(40)]
    space, rng = {"x": jt.Range(0.0, 1.0)}, np.random.default_rng(0)
    return np.array([x["x"] for x in AutoSampler().propose(space, history, 50, rng, dict(state))])


def test_the_second_wave_goes_where_the_best_are_though_the_worst_are_there_too():
    scores = np.linspace(1, 0, 40)
    scores[28:] = [-5, -6, 9] * 4
    assert np.mean(picks_after(scores) > 0.7) > 0.9
    assert np.mean(picks_after(scores, {"normal_scores": True}) > 0.7) < 0.1


def test_the_second_wave_needs_no_scores_besides_the_ranks():
    assert np.mean(picks_after(np.full(40, np.nan)) < 0.3) > 0.9
