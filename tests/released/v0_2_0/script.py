"""A program written against 0.2.0, which uses every name that it added. Never edit this file.

Run it as a module, with the repository on the path. It writes in the working folder, and its last
line is JSON of its scores.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime

import jaxtune as jt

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
ENTRY = "Pendulum-v1: {n_timesteps: 100, learning_rate: lin_0.01}"


def command(*arguments):
    run = [sys.executable, "-m", "jaxtune", *arguments]
    return subprocess.run(run, capture_output=True, text=True, check=True).stdout


def main():
    runs = {x: jt.tune(COMMON | keys, out=x, quiet=True) for x, keys in EXPERIMENTS.items()}
    scores = {name: run.metrics["score"].tolist() for name, run in runs.items()}
    scores["replay"] = runs["own-warm"].metrics[["rows", "newest", "full"]].sum().tolist()

    dqn = runs["dqn-auto"]
    evaluated = dqn.evaluate(trial=0, seed=0, episodes=4, env={"kwargs": {"bonus": 1.0}})
    assert evaluated.low < evaluated.mean == evaluated.score < evaluated.high
    assert evaluated.lengths == [3] * 4
    scores["evaluated"] = evaluated.values
    obs, masks = np.ones((4, 4), np.float32), np.eye(4, dtype=bool)
    assert dqn.policy().predict(obs, action_masks=masks)[0].tolist() == [0, 1, 2, 3]
    dqn.export("policy.onnx", trial=0, seed=0)
    feed = {"observation": obs, "action_masks": masks}
    assert onnxruntime.InferenceSession("policy.onnx").run(["action"], feed)[0].tolist() == [
        0,
        1,
        2,
        3,
    ]

    comparison = jt.compare(dqn, "own-warm")
    comparison.write("comparison.html")
    scores["compared"] = comparison.table["validated"].tolist()
    assert len(comparison.settings) > 0
    assert len(comparison.verdict) > 0

    command("compare", "dqn-auto", "own-warm", "--out", "again.html")
    command("export", "ppo-sde", "--out", "winner.yml")
    assert Path("again.html").exists()
    assert "use_sde: true" in Path("winner.yml").read_text().lower()
    Path("entry.yml").write_text(ENTRY)
    assert "linear" in command("convert", "entry.yml", "--env", "Pendulum-v1", "--algo", "a2c")
    told = json.loads(command("evaluate", "own-warm", "--episodes", "2", "--json"))
    scores["told"] = [told["mean"]]
    print(json.dumps(scores))


if __name__ == "__main__":
    main()
