"""Kills at random moments lose nothing, and checkpoints cost little."""

import os
import random
import subprocess
import sys
import time

import harness

from jaxtune.store.checkpoints import Checkpoints

STANDARD = harness.HERE / "workloads" / "standard.yaml"
KILLS = 20


def kills(verdicts):
    """A PBT run is killed again and again, each time a random while after it has begun to save."""
    experiment = [harness.EXPERIMENTS / "pbt_ppo.yaml", "trials=8", "total_steps=700_000"]
    cache, out, rng = harness.scratch_folder(), harness.scratch_folder(), random.Random(0)
    unbroken = harness.sweep(*experiment, cache=cache).output
    command = [sys.executable, "-m", "jaxtune.sweep", *experiment, "run.checkpoint_every=0.3s"]
    command += ["validate=null", "--out", out, "--quiet"]
    env, checkpoints = {"JAX_COMPILATION_CACHE_DIR": str(cache)}, Checkpoints(out)
    killed = mid_save = 0
    for _ in range(KILLS):
        saved = checkpoints.numbers()
        with subprocess.Popen(command, env=os.environ | env, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None and checkpoints.numbers() == saved:
                time.sleep(0.02)
            time.sleep(rng.uniform(0, 1))
            killed += process.poll() is None
            process.kill()
        mid_save += any(checkpoints.path.glob("*-tmp"))
    harness.timed(command, **env)
    verdicts.check(f"kills of a live run ({mid_save} mid-save)", killed, at_least=KILLS)
    names = ["results.csv", "metrics.csv", "lineage.csv", "best.yaml"]
    # best.yaml repeats run.checkpoint_every, the one setting that differs.
    same = [
        (out / name).read_text().replace("0.3s", "60s") == (unbroken.path / name).read_text()
        for name in names
    ]
    verdicts.check("files equal to an unbroken run's", sum(same), at_least=len(names))


def cost(verdicts):
    """The loop's own waits, plus all of the background write, as if nothing overlapped."""
    result = harness.sweep(STANDARD, "trials=256", "total_steps=102_400").output
    summary, checkpoints = result.summary, Checkpoints(result.path)
    newest, times = checkpoints.newest(), []
    for _ in range(3):
        started = time.perf_counter()
        Checkpoints(harness.scratch_folder()).begin_writing(newest)()
        times.append(time.perf_counter() - started)
    verdicts.figure(
        f"256 members, {summary['train_seconds']:.0f} s of training",
        f"{newest.number + 1} checkpoints",
    )
    verdicts.figure("writing one in the background", f"{min(times):.2f} s")
    verdicts.figure(
        "waiting for checkpoints and tables, in all", f"{summary['save_seconds']:.2f} s"
    )
    share = summary["save_seconds"] / summary["train_seconds"] + min(times) / 60
    verdicts.check("saving to training", 100 * share, at_most=2, unit="%")


if __name__ == "__main__":
    harness.run_parts(__doc__, "Durability", kills, cost)
