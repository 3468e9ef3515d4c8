"""The config or schedule to reuse, as an experiment of one trial."""

from typing import NamedTuple

import numpy as np

from jaxtune.config.schema import Experiment
from jaxtune.config.space import Config
from jaxtune.config.values import Schedule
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
    """The first ancestor's config, with the changes that each copy made as schedules."""
    config, ages = dict(first), lineage.ages(chain)
    for name in mutated:
        start = first[name].points if isinstance(first[name], Schedule) else {0: first[name]}
        points = {step: value for step, value in start.items() if step < ages[0]}
        for age, copy in zip(ages, chain, strict=True):
            if copy[f"{name}_new"] != points[max(points)]:
                points[age] = copy[f"{name}_new"]
        config[name] = Schedule(points) if len(points) > 1 else points[0]
    return config
