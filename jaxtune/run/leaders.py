"""The trials that lead, or under PBT the members, each with the config that its weights had."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from jaxtune.config.space import Config
from jaxtune.config.values import Schedule, value_at
from jaxtune.results import lineage
from jaxtune.results.ranking import Ranking
from jaxtune.run.prepare.study import Study
from jaxtune.run.state import RunState
from jaxtune.store.csv_files import Row, read_csv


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
