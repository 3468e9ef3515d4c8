"""DQN and SAC: their speed, their memory and their saving, and what they learn."""

import re
import sys

import harness
import zoo
from harness import figure
from speed import matrix_rate

import jaxtune as jt

DQN, SAC = (harness.HERE / "workloads" / f"{name}.yaml" for name in ("dqn", "sac"))
ENVS = {DQN: "CartPole-v1", SAC: "Pendulum-v1"}


def _tower(inputs, outputs):
    return 2 * (inputs * 64 + 64 * 64 + 64 * outputs)


# A backward pass costs as much as two forward ones, or as one if it only serves the actor.
FLOP_PER_STEP = {
    DQN: _tower(4, 2) * (1 + 32 * (1 + 3) / 4),
    SAC: _tower(3, 2) * (1 + 256 * (1 + 3)) + 2 * _tower(4, 1) * 256 * (1 + 3 + 2),
}
ENTRIES = [("dqn", "Acrobot-v1"), ("dqn", "MountainCar-v0"), ("sac", "Pendulum-v1")]


def speed():
    rate = matrix_rate()
    for workload, env in ENVS.items():
        cache, ours, theirs = harness.scratch_folder(), [], []
        for _ in range(2):
            run = harness.sweep(workload, cache=cache)
            steps, configs = int(run.output.members["steps"].max()), harness.configs_of(run.output)
            job = {"env": env, "total_steps": steps, "configs": configs}
            ours.append(harness.steps_per_second(run))
            peer = harness.peer("rejax", "rejax_off_policy.py", job, cache=cache)
            theirs.append(peer.output["steps_per_second"])
        job["configs"] = configs[: harness.CORES]
        sb3 = sum(steps / x for x in harness.peer("sb3", "sb3_off_policy.py", job).output)
        name, best = workload.stem, max(ours)
        figure(f"{name}: steps/s", f"{best:,.0f}; rejax {max(theirs):,.0f}; SB3 {sb3:,.0f}")
        share = best * FLOP_PER_STEP[workload] / rate
        figure(f"{name}: share of the matrix rate", f"{share:.0%} of {rate / 1e9:.0f} GFLOP/s")


def memory():
    """Buffers that fill, and are most of the memory."""
    changes = ["env=Breakout-MinAtar", "hparams.buffer_size=1e6", "total_steps=30_000", "trials=24"]
    command = [sys.executable, "-m", "jaxtune.sweep", DQN, *changes, "validate=null", "--dry-run"]
    planned = float(re.search(r"Memory: +about ([\d.]+) GB", harness.timed(command).output)[1])
    run = harness.sweep(DQN, *changes)
    figure("planned, and peak", f"{planned} GB, {run.peak_bytes / 1e9:.1f} GB")
    for name, summary in [("Breakout", run.output.summary), ("CartPole", _longer().summary)]:
        seconds = summary["save_seconds"], summary["train_seconds"]
        figure(f"{name}: saving and training", "{:.1f} s and {:.0f} s".format(*seconds))


def _longer():
    return harness.sweep(DQN, "hparams.buffer_size=1e6", "total_steps=300_000").output


def learning():
    for algo, env in ENTRIES:
        scores = list(zoo.scores_of(algo, env).members["score"])
        figure(f"{algo}, {env}", zoo.told(scores))


def tuning():
    """Ten searches, since DQN is too unsteady for one to say much."""
    experiment = harness.EXPERIMENTS / "dqn_cartpole.yaml"
    settings = {"quiet": True, "run": {"report": False}}
    runs = [
        jt.tune(experiment, seed=n, out=harness.scratch_folder(), **settings) for n in range(10)
    ]
    retrained = [run.best.validation["mean"] for run in runs]
    agents = [run.evaluate().score for run in runs]
    steps = [run.summary["env_steps"] + run.summary["validation"]["steps"] for run in runs]
    figure("tuned DQN on CartPole-v1, retrained", ", ".join(f"{s:.0f}" for s in retrained))
    figure("the best agents on new episodes", ", ".join(f"{s:.0f}" for s in agents))
    figure("steps of a search and its validation, on average", f"{sum(steps) / len(steps):,.0f}")


def stable_baselines3():
    """The same entries in rl-zoo itself, on a seed for each core."""
    for algo, env in ENTRIES:
        scores = zoo.in_rl_zoo(algo, env, zoo.zoo_file(algo), seeds=harness.CORES)
        figure(f"{algo}, {env}", ", ".join(f"{score:.0f}" for score in scores))


if __name__ == "__main__":
    harness.run_parts(__doc__, "Off-policy", speed, memory, learning, tuning, stable_baselines3)
