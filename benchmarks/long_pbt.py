"""MF-PBT beside PBT, PB2 and random search on one long task. Stop it at any time, and run it again.

Each has the same members, steps and first draws. What counts is the best trained agent, on
episodes that tuning never saw.
"""

import argparse
import warnings
from pathlib import Path

import harness
import numpy as np
from harness import figure
from scipy import stats

import jaxtune as jt

TASK, MEMBERS, STEPS, ROUNDS = "Pendulum-v1", 16, 307_200, 100
HPARAMS = {"n_steps": 64, "n_epochs": 4, "batch_size": 256, "net_arch": [32, 32]}
SCHEDULERS = {"random": None} | {
    name: {"type": name, "interval": STEPS // ROUNDS} for name in ("pbt", "pb2", "mfpbt")
}


def fresh_score(folder, scheduler, repeat):
    if not (done := folder / "evaluated.txt").exists():
        keys = {"space": "default", "hparams": HPARAMS, "search": "random", "validate": None}
        keys |= {"trials": MEMBERS, "total_steps": STEPS, "scheduler": scheduler, "seed": repeat}
        result = jt.tune(env=TASK, eval={"episodes": 8}, out=folder, quiet=True, **keys)
        done.write_text(str(result.evaluate(episodes=500).score))
    return float(done.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/long-pbt"))
    parser.add_argument("--repeats", type=int, default=4)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", jt.JaxtuneWarning)
    harness.heading(f"{TASK}: {arguments.repeats} paired repeats, with 95% intervals")
    scores = np.array(
        [
            [fresh_score(arguments.out / f"{name}-{n}", x, n) for name, x in SCHEDULERS.items()]
            for n in range(arguments.repeats)
        ]
    )
    figure("random", f"{scores[:, 0].mean():.1f}")
    for name, its in list(zip(SCHEDULERS, scores.T, strict=True))[1:]:
        gains = its - scores[:, 0]
        reach = stats.t.ppf(0.975, len(gains) - 1) * stats.sem(gains)
        figure(name, f"{its.mean():.1f}, a gain of {gains.mean():.1f} ± {reach:.1f}")


if __name__ == "__main__":
    main()
