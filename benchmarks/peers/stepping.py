"""The seconds that copies of a Gymnasium environment take to step, with nothing else done."""

import json
import multiprocessing
import runpy
import sys
import time
from functools import partial
from pathlib import Path

import gymnasium


def load(reference):
    path, _, name = reference.rpartition(":")
    sys.path.append(str(Path(path).parent))
    return runpy.run_path(path)[name]


def step_some(job, process):
    make = load(job["env"]) if ".py:" in job["env"] else partial(gymnasium.make, job["env"])
    envs = [make(**kwargs) for kwargs in job["kwargs"][process :: job["processes"]]]
    for seed, env in enumerate(envs):
        env.reset(seed=seed)
    actions = [envs[0].action_space.sample() for _ in range(job["steps"])]
    started = time.perf_counter()
    for action in actions:
        for env in envs:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
    return time.perf_counter() - started


if __name__ == "__main__":
    job = json.loads(Path(sys.argv[1]).read_text())
    with multiprocessing.get_context("fork").Pool(job["processes"]) as pool:
        print(max(pool.map(partial(step_some, job), range(job["processes"]), chunksize=1)))
