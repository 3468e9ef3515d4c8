"""One search, by jaxtune's own samplers, halving and validation, replayed on recorded RL runs.

The runs are an .npz file with, for each task, `<task>/configs` [config, hyperparameter],
`<task>/names`, `<task>/scores` [config, seed, evaluation] and `<task>/steps`. A task's name ends in
its learner's. docs/benchmarks.md names the data.

A tuner searches the unit cube, and a draw trains as the recorded config nearest to it, on one of
seven seeds. Its winner is judged on the other three. All tuners of a repeat share that split.
"""

import zlib
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from jaxtune.config.schema import parse_experiment
from jaxtune.core.hyperparameters import Hyperparameter
from jaxtune.search.protocols import Round
from jaxtune.search.resolve import resolve_search
from jaxtune.search.samplers.auto import AutoSampler, portfolio_of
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

EVALUATIONS, EVERY, TUNING_SEEDS = 10, 100_000, 7
EARLIER_TRAININGS = 64
TIE_BREAKS_HELD = 0.25
STEPS = EVERY * np.arange(1, EVALUATIONS + 1)
LAST, ONCE, SOBOL = {"eval": {"rank_by": "last"}}, {"validate": None}, {"search": "sobol"}
TUNERS = {
    "random": {"search": "random", **LAST, **ONCE},
    "sobol": SOBOL,
    "auto": {},
    "warm start": {"search": {"warm_start": "earlier"}},
}
VARIANTS = {
    "by curve, no validation": SOBOL | ONCE,
    "by last score": SOBOL | LAST,
    "halving from 10%": SOBOL | {"scheduler": {"type": "halving", "min_steps": EVERY}},
    "halving": SOBOL | {"scheduler": "halving"},
    "halving from 30%": SOBOL | {"scheduler": {"type": "halving", "min_steps": 3 * EVERY}},
    "auto without halving": {"scheduler": None},
}
SLOW_VARIANTS = {"tpe": {"search": "tpe"}, "gp": {"search": "gp"}}
BY_TRIALS = {  # whether half of them are added to a finished search
    f"{name}{how}": (keys, bool(is_extended))
    for name, keys in [("auto", TUNERS["auto"]), ("halving", VARIANTS["halving"])]
    for is_extended, how in enumerate([" at once", ", extended"])
}
IN_JAXTUNE = {
    "clip_eps": "clip_range",
    "minibatch_size": "batch_size",
    "target_epsilon": "exploration_final_eps",
}


class Task(NamedTuple):
    name: str
    places: np.ndarray  # [config, hyperparameter], from 0 to 1
    scores: np.ndarray  # [config, seed, evaluation]
    portfolio: tuple[dict, ...] = ()  # `auto`'s, as places

    def regret(self, scores):
        """Of a config's last `scores`: 0 for the task's best config, and 1 for its median one."""
        # Brax's physics can blow up under PPO, to returns that would swamp all others.
        floor = 0 if self.name.startswith("brax") and self.name.endswith("ppo") else -np.inf
        means = np.maximum(self.scores[..., -1], floor).mean(axis=1)
        return (means.max() - np.maximum(scores, floor).mean()) / (means.max() - np.median(means))


def as_places(draw, names, configs):
    """Those of its values that the recorded configs reach."""
    places = {}
    for nth, (name, column) in enumerate(zip(names, configs.T, strict=True)):
        value, column = draw.get(IN_JAXTUNE.get(name, name), np.nan), column[np.isfinite(column)]
        if column.min() <= value <= column.max():
            places[f"x{nth}"] = float(np.mean([column < value, column <= value]))
    return places


def tasks_in(path, has_curves=True, has_portfolio=False):
    """Where only the last evaluation is recorded, it stands for all, so no trial may stop."""
    with np.load(path) as data:
        for name in [key.removesuffix("/scores") for key in data if key.endswith("/scores")]:
            configs, scores = data[f"{name}/configs"], data[f"{name}/scores"].astype(float)
            if scores.shape[2] == (EVALUATIONS if has_curves else 1):
                ranks = rankdata(configs, axis=0, nan_policy="omit") - 0.5
                # A hyperparameter that is inactive lies in the middle.
                places = np.nan_to_num(ranks / np.isfinite(configs).sum(axis=0), nan=0.5)
                draws = portfolio_of(name.rpartition("_")[2]) if has_portfolio else ()
                portfolio = tuple(as_places(x, data[f"{name}/names"], configs) for x in draws)
                scores = scores.repeat(EVALUATIONS // scores.shape[2], axis=2)
                yield Task(name, places, scores, portfolio)


def spec_of(keys, dimensions, trials, earlier=()):
    """As much of a spec as choosing needs."""
    declared = [Hyperparameter(f"x{nth}", "value", float, 0.0, "") for nth in range(dimensions)]
    hparams = {each.name: {"low": 0, "high": 1} for each in declared}
    declared += [Hyperparameter(name, "loop", int, 1, "") for name in ("n_steps", "n_envs")]
    space = SearchSpace(declared, hparams)
    given = {"env": "recorded", "algo": None, "total_steps": int(STEPS[-1]), "trials": trials}
    keys = keys | {"eval": {"every": EVERY} | keys.get("eval", {})}
    experiment, sampler, scheduler = resolve_search(parse_experiment(given | keys), space, earlier)
    absent = dict.fromkeys(["lines", "draws", "waves", "budget", "origin", "stored"])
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


def validation_cost(spec):
    """In full trainings. The benchmark checks the share of tie-breaks."""
    return sum(
        x.top * x.seeds * (TIE_BREAKS_HELD if x.is_tie_break else 1) for x in rounds_of(spec)
    )


@cache
def largest_within(tuner, dimensions, trainings):
    keys = (TUNERS | VARIANTS | SLOW_VARIANTS)[tuner]
    # Halving makes a trial cost a third, and the cost does not rise evenly.
    specs = (spec_of(keys, dimensions, trials) for trials in range(3 * trainings, 1, -1))
    return next(spec for spec in specs if tuning_cost(spec) + validation_cost(spec) <= trainings)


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


class Tried(NamedTuple):
    """The trials of a search."""

    configs: list[dict]
    curves: np.ndarray  # [trial, evaluation], also past where it was stopped
    ends: np.ndarray  # the steps that each has trained for

    @property
    def noise(self):
        setbacks = np.minimum(np.diff(self.curves), 0)[STEPS[1:] <= self.ends[:, None]]
        return np.sqrt(np.mean(setbacks**2)) if len(setbacks) else None

    def ranking(self, objective, trials=slice(None)):
        curves, ends = self.curves[trials], self.ends[trials]
        members = Members(len(ends), 1, survivors_first=True)
        members.score, members.rung = curves[ends[:, None] == STEPS], ends // EVERY
        members.curve_sum, members._stored_noise = curve_score(curves, ends[:, None]), self.noise
        members.curve_weight[:] = 1
        return rank(members, objective, np.arange(len(ends))[:, None])

    def collapses(self, spec, rows):
        scores = [[row["score"] for row in its] for its in by_leader(rows).values()]
        deviation, is_whole = pooled_variance(scores) ** 0.5, self.ends == STEPS[-1]
        curves, places = self.curves, np.array([[*x.values()] for x in self.configs])
        variances = [collapse_variance(curves[is_whole, -1], places[is_whole].T, deviation)]
        for step in spec.scheduler.rounds[:1]:
            variances.append(collapse_variance(curves[:, step // EVERY - 1], places.T, deviation))
        return Collapses(is_whole.sum(), max(variances))


class Replay:
    """The turns of a repeat have the same split of the seeds, and other luck."""

    def __init__(self, task, repeat, turn=0):
        self.task, self.name = task, f"{task.name} {repeat}" + f" {turn}" * bool(turn)
        self.rng = np.random.default_rng([repeat, zlib.crc32(task.name.encode())])
        self.seeds = self.rng.permutation(task.scores.shape[1])
        self.seen, self.unseen = np.split(task.scores[:, self.seeds], [TUNING_SEEDS], axis=1)
        if turn:
            self.rng = self.rng.spawn(turn)[-1]

    def nearest(self, configs):
        places = self.task.places
        points = np.array([[config[f"x{k}"] for k in range(places.shape[1])] for config in configs])
        return ((places**2).sum(axis=1) - 2 * points @ places.T).argmin(axis=1)

    def train(self, configs):
        """Learning curves [configs, evaluations]."""
        return self.seen[self.nearest(configs), self.rng.integers(TUNING_SEEDS, size=len(configs))]

    def search(self, spec, name=""):
        spec.sampler._seed = zlib.crc32(f"{self.name}{name}".encode())
        if isinstance(spec.sampler._sampler, AutoSampler):
            spec.sampler._sampler.portfolio = self.task.portfolio
        tried, state = Tried([], np.empty((0, EVALUATIONS)), np.empty(0, int)), {}
        rungs = spec.scheduler.rungs
        for wave in spec.sizes.waves:
            so_far = tried.ranking(spec.objective) if wave.start else None
            told = (so_far.utility, so_far.rank) if so_far else (np.empty(0), np.empty(0))
            drawn, state = spec.sampler.draw(tried.configs, *told, len(wave), state)
            curves = np.vstack([tried.curves, self.train(drawn)])
            ends = np.r_[tried.ends, np.full(len(wave), rungs[0])]
            tried, going = Tried(tried.configs + drawn, curves, ends), np.array(wave)
            for number, step in enumerate(spec.scheduler.rounds, start=1):
                now = tried.ranking(spec.objective, going)
                shown = Round(number, step, going, now.score, now.rank, {}, {}, ())
                going = going[~np.array(spec.scheduler.decide(shown, {}).stop)]
                tried.ends[going] = rungs[number]
        return tried

    def earlier_run(self, spec):
        tried = self.search(spec, " earlier")
        ranking = tried.ranking(spec.objective)
        varied = {name: [config[name] for config in tried.configs] for name in spec.space.drawn}
        scores, ranks = ranking.utility.tolist(), ranking.rank.tolist()
        return EarlierRun(is_comparable=True, varied=varied, fixed={}, scores=scores, ranks=ranks)

    def run(self, spec):
        return self.validate(spec, self.search(spec))

    def validate(self, spec, tried):
        """Choose among the trials of any search, as a run of `spec` does."""

        def retrain(leaders, nths):
            leaders = [leader for leader in leaders for _ in nths]
            curves = self.train([leader.config for leader in leaders])
            return [
                {"trial": x.trial, "population": None, "score": curve[-1], "status": "finished"}
                | ({"curve_score": curve_score(curve, STEPS[-1])} if is_by_curve(spec) else {})
                for x, curve in zip(leaders, curves, strict=True)
            ]

        final, rounds = tried.ranking(spec.objective), rounds_of(spec)
        whole = np.where(tried.ends == STEPS[-1], curve_score(tried.curves, STEPS[-1]), np.nan)
        leaders = [
            Leader(k, None, final.score[k], whole[k], tried.configs[k])
            for k in with_the_best_last(final.order, final.score)[: rounds[0].top if rounds else 1]
        ]
        rows = race(rounds, leaders, spec.objective, retrain, noise=tried.noise)
        ranked = estimates(rows, spec.objective, tried.collapses(spec, rows))
        (winner,) = self.nearest([tried.configs[(ranked or leaders)[0].trial]])
        is_covered = np.nan
        if ranked and ranked[0].low is not None:
            is_covered = ranked[0].low <= self.seen[winner, :, -1].mean() <= ranked[0].high
        regret = self.task.regret(self.unseen[winner, :, -1])
        trainings = tried.ends.sum() / STEPS[-1] + len(rows)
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
