"""What every sampler must do, on functions whose best value is known."""

import json
from types import SimpleNamespace

import numpy as np
import optuna
import pytest
from scipy.stats import rankdata

import jaxtune as jt
from jaxtune.config.schema import Search
from jaxtune.search.checked_sampler import CheckedSampler
from jaxtune.setup.draws import first_draws
from jaxtune.space.forms import as_written, holds
from jaxtune.space.search_space import SearchSpace
from tests.support import HILL_CLIMBING

# A new sampler takes one line here.
LEARNING = {
    "auto": "auto",
    "tpe": "tpe",
    "gp": "gp",
    "hill climbing": HILL_CLIMBING,
    "Optuna's TPE": optuna.samplers.TPESampler(seed=0, n_startup_trials=8),
}
SAMPLERS = LEARNING | {
    "sobol": "sobol",
    "random": "random",
    "Optuna's NSGA-II": optuna.samplers.NSGAIISampler(seed=0, population_size=4, mutation_prob=0.9),
}
EVERY_FORM = {
    "learning_rate": jt.Range(1e-5, 1, log=True),
    "gamma": jt.Range(0.9, 1),
    "n_epochs": jt.Range(1, 48, log=True),
    "batch_size": jt.Range(128, 1024, step=128),
    "clip_range": jt.Range(0.1, 0.4, step=0.1),
    "target_kl": jt.Choice([None, 0.01]),
    "net_arch": jt.Choice([[8], [8, 8]]),
    "vf_coef": jt.Grid([0.25, 0.5]),
}


def closeness(config):
    return -abs(np.log10(config["learning_rate"]) + 3.5) - 10 * abs(config["gamma"] - 0.97)


def searched(kind, hparams, score, trials, seed=0, include=(), resumes=False):
    """In waves of 8. With `resumes`, each wave is drawn as by a new process."""
    space = SearchSpace(jt.PPO.hyperparameters, as_written(hparams), include)
    kind = SAMPLERS.get(kind, kind) if isinstance(kind, str) else kind
    search = Search(type=kind, wave=None if kind in ("sobol", "random") else 8)
    sampler = CheckedSampler(search, space, trials, seed)
    configs, states = first_draws(sampler, space, trials, None)
    (state,) = states.values()
    while (missing := trials + len(include) - len(configs)) > 0:
        if resumes:
            sampler, state = (
                CheckedSampler(search, space, trials, seed),
                json.loads(json.dumps(state)),
            )
        scores = np.array([score(config) for config in configs], float)
        ranks = rankdata(np.nan_to_num(-scores, nan=np.inf), "min") - 1
        new, state = sampler.draw(configs, scores, ranks, min(8, missing), state)
        configs = configs + new
    return space, configs


@pytest.mark.parametrize("kind", SAMPLERS)
def test_draws_stay_in_the_space_follow_the_seed_and_keep_their_order(kind):
    outside = [{"learning_rate": 0, "batch_size": 153}]
    space, configs = searched(kind, EVERY_FORM, lambda c: c["gamma"], 24, include=outside)
    assert len(configs) == 25
    for config in configs[1:]:
        assert all(holds(form, config[name]) for name, form in space.drawn.items())
        assert (type(config["n_epochs"]), type(config["gamma"])) == (int, float)
    assert [config["vf_coef"] for config in configs[1:]] == [0.25, 0.5] * 12
    assert len({config["learning_rate"] for config in configs[1:]}) > 8
    fewer = searched(kind, EVERY_FORM, lambda c: c["gamma"], 20, include=outside)[1]
    assert fewer == configs[:21]
    reseeded = searched(kind, EVERY_FORM, lambda c: c["gamma"], 20, seed=1, include=outside)[1]
    assert (reseeded == fewer) == kind.startswith("Optuna"), "Optuna's have seeds of their own"


@pytest.mark.parametrize("kind", SAMPLERS)
def test_a_resume_at_every_wave_changes_nothing(kind):
    arguments = kind, EVERY_FORM, closeness, 32
    assert (
        searched(*arguments, include=[{}], resumes=True)[1] == searched(*arguments, include=[{}])[1]
    )


@pytest.mark.parametrize("kind", SAMPLERS)
@pytest.mark.parametrize("score", [np.nan, 7.0])
def test_a_search_goes_on_when_all_diverge_or_tie(kind, score):
    _, configs = searched(kind, {"gamma": jt.Range(0, 1)}, lambda _: score, 16)
    assert len({config["gamma"] for config in configs}) > 8


@pytest.mark.parametrize("kind", LEARNING)
def test_later_waves_are_better_and_keep_away_from_what_diverged(kind):
    def score(config):
        return np.nan if config["learning_rate"] > 3e-3 else closeness(config)

    hparams = {name: EVERY_FORM[name] for name in ("learning_rate", "gamma")}
    runs = [searched(kind, hparams, score, 32, seed=seed)[1] for seed in range(3)]
    first, last = (np.array([[*map(score, run[part])] for run in runs]) for part in np.s_[:8, 24:])
    assert np.isnan(first).mean() > 0.4
    assert np.isnan(last).mean() < 0.2
    assert np.nanmean(last) > np.nanmean(first)
    later = np.array([[*map(score, run[8:])] for run in runs])
    assert (np.nanmax(later, axis=1) > np.nanmax(first, axis=1)).all()


def test_optunas_grid_sampler_takes_the_real_values_and_tries_each_once():
    grid = optuna.samplers.GridSampler(
        {"gamma": [0.5, 0.9], "net_arch": ["[8]", "[8, 8]"], "n_epochs": [1, 2, 3]}
    )
    hparams = {"gamma": jt.Choice([0.5, 0.9]), "n_epochs": jt.Range(1, 3)}
    _, configs = searched(
        grid, hparams | {"net_arch": EVERY_FORM["net_arch"]}, lambda _: 0, 12, resumes=True
    )
    assert len({repr(config) for config in configs}) == 12


def test_an_optuna_sampler_without_a_seed_learns_from_what_was_really_tried():
    seen = []

    class Watching(optuna.samplers.RandomSampler):
        def before_trial(self, study, trial):
            seen[:] = [(x.params["gamma"], x.value) for x in study.trials if x.value is not None]

    _, configs = searched(
        Watching(), {"gamma": jt.Range(0, 1)}, lambda c: c["gamma"], 24, resumes=True
    )
    assert seen == [(config["gamma"],) * 2 for config in configs[:16]]


def proposing(make):
    return SimpleNamespace(propose=lambda space, history, n, rng, state: make(n))


@pytest.mark.parametrize(
    ("sampler", "message"),
    [
        (object(), "has no propose method"),
        (proposing(lambda n: 1 / 0), "the sampler raised ZeroDivisionError"),
        (proposing(lambda n: [{"gamma": 0.5}]), "the 8 configs asked for, not 1"),
        (proposing(lambda n: [{"gama": 0.5}] * n), "a dict of exactly gamma"),
        (proposing(lambda n: [{"gamma": 1.01}] * n), "the value 1.01, which is outside"),
        (proposing(lambda n: [{"gamma": "high"}] * n), "the value 'high', which is outside"),
    ],
)
def test_a_mistake_in_ones_own_is_named(sampler, message):
    with pytest.raises(jt.ConfigError, match=message):
        searched(sampler, {"gamma": jt.Range(0, 1)}, lambda _: 0, 8)
