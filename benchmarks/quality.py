"""Live tuning: does `search: auto` match random search with a third of its steps?

Stop it at any time, and run it again. Each repeat gives both the same seed, and retrains their
winners on the same fresh seeds. None of the tasks is one that the portfolio learnt from.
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

TASKS = ("Pendulum-v1", "Acrobot-v1", "PointRobot-misc", "SpaceInvaders-MinAtar")
STEPS, FRESH_SEEDS, EPISODES = 30_720, 4, 8
# Under halving and with its validation, 28 trials cost less than a third of 48 full ones.
RANDOM_TRIALS, AUTO_TRIALS = 48, 28
TUNERS = ("random", "random, a third", "auto")


def tune(folder, task, seed, every=STEPS, episodes=EPISODES, **keys):
    scoring = {"every": every, "episodes": episodes}
    settings = {"space": "default", "total_steps": STEPS, "seed": seed, "eval": scoring}
    return jt.tune(env=task, out=folder, quiet=True, **settings | keys)


def one_repeat(folder, task, repeat):
    random = tune(
        folder / "random", task, repeat, search="random", trials=RANDOM_TRIALS, validate=None
    )
    auto = tune(folder / "auto", task, repeat, STEPS // 10, search="auto", trials=AUTO_TRIALS)
    tried, configs = random.members, harness.configs_of(random)
    third = tried.head(RANDOM_TRIALS // 3)  # a shorter random search is the start of a longer one
    winners = [
        configs[tried["score"].idxmax()],
        configs[third["score"].idxmax()],
        auto.best.hparams,
    ]
    steps = [tried["steps"].sum(), third["steps"].sum()]
    steps.append(auto.summary["env_steps"] + auto.summary["validation"]["steps"])

    fresh = {"include": winners, "trials": 0, "seeds": FRESH_SEEDS, "validate": None}
    scores = tune(folder / "fresh", task, 1000 + repeat, episodes=32, **fresh).members["score"]
    # A retraining that diverges counts as random search's worst trial.
    means = scores.fillna(tried["score"].min()).to_numpy().reshape(-1, FRESH_SEEDS).mean(axis=1)
    scale = {"task": task, "repeat": repeat, "median": tried["score"].median()}
    return [
        scale | {"tuner": tuner, "steps": int(its_steps), "score": mean}
        for tuner, its_steps, mean in zip(TUNERS, steps, means, strict=True)
    ]


def rows_of(out, task, repeat):
    folder = out / f"{task}-{repeat}"
    if not (done := folder.with_suffix(".json")).exists():
        rows = one_repeat(folder, task, repeat)
        (draft := folder / "rows.json").write_text(json.dumps(rows))
        draft.replace(done)
        shutil.rmtree(folder)
    return json.loads(done.read_text())


def with_interval(differences):
    """Of the mean over tasks, from paired differences [repeats, tasks]."""
    mean, (repeats, tasks) = differences.to_numpy().mean(), differences.shape
    error = np.sqrt(differences.var().sum() / repeats) / tasks
    reach = stats.t.ppf(0.975, tasks * (repeats - 1)) * error
    return mean, mean - reach, mean + reach


def report(verdicts, rows):
    scores = rows.pivot_table("score", "repeat", ["tuner", "task"])
    for task in TASKS:
        verdicts.figure(task, ", ".join(f"{x} {scores[x, task].mean():.4g}" for x in TUNERS))
    steps = rows.groupby("tuner")["steps"].mean()
    verdicts.check(
        "auto's steps to random search's", steps["auto"] / steps["random"], at_most=0.334
    )
    # Tasks are pooled in units of what random search gains over its median trial.
    unit = scores["random"].mean() - rows.groupby("task")["median"].mean()
    gains = {x: with_interval((scores["auto"] - scores[x]) / unit) for x in TUNERS[:2]}
    for other, gain in gains.items():
        verdicts.figure(f"auto's gain over {other}", "{:.3f} ({:.3f} to {:.3f})".format(*gain))
    verdicts.check("gain with a third of the steps", gains["random"][0], at_least=0)
    verdicts.check("gain with equal steps, lower end", gains["random, a third"][1], at_least=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/quality"))
    parser.add_argument("--repeats", type=int, default=10)
    arguments, verdicts = parser.parse_args(), harness.Verdicts()
    gc.set_threshold(200_000)
    warnings.simplefilter("ignore", jt.JaxtuneWarning)
    harness.heading(f"Live tuning: {arguments.repeats} paired repeats, with 95% intervals")
    jobs = [(task, repeat) for repeat in range(arguments.repeats) for task in TASKS]
    report(verdicts, pd.DataFrame([row for job in jobs for row in rows_of(arguments.out, *job)]))
    verdicts.exit()


if __name__ == "__main__":
    main()
