"""Optuna's samplers learn from every trial, and what they decide is not changed."""

import sys

import cmaes
import numpy as np
import optuna
import pytest
from optuna import samplers

import jaxtune as jt
from jaxtune.config.schema import Search
from jaxtune.search.checked_sampler import CheckedSampler
from jaxtune.search.protocols import SearchEnded
from jaxtune.setup.draws import first_draws, within_the_samplers_grid
from jaxtune.space.forms import as_written
from jaxtune.space.search_space import SearchSpace
from tests.search.support import spec_with

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")

BOWL = {name: jt.Range(0.0, 1.0) for name in ("gamma", "gae_lambda", "ent_coef", "vf_coef")}
FEW = {"gamma": jt.Choice([0.5, 0.9]), "n_epochs": jt.Range(1, 3)}


def space_of(hparams):
    return SearchSpace(jt.PPO.hyperparameters, as_written(hparams))


def searched(sampler, hparams, trials, resumes=False, **keys):
    space, search = space_of(hparams), Search(type=sampler, **keys)
    checked = CheckedSampler(search, space, trials, 0)
    configs, states = first_draws(checked, space, trials, None)
    (state,) = states.values()
    while len(configs) < trials:
        checked = CheckedSampler(search, space, trials, 0) if resumes else checked
        scores = np.array([-sum((config[name] - 0.8) ** 2 for name in BOWL) for config in configs])
        ranks = np.argsort(np.argsort(-scores))
        new, state = checked.draw(configs, scores, ranks, checked.spec.wave, state)
        configs = configs + new
    return configs


def trials_of(sampler, trials, stored=None):
    return within_the_samplers_grid(Search(type=sampler), space_of(FEW), trials, stored)


@pytest.mark.parametrize(
    ("settings", "population", "resumes"),
    [({"seed": 0}, 8, False), ({"seed": 0, "popsize": 24}, 24, False), ({}, 8, True)],
)
def test_cma_es_is_told_of_every_trial_before_its_last_wave(
    monkeypatch, settings, population, resumes
):
    told, tell = set(), cmaes.CMA.tell

    def counting(self, solutions):
        told.update(round(-value, 12) for _, value in solutions)
        tell(self, solutions)

    monkeypatch.setattr(cmaes.CMA, "tell", counting)
    configs = searched(samplers.CmaEsSampler(**settings), BOWL, 5 * population, resumes)
    scores = [round(-sum((config[name] - 0.8) ** 2 for name in BOWL), 12) for config in configs]
    assert told >= set(scores[:-population])


@pytest.mark.parametrize(
    ("hparams", "keys", "message"),
    [
        (BOWL, {"wave": 32}, "generations of 8 .* popsize=32"),
        (BOWL, {"wave": 6}, "generations of 8 .* popsize=6"),
        (BOWL, {"wave": [8, 8]}, "sized by a budget"),
        (BOWL, {"warm_start": "earlier"}, "does not learn from other runs"),
        ({"gamma": jt.Choice([0.5, 0.9])}, {}, "only ranges"),
    ],
)
def test_a_search_that_cma_es_would_not_learn_from_is_refused(hparams, keys, message):
    with pytest.raises(jt.ConfigError, match=message):
        searched(samplers.CmaEsSampler(seed=0), hparams, 64, **keys)


def test_a_missing_package_is_found_before_the_first_wave(monkeypatch):
    class Needy(samplers.RandomSampler):
        def before_trial(self, study, trial):
            if len(study.get_trials(states=[optuna.trial.TrialState.COMPLETE])) >= 10:
                import cmaes  # noqa: F401

    monkeypatch.setitem(sys.modules, "cmaes", None)
    space = space_of(BOWL)
    with pytest.raises(jt.ConfigError, match="Needy needs the package cmaes"):
        first_draws(CheckedSampler(Search(type=Needy()), space, 32, 0), space, 32, None)


def test_a_sampler_that_would_only_draw_at_random_says_so():
    with pytest.warns(jt.JaxtuneWarning, match="first generation of 50 at random"):
        searched(samplers.NSGAIISampler(seed=0), BOWL, 8)
    with pytest.warns(jt.JaxtuneWarning, match="draws gamma at random"):
        searched(samplers.CmaEsSampler(seed=0), BOWL | {"gamma": FEW["gamma"]}, 7)


def test_a_search_ends_with_its_grid():
    grid = samplers.GridSampler({"gamma": [0.5, 0.9], "n_epochs": [1, 3]})
    fixed = samplers.PartialFixedSampler({"gamma": 0.5}, samplers.GridSampler({"n_epochs": [1, 3]}))
    assert [trials_of(x, 32) for x in (grid, fixed, samplers.BruteForceSampler())] == [4, 2, 6]
    assert trials_of(grid, 3) == 3
    assert trials_of(samplers.TPESampler(), 32) == 32
    assert trials_of(grid, 32, stored={"experiment": {"trials": 4}}) == 4
    assert trials_of(grid, 32, stored={"experiment": {"trials": 32}}) == 32
    with pytest.raises(jt.ConfigError, match="the sampler's grid fixes them"):
        spec_with({"learning_rate": 1e-3} | FEW, search=grid, trials=None, budget="1m")


def test_brute_force_without_a_seed_tries_each_point_once():
    configs = searched(samplers.BruteForceSampler(), FEW, 6, resumes=True, wave=2)
    assert len({repr(config) for config in configs}) == 6


@pytest.mark.parametrize(
    ("sampler", "message"),
    [
        (lambda: samplers.GridSampler({"gamma": [0.5], "n_epochs": [1, 4]}), "value 4, which is"),
        (lambda: samplers.GridSampler({"gamma": [0.5], "n_epochs": [1, 2.5]}), "value 2.5, which"),
        (lambda: samplers.GridSampler({"gamma": [0.5], "n_epochs": [1], "x": [1, 2]}), "twice"),
        (lambda: samplers.PartialFixedSampler({"n_epochs": 9}, samplers.TPESampler()), "value 9"),
    ],
)
def test_a_value_that_would_not_be_trained_as_it_is_given_is_refused(sampler, message):
    with pytest.raises(jt.ConfigError, match=message):
        searched(sampler(), FEW, 2)


def test_a_samplers_stop_ends_the_search():
    class Brief(samplers.RandomSampler):
        def after_trial(self, study, trial, state, values):
            if trial.number == 5:
                study.stop()

    with pytest.raises(SearchEnded, match="after 8 trials"):
        searched(Brief(seed=0), BOWL, 32, wave=4)
