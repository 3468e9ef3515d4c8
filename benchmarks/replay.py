"""Replay jaxtune's samplers, halving and validation on recorded RL runs, beside random search.

recorded.py describes the file of runs, and how a search is replayed on it.
"""

import argparse
import os
from functools import cache
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the matrices are tiny

import harness
import numpy as np
from recorded import (
    SLOW_VARIANTS,
    TUNERS,
    VARIANTS,
    Outcome,
    Replay,
    Task,
    replay_of,
    spec_of,
    tasks_in,
)

RESAMPLES = 2000


class Bench:
    def __init__(self, tasks, repeats):
        self.tasks, self.repeats = tasks, repeats
        self.outcomes = cache(self.outcomes)

    def outcomes(self, tuner, trainings):
        """Each field is [tasks, repeats]."""
        found = [
            [replay_of(task, repeat, tuner, trainings) for repeat in range(self.repeats)]
            for task in self.tasks
        ]
        return Outcome(*np.moveaxis(np.array(found), 2, 0))

    def compare(self, tuner, other, trainings, others=None):
        """The ratio of regrets, with an interval from resampling the paired repeats.

        The `other` tuner has as many trainings, or else `others`.
        """
        ours = self.outcomes(tuner, trainings).regret.mean(axis=0)
        theirs = self.outcomes(other, others or trainings).regret.mean(axis=0)
        other += f" at {others}" if others else ""
        picks = np.random.default_rng(0).integers(self.repeats, size=(RESAMPLES, self.repeats))
        low, high = np.quantile(ours[picks].mean(1) / theirs[picks].mean(1), [0.025, 0.975])
        ratio, name = ours.mean() / theirs.mean(), f"{tuner} at {trainings}"
        told = f"{ours.mean():.3f}, {ratio:.2f} ({low:.2f} to {high:.2f}) of {other}'s"
        harness.figure(f"{name}: regret", told)

    def share_to_match(self, tuner, budgets=(16, 20, 24, 32, 64)):
        """Of random search's 64 trainings, interpolated in the logarithm of those really spent."""
        goal = self.outcomes("random", 64).regret.mean()
        outcomes = [self.outcomes(tuner, trainings) for trainings in budgets]
        regrets = np.minimum.accumulate([x.regret.mean() for x in outcomes])
        spent = np.log([x.trainings.mean() for x in outcomes])
        needed = np.exp(np.interp(-goal, -regrets, spent, right=np.inf))
        harness.figure(f"{tuner}: share that matches random search", f"{needed / 64:.2f}")

    def identical_configs(self):
        """Every draw trains as one config, a different one in each repeat."""
        clear = [
            Replay(Task(name, places[:1], scores[None, repeat % len(scores)]), repeat)
            .run(spec_of(TUNERS["sobol"], places.shape[1], 32))
            .is_clear
            for name, places, scores, _ in self.tasks
            for repeat in range(self.repeats)
        ]
        harness.figure("32 identical configs: clearly ahead", f"{np.mean(clear):.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, help="the .npz file")
    parser.add_argument("--repeats", type=int, default=100)
    choices = [*VARIANTS, *SLOW_VARIANTS]
    parser.add_argument("--variants", nargs="*", choices=choices, help="compare only these")
    parser.add_argument("--warm-start", action="store_true", help="compare it with a cold start")
    parser.add_argument("--extending", action="store_true", help="32 trials and 32 more, beside 64")
    parser.add_argument("--no-curves", action="store_true", help="the tasks with one evaluation")
    parser.add_argument("--portfolio", action="store_true", help="start from the learner's")
    arguments = parser.parse_args()
    tasks = tasks_in(arguments.runs, not arguments.no_curves, arguments.portfolio)
    bench = Bench(list(tasks), arguments.repeats)
    harness.heading(f"Replay of {len(bench.tasks)} tasks, {arguments.repeats} paired repeats each")
    if arguments.no_curves:
        bench.compare("auto without halving", "random", 64)
        return
    if arguments.variants is not None:
        for variant in arguments.variants or VARIANTS:
            bench.compare(variant, "random", 64)
        return
    if arguments.extending:
        for tuner in ("auto", "halving"):
            bench.compare(f"{tuner}, extended", f"{tuner} at once", 64)
        return
    if arguments.warm_start:
        for trainings in (32, 64):
            bench.compare("warm start", "auto", trainings // 2, others=trainings)
        return
    harness.figure("random at 64: regret", f"{bench.outcomes('random', 64).regret.mean():.3f}")
    bench.compare("auto", "random", 64)
    bench.compare("sobol", "random", 64)
    for tuner in ("sobol", "auto"):
        spent = bench.outcomes(tuner, 64).trainings.mean()
        harness.figure(f"{tuner} at 64: trainings, with the tie-breaks", f"{spent:.3f}")
    for trainings in (16, 64, 256):
        bench.compare("auto", "sobol", trainings)
        for tuner in ("sobol", "auto"):
            covered, name = bench.outcomes(tuner, trainings).is_covered, f"{tuner} at {trainings}"
            harness.figure(f"{name}: intervals that hold", f"{np.nanmean(covered):.3f}")
            harness.figure(f"{name}: no interval", f"{np.isnan(covered).mean():.3f}")
    for tuner in ("sobol", "auto"):
        bench.share_to_match(tuner)
    with np.errstate(invalid="ignore", divide="ignore"):  # one config has no regret
        bench.identical_configs()


if __name__ == "__main__":
    main()
