"""Two processes beside one, each pinned to a core, on the standard workload under PBT.

Two unrelated runs, side by side, show the most that the machine's two cores can give.
"""

import os
import socket
import subprocess
import sys

import harness
from harness import figure

import jaxtune as jt

EXPERIMENT = [harness.STANDARD, "validate=null", "scheduler=pbt"]
CORES = sorted(os.sched_getaffinity(0))


def steps_per_second(cache, *arguments):
    """Of all the runs that processes with these `arguments` make."""
    env = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache), "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-m", "jaxtune.sweep", *EXPERIMENT, "--quiet"]
    processes = [
        subprocess.Popen(
            ["taskset", "-c", str(core), *command, *own], env=env, stdout=subprocess.DEVNULL
        )
        for core, own in zip(CORES, arguments, strict=False)
    ]
    if sum(process.wait() != 0 for process in processes):
        sys.exit("a process failed")
    summaries = [jt.load(out).summary for out in {own[1] for own in arguments}]
    return sum(summary["env_steps"] / summary["train_seconds"] for summary in summaries)


def alone():
    return ["--out", harness.scratch_folder()]


def joined():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        meeting = ["--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--num-processes", "2"]
    out = alone()
    return [[*out, *meeting, "--process-id", number] for number in "01"]


def two_processes():
    """They take turns, and each keeps its best."""
    cache, rates = harness.scratch_folder(), []
    for _ in range(3):
        turn = ([alone()], joined(), [alone(), alone()])
        rates.append([steps_per_second(cache, *arguments) for arguments in turn])
    one, two, unrelated = zip(*rates, strict=True)
    for name, measured in (("one process", one), ("two", two), ("two unrelated runs", unrelated)):
        figure(f"{name}, steps/s", " ".join(f"{rate:,.0f}" for rate in measured))
    figure("two unrelated runs to one", f"{max(unrelated) / max(one):.2f}×")
    figure("two processes to one", f"{max(two) / max(one):.2f}×")


if __name__ == "__main__":
    harness.run_parts(__doc__, "Many machines", two_processes)
