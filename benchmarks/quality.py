"""How good a config each way of tuning finds for its steps. Stop it at any time, and run it again.

A budget is counted in trials of 100,000 steps. Each winner is retrained from scratch on seeds that
played no part in choosing it, and under PBT that is the winner's schedule.
"""

import argparse
import gc
import json
import shutil
import warnings
from pathlib import Path

import harness
import numpy as np
import pandas as pd
from scipy import stats

import jaxtune as jt

ENVS, STEPS, BUDGETS, SEEDS = ("Pendulum-v1", "Acrobot-v1"), 100_000, (8, 16, 32), 4
# The built-in space, but for loop lengths: a step then costs every method the same.
HPARAMS = jt.PPO.search_space | {"n_steps": 64, "n_epochs": 4, "batch_size": 256}
# Halving's rungs at 1/9 and 1/3 leave a trial 7/27 of its steps, on average.
HALVING_TRIALS = {8: 27, 16: 63, 32: 126}
SEQUENTIAL = {
    "random": "random",
    "tpe": {"type": "tpe", "wave": 8},
    "gp": {"type": "gp", "wave": 8},
}
SCHEDULERS = ("halving", "pbt", "pb2")


def tune(folder, env, **keys):
    settings = {
        "total_steps": STEPS,
        "hparams": HPARAMS,
        "validate": None,
        "eval": {"every": STEPS},
    }
    return jt.tune(env=env, out=folder, quiet=True, **settings | keys)


def winners(folder, env, repeat):
    """For each method and budget: the steps spent, and the winner's hparams."""
    for method, search in SEQUENTIAL.items():
        result = tune(folder / method, env, seed=repeat, search=search, trials=max(BUDGETS))
        configs = harness.configs_of(result)
        for budget in BUDGETS:  # a shorter search is the start of a longer one
            tried = result.members.head(budget)
            yield method, budget, tried["steps"].sum(), configs[tried["score"].idxmax()]
    for method in SCHEDULERS:
        for budget in BUDGETS:
            trials = HALVING_TRIALS[budget] if method == "halving" else budget
            keys = {"seed": repeat, "search": "random", "scheduler": method, "trials": trials}
            result = tune(folder / f"{method}-{budget}", env, **keys)
            yield method, budget, result.summary["env_steps"], result.best.hparams


def one_repeat(folder, env, repeat):
    done = folder.with_suffix(".json")
    if not done.exists():
        found = list(winners(folder, env, repeat))
        distinct = list({json.dumps(config): config for *_, config in found}.values())
        keys = {"seed": 1000 + repeat, "include": distinct, "trials": 0, "seeds": SEEDS}
        retrained = tune(folder / "retrained", env, eval={"every": STEPS, "episodes": 32}, **keys)
        # A retraining that diverges counts as the worst that did not.
        scores = retrained.members["score"].fillna(retrained.members["score"].min())
        scores = scores.to_numpy().reshape(-1, SEEDS).mean(axis=1)
        rows = [
            {
                "method": method,
                "budget": budget,
                "steps": int(steps),
                "score": scores[distinct.index(config)],
            }
            for method, budget, steps, config in found
        ]
        (draft := folder / "rows.json").write_text(json.dumps(rows))
        draft.replace(done)
        shutil.rmtree(folder)
    return pd.DataFrame(json.loads(done.read_text()))


def share_to_match(steps, means, goal):
    """Of the goal's steps, interpolating in the log between budgets. Past the largest, infinity."""
    reached = np.flatnonzero(means >= goal)
    if not len(reached) or reached[0] == 0:
        return steps[0] if len(reached) else np.inf
    around = slice(reached[0] - 1, reached[0] + 1)
    return np.exp(np.interp(goal, means[around], np.log(steps[around])))


def report(verdicts, env, rows):
    scores = rows.groupby(["method", "budget"])["score"].agg(list)
    random = np.array(scores["random", max(BUDGETS)])
    steps = rows.groupby(["method", "budget"])["steps"].mean()
    steps /= steps["random", max(BUDGETS)]
    for method in [*SEQUENTIAL, *SCHEDULERS]:
        its, shares = np.array(scores[method].tolist()), steps[method].to_numpy()
        reach = stats.t.ppf(0.975, its.shape[1] - 1) * stats.sem(its, axis=1)
        cells = [
            f"{mean:.0f} ± {half:.0f}" for mean, half in zip(its.mean(axis=1), reach, strict=True)
        ]
        share = share_to_match(shares, its.mean(axis=1), random.mean())
        told = (
            "never" if np.isinf(share) else f"{share:.2f}" + " or less" * bool(share == shares[0])
        )
        verdicts.figure(f"{env}, {method}: at {BUDGETS}; share", f"{' | '.join(cells)} | {told}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/quality"))
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    gc.set_threshold(200_000)
    warnings.simplefilter("ignore", jt.JaxtuneWarning)
    harness.heading(f"Tuning quality: means of {arguments.repeats} repeats, with 95% intervals")
    verdicts = harness.Verdicts()
    for env in ENVS:
        repeats = [
            one_repeat(arguments.out / f"{env}-{n}", env, n) for n in range(arguments.repeats)
        ]
        report(verdicts, env, pd.concat(repeats))


if __name__ == "__main__":
    main()
