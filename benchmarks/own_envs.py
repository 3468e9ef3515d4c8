"""Environments written in Python, beside Stable-Baselines3 on the same cores."""

import re
import sys

import harness
import numpy as np
from harness import EXPERIMENTS, STANDARD, figure, steps_per_second

GRID, PANDAS = EXPERIMENTS / "a2c_trading_grid.yaml", f"{EXPERIMENTS}/trading_pandas.py:Trading"
ONCE = "eval.every=1e9"  # where only training is timed
IN_WORKERS = "run.compile_env=false"


def cartpole():
    steps = 20_480
    changes = "env=gymnasium:CartPole-v1", f"total_steps={steps}", ONCE
    compiled, ours = (
        harness.sweep(STANDARD, *changes),
        harness.sweep(STANDARD, *changes, IN_WORKERS),
    )
    configs = harness.configs_of(ours.output)[: harness.CORES]
    job = {"env": "CartPole-v1", "total_steps": steps, "eval_every": steps, "configs": configs}
    trials = harness.peer("sb3", "sb3.py", job | {"processes": harness.CORES}).output
    theirs = sum(steps / trial["train_seconds"] for trial in trials)
    rates = f"{steps_per_second(compiled):,.0f}, {steps_per_second(ours):,.0f} and {theirs:,.0f}"
    figure("Gymnasium's CartPole-v1: compiled, in workers and SB3, steps/s", rates)


def beside_stepping_alone(name, env, steps, kwargs, *overrides):
    """The two take turns, and each keeps its best. `kwargs` are those of all 32 trials' copies."""
    cache, ours, alone = harness.scratch_folder(), [], []
    job = {"env": env.removeprefix("gymnasium:"), "kwargs": kwargs, "processes": harness.CORES}
    job["steps"] = steps * 32 // len(kwargs)
    for _ in range(2):
        changes = (
            f"env={env}",
            f"total_steps={steps}",
            ONCE,
            "eval.episodes=1",
            IN_WORKERS,
            *overrides,
        )
        ours.append(harness.sweep(STANDARD, *changes, cache=cache).output.summary["train_seconds"])
        alone.append(harness.peer(None, "stepping.py", job).output)
    times = " and ".join(", ".join(f"{x:.1f}" for x in each) + " s" for each in (ours, alone))
    figure(f"{name}: training, and stepping alone", times)
    figure(f"{name}: ratio", f"{min(ours) / min(alone):.2f}×")


def pandas():
    beside_stepping_alone("pandas", PANDAS, 10_240, [{}] * 32 * 4)


def uneven():
    """One copy a member, so that only their placing can even out the workers."""
    works = np.geomspace(1, 100, 32).round().astype(int).tolist()
    changes = f"hparams.env={{work: {{grid: {works}}}}}", "hparams.n_envs=1"
    env, kwargs = f"{harness.HERE}/workloads/uneven.py:Uneven", [{"work": x} for x in works]
    beside_stepping_alone("costs of 1 to 100", env, 1024, kwargs, *changes)


def simulator():
    """It needs Gymnasium's mujoco extra."""
    beside_stepping_alone("Hopper-v5", "gymnasium:Hopper-v5", 4096, [{}] * 32 * 4)


def grid():
    """Whole commands with cold caches. All evaluate alike: ten times, on 16 episodes."""
    pure = harness.sweep(GRID)
    compiled = harness.sweep(GRID, f"env={PANDAS}", "run.compile_env=true")
    # Trials that do not diverge all take as long, and those that do are not counted against it.
    members, configs = pure.output.members, harness.configs_of(pure.output)
    whole = members.index[members["status"] == "finished"]
    job = {"env": PANDAS, "eval_kwargs": {"period": "score"}, "algo": "a2c"}
    job |= {"total_steps": 50_000, "eval_every": 5000, "processes": harness.CORES}
    job["configs"] = [configs[trial] for trial in whole[-harness.CORES :]]
    trials = harness.peer("sb3", "sb3.py", job).output
    theirs = min(trial["seconds"] for trial in trials) * len(whole) / harness.CORES
    figure(f"the grid: SB3, from {len(trials)} of {len(whole)} trials", f"{theirs:.0f} s")
    figure("the pandas class", f"{compiled.seconds:.0f} s ({theirs / compiled.seconds:.0f}×)")
    figure("that, to the port's time", f"{compiled.seconds / pure.seconds:.2f}×")
    figure("pure functions", f"{pure.seconds:.0f} s ({theirs / pure.seconds:.0f}×)")

    command = [sys.executable, "-m", "jaxtune", "evaluate", pure.output.path, "--episodes", "1000"]
    told = harness.timed([*command, "--env", "{kwargs: {period: test}}"]).output
    excess = float(re.search(r"score (\S+)", told)[1])
    figure("the winner beyond buy-and-hold, in 100 test days", f"{excess:.1f}%")


def start():
    """What compiling and checking add to a cold start. Each takes the best of three dry runs."""
    command = [sys.executable, "-m", "jaxtune.sweep", GRID, f"env={PANDAS}", "--dry-run"]

    def seconds(*changes):
        cold = (
            harness.timed([*command, *changes], XDG_CACHE_HOME=harness.scratch_folder())
            for _ in range(3)
        )
        return min(run.seconds for run in cold)

    figure(
        "compiling and checking the grid's two environments",
        f"{seconds() - seconds(IN_WORKERS):.1f} s",
    )


def evaluation():
    """In workers, with the default number of evaluations."""
    summary = harness.sweep(
        GRID, f"env={PANDAS}", "total_steps=1e4", IN_WORKERS, "validate=null"
    ).output.summary
    times = [summary[f"{name}_seconds"] for name in ("train", "eval", "play_off")]
    figure(
        "10,000 steps: training, evaluating and the play-off",
        ", ".join(f"{x:.0f} s" for x in times),
    )


if __name__ == "__main__":
    parts = cartpole, pandas, uneven, simulator, grid, start, evaluation
    harness.run_parts(__doc__, "Environments of one's own", *parts)
