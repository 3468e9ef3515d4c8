"""A search that is written as another tool would have it is told our form."""

import optuna
import pytest

import jaxtune as jt
from jaxtune.core.other_searches import search_meant
from jaxtune.space.search_space import SearchSpace

RATES = "{low: 0.0001, high: 0.01, log: true}"


@pytest.mark.parametrize(
    ("name", "written", "ours"),
    [
        ("learning_rate", "0.001,0.003", "{grid: [0.001, 0.003]}"),
        ("learning_rate", "1e-3,3e-3", "{grid: [1e-3, 3e-3]}"),
        ("n_steps", "16,32", "{grid: [16, 32]}"),
        ("activation_fn", "tanh,relu", "{grid: [tanh, relu]}"),
        ("norm_obs", "true,false", "{grid: [true, false]}"),
        ("n_epochs", "range(2,8,2)", "{grid: [2, 4, 6]}"),
        ("n_epochs", "range(1,100)", "{low: 1, high: 99, step: 1}"),
        ("activation_fn", "choice(tanh, relu)", "{choice: [tanh, relu]}"),
        ("net_arch", "choice([8], [8, 8])", "{choice: [[8], [8, 8]]}"),
        ("gamma", "interval(0.9,1)", "{low: 0.9, high: 1}"),
        ("learning_rate", "tag(log, interval(1e-4, 1e-2))", RATES),
        ("learning_rate", "tune.loguniform(1e-4, 1e-2)", RATES),
        ("n_epochs", "tune.randint(2, 9)", "{low: 2, high: 8}"),
        ("gamma", {"grid_search": [0.9, 1]}, "{grid: [0.9, 1]}"),
        ("learning_rate", "trial.suggest_float('lr', 1e-4, 1e-2, log=True)", RATES),
        ("learning_rate", optuna.distributions.FloatDistribution(1e-4, 1e-2, log=True), RATES),
        ("n_steps", optuna.distributions.CategoricalDistribution([4, 8]), "{choice: [4, 8]}"),
        ("learning_rate", {"type": "float", "low": 1e-4, "high": 1e-2, "log": True}, RATES),
        ("learning_rate", {"distribution": "log_uniform_values", "min": 1e-4, "max": 1e-2}, RATES),
        ("learning_rate", {"distribution": "log_uniform", "min": -1, "max": 0}, "low: 0.3678"),
        ("n_steps", {"values": [4, 8]}, "{choice: [4, 8]}"),
        ("learning_rate", {"_type": "loguniform", "_value": [1e-4, 1e-2]}, RATES),
    ],
)
def test_it_is_told_how_to_write_the_same_search(name, written, ours):
    with pytest.raises(jt.ConfigError) as refusal:
        SearchSpace(jt.PPO.hyperparameters, {name: written})
    assert ours in str(refusal.value)


@pytest.mark.parametrize(
    "written", ["100,000", "a, b c", "f(x)", "range()", "range(1,2,0)", {"min": "a", "max": "b"}, 3]
)
def test_other_values_are_no_search(written):
    assert search_meant(written) is None
