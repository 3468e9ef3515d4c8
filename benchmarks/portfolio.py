"""Make the configs that `search: auto` tries first. Stop it at any time, and run it again.

The same configs from each learner's built-in space are trained on every task. Those that do well
on all of them, and that cover one another's weak tasks, go to `auto`'s portfolio.json.
"""

import argparse
import json
import warnings
from pathlib import Path

import harness
import numpy as np

import jaxtune as jt

# Each task, with its steps. quality.py and off_policy.py test on others, so keep those out.
ON_POLICY = dict.fromkeys(
    [
        "CartPole-v1",
        "MountainCarContinuous-v0",
        "Reacher-misc",
        "FourRooms-misc",
        "Catch-bsuite",
        "Breakout-MinAtar",
    ],
    51_200,
)
TASKS = {
    "ppo": ON_POLICY,
    "a2c": ON_POLICY,
    "dqn": {
        "Acrobot-v1": 20_000,
        "MountainCar-v0": 40_000,
        "Catch-bsuite": 4_000,
        "Breakout-MinAtar": 12_000,
    },
    "sac": {"Reacher-misc": 6_000, "Swimmer-misc": 6_000, "PointRobot-misc": 6_000},
}
CONFIGS, SIZE = 96, 8
PORTFOLIO = harness.HERE.parent / "jaxtune" / "search" / "samplers" / "portfolio.json"


def train(folder, algo, task):
    keys = {"space": "default", "search": "sobol", "trials": CONFIGS, "validate": None}
    steps = TASKS[algo][task]
    scoring = {"episodes": 8, "every": steps // 5, "max_steps": 500}
    keys |= {"total_steps": steps, "eval": scoring, "run": {"report": False}}
    return jt.tune(env=task, algo=algo, out=folder, quiet=True, **keys)


def percentiles(result):
    """Of each config's learning curve, among all. A config that diverged is the worst."""
    rows = result.metrics
    curves = (rows["score"] * rows["step"]).groupby(rows["trial"]).sum()
    curves /= rows.groupby("trial")["step"].sum()
    curves = curves.reindex(range(CONFIGS)).where(result.members["status"] == "finished")
    return curves.fillna(-np.inf).rank(pct=True).to_numpy()


def choose(standings):
    """Greedily, from [tasks, configs]. A config's own mean counts too, as one run may be luck."""
    chosen, best = [], np.zeros((len(standings), 1))
    for _ in range(SIZE):
        worth = np.maximum(standings, best).mean(axis=0) + standings.mean(axis=0)
        worth[chosen] = -np.inf
        chosen.append(int(worth.argmax()))
        best = standings[:, chosen].max(axis=1, keepdims=True)
    return chosen


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/portfolio"))
    parser.add_argument("--only", nargs="+", choices=TASKS, default=[*TASKS])
    arguments, portfolio = parser.parse_args(), json.loads(PORTFOLIO.read_text())
    warnings.simplefilter("ignore", jt.JaxtuneWarning)
    for algo in arguments.only:
        results = [train(arguments.out / f"{algo}-{x}", algo, x) for x in TASKS[algo]]
        standings = np.array([percentiles(result) for result in results])
        chosen = choose(standings)
        print(algo, "mean percentiles:", standings[:, chosen].mean(axis=0).round(2))
        configs = results[0].members.loc[chosen, results[0].varied].to_dict("records")
        portfolio[algo] = [
            {name: float(f"{x:.3g}") if isinstance(x, float) else x for name, x in config.items()}
            for config in configs
        ]
    PORTFOLIO.write_text(json.dumps(portfolio, indent=1) + "\n")


if __name__ == "__main__":
    main()
