import collections

import numpy as np
import pytest

import jaxtune as jt
from jaxtune.config.schema import parse_experiment
from jaxtune.search.checked_sampler import CheckedSampler
from jaxtune.setup.draws import count_trials, first_draws
from jaxtune.space.forms import as_written
from jaxtune.space.search_space import SearchSpace


def configs(hparams, **keys):
    experiment = parse_experiment(
        as_written({"env": "x", "total_steps": 1, "hparams": hparams} | keys)
    )
    space = SearchSpace(jt.PPO.hyperparameters, experiment.hparams, experiment.include)
    trials = count_trials(experiment, space)
    sampler = CheckedSampler(experiment.search, space, trials, experiment.seed)
    return first_draws(sampler, space, trials, None).configs


def column(name, form, **keys):
    return [config[name] for config in configs({name: form}, **keys)]


@pytest.mark.parametrize("search", ["sobol", "random"])
def test_draws_follow_the_seed_and_more_trials_keep_the_earlier_ones(search):
    space = {"gamma": jt.Range(0.9, 1), "n_epochs": jt.Choice([1, 2, 3])}
    few = configs(space, search=search, trials=5)
    assert few == configs(dict(reversed(space.items())), search=search, trials=40)[:5]
    assert few != configs(space, search=search, trials=5, seed=1)


def test_sobol_covers_a_log_range_evenly_and_random_does_not():
    def per_decade(search):
        rates = column("learning_rate", jt.Range(1e-5, 1e-1, log=True), trials=64, search=search)
        return np.histogram(np.log10(rates), 4, (-5, -1))[0].tolist()

    assert per_decade("sobol") == [16] * 4
    assert per_decade("random") != [16] * 4
    assert sum(per_decade("random")) == 64


@pytest.mark.parametrize(
    ("name", "form", "values"),
    [
        ("batch_size", jt.Range(128, 512, step=128), [128, 256, 384, 512]),
        ("n_epochs", jt.Range(1.0, 4.0), [1, 2, 3, 4]),
        ("clip_range", jt.Range(0.1, 0.4, step=0.1), [0.1, 0.2, 0.3, 0.4]),
        ("ent_coef", jt.Choice([0, 1, 2, 3]), [0.0, 1.0, 2.0, 3.0]),
    ],
)
def test_stepped_values_are_exact_equally_likely_and_of_the_declared_type(name, form, values):
    drawn = column(name, form, trials=64)
    assert collections.Counter(drawn) == dict.fromkeys(values, 16)
    assert {type(value) for value in drawn} == {type(values[0])}


def test_a_log_range_of_integers_reaches_both_bounds():
    drawn = column("n_epochs", jt.Range(1, 48, log=True), trials=1024)
    assert set(drawn) == set(range(1, 49))
    assert np.median(drawn) == 5


def test_each_draw_is_crossed_with_the_grid():
    drawn = configs(
        {"gamma": jt.Grid([0.9, 1]), "n_epochs": jt.Grid([1, 2]), "vf_coef": jt.Range(0, 1)}
    )
    assert len(drawn) == 32 * 4
    assert [(c["gamma"], c["n_epochs"]) for c in drawn[4:8]] == [(0.9, 1), (0.9, 2), (1, 1), (1, 2)]
    assert len({c["vf_coef"] for c in drawn[4:8]}) == 1
    assert len({c["vf_coef"] for c in drawn}) == 32


def test_default_counts_and_included_trials():
    assert len(configs({})) == 1
    assert len(configs({}, trials=32)) == 32
    assert column("gamma", jt.Grid([0.5, 0.6])) == [0.5, 0.6]
    assert column("gamma", 0.5, include=[{"gamma": 0.7}, {}]) == [0.7, 0.5]
    assert column("gamma", jt.Grid([0.5]), include=[{"gamma": 0.7}, {}]) == [0.7, 0.99, 0.5]
