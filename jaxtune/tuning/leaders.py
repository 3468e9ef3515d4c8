"""The trials that lead, or under PBT the members, each with the config that its weights had."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from jaxtune.config.schema import Experiment
from jaxtune.config.space import Config
from jaxtune.config.values import Schedule, value_at
from jaxtune.store import lineage
from jaxtune.store.tables import Row, read_csv
from jaxtune.tuning.ledger import Ledger
from jaxtune.tuning.study import Study


class Leader(NamedTuple):
    trial: int
    seed: int | None
    score: float
    config: Config


def leader_at(study: Study, ledger: Ledger, trial: int, seed: int | None) -> Leader:
    """`seed` is None outside PBT."""
    entry = (trial * study.experiment.seeds + (seed or 0)) // ledger.ranked_together
    config = study.configs[trial]
    if chain := lineage.ancestry(ledger.copies, trial, seed or 0):
        config = _lived_through(study.configs[chain[0]["donor"]], chain, study.experiment)
    return Leader(trial, seed, float(ledger.standings().score[entry]), config)


def first_in_standings(study: Study, ledger: Ledger) -> Leader | None:
    return next(iter(_leaders(study, ledger, ledger.standings().order[:1])), None)


def worth_retraining(study: Study, ledger: Ledger, top: int) -> list[Leader]:
    """Where scores reach a ceiling, many trials tie. Those that did well all along go first."""
    standings = ledger.standings()
    order = standings.order
    if not study.experiment.pbt:  # there, a member's past is not that of its weights
        scores = read_csv("".join(ledger.metrics).encode()).groupby("trial")["score"]
        all_along = scores.mean().reindex(range(len(order))).to_numpy(float)
        order = np.lexsort((-study.experiment.eval.sign * all_along, standings.rank))
    return _leaders(study, ledger, order[:top])


def _leaders(study: Study, ledger: Ledger, entries: np.ndarray) -> list[Leader]:
    """Of those `entries` of the standings that have a score."""
    scored = entries[~np.isnan(ledger.standings().score[entries])]
    who = map(ledger.identity, scored * ledger.ranked_together)
    is_pbt = study.experiment.pbt is not None
    return [leader_at(study, ledger, x["trial"], x["seed"] if is_pbt else None) for x in who]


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
