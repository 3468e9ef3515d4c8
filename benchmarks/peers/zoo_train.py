"""rl-zoo trains an entry on some seeds, and each agent is scored on 100 episodes."""

import json
import multiprocessing
import sys
import tempfile
from argparse import Namespace
from functools import partial
from pathlib import Path

import torch
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import sync_envs_normalization


def score(job, seed):
    with tempfile.TemporaryDirectory() as logs:
        settings = {"seed": seed, "verbose": 0, "eval_freq": -1, "device": "cpu"}
        manager = ExperimentManager(
            Namespace(), job["algo"], job["env"], logs, config=job["file"], **settings
        )
        model, _ = manager.setup_experiment()
        model.learn(manager.n_timesteps, log_interval=None)
        env = manager.create_envs(10, eval_env=True, no_log=True)
        if model.get_vec_normalize_env():
            sync_envs_normalization(model.get_env(), env)
        return float(evaluate_policy(model, env, 100)[0])


if __name__ == "__main__":
    job = json.loads(Path(sys.argv[1]).read_text())
    torch.set_num_threads(1)
    with multiprocessing.get_context("fork").Pool(job["processes"]) as pool:
        scores = pool.map(partial(score, job), range(job["seeds"]), chunksize=1)
    print(json.dumps(scores))
