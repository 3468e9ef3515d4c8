"""Training steps a second beside rejax under vmap, on whatever device JAX finds."""

import argparse
import sys

import harness
from harness import steps_per_second

STANDARD, BREAKOUT = (harness.HERE / "workloads" / f"{n}.yaml" for n in ("standard", "breakout"))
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


def beside_rejax(verdicts, workload, members, steps, turns, target=None):
    """The two take turns, so that both meet the machine in the same moods. Each keeps its best.

    Returns jaxtune's runs, of which only the first is cold.
    """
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
        verdicts.figure(f"{name}: {who}, steps/s", " ".join(f"{rate:,.0f}" for rate in measured))
    compiling = runs[0].output.summary["compile_seconds"], theirs[0]["compile_seconds"]
    verdicts.figure(
        f"{name}: compiling, jaxtune and rejax", "{:.1f} s and {:.1f} s".format(*compiling)
    )
    ratio = max(rates["jaxtune"]) / max(rates["rejax"])
    if target is None:
        verdicts.figure(f"{name}: ratio", f"{ratio:.2f}×")
    else:
        verdicts.check(f"{name}: ratio", ratio, at_least=target, unit="×")
    return runs


def share_of_matrix_rate(verdicts, steps, turns):
    """This code and the first release take turns with a large product. Each keeps its best."""
    versions = {"now": harness.HERE.parent}
    if not harness.HAS_GPU:
        versions[f"at {harness.FIRST_RELEASE}"] = harness.first_release()
    cache, rate, speeds = harness.scratch_folder(), 0, dict.fromkeys(versions, 0)
    for _ in range(turns):
        rate = max(rate, float(harness.timed([sys.executable, "-c", MATRIX_RATE]).output))
        for when, code in versions.items():
            env = harness.importing_from(code)
            run = harness.sweep(STANDARD, f"total_steps={steps}", cache=cache, **env)
            spent = run.output.summary  # with initialising, which the first release does not time
            speeds[when] = max(speeds[when], spent["env_steps"] / spent["train_seconds"])
    for when, speed in speeds.items():
        share = f"{speed * FLOP_PER_STEP / rate:.0%} of {rate / 1e9:,.0f} GFLOP/s"
        verdicts.figure(f"share of the matrix rate {when}", f"{share}, at {speed:,.0f} steps/s")
    if not harness.HAS_GPU:
        now, then = speeds.values()
        verdicts.check(f"the share, to that at {harness.FIRST_RELEASE}", now / then, at_least=1)


def around_the_standard(verdicts, runs, steps):
    cold, *cached = runs
    share_of_matrix_rate(verdicts, steps, 1 if harness.HAS_GPU else 4)
    verdicts.figure("whole command, cold", f"{cold.seconds:.1f} s")
    verdicts.figure("whole command, cached", f"{min(run.seconds for run in cached):.1f} s")
    if harness.HAS_GPU:
        return
    longer = harness.sweep(STANDARD, f"total_steps={10 * steps}")
    verdicts.check("peak memory", cold.peak_bytes / 1e9, at_most=2, unit=" GB")
    growth = longer.peak_bytes / cold.peak_bytes
    verdicts.check("peak memory at ten times the steps", growth, at_most=1.1, unit="×")

    configs = harness.configs_of(cold.output)[: harness.CORES]
    job = {"env": "CartPole-v1", "total_steps": steps, "eval_every": steps, "configs": configs}
    trials = harness.peer("sb3", "sb3.py", job | {"processes": harness.CORES}).output
    together = sum(steps / trial["train_seconds"] for trial in trials)
    verdicts.figure("Stable-Baselines3, one process a core, steps/s", f"{together:,.0f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="only the two workloads of 32 members")
    short = parser.parse_args().short
    harness.heading("Speed")
    verdicts = harness.Verdicts()
    steps, target = 51_200, 2.5 if harness.version("jax").startswith("0.10.") else 2
    # The targets are for a CPU.
    standard, breakout = [(2, None), (1, None)] if harness.HAS_GPU else [(3, target), (3, 1.5)]
    runs = beside_rejax(verdicts, STANDARD, 32, steps, *standard)
    beside_rejax(verdicts, BREAKOUT, 32, 10_240, *breakout)
    if not short:
        around_the_standard(verdicts, runs, steps)
        beside_rejax(verdicts, STANDARD, 1, steps * (1 if harness.HAS_GPU else 4), 1)
        beside_rejax(verdicts, STANDARD, 1024, steps if harness.HAS_GPU else 2560, 1)
    verdicts.exit()


if __name__ == "__main__":
    main()
