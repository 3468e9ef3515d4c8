"""Learners reach the values that probe environments are known to have."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxtune as jt
from tests import probes
from tests.support import plan_of, population_of, row, train, tune

QUICK = {"n_envs": 8, "n_steps": 8, "learning_rate": 0.02, "lr_schedule": "linear", "gamma": 0.9}


def learnt_values(algo, env, inputs):
    hparams = QUICK | {"net_arch": [8], "max_grad_norm": None}
    study = plan_of({"env": env, "algo": algo, "total_steps": 100_000, "hparams": hparams})
    agent = row(train(population_of(study), 100_000).dump().agent, 0)
    ended = jnp.zeros((1, len(inputs)), bool)
    outputs, _ = study.cohorts[0].workload.learner.forward(agent.params, inputs[None], {}, ended)
    return outputs["vf"][0, :, 0]


@pytest.mark.release
def test_time_limits_bootstrap():
    value = learnt_values("ppo", probes.Constant(max_steps=5), jnp.ones((1, 1)))
    np.testing.assert_allclose(value, 10, atol=0.05)


def test_only_time_limits_bootstrap_and_from_the_final_observation():
    """The limit cuts a walk from the first cell short, and one from the second ends right at it."""
    values = learnt_values("a2c", probes.Corridor(), jnp.eye(3))
    np.testing.assert_allclose(values, [0.81, 0.9, 1], atol=0.02)


@pytest.mark.release
def test_a_continuous_policy_finds_the_best_action():
    result = tune(
        QUICK | {"batch_size": 32},
        env=probes.Aim,
        trials=1,
        total_steps=12_800,
        eval={"every": 12_800},
    )
    assert result.best.score > -0.002


@pytest.mark.release
def test_a_users_own_module_learns():
    hparams = {"network": probes.Features, "net_arch": [], "learning_rate": 0.03}
    assert tune(hparams, env=probes.Recall, trials=1, total_steps=640).best.score == 1


@pytest.mark.release
def test_a_cnn_learns_to_catch():
    hparams = {
        "network": "cnn",
        "n_envs": 16,
        "batch_size": 64,
        "learning_rate": 2e-3,
        "net_arch": [],
    }
    evaluation = {"every": 10**6, "episodes": 32}
    result = tune(hparams, env="Catch-bsuite", trials=1, total_steps=12_800, eval=evaluation)
    assert result.best.score > 0.8


@pytest.mark.release
@pytest.mark.parametrize(("algo", "networks"), [("ppo", ["lstm"]), ("a2c", ["mlp", "lstm"])])
def test_an_lstm_solves_a_memory_task_that_an_mlp_cannot(algo, networks):
    hparams = {"n_envs": 16, "net_arch": [], "learning_rate": 0.02, "lstm_hidden_size": 8}
    hparams |= {"n_steps": jt.Grid([7, 12]), "lstm_chunk_length": 8, "layer_norm": algo == "ppo"}
    if algo == "ppo":  # at the higher rate, about one seed in twenty never solves it
        hparams |= {"n_epochs": 2, "ent_coef": 0.02, "learning_rate": 0.01}
    hparams |= {"network": jt.Grid(networks)}
    result = jt.tune(
        env=probes.Recall(delay=3),
        algo=algo,
        total_steps=30_000,
        hparams=hparams,
        eval={"every": 30_000, "episodes": 200},
        run={"report": False},
        quiet=True,
    )
    members = result.members
    is_mlp = members["network"] == "mlp" if "mlp" in networks else np.zeros(len(members), bool)
    assert members["score"][~is_mlp].tolist() == [1, 1]
    assert (members["score"][is_mlp] < 0.65).all()
    assert result.summary["programs"] == len(networks)
