"""The config or schedule to reuse, as an experiment of one trial."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from jaxtune.config.schema import Experiment
from jaxtune.config.space import Config
from jaxtune.config.values import Schedule, value_at
from jaxtune.store import lineage
from jaxtune.store.tables import Row
from jaxtune.tuning.ledger import Ledger
from jaxtune.tuning.study import Study

_LONGEST_NAME = 45  # characters, which leaves room for "-best" in any script


class Winner(NamedTuple):
    trial: int
    seed: int | None
    score: float
    experiment: Experiment


def find_winner(study: Study, ledger: Ledger) -> Winner | None:
    standings, experiment = ledger.standings(), study.experiment
    entry = int(standings.order[0])
    if np.isnan(standings.score[entry]):
        return None
    trial, seed = divmod(entry * ledger.ranked_together, experiment.seeds)
    config, total_steps = study.configs[trial], experiment.total_steps
    if chain := lineage.ancestry(ledger.copies, trial, seed):
        config = _lived_through(
            study.configs[chain[0]["donor"]], chain, experiment.scheduler.mutate
        )
        total_steps += lineage.ages(chain)[-1] - chain[-1]["step"]
    one_trial = {
        "name": f"{str(experiment.name)[:_LONGEST_NAME]}-best",
        "total_steps": total_steps,
        "trials": 1,
        "hparams": study.space.without_idle_settings(config),
        "include": [],
        "scheduler": None,
    }
    score, retraining = float(standings.score[entry]), experiment.model_copy(update=one_trial)
    return Winner(trial, seed if experiment.scheduler else None, score, retraining)


def _lived_through(first: Config, chain: list[Row], mutated: list[str]) -> Config:
    """The first ancestor's config, with each change at the age that the weights then had."""
    ages = [0, *lineage.ages(chain), math.inf]
    config = dict(first)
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
        config[name] = Schedule(points) if len(points) > 1 else points[0]
    return config
