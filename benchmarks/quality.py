"""Live tuning: does `search: auto` match random search in fewer steps?

Stop it at any time, and run it again. Each repeat gives both the same seed, and their winners are
retrained on fresh seeds. None of the tasks is one that the portfolio learnt from.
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
from harness import figure
from scipy import stats

import jaxtune as jt

TASKS = ("Pendulum-v1", "Acrobot-v1", "PointRobot-misc", "Swimmer-misc")
STEPS, FRESH_SEEDS, EPISODES = 30_720, 4, 8
RANDOM_TRIALS, AUTO_TRIALS = 48, 28
TUNERS = ("random", "random, a third", "auto")


def tune(folder, task, seed, every=STEPS, episodes=EPISODES, **keys):
    scoring = {"every": every, "episodes": episodes}
    settings = {"space": "default", "total_steps": STEPS, "seed": seed, "eval": scoring}
    return jt.tune(env=task, out=folder, quiet=True, **settings | keys)


def tune_both(folder, task, repeat):
    keys = {"search": "random", "trials": RANDOM_TRIALS, "validate": None}
    random = tune(folder / "random", task, repeat, **keys)
    auto = tune(folder / "auto", task, repeat, STEPS // 10, search="auto", trials=AUTO_TRIALS)
    tried, configs = random.members, harness.configs_of(random)
    third = tried.head(RANDOM_TRIALS // 3)  # a shorter random search is the start of a longer one
    found = [(configs[x["score"].idxmax()], x["steps"].sum()) for x in (tried, third)]
    validating = auto.summary["validation"]["steps"]
    found.append((auto.best.hparams, auto.summary["env_steps"] + validating))
    about = {"task": task, "repeat": repeat, "spread": tried["score"].std()}
    about["worst"] = tried["score"].min()
    return [
        about | {"tuner": tuner, "steps": int(steps), "winner": winner}
        for tuner, (winner, steps) in zip(TUNERS, found, strict=True)
    ]


def one_repeat(out, task, repeat):
    folder = out / f"{task}-{repeat}"
    if not (done := folder.with_suffix(".json")).exists():
        rows = tune_both(folder, task, repeat)
        (draft := folder / "rows.json").write_text(json.dumps(rows))
        draft.replace(done)
        shutil.rmtree(folder)
    return json.loads(done.read_text())


def one_task(out, task, repeats):
    """A row for each tuner and repeat, with its winner's mean score on fresh seeds."""
    rows = pd.DataFrame([row for n in range(repeats) for row in one_repeat(out, task, n)])
    keys = {"include": list(rows["winner"]), "trials": 0, "seeds": FRESH_SEEDS, "validate": None}
    fresh = tune(out / f"{task}-fresh-{repeats}", task, 1000, episodes=32, **keys).members
    # A retraining that diverges counts as random search's worst trial.
    scores = fresh["score"].fillna(rows["worst"].min()).groupby(fresh["trial"]).mean()
    return rows.assign(score=scores)


def with_interval(differences):
    """Of the mean over tasks, from paired differences [repeats, tasks]."""
    mean, (repeats, tasks) = differences.to_numpy().mean(), differences.shape
    error = np.sqrt(differences.var().sum() / repeats) / tasks
    reach = stats.t.ppf(0.975, tasks * (repeats - 1)) * error
    return mean, mean - reach, mean + reach


def report(rows):
    scores = rows.pivot_table("score", "repeat", ["tuner", "task"])
    for task in rows["task"].unique():
        figure(task, ", ".join(f"{x} {scores[x, task].mean():.4g}" for x in TUNERS))
    steps = rows.groupby("tuner")["steps"].mean()
    figure("auto's steps to random search's", f"{steps['auto'] / steps['random']:.2f}")
    # Tasks are pooled in standard deviations of their random trials' scores.
    unit = rows.groupby("task")["spread"].mean()
    gains = {x: with_interval((scores["auto"] - scores[x]) / unit) for x in TUNERS[:2]}
    for other, gain in gains.items():
        figure(f"auto's gain over {other}", "{:.3f} ({:.3f} to {:.3f})".format(*gain))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/quality"))
    parser.add_argument("--repeats", type=int, default=32)
    parser.add_argument("--tasks", nargs="+", default=TASKS)
    arguments = parser.parse_args()
    gc.set_threshold(200_000)
    warnings.simplefilter("ignore", jt.JaxtuneWarning)
    harness.heading(f"Live tuning: {arguments.repeats} paired repeats, with 95% intervals")
    tasks = [one_task(arguments.out, task, arguments.repeats) for task in arguments.tasks]
    report(pd.concat(tasks))


if __name__ == "__main__":
    main()
