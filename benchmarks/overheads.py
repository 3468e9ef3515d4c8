"""What PBT, halving, tasks, metrics, checkpoints, trackers and width cost beside training."""

import json
import os
import resource
import time

import harness
import numpy as np
from harness import OFFLINE, STANDARD, figure

from jaxtune.store.checkpoints import Checkpoints

TINY = harness.HERE / "workloads" / "tiny.yaml"
TILL = f"{TINY.with_suffix('.py')}:Till"
MUTATED = ["hparams.gamma={low: 0.9, high: 0.999}", "hparams.clip_range={choice: [0.1, 0.2, 0.3]}"]
EXPERIMENTS = harness.HERE.parent / "experiments"
INTERVAL, REPEATS = 10_000, 3


def cost_of_rounds(kind, members, intervals):
    steps, scheduler = intervals * INTERVAL, f"scheduler={{type: {kind}, interval: {INTERVAL}}}"
    overrides = [scheduler, f"trials={members}", f"total_steps={steps}", f"eval.every={INTERVAL}"]
    summary = harness.sweep(STANDARD, *MUTATED, *overrides).output.summary
    training = (summary["train_seconds"] - summary["schedule_seconds"]) / intervals
    a_round = summary["schedule_seconds"] / (intervals - 1)  # none follows the last interval
    evaluating, name = summary["eval_seconds"] / intervals, f"{kind}, {members:,} members"
    figure(f"{name}: a round to training", f"{a_round / training:.1%} ({1000 * a_round:.0f} ms)")
    figure(f"{name}: evaluating to training", f"{evaluating / training:.1%}")


def pbt():
    for members, intervals in [(32, 10), (1024, 2)]:
        for kind in ("pbt", "pb2"):
            cost_of_rounds(kind, members, intervals)


def seconds_a_step(*overrides):
    """All but compiling. It evaluates at halving's rungs, with halving or without."""
    run = harness.sweep(STANDARD, "total_steps=102_400", "eval.every=20_480", *overrides)
    summary = run.output.summary
    return sum(summary[f"{x}_seconds"] for x in ("train", "eval", "save")) / summary["env_steps"]


def halving():
    """Whether the time falls as the number of steps does."""
    plain = seconds_a_step()
    for trials in (32, 128):
        ratio = seconds_a_step(f"trials={trials}", "scheduler=halving") / plain
        figure(f"{trials} trials under halving: time, to what its steps predict", f"{ratio:.2f}×")


def checkpoints():
    """The loop's own waits, plus a background write a minute, as if nothing overlapped it."""
    result = harness.sweep(STANDARD, "trials=256", "total_steps=102_400").output
    newest, writes = Checkpoints(result.path).newest(), []
    for _ in range(3):
        started = time.perf_counter()
        Checkpoints(harness.scratch_folder()).begin_writing(newest)()
        writes.append(time.perf_counter() - started)
    share = result.summary["save_seconds"] / result.summary["train_seconds"] + min(writes) / 60
    figure("256 members: saving to training", f"{share:.1%}")


def tasks():
    """Whole commands, from a cold cache, on the same trials and steps."""
    experiment, envs = (
        EXPERIMENTS / "three_tasks.yaml",
        ["CartPole-v1", "Acrobot-v1", "Pendulum-v1"],
    )
    gravities = [{"id": "Pendulum-v1", "params": {"g": g}} for g in (5, 10, 15)]
    for name, each in [("three environments", envs), ("three gravities", gravities)]:
        listed, ratios = json.dumps([{"env": env} for env in each]), []
        for _ in range(REPEATS):
            together = harness.sweep(experiment, "search=sobol", f"tasks={listed}").seconds
            apart = (
                harness.sweep(experiment, "search=sobol", f"env={json.dumps(x)}") for x in each
            )
            ratios.append(together / sum(run.seconds for run in apart))
        figure(f"{name}: one run to three", spread(ratios))


def metrics():
    """Training and evaluating, with two keys of the info recorded and with none."""
    cache, plain = harness.scratch_folder(), ["eval.constraints=null", "search=sobol"]
    for name, sizes in [
        ("compiled", ["total_steps=204_800"]),
        ("in workers", ["run.compile_env=false", "total_steps=10_240"]),
    ]:

        def seconds(record, sizes=sizes):
            overrides = [*plain, *sizes, f"eval.record={record}"]
            run = harness.sweep(EXPERIMENTS / "inventory.yaml", *overrides, cache=cache)
            working = sum(run.output.summary[f"{x}_seconds"] for x in ("train", "eval", "save"))
            return working, run.seconds

        both = "[info.stockouts, info.stock]"
        seconds(both), seconds("[]")  # to fill the cache
        pairs = np.array([np.divide(seconds(both), seconds("[]")) for _ in range(2 * REPEATS + 1)])
        figure(f"two metrics, {name}: training and evaluating", spread(pairs[:, 0]))
        figure(f"two metrics, {name}: the whole command", spread(pairs[:, 1]))


def spread(ratios):
    return f"{np.median(ratios):.2f}× ({min(ratios):.2f} to {max(ratios):.2f})"


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def width():
    """A very short experiment, so that nearly all its time is bookkeeping."""
    cache = harness.scratch_folder()
    for members in (5000, 50_000):
        before = cpu_seconds()
        result = harness.sweep(TINY, f"trials={members}", "validate=auto", cache=cache).output
        seconds = cpu_seconds() - before
        files = [x for x in result.path.rglob("*") if x.is_file() and x.name != "report.html"]
        disk = sum(x.stat().st_size for x in files)
        figure(f"{members:,} members", f"{seconds:.0f} CPU s, {disk / 1e6:.0f} MB")


def cost_of(trials, tasks, metrics, cache):
    """The CPU seconds and the peak memory of a command that is nearly all bookkeeping."""
    listed = [{"env": {"id": TILL, "params": {"scale": nth + 1}}} for nth in range(tasks)]
    overrides = [f"trials={trials}", "env=null", f"tasks={json.dumps(listed)}", "validate=auto"]
    overrides.append(f"eval.record={[f'info.m{nth}' for nth in range(metrics)]}")
    before = cpu_seconds()
    run = harness.sweep(TINY, "search=auto", *overrides, cache=cache)
    return cpu_seconds() - before, run.peak_bytes


def tenfold():
    """Ten times the usual trials, tasks and recorded metrics: each alone, and then together."""
    sizes = [(32, 3, 2), (320, 3, 2), (32, 30, 2), (32, 3, 20), (320, 30, 20), (3200, 30, 20)]
    for size in sizes:
        seconds, peak = cost_of(*size, cache=harness.scratch_folder())
        name = "{:,} trials, {} tasks, {} metrics".format(*size)
        figure(name, f"{seconds:.0f} CPU s, {peak / 1e6:,.0f} MB")


def trackers():
    """Offline and on a local store. The wait is from the report's writing to the command's end."""
    for tracker in ("wandb", "mlflow"):
        for trials in (100, 1000):
            os.chdir(harness.scratch_folder())
            run = harness.sweep(TINY, f"trials={trials}", f"run.tracker={tracker}", **OFFLINE)
            waited = time.time() - (run.output.path / "report.html").stat().st_mtime
            sent = len([*run.output.path.glob("trackers/*/trial-*.json")])
            figure(
                f"{tracker}, {trials:,} trials", f"{sent:,} sent, after a wait of {waited:.0f} s"
            )


if __name__ == "__main__":
    parts = pbt, halving, tasks, metrics, checkpoints, width, tenfold, trackers
    harness.run_parts(__doc__, "Overheads", *parts)
