"""What every search must do, on functions whose best value is known."""

import numpy as np
import pytest

import jaxtune as jt
from jaxtune.config.schema import Search
from jaxtune.config.space import SearchSpace
from jaxtune.config.values import as_written, holds
from jaxtune.results.ranking import rank_trials
from jaxtune.search.sampling import draw_configs
from jaxtune.search.waves import next_wave

LEARNING = ["tpe", "gp"]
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


def searched(kind, hparams, score, trials, wave=8, seed=0, include=()):
    space = SearchSpace(jt.PPO.hyperparameters, as_written(hparams), include)
    search = Search(type=kind)
    configs = draw_configs(space, kind, wave if search.learns else trials, seed)
    while (missing := trials + len(include) - len(configs)) > 0:
        scores = np.array([[score(config)] for config in configs])
        rank = rank_trials(np.isnan(scores), scores, "max").rank
        configs += next_wave(search, space, seed, configs, rank, min(wave, missing))
    return space, configs


@pytest.mark.parametrize("kind", ["sobol", "random", *LEARNING])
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
    assert searched(kind, EVERY_FORM, lambda c: c["gamma"], 20, seed=1)[1][-1] != fewer[-1]


@pytest.mark.parametrize("kind", ["sobol", "random", *LEARNING])
@pytest.mark.parametrize("score", [np.nan, 7.0])
def test_a_search_goes_on_when_all_diverge_or_tie(kind, score):
    _, configs = searched(kind, {"gamma": jt.Range(0, 1)}, lambda _: score, 16)
    assert len({config["gamma"] for config in configs}) > 12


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
    assert (np.nanmax(last, axis=1) > np.nanmax(first, axis=1)).all()
