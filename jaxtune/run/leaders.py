"""The trials that lead, or under PBT the members, each with the config that its weights had."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from jaxtune.config.schema import Experiment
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


def best_leader(
    study: Study, ledger: RunState, who: tuple[int, int | None] | None
) -> Leader | None:
    """The trial and seed `who`, if validation named them, or else the first in the standings."""
    ranking = ledger.ranking()
    entry = ranking.order[0]
    if who:
        entry = (who[0] * study.experiment.seeds + (who[1] or 0)) // ledger.ranked_together
    return _leader(study, ledger, ranking, entry)


def worth_retraining(study: Study, ledger: RunState, top: int) -> list[Leader]:
    """Where scores reach a ceiling, many trials tie. Those that did well all along go first."""
    ranking = ledger.ranking()
    order = ranking.order
    if not study.experiment.pbt:  # there, a member's past is not that of its weights
        scores = read_csv("".join(ledger.metrics).encode()).groupby("trial")["score"]
        all_along = scores.mean().reindex(range(len(order))).to_numpy(float)
        order = np.lexsort((-study.experiment.eval.sign * all_along, ranking.rank))
    return [leader for entry in order[:top] if (leader := _leader(study, ledger, ranking, entry))]


def _leader(study: Study, ledger: RunState, ranking: Ranking, entry: int) -> Leader | None:
    """None if that entry has no score."""
    if np.isnan(score := float(ranking.score[entry])):
        return None
    trial, seed = divmod(int(entry) * ledger.ranked_together, study.experiment.seeds)
    config = study.configs[trial]
    if chain := lineage.ancestry(ledger.copies, trial, seed):
        config = _lived_through(study.configs[chain[0]["donor"]], chain, study.experiment)
    return Leader(trial, seed if study.experiment.pbt else None, score, config)


def _lived_through(first: Config, chain: list[Row], experiment: Experiment) -> Config:
    """The first ancestor's config, with each change at the age that the weights then had."""
    ages = [0, *lineage.ages(chain), math.inf]
    config, mutated = dict(first), experiment.pbt.mutate
    for name in [n for n, form in first.items() if n in mutated or isinstance(form, Schedule)]:
        points: dict[int, Any] = {}
        for copy, (start, end) in zip([None, *chain], itertools.pairwise(ages), strict=True):
            form = copy[f"{name}_new"] if copy and name in mutated else first[name]
            # A clone follows a schedule by its own count, which is this far behind its weights.
            lead = int(start) - (copy["step"] if copy else 0)
            changes = [step + lead for step in getattr(form, "points", ())]
            for age in [int(start), *(age for age in changes if start < age < end)]:
                if not points or value_at(form, age - lead) != points[max(points)]:
                    points[age] = value_at(form, age - lead)
        points = {age: value for age, value in points.items() if age < experiment.total_steps}
        config[name] = Schedule(points) if len(points) > 1 else points[0]
    return config
