"""The calls that users of 0.3.0 wrote, on what it added, still work.

The release's folders in tests/store hold these experiments too, and name the module beside this
one, which therefore cannot move.
"""

import jax
import numpy as np
import pytest

import jaxtune as jt

OWN = "tests.released.v0_3_0.own_code"
RATE = {"learning_rate": jt.Range(1e-3, 0.1, log=True)}
SMALL = RATE | {"n_envs": 2, "n_steps": 8, "n_epochs": 1, "net_arch": [4]}
# On XLA's kernels, whose rounding differs less between CPUs.
RUN = {"devices": 1, "kernels": "xla", "report": False}
SCORING = {"every": 32, "episodes": 3}
COMMON = {"total_steps": 96, "trials": 4, "eval": SCORING, "run": RUN}
EXPERIMENTS = {
    "twin-constraint": COMMON
    | {
        "env": f"{OWN}:Stall",
        "trials": 8,
        "hparams": SMALL | {"env": {"penalty": jt.Range(0.0, 2.0)}},
        "eval": SCORING | {"constraints": {"info.waste": {"max": 3}}, "record": ["length"]},
        "run": RUN | {"compile_env": True},
    },
    "tasks-auto": COMMON
    | {
        "tasks": [
            {"env": f"{OWN}:Aim", "range": [-4, 0]},
            {"env": {"id": f"{OWN}:Aim", "params": {"gain": -1.0}}, "total_steps": 192},
        ],
        "trials": 16,
        "hparams": SMALL | {"critic": "central", "optimizer": "adamw", "lr_schedule": "cosine"},
    },
    "pbt-own-loss": COMMON
    | {
        "env": f"{OWN}:Aim",
        "algo": f"{OWN}:Foreseeing",
        "trials": 8,
        "hparams": SMALL | {"optimizer": f"{OWN}:momentum", "weight": jt.Range(0.01, 1.0)},
        "scheduler": {"type": "pbt", "interval": 32},
    },
    "function": {
        "train": f"{OWN}:descend",
        "trials": 8,
        "hparams": RATE,
        "search": {"type": "tpe", "wave": 4},
        "run": RUN,
    },
    "duel": COMMON | {"env": f"{OWN}:Duel", "train_teams": ["us"], "hparams": SMALL},
}


def against(earlier):
    return EXPERIMENTS["duel"] | {"eval": SCORING | {"opponent": earlier}, "init_from": earlier}


pytestmark = pytest.mark.release


def test_a_compiled_environment_with_a_constraint(monkeypatch):
    monkeypatch.setattr("jaxtune.task.runtimes.hosted.HostedRuntime.can_be_compiled", True)
    jt.check_env(f"{OWN}:Stall")
    result = jt.tune(EXPERIMENTS["twin-constraint"], quiet=True)
    assert result.summary["env_on_host"] is False
    assert result.best.feasible == (result.best.metrics["info.waste"]["mean"] <= 3)
    assert result.evaluate(episodes=2, max_steps=4).metrics["length"] == 4


def test_tasks_and_more_trials():
    first = jt.tune(EXPERIMENTS["tasks-auto"], quiet=True)
    other = jt.tune(first.path / "best.yaml", seeds=5, quiet=True)
    more = jt.tune(first.path, trials=24, quiet=True)
    assert (len(more.trials), len(more.tasks)) == (24, 2)
    assert len(jt.compare(more, other).iqm) == 2


def test_a_loss_and_an_optimiser_of_ones_own():
    result = jt.tune(EXPERIMENTS["pbt-own-loss"], quiet=True)
    assert (result.metrics["reward_loss"] > 0).all()
    policy, obs = result.policy(), np.float32([0.5])
    expected, _ = policy.predict(obs, deterministic=True)
    assert jax.jit(policy.apply)(obs)[0] == pytest.approx(expected)


def test_a_training_function_and_a_trained_opponent():
    assert jt.tune(EXPERIMENTS["function"], quiet=True).best.hparams["learning_rate"] > 0.01
    earlier = jt.tune(EXPERIMENTS["duel"], quiet=True)
    assert np.isfinite(jt.tune(against(earlier), quiet=True).evaluate(episodes=2).mean)
