"""The native kernels of a CPU beside XLA's: training steps a second, and peak memory."""

import harness
from harness import STANDARD, figure, steps_per_second
from off_policy import DQN, SAC
from speed import BREAKOUT, FLOP_PER_STEP, matrix_rate
from wide_search import WIDE

from jaxtune.native import library

BATTLE = harness.HERE / "workloads" / "battle_team.yaml"


def compared(name, experiment, *overrides, turns=3, **env):
    """The two take turns, so that both meet the same load on the machine. Each keeps its best."""
    cache, runs = harness.scratch_folder(), {"native": [], "xla": []}
    for _ in range(turns):
        for kernels, its in runs.items():
            settings = [*overrides, f"run.kernels={kernels}", "run.report=false"]
            its.append(harness.sweep(experiment, *settings, cache=cache, **env))
    native, xla = (max(map(steps_per_second, its)) for its in runs.values())
    peaks = (max(run.peak_bytes for run in its) / 1e9 for its in runs.values())
    rates = f"{native / xla:.2f}×: {native:,.0f} and {xla:,.0f} steps/s"
    figure(name, "{}; {:.2f} and {:.2f} GB".format(rates, *peaks))
    return native


def standard():
    flops, rate = compared("standard workload", STANDARD) * FLOP_PER_STEP, matrix_rate()
    figure("share of the matrix rate", f"{flops / rate:.0%} of {rate / 1e9:,.0f} GFLOP/s")


def avx2():
    """On a CPU with AVX-512, both are told that it has none. That needs Linux and an Intel CPU."""
    env = {}
    if "avx512" in library.runnable():
        library.load("avx2")  # now, as the compiler does not run in that disguise
        env["LD_PRELOAD"] = hiding = str(harness.scratch_folder() / "hide_avx512.so")
        harness.timed(["cc", "-shared", "-fPIC", harness.HERE / "hide_avx512.c", "-o", hiding])
    compared("standard workload, with only AVX2", STANDARD, **env)


def learners():
    compared("wide search, 200 trials", WIDE, "trials=200", "search=sobol", turns=2)
    compared("DQN", DQN, turns=2)
    compared("SAC", SAC, turns=2)
    compared("Battle", BATTLE, "total_steps=50_000", "seeds=2", turns=2)


def sizes():
    cases = {
        "256×256": ["hparams.net_arch=[256, 256]", "total_steps=10_240"],
        "256×256, one member": ["hparams.net_arch=[256, 256]", "trials=1"],
        "1024×1024": ["hparams.net_arch=[1024, 1024]", "trials=4", "total_steps=5120"],
        "1024×1024, one member": ["hparams.net_arch=[1024, 1024]", "trials=1", "total_steps=5120"],
        "400×300, GELU": ["hparams.net_arch=[400, 300]", "hparams.activation_fn=gelu", "trials=4"],
        "16": ["hparams.net_arch=[16]", "total_steps=204_800"],
        "64×64, one member": ["trials=1", "total_steps=409_600"],
        "64×64, layer norm": ["hparams.layer_norm=true"],
        "LSTM": ["hparams.network=lstm", "hparams.lstm_hidden_size=64", "total_steps=5120"],
    }
    for name, overrides in cases.items():
        compared(name, STANDARD, *overrides, turns=1)
    compared("Breakout, CNN", BREAKOUT, "trials=8", "total_steps=10_240", turns=1)


if __name__ == "__main__":
    harness.run_parts(__doc__, "Native kernels", standard, avx2, learners, sizes)
