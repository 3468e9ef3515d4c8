"""The calls that users of 0.2.0 wrote, on every name that it added, still work.

The release's folders in tests/store hold these experiments too, and name the modules beside this
one, which therefore cannot move.
"""

import json
from contextlib import chdir
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from typer.testing import CliRunner

import jaxtune as jt
from jaxtune.cli import app

OWN = "tests.released.v0_2_0.own_code"
COMMON = {"total_steps": 96, "run": {"devices": 1}, "eval": {"every": 32, "episodes": 3}}
RATE = {"learning_rate": jt.Range(1e-3, 0.1, log=True)}
OFF_POLICY = {"n_envs": 2, "train_freq": 4, "learning_starts": 8, "batch_size": 4, "net_arch": [4]}
SWING = {"id": "Pendulum-v1", "params": {"max_steps_in_episode": 10}}
GREEDY = {"env": f"{OWN}:Shelf", "algo": f"{OWN}:Greedy", "hparams": RATE, "trials": 4}
EXPERIMENTS = {
    "dqn-auto": {
        "env": f"{OWN}:Shelf",
        "algo": jt.DQN,
        "search": "auto",
        "trials": 16,
        "mask_actions": True,
        "include": [{"learning_rate": 0.0}],
        "hparams": OFF_POLICY
        | RATE
        | {"n_steps": 2, "double_q": True, "env": {"bonus": jt.Range(0.0, 0.5)}},
        "validate": {"retrainings": 8},
    },
    "sac-mfpbt": {
        "env": SWING,
        "algo": jt.SAC,
        "trials": 8,
        "hparams": OFF_POLICY | RATE | {"buffer_size": 40},
        "scheduler": jt.MFPBT(interval=32, periods=[1, 2]),
        "validate": None,
    },
    "own-clones": GREEDY | {"scheduler": f"{OWN}:FollowTheBest", "seeds": 2, "validate": None},
    "own-warm": GREEDY
    | {
        "search": {"type": f"{OWN}:Narrowing", "wave": [2, 2], "warm_start": "own-clones"},
        "scheduler": f"{OWN}:StopTheWorst",
        "init_from": {"run": "own-clones", "trial": 1, "seed": 0},
        "eval": COMMON["eval"] | {"rank_by": "last"},
        "validate": {"top": 2, "seeds": 2},
    },
    "ppo-sde": {
        "env": SWING,
        "trials": 2,
        "hparams": RATE
        | {"n_envs": 2, "n_steps": 8, "n_epochs": 2, "batch_size": 8, "net_arch": [4]}
        | {"use_sde": True, "sde_sample_freq": 4, "frame_stack": 2, "ortho_init": False}
        | {"clip_schedule": "linear"},
    },
}

pytestmark = [pytest.mark.release, pytest.mark.filterwarnings("ignore:search.warm_start")]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("runs")):  # own-warm names own-clones by a relative path
        return {
            name: jt.tune(COMMON | keys, out=Path(name).absolute(), quiet=True)
            for name, keys in EXPERIMENTS.items()
        }


def command(*arguments):
    done = CliRunner().invoke(app, [str(argument) for argument in arguments])
    assert done.exit_code == 0, done.output
    return done.stdout


def test_each_run_finishes_with_scores(runs):
    for result in runs.values():
        assert result.summary["status"] == "finished"
        assert result.metrics["score"].notna().all()


def test_a_learner_of_ones_own_sees_its_replay_buffer_fill(runs):
    metrics = runs["own-warm"].metrics
    assert set(metrics["rows"]) == {24}
    assert set(metrics["full"]) == {1}
    assert (metrics["newest"] > 0).all()


def test_evaluating(runs):
    scores = runs["dqn-auto"].evaluate(trial=0, seed=0, episodes=4, env={"kwargs": {"bonus": 1.0}})
    assert scores.low < scores.mean == scores.score < scores.high
    assert (len(scores.values), scores.lengths) == (4, [3] * 4)
    told = json.loads(command("evaluate", runs["own-warm"].path, "--episodes", "2", "--json"))
    assert told["mean"] == runs["own-warm"].evaluate(episodes=2).mean


def test_a_policy_and_its_export_obey_masks(runs):
    obs, masks = np.ones((4, 4), np.float32), np.eye(4, dtype=bool)
    assert runs["dqn-auto"].policy().predict(obs, action_masks=masks)[0].tolist() == [0, 1, 2, 3]
    runs["dqn-auto"].export("policy.onnx", trial=0, seed=0)
    session = onnxruntime.InferenceSession("policy.onnx")
    (actions,) = session.run(["action"], {"observation": obs, "action_masks": masks})
    assert actions.tolist() == [0, 1, 2, 3]


def test_comparing(runs):
    comparison = jt.compare(runs["dqn-auto"], runs["own-warm"].path)
    comparison.write("comparison.html")
    assert comparison.table["validated"].notna().all()
    assert len(comparison.settings) > 0
    assert len(comparison.verdict) > 0
    command("compare", runs["dqn-auto"].path, runs["own-warm"].path, "--out", "again.html")
    assert Path("again.html").exists()


@pytest.mark.filterwarnings("ignore:Not in this entry")
def test_rl_zoo_entries_out_and_in(runs):
    command("export", runs["ppo-sde"].path, "--out", "winner.yml")
    assert "use_sde: true" in Path("winner.yml").read_text().lower()
    Path("entry.yml").write_text("Pendulum-v1: {n_timesteps: 100, learning_rate: lin_0.01}")
    assert "linear" in command("convert", "entry.yml", "--env", "Pendulum-v1", "--algo", "a2c")
