"""Stable-Baselines3's PPO or A2C, or sb3-contrib's RecurrentPPO, with one process a core."""

import json
import multiprocessing
import sys
import time
from functools import partial
from pathlib import Path

import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stepping import load

SAME_NAMES = ("learning_rate", "n_steps", "gamma", "gae_lambda", "ent_coef")
EPISODES = 16


def model_for(job, config, env):
    settings = {name: config[name] for name in SAME_NAMES} | {"device": "cpu", "seed": 0}
    settings["env"] = make_vec_env(env, config["n_envs"], seed=0)
    if job.get("algo") == "a2c":
        return A2C("MlpPolicy", **settings)
    settings |= {name: config[name] for name in ("n_epochs", "clip_range")}
    settings["batch_size"] = config["batch_size"] or config["n_envs"] * config["n_steps"]
    if config["network"] == "lstm":
        sizes = {"lstm_hidden_size": config["lstm_hidden_size"]}
        return RecurrentPPO("MlpLstmPolicy", policy_kwargs=sizes, **settings)
    return PPO("CnnPolicy" if config["network"] == "nature_cnn" else "MlpPolicy", **settings)


def run_trial(job, config):
    """Train with `eval_every` as jaxtune means it: at the first update at or past each multiple."""
    started, every, train_seconds = time.perf_counter(), job["eval_every"], 0
    env = load(job["env"]) if ".py:" in job["env"] else job["env"]
    model = model_for(job, config, env)
    eval_env = make_vec_env(env, EPISODES, seed=1, env_kwargs=job.get("eval_kwargs"))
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
