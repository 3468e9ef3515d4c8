"""Battle and its 128 independent learners, beside MAgent2 and PyTorch."""

import re
import sys

import harness
from harness import EXPERIMENTS, figure

INDEPENDENT = EXPERIMENTS / "battle_independent.yaml"
STEPPING = """
import time, jax
from jaxtune.config.schema import EnvSpec
from jaxtune.engine.compiled.steps import start_episodes, step_episodes
from jaxtune.envs.episodes import random_actions
from jaxtune.task.runtimes.choosing import runtime_for
env, copies, steps = runtime_for(EnvSpec(id="Battle", kwargs={"map_size": 40})).env, 8, 300

def step(episodes, key):
    actions = random_actions(env.spaces.chosen, key, copies, 128)
    outcome = step_episodes(env, jax.random.split(key, copies), episodes, actions, env.params)
    return outcome.episode, None

keys = jax.random.split(jax.random.key(0), steps)
play, times = jax.jit(lambda episodes: jax.lax.scan(step, episodes, keys)[0]), []
for _ in range(4):
    start = jax.block_until_ready(start_episodes(env, keys[:copies], env.params))
    started = time.process_time()
    jax.block_until_ready(play(start))
    times.append(time.process_time() - started)
print(copies * steps * 128 / min(times))
"""


def stepping():
    ours = float(harness.timed([sys.executable, "-c", STEPPING]).output)
    interface, engine = harness.peer("magent", "torch_battle.py", {"map_size": 40}).output
    figure("Battle alone, agent steps a CPU second", f"{ours:,.0f}")
    figure("MAgent2, and its bare engine", f"{interface:,.0f} and {engine:,.0f}")


def learners():
    run = harness.sweep(INDEPENDENT)
    ours, updates = run.output.summary["train_seconds"], 8
    job = run.output.best.hparams | {"map_size": 40, "updates": 3}
    # The first update also pays for PyTorch's start-up.
    theirs = min(harness.peer("magent", "torch_battle.py", job).output[1:]) * updates
    figure(
        "128 learners, 8,000 steps: training; whole command", f"{ours:.1f} s; {run.seconds:.1f} s"
    )
    figure(f"PyTorch on MAgent2, from its best of 3 updates in {updates}", f"{theirs:.1f} s")
    figure("peak memory", f"{run.peak_bytes / 1e9:.1f} GB")


def scaling():
    for size, side in ((40, 64), (128, 640)):
        env = f"env.kwargs={{map_size: {size}, agents_per_side: {side}}}"
        short = ["total_steps=1000", "eval={episodes: 1}", "env.kwargs.max_cycles=125"]
        run = harness.sweep(INDEPENDENT, env, *short, "run.max_memory=24GB")
        seconds, size = run.output.summary["train_seconds"], run.peak_bytes / 1e9
        figure(f"{2 * side:,} learners, one update", f"{seconds:.1f} s, {size:.1f} GB")


def learning():
    for policies in ("team", "independent"):
        run = harness.sweep(harness.HERE / "workloads" / f"battle_{policies}.yaml")
        command = [sys.executable, "-m", "jaxtune", "evaluate", run.output.path]
        wins = int(re.search(r"won (\d+) of 100 ", harness.timed(command).output)[1])
        figure(f"{policies} policies", f"won {wins} of 100 games after {run.seconds:.0f} s")


if __name__ == "__main__":
    harness.run_parts(__doc__, "Many agents", stepping, learners, scaling, learning)
