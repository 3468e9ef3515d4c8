"""Two processes beside one, each pinned to a core, on the standard workload under PBT."""

import os
import socket
import subprocess
import sys

import harness

import jaxtune as jt

EXPERIMENT = [harness.HERE / "workloads" / "standard.yaml", "validate=null", "scheduler=pbt"]


def steps_per_second(count, cache):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        coordinator = f"127.0.0.1:{probe.getsockname()[1]}"
    out = harness.scratch_folder()
    command = [sys.executable, "-m", "jaxtune.sweep", *EXPERIMENT, "--out", out, "--quiet"]
    command += ["--coordinator", coordinator, "--num-processes", str(count)]
    env = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache), "JAX_PLATFORMS": "cpu"}
    processes = [
        subprocess.Popen(
            ["taskset", "-c", str(core), *command, "--process-id", str(nth)],
            env=env,
            stdout=subprocess.DEVNULL,
        )
        for nth, core in enumerate(sorted(os.sched_getaffinity(0))[:count])
    ]
    if any([process.wait() for process in processes]):  # noqa: C419
        sys.exit("a process failed")
    summary = jt.load(out).summary
    return summary["env_steps"] / summary["train_seconds"]


def two_processes(verdicts):
    """They take turns, and each keeps its best."""
    cache = harness.scratch_folder()
    rates = [[steps_per_second(count, cache) for count in (1, 2)] for _ in range(3)]
    one, two = zip(*rates, strict=True)
    for name, measured in (("one process", one), ("two processes", two)):
        verdicts.figure(f"{name}, steps/s", " ".join(f"{rate:,.0f}" for rate in measured))
    verdicts.check("ratio", max(two) / max(one), at_least=1.7, unit="×")


if __name__ == "__main__":
    harness.run_parts(__doc__, "Hosts", two_processes)
