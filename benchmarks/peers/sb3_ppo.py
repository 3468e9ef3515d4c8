"""Stable-Baselines3's PPO, or sb3-contrib's RecurrentPPO, with one process a core."""

import json
import multiprocessing
import sys
import time
from functools import partial
from pathlib import Path

import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

SAME_NAMES = (
    "learning_rate",
    "n_steps",
    "n_epochs",
    "gamma",
    "gae_lambda",
    "ent_coef",
    "clip_range",
)
EPISODES = 16


def run_trial(job, config):
    """Train with `eval_every` as jaxtune means it: at the first update at or past each multiple."""
    started = time.perf_counter()
    settings = {name: config[name] for name in SAME_NAMES} | {
        "env": make_vec_env(job["env"], config["n_envs"], seed=0),
        "batch_size": config["batch_size"] or config["n_envs"] * config["n_steps"],
        "device": "cpu",
        "seed": 0,
    }
    if config["network"] == "lstm":
        sizes = {"lstm_hidden_size": config["lstm_hidden_size"]}
        model = RecurrentPPO("MlpLstmPolicy", policy_kwargs=sizes, **settings)
    else:
        model = PPO("MlpPolicy", **settings)
    eval_env, every, train_seconds = (
        make_vec_env(job["env"], EPISODES, seed=1),
        job["eval_every"],
        0,
    )
    try:
        while (steps := model.num_timesteps) < job["total_steps"]:
            target = min((steps // every + 1) * every, job["total_steps"])
            train_started = time.perf_counter()
            model.learn(target - steps, reset_num_timesteps=False)
            train_seconds += time.perf_counter() - train_started
            evaluate_policy(model, eval_env, EPISODES)
    except ValueError:  # how it reports NaN weights
        pass
    return {"seconds": time.perf_counter() - started, "train_seconds": train_seconds}


if __name__ == "__main__":
    job = json.loads(Path(sys.argv[1]).read_text())
    torch.set_num_threads(1)
    # The first optimiser imports much of PyTorch, which is start-up and no trial's cost.
    torch.optim.Adam([torch.zeros(1, requires_grad=True)])
    with multiprocessing.get_context("fork").Pool(job["processes"]) as pool:
        print(json.dumps(pool.map(partial(run_trial, job), job["configs"], chunksize=1)))
