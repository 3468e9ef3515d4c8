"""Replay jaxtune's samplers, halving and validation on recorded RL runs, beside random search.

The runs are an .npz file with, for each task, `<task>/configs` [config, hyperparameter],
`<task>/scores` [config, seed, evaluation] and `<task>/steps`. docs/benchmarks.md names the data.

A tuner searches the unit cube, and a draw trains as the recorded config nearest to it, on one of
seven seeds. Its winner is judged on the other three. All tuners of a repeat share that split.
"""

import argparse
import os
import zlib
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the matrices are tiny

import harness
import numpy as np
from scipy.stats import rankdata

from jaxtune.config.schema import parse_experiment
from jaxtune.core.hyperparameters import Hyperparameter
from jaxtune.search.protocols import Round
from jaxtune.search.resolve import resolve_search
from jaxtune.search.samplers.warm_start import EarlierRun
from jaxtune.selection.candidates import rank
from jaxtune.selection.collapses import collapse_variance
from jaxtune.selection.estimates import (
    Collapses,
    by_leader,
    estimates,
    is_clearly_ahead,
    pooled_variance,
)
from jaxtune.selection.members import Members
from jaxtune.selection.race import Leader, race, with_the_best_last
from jaxtune.setup.spec import Spec
from jaxtune.setup.waves import extended_waves
from jaxtune.space.search_space import SearchSpace
from jaxtune.store.manifest import Conventions

EVALUATIONS, EVERY, TUNING_SEEDS, RESAMPLES = 10, 100_000, 7, 2000
EARLIER_TRAININGS = 64
TIE_BREAKS_HELD = 0.25
STEPS = EVERY * np.arange(1, EVALUATIONS + 1)
LAST, ONCE = {"eval": {"rank_by": "last"}}, {"validate": None}
TUNERS = {
    "random": {"search": "random", **LAST, **ONCE},
    "default": {},
    "auto": {"search": "auto"},
    "warm start": {"search": {"warm_start": "earlier"}},
}
VARIANTS = {
    "by curve, no validation": ONCE,
    "by last score": LAST,
    "halving from 10%": {"scheduler": {"type": "halving", "min_steps": EVERY}},
    "halving": {"scheduler": "halving"},
    "halving from 30%": {"scheduler": {"type": "halving", "min_steps": 3 * EVERY}},
    "auto without halving": {"search": "auto", "scheduler": None},
}
SLOW_VARIANTS = {"tpe": {"search": "tpe"}, "gp": {"search": "gp"}}
BY_TRIALS = {  # whether half of them are added to a finished search
    f"{name}{how}": (keys, bool(is_extended))
    for name, keys in [("auto", {"search": "auto"}), ("halving", {"scheduler": "halving"})]
    for is_extended, how in enumerate([" at once", ", extended"])
}


class Task(NamedTuple):
    name: str
    places: np.ndarray  # [config, hyperparameter], from 0 to 1
    scores: np.ndarray  # [config, seed, evaluation]


def tasks_in(path):
    with np.load(path) as data:
        for name in [key.removesuffix("/scores") for key in data if key.endswith("/scores")]:
            if data[f"{name}/scores"].shape[2] == EVALUATIONS:
                configs = data[f"{name}/configs"]
                ranks = rankdata(configs, axis=0, nan_policy="omit") - 0.5
                # A hyperparameter that is inactive lies in the middle.
                places = np.nan_to_num(ranks / np.isfinite(configs).sum(axis=0), nan=0.5)
                yield Task(name, places, data[f"{name}/scores"].astype(float))


def spec_of(keys, dimensions, trials, earlier=()):
    """As much of a spec as choosing needs."""
    declared = [Hyperparameter(f"x{nth}", "value", float, 0.0, "") for nth in range(dimensions)]
    hparams = {each.name: {"low": 0, "high": 1} for each in declared}
    declared += [Hyperparameter(name, "loop", int, 1, "") for name in ("n_steps", "n_envs")]
    space = SearchSpace(declared, hparams)
    given = {"env": "recorded", "algo": None, "total_steps": int(STEPS[-1]), "trials": trials}
    keys = keys | {"eval": {"every": EVERY} | keys.get("eval", {})}
    experiment, sampler, scheduler = resolve_search(parse_experiment(given | keys), space, earlier)
    absent = dict.fromkeys(
        [
            "lines",
            "draws",
            "waves",
            "budget",
            "origin",
            "stored",
        ]
    )
    parts = {"space": space, "sampler": sampler, "scheduler": scheduler, "warnings": []}
    return Spec(experiment, conventions=Conventions(), **parts, **absent)


def extended(spec, trials):
    """As ``jaxtune sweep DIR trials=...`` makes it of a finished run."""
    stored = {"experiment": spec.written, "waves": None, "given": []}
    experiment = spec.experiment.model_copy(update={"trials": trials})
    waves = extended_waves(experiment, spec.space, spec.scheduler, stored)
    return replace(spec, experiment=experiment, waves=waves)


def rounds_of(spec):
    """Of validation. No recorded training counts as cheap."""
    return spec.validation(spec.sizes, cheap_steps=0).rounds


def tuning_cost(spec):
    return spec.job.planned_steps(spec.sizes) / STEPS[-1]


def cost_of(spec):
    """In full trainings, validation included. The benchmark checks the share of tie-breaks."""
    rounds = (x.top * x.seeds * (TIE_BREAKS_HELD if x.is_tie_break else 1) for x in rounds_of(spec))
    return tuning_cost(spec) + sum(rounds)


@cache
def largest_within(tuner, dimensions, trainings):
    keys = (TUNERS | VARIANTS | SLOW_VARIANTS)[tuner]
    # Halving makes a trial cost a third, and the cost does not rise evenly.
    specs = (spec_of(keys, dimensions, trials) for trials in range(3 * trainings, 1, -1))
    return next(spec for spec in specs if cost_of(spec) <= trainings)


@cache
def of_so_many_trials(tuner, dimensions, trials):
    keys, is_extended = BY_TRIALS[tuner]
    if is_extended:
        return extended(spec_of(keys, dimensions, trials // 2), trials)
    return spec_of(keys, dimensions, trials)


class Outcome(NamedTuple):
    regret: float
    is_covered: float  # NaN where no interval is given
    is_clear: bool
    trainings: float


class Replay:
    def __init__(self, task, repeat):
        self.task, self.repeat = task, repeat
        self.rng = np.random.default_rng([repeat, zlib.crc32(task.name.encode())])
        seeds = self.rng.permutation(task.scores.shape[1])
        self.seen, self.unseen = np.split(task.scores[:, seeds], [TUNING_SEEDS], axis=1)

    def nearest(self, configs):
        places = self.task.places
        points = np.array([[config[f"x{k}"] for k in range(places.shape[1])] for config in configs])
        return ((places**2).sum(axis=1) - 2 * points @ places.T).argmin(axis=1)

    def train(self, configs):
        """Learning curves [configs, evaluations]."""
        return self.seen[self.nearest(configs), self.rng.integers(TUNING_SEEDS, size=len(configs))]

    def search(self, spec, name=""):
        """The configs, their ranking, their curves, the rung that each reached, and the noise."""
        spec.sampler._seed = zlib.crc32(f"{self.task.name} {self.repeat}{name}".encode())
        configs, curves, rung, state = [], np.empty((0, EVALUATIONS)), np.empty(0, int), {}

        def noise():
            is_seen = STEPS[1:] <= spec.scheduler.rungs[rung, None]
            setbacks = np.minimum(np.diff(curves), 0)[is_seen]
            return np.sqrt(np.mean(setbacks**2)) if len(setbacks) else None

        def ranking(trials):
            ends = spec.scheduler.rungs[rung[trials], None]
            members = Members(len(trials), 1, survivors_first=True)
            members.score, members.rung = curves[trials][ends == STEPS], rung[trials]
            members.curve_sum, members._stored_noise = curve_score(curves[trials], ends), noise()
            members.curve_weight[:] = 1
            return rank(members, spec.objective, np.arange(len(trials))[:, None])

        for wave in spec.sizes.waves:
            so_far = ranking(np.arange(wave.start)) if wave.start else None
            told = (so_far.utility, so_far.rank) if so_far else (np.empty(0), np.empty(0))
            drawn, state = spec.sampler.draw(configs, *told, len(wave), state)
            configs += drawn
            curves = np.vstack([curves, self.train(configs[wave.start :])])
            rung, going = np.pad(rung, (0, len(wave))), np.array(wave)
            for number, step in enumerate(spec.scheduler.rounds, start=1):
                now = ranking(going)
                shown = Round(number, step, going, now.score, now.rank, {}, {}, ())
                going = going[~np.array(spec.scheduler.decide(shown, {}).stop)]
                rung[going] += 1
        return configs, ranking(np.arange(len(configs))), curves, rung, noise()

    def earlier_run(self, spec):
        configs, ranking, *_ = self.search(spec, " earlier")
        varied = {name: [config[name] for config in configs] for name in spec.space.drawn}
        scores, ranks = ranking.utility.tolist(), ranking.rank.tolist()
        return EarlierRun(is_comparable=True, varied=varied, fixed={}, scores=scores, ranks=ranks)

    def collapses(self, spec, configs, curves, is_whole, rows):
        scores = [[row["score"] for row in its] for its in by_leader(rows).values()]
        deviation, places = (
            pooled_variance(scores) ** 0.5,
            np.array([[*x.values()] for x in configs]),
        )
        variances = [collapse_variance(curves[is_whole, -1], places[is_whole].T, deviation)]
        for step in spec.scheduler.rounds[:1]:
            variances.append(collapse_variance(curves[:, step // EVERY - 1], places.T, deviation))
        return Collapses(is_whole.sum(), max(variances))

    def run(self, spec):
        def retrain(leaders, nths):
            leaders = [leader for leader in leaders for _ in nths]
            curves = self.train([leader.config for leader in leaders])
            return [
                {"trial": x.trial, "population": None, "score": curve[-1], "status": "finished"}
                | ({"curve_score": curve_score(curve, STEPS[-1])} if is_by_curve(spec) else {})
                for x, curve in zip(leaders, curves, strict=True)
            ]

        configs, final, curves, rung, noise = self.search(spec)
        is_whole = rung == len(spec.scheduler.rounds)
        whole = np.where(is_whole, curve_score(curves, STEPS[-1]), np.nan)
        top = rounds_of(spec)[0].top if rounds_of(spec) else 1
        leaders = [
            Leader(k, None, final.score[k], whole[k], configs[k])
            for k in with_the_best_last(final.order, final.score)[:top]
        ]
        rows = race(rounds_of(spec), leaders, spec.objective, retrain, noise=noise)
        ranked = estimates(
            rows, spec.objective, self.collapses(spec, configs, curves, is_whole, rows)
        )
        (winner,) = self.nearest([configs[(ranked or leaders)[0].trial]])
        means = self.task.scores[..., -1].mean(axis=1)
        regret = (means.max() - self.unseen[winner, :, -1].mean()) / (
            means.max() - np.median(means)
        )
        is_covered = np.nan
        if ranked and ranked[0].low is not None:
            is_covered = ranked[0].low <= self.seen[winner, :, -1].mean() <= ranked[0].high
        trainings = tuning_cost(spec) + len(rows)
        return Outcome(regret, is_covered, is_clearly_ahead(ranked, spec.objective), trainings)


def is_by_curve(spec):
    return spec.experiment.eval.rank_by == "curve"


def curve_score(curves, ends):
    weights = STEPS * (ends >= STEPS)
    return (curves * weights).sum(axis=-1) / weights.sum(axis=-1)


def replay_of(task, repeat, tuner, trainings):
    replay, dimensions = Replay(task, repeat), task.places.shape[1]
    if tuner in BY_TRIALS:
        return replay.run(of_so_many_trials(tuner, dimensions, trainings))
    spec = largest_within(tuner, dimensions, trainings)
    if tuner == "warm start":  # from a search of its own, which cannot name the winner
        earlier = replay.earlier_run(largest_within("auto", dimensions, EARLIER_TRAININGS))
        spec = spec_of(TUNERS[tuner], dimensions, spec.experiment.trials, [earlier])
    return replay.run(spec)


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

    def share_to_match(self, tuner, budgets=(8, 16, 32, 64)):
        """Of random search's 64 trainings, interpolated in the logarithm."""
        goal = self.outcomes("random", 64).regret.mean()
        regrets = np.minimum.accumulate([self.outcomes(tuner, n).regret.mean() for n in budgets])
        needed = np.exp(np.interp(-goal, -regrets, np.log(budgets), right=np.inf))
        harness.figure(f"{tuner}: share that matches random search", f"{needed / 64:.2f}")

    def identical_configs(self):
        """Every draw trains as one config, a different one in each repeat."""
        clear = [
            Replay(Task(name, places[:1], scores[None, repeat % len(scores)]), repeat)
            .run(spec_of({}, places.shape[1], 32))
            .is_clear
            for name, places, scores in self.tasks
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
    arguments = parser.parse_args()
    bench = Bench(list(tasks_in(arguments.runs)), arguments.repeats)
    harness.heading(f"Replay of {len(bench.tasks)} tasks, {arguments.repeats} paired repeats each")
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
    bench.compare("default", "random", 64)
    for tuner in ("default", "auto"):
        spent = bench.outcomes(tuner, 64).trainings.mean()
        harness.figure(f"{tuner} at 64: trainings, with the tie-breaks", f"{spent:.3f}")
    for trainings in (16, 64, 256):
        bench.compare("auto", "default", trainings)
        for tuner in ("default", "auto"):
            covered, name = bench.outcomes(tuner, trainings).is_covered, f"{tuner} at {trainings}"
            harness.figure(f"{name}: intervals that hold", f"{np.nanmean(covered):.3f}")
            harness.figure(f"{name}: no interval", f"{np.isnan(covered).mean():.3f}")
    for tuner in ("default", "auto"):
        bench.share_to_match(tuner)
    with np.errstate(invalid="ignore", divide="ignore"):  # one config has no regret
        bench.identical_configs()


if __name__ == "__main__":
    main()
