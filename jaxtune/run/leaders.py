"""Who leads and who wins: trials, or under PBT members, with the config that the weights had."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from jaxtune.config.schema import Experiment, Search, Stop
from jaxtune.core.types import Row
from jaxtune.run.state import RunState
from jaxtune.selection import lineage
from jaxtune.selection.estimates import Collapses, Estimate, Who, estimates
from jaxtune.selection.ranking import Ranking
from jaxtune.setup.study import Study
from jaxtune.space.forms import Schedule, value_at
from jaxtune.space.search_space import Config
from jaxtune.store.csv_files import read_csv

_LONGEST_NAME = 45  # characters, which leaves room for "-best" in any script
# Of total_steps. Halving's first rung is here, as earlier scores say too little of the end.
_LEAST_SHARE_TO_WIN = 0.2


class Leader(NamedTuple):
    """`curve_score` is that of a whole training, or else NaN."""

    trial: int
    seed: int | None
    score: float
    curve_score: float
    config: Config

    @property
    def who(self) -> Who:
        return self.trial, self.seed


def _entry_of(study: Study, who: Who) -> int:
    return (who[0] * study.experiment.seeds + (who[1] or 0)) // study.ranked_together


def _steps_of_entries(state: RunState) -> np.ndarray:
    return state.steps.reshape(-1, state.study.ranked_together).max(axis=1)


def _in_order(state: RunState, ranking: Ranking) -> np.ndarray:
    """The entries, best first. Those that have reached any `stop.score` lead."""
    has_reached = state.has_reached_stop_score(ranking)[ranking.order]
    return ranking.order[np.argsort(~has_reached, kind="stable")]


def _first_in_tuning(study: Study, state: RunState, ranking: Ranking) -> Leader | None:
    """In a run that time has cut short, those that have barely trained do not count."""
    least = _LEAST_SHARE_TO_WIN * study.experiment.total_steps if state.cut_short else 0
    order = _in_order(state, ranking)
    order = order[_steps_of_entries(state)[order] >= least]
    return _leader(study, state, ranking, order[0]) if len(order) else None


def worth_retraining(study: Study, state: RunState, top: int) -> list[Leader]:
    """The `top` leaders. Of those that tie, as at a ceiling, the best all along go first.

    The best last score is among them, whatever its curve, and so is any baseline.
    """
    ranking, sign = state.ranking(), study.experiment.eval.sign
    # Under PBT, a member's past is not that of its weights.
    if study.experiment.eval.rank_by == "last" and not study.scheduler.clones:
        scores = read_csv("".join(state.metrics).encode()).groupby("trial")["score"]
        all_along = scores.mean().reindex(range(len(ranking.order))).to_numpy(float)
        ranking = ranking._replace(order=np.lexsort((-sign * all_along, ranking.rank)))
    order = _in_order(state, ranking)
    baseline = [] if study.baseline is None else [study.baseline]
    order = order[~np.isin(order, baseline)]
    entries = with_the_best_last(order, np.where(ranking.is_whole, sign * ranking.score, np.nan))
    entries = [*entries[: top - len(baseline)], *baseline]
    return [leader for entry in entries if (leader := _leader(study, state, ranking, entry))]


def with_the_best_last(order: np.ndarray, last: np.ndarray) -> list[int]:
    """`order`, with the entry that has the highest `last` score [entries] in second place."""
    best = order[np.nan_to_num(last[order], nan=-np.inf).argmax()] if len(order) else None
    return list(dict.fromkeys(map(int, [*order[:1], *order[order == best], *order])))


def _leader(study: Study, state: RunState, ranking: Ranking, entry: int) -> Leader | None:
    """That entry of the ranking, or None if it has no score."""
    if np.isnan(score := float(ranking.score[entry])):
        return None
    trial, seed = divmod(int(entry) * study.ranked_together, study.experiment.seeds)
    config = state.draws.configs[trial]
    if chain := lineage.ancestry(state.copies, trial, seed):
        config = _lived_through(state.draws.configs[chain[0]["donor"]], chain, study)
    is_whole = _steps_of_entries(state)[entry] >= study.experiment.total_steps
    curves = state.curve_score.reshape(-1, study.ranked_together)[entry]
    curve = float(np.nanmean(curves)) if is_whole else math.nan
    return Leader(trial, seed if study.scheduler.clones else None, score, curve, config)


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
    ranking = state.ranking()
    retrained = {(row["trial"], row["population"]) for row in state.retrained}
    leaders = [_leader(study, state, ranking, _entry_of(study, who)) for who in retrained]
    by_name = {leader.who: leader for leader in leaders if leader}
    collapses = Collapses(**state.collapses)
    validated = estimates(state.retrained, experiment.eval.mode, collapses, study.baseline)
    best = by_name[validated[0].who] if validated else _first_in_tuning(study, state, ranking)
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
