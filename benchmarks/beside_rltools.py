"""Training steps a second beside RLtools, a C++ library, on its own PPO example. CPU only.

It needs Linux on x86-64, and g++.
"""

import json
import os
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import harness
from harness import figure, steps_per_second

WORKLOAD = harness.HERE / "workloads" / "rltools_pendulum.yaml"
STEPS_PER_UPDATE = 4 * 1024
TURNS = 3
# Clang, OpenBLAS and MKL's just-in-time kernels were no faster.
FLAGS = ["-std=c++17", "-O3", "-march=native", "-mprefer-vector-width=512", "-ffast-math"]
FLAGS += ["-DNDEBUG", "-DRL_TOOLS_BACKEND_ENABLE_MKL"]
FLAGS += ["-DRL_TOOLS_DISABLE_UNALIGNED_MEMORY_ALLOCATIONS"]


def build():
    prefix = harness.peer_python("rltools").parent.parent
    [headers] = prefix.glob("lib/*/site-packages/rltools/external/rl_tools/include")
    mkl = [prefix / "lib" / f"libmkl_{name}.a" for name in ("intel_lp64", "sequential", "core")]
    program = harness.scratch_folder() / "rltools_ppo"
    command = ["g++", *FLAGS, "-I", headers, "-I", prefix / "include", "-o", program]
    command += [harness.HERE / "peers" / "rltools_ppo.cpp"]
    harness.timed([*command, "-Wl,--start-group", *mkl, "-Wl,--end-group", "-lpthread", "-ldl"])
    # The linker takes from an archive only what is called.
    if b"sgemm" not in subprocess.check_output(["nm", program]):
        sys.exit("RLtools was built without MKL's sgemm, and would be no fair peer.")
    return program


def rltools(program, seeds, steps):
    """The seeds are dealt to one pinned process a core. Gives steps a second, and the returns."""
    cores = sorted(os.sched_getaffinity(0))[:seeds]

    def on_core(nth):
        numbers = [steps // STEPS_PER_UPDATE, *range(nth, seeds, len(cores))]
        command = ["taskset", "-c", str(cores[nth]), program, *map(str, numbers)]
        return json.loads(harness.timed(command).output.splitlines()[-1])

    with ThreadPoolExecutor(len(cores)) as pool:
        shares = list(pool.map(on_core, range(len(cores))))
    rate = sum(steps / statistics.mean(seed["seconds"] for seed in share) for share in shares)
    return rate, [seed["return"] for share in shares for seed in share]


def pendulum():
    """The two take turns, so that both meet the same load on the machine. Each keeps its best."""
    program, cache = build(), harness.scratch_folder()
    rates, returns = {"jaxtune": [], "RLtools": []}, {}
    for _ in range(TURNS):
        run = harness.sweep(WORKLOAD, cache=cache, JAX_PLATFORMS="cpu")
        rates["jaxtune"].append(steps_per_second(run))
        returns["jaxtune"] = list(run.output.members["score"])
        seeds = len(returns["jaxtune"])
        rate, returns["RLtools"] = rltools(program, seeds, run.output.summary["env_steps"] // seeds)
        rates["RLtools"].append(rate)

    for who, measured in rates.items():
        figure(f"{who}, steps/s", " ".join(f"{rate:,.0f}" for rate in measured))
    figure("ratio", f"{max(rates['jaxtune']) / max(rates['RLtools']):.2f}×")
    for who, scores in returns.items():
        spread = f"± {statistics.stdev(scores):.0f}, from {min(scores):.0f} to {max(scores):.0f}"
        figure(f"{who}, final return of {seeds} seeds", f"{statistics.mean(scores):.0f} {spread}")


if __name__ == "__main__":
    harness.run_parts(__doc__, "Beside RLtools", pendulum)
