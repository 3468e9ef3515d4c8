"""Who leads and who wins: trials, or under PBT members, with the config that the weights had."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from jaxtune.config.schema import Experiment, Search, Stop
from jaxtune.config.space import Config
from jaxtune.config.values import Schedule, value_at
from jaxtune.results import lineage
from jaxtune.results.ranking import Ranking, rank_trials
from jaxtune.run.prepare.study import Study
from jaxtune.run.state import RunState
from jaxtune.store.csv_files import Row, read_csv

_LONGEST_NAME = 45  # characters, which leaves room for "-best" in any script
_ROUNDING = 1e-6  # scores that differ by no more than this share are the same


class Leader(NamedTuple):
    trial: int
    seed: int | None
    score: float
    config: Config


def best_leader(study: Study, state: RunState, who: tuple[int, int | None] | None) -> Leader | None:
    """The trial and seed `who`, if validation named them, or else the first in the ranking."""
    ranking = state.ranking()
    entry = ranking.order[0]
    if who:
        entry = (who[0] * study.experiment.seeds + (who[1] or 0)) // study.ranked_together
    return _leader(study, state, ranking, entry)


def worth_retraining(study: Study, state: RunState, top: int) -> list[Leader]:
    """The `top` leaders. Of those that tie, as at a ceiling, the best all along go first."""
    ranking = state.ranking()
    order = ranking.order
    if not study.scheduler.clones:  # there, a member's past is not that of its weights
        scores = read_csv("".join(state.metrics).encode()).groupby("trial")["score"]
        all_along = scores.mean().reindex(range(len(order))).to_numpy(float)
        order = np.lexsort((-study.experiment.eval.sign * all_along, ranking.rank))
    return [leader for entry in order[:top] if (leader := _leader(study, state, ranking, entry))]


def _leader(study: Study, state: RunState, ranking: Ranking, entry: int) -> Leader | None:
    """That entry of the ranking, or None if it has no score."""
    if np.isnan(score := float(ranking.score[entry])):
        return None
    trial, seed = divmod(int(entry) * study.ranked_together, study.experiment.seeds)
    config = state.draws.configs[trial]
    if chain := lineage.ancestry(state.copies, trial, seed):
        config = _lived_through(state.draws.configs[chain[0]["donor"]], chain, study)
    return Leader(trial, seed if study.scheduler.clones else None, score, config)


def _lived_through(first: Config, chain: list[Row], study: Study) -> Config:
    """The first ancestor's config, with each change at the age that the weights then had."""
    ages = [0, *lineage.ages(chain), math.inf]
    config, mutated = dict(first), study.scheduler.space
    for name in [n for n, form in first.items() if n in mutated or isinstance(form, Schedule)]:
        points: dict[int, object] = {}
        for copy, (start, end) in zip([None, *chain], itertools.pairwise(ages), strict=True):
            form = copy[f"{name}_new"] if copy and name in mutated else first[name]
            # A clone follows a schedule by its own count, which is this far behind its weights.
            lead = int(start) - (copy["step"] if copy else 0)
            changes = [step + lead for step in getattr(form, "points", ())]
            for age in [int(start), *(age for age in changes if start < age < end)]:
                if not points or value_at(form, age - lead) != points[max(points)]:
                    points[age] = value_at(form, age - lead)
        points = {age: value for age, value in points.items() if age < study.experiment.total_steps}
        config[name] = Schedule(points) if len(points) > 1 else points[0]
    return config


class Estimate(NamedTuple):
    """A leader's mean over its retrainings, with a 95% interval if their scores differ."""

    trial: int
    seed: int | None
    mean: float
    low: float | None
    high: float | None
    seeds: int
    lost: int


def estimates(rows: list[Row], mode: str) -> list[Estimate]:
    """Each leader's estimate, best first. One whose retrainings gave no score is left out."""
    leaders = list(dict.fromkeys((row["trial"], row["population"]) for row in rows))
    if not leaders:
        return []
    scores = np.array([row["score"] for row in rows]).reshape(len(leaders), -1)
    order = rank_trials(np.isnan(scores), scores, mode).order
    return [
        _estimate(*leaders[nth], scores[nth]) for nth in order if np.isfinite(scores[nth]).any()
    ]


def _estimate(trial: int, seed: int | None, scores: np.ndarray) -> Estimate:
    from scipy.special import stdtrit  # slow to import

    kept = scores[~np.isnan(scores)]
    mean, n = float(kept.mean()), len(kept)
    if n < 2 or np.ptp(kept) <= _ROUNDING * abs(mean):
        return Estimate(trial, seed, mean, None, None, n, len(scores) - n)
    reach = float(stdtrit(n - 1, 0.975) * kept.std(ddof=1) / math.sqrt(n))
    return Estimate(trial, seed, mean, mean - reach, mean + reach, n, len(scores) - n)


def is_clearly_ahead(ranked: list[Estimate], mode: str) -> bool:
    """Whether the first one's interval is clear of every other's, on the better side."""

    def is_behind(other: Estimate) -> bool:
        worse, better = (other, ranked[0]) if mode == "max" else (ranked[0], other)
        high = worse.mean if worse.high is None else worse.high
        low = better.mean if better.low is None else better.low
        return min(worse.seeds, better.seeds) > 1 and high < low

    return len(ranked) > 1 and all(map(is_behind, ranked[1:]))


class Winner(NamedTuple):
    """The best leader, with its `score` in tuning. `validated` has it first, then its rivals."""

    trial: int
    seed: int | None
    score: float
    experiment: Experiment
    validated: list[Estimate]


def find_winner(study: Study, state: RunState) -> Winner | None:
    """The config or schedule to reuse, as an experiment of one trial."""
    experiment = study.experiment
    validated = estimates(state.retrained, experiment.eval.mode)
    best = best_leader(study, state, validated[0][:2] if validated else None)
    if best is None:
        return None
    one_trial = {
        "name": f"{str(experiment.name)[:_LONGEST_NAME]}-best",
        "trials": 1,
        "seed": (experiment.seed + 1) % 2**32,  # or a winning trial 0 would repeat its luck
        "space": None,
        "hparams": study.space.without_idle_settings(best.config),
        "include": [],
        "search": Search(),
        "scheduler": None,
        "validation": None,
        "stop": Stop(),
    }
    return Winner(*best[:3], experiment.model_copy(update=one_trial), validated)
