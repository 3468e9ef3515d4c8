"""Training steps a second beside rejax under vmap, and start-up, on whatever device JAX finds."""

import sys

import harness
from harness import STANDARD, figure, steps_per_second

STEPS = 51_200
BREAKOUT = harness.HERE / "workloads" / "breakout.yaml"
ENVS = {STANDARD: "CartPole-v1", BREAKOUT: "Breakout-MinAtar"}

# The standard workload: each tower is 4 → 64 → 64 → its outputs. A step takes one forward pass of
# both, and in each of 4 epochs a forward and a backward pass, which costs as much as two.
FLOP_PER_STEP = 2 * sum(4 * 64 + 64 * 64 + 64 * outputs for outputs in (2, 1)) * (1 + 4 * 3)

MATRIX_RATE = """
import time, jax, jax.numpy as jnp
n = 2048 if jax.default_backend() == "cpu" else 8192
a, product, times = jnp.ones((n, n)), jax.jit(jnp.matmul), []
for _ in range(8):
    started = time.perf_counter()
    product(a, a).block_until_ready()
    times.append(time.perf_counter() - started)
print(2 * n**3 / min(times))
"""


def beside_rejax(workload, members, steps, turns):
    """The two take turns, so that both meet the same load on the machine. Each keeps its best."""
    cache, runs, theirs = harness.scratch_folder(), [], []
    for _ in range(turns):
        runs.append(
            harness.sweep(workload, f"trials={members}", f"total_steps={steps}", cache=cache)
        )
        job = {"env": ENVS[workload], "total_steps": steps, "vmap": True}
        job["configs"] = harness.configs_of(runs[0].output)
        theirs.append(harness.peer("rejax", "rejax_ppo.py", job, cache=cache).output)

    name = f"{ENVS[workload]}, {members:,} members"
    rates = {
        "jaxtune": [steps_per_second(run) for run in runs],
        "rejax": [run["steps_per_second"] for run in theirs],
    }
    for who, measured in rates.items():
        figure(f"{name}: {who}, steps/s", " ".join(f"{rate:,.0f}" for rate in measured))
    compiling = runs[0].output.summary["compile_seconds"], theirs[0]["compile_seconds"]
    figure(f"{name}: compiling, jaxtune and rejax", "{:.1f} s and {:.1f} s".format(*compiling))
    figure(f"{name}: ratio", f"{max(rates['jaxtune']) / max(rates['rejax']):.2f}×")
    return max(rates["jaxtune"])


def matrix_rate():
    """The device's FLOP a second, on one large product."""
    return float(harness.timed([sys.executable, "-c", MATRIX_RATE]).output)


def standard():
    flops, rate = beside_rejax(STANDARD, 32, STEPS, turns=3) * FLOP_PER_STEP, matrix_rate()
    figure("share of the matrix rate", f"{flops / rate:.0%} of {rate / 1e9:,.0f} GFLOP/s")


def breakout():
    beside_rejax(BREAKOUT, 32, 10_240, turns=3)


def widths():
    beside_rejax(STANDARD, 1, STEPS * (1 if harness.HAS_GPU else 4), turns=1)
    beside_rejax(STANDARD, 1024, STEPS if harness.HAS_GPU else 2560, turns=1)


def start_up():
    """The whole command, from the interpreter's start to its exit."""
    cache = harness.scratch_folder()
    cold, *cached = (harness.sweep(STANDARD, cache=cache) for _ in range(3))
    for name, run in [("cold", cold), ("cached", min(cached, key=lambda run: run.seconds))]:
        summary = run.output.summary
        waiting = run.seconds - summary["train_seconds"] - summary["eval_seconds"]
        told = f"{run.seconds:.1f} s, of which {waiting:.1f} s outside training and evaluating"
        figure(f"whole command, {name}", f"{told}; {run.peak_bytes / 1e9:.2f} GB")


def stable_baselines3():
    configs = harness.configs_of(harness.sweep(STANDARD, "total_steps=512").output)
    job = {"env": "CartPole-v1", "total_steps": STEPS, "eval_every": STEPS}
    job |= {"configs": configs[: harness.CORES], "processes": harness.CORES}
    trials = harness.peer("sb3", "sb3.py", job).output
    together = sum(STEPS / trial["train_seconds"] for trial in trials)
    figure("Stable-Baselines3, one process a core, steps/s", f"{together:,.0f}")


if __name__ == "__main__":
    harness.run_parts(__doc__, "Speed", standard, breakout, widths, start_up, stable_baselines3)
