"""Stable-Baselines3's DQN or SAC: its speed with one process a core, or one gradient step."""

import json
import multiprocessing
import sys
import time
from functools import partial
from pathlib import Path

import torch
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure

SAME_NAMES = ("learning_rate", "buffer_size", "learning_starts", "batch_size", "train_freq", "tau")
SAME_NAMES += ("gradient_steps", "gamma", "target_update_interval", "ent_coef", "max_grad_norm")


def model_for(env, config, **env_kwargs):
    settings = {name: config[name] for name in SAME_NAMES if name in config}
    settings["policy_kwargs"] = {"net_arch": config["net_arch"]}
    envs = make_vec_env(env, config["n_envs"], seed=0, env_kwargs=env_kwargs)
    return (DQN if env == "CartPole-v1" else SAC)(
        "MlpPolicy", envs, device="cpu", seed=0, **settings
    )


def seconds(job, config):
    model, started = model_for(job["env"], config), time.perf_counter()
    model.learn(job["total_steps"])
    return time.perf_counter() - started


def weights(model):
    named = model.policy.state_dict() | {"log_ent_coef": getattr(model, "log_ent_coef", None)}
    return {name: value.tolist() for name, value in named.items() if value is not None}


def gradient_steps(case):
    """Each step's minibatch and noise, with the weights before and after all of them."""
    config = case["config"]
    model = model_for(case["env"], config | {"learning_starts": 10**9}, max_episode_steps=20)
    model.learn(400)
    model.set_logger(configure(None, []))
    steps, sample, normal = (
        [],
        model.replay_buffer.sample,
        torch.distributions.normal._standard_normal,
    )

    def sampled(*arguments, **keywords):
        batch = sample(*arguments, **keywords)
        steps.append({k: x.tolist() for k, x in batch._asdict().items() if x is not None})
        steps[-1]["noise"] = []
        return batch

    def drawn(*arguments, **keywords):
        steps[-1]["noise"].append((noise := normal(*arguments, **keywords)).tolist())
        return noise

    before = weights(model)
    model.replay_buffer.sample, torch.distributions.normal._standard_normal = sampled, drawn
    model.train(config["gradient_steps"], config["batch_size"])
    torch.distributions.normal._standard_normal = normal
    return {"before": before, "after": weights(model), "steps": steps}


if __name__ == "__main__":
    job = json.loads(Path(sys.argv[1]).read_text())
    torch.set_num_threads(1)
    if "cases" in job:
        print(json.dumps([gradient_steps(case) for case in job["cases"]]))
    else:
        torch.optim.Adam([torch.zeros(1, requires_grad=True)])  # which imports much of PyTorch
        with multiprocessing.get_context("fork").Pool(len(job["configs"])) as pool:
            print(json.dumps(pool.map(partial(seconds, job), job["configs"])))
