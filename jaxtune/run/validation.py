"""Retraining the leaders from scratch on unused seeds."""

from dataclasses import replace

import numpy as np

from jaxtune.config.schema import Stop
from jaxtune.run.leaders import Leader
from jaxtune.run.prepare.draws import Draws
from jaxtune.run.prepare.study import Study
from jaxtune.run.state import RunState
from jaxtune.search.checked_scheduler import CheckedScheduler
from jaxtune.store.csv_files import Row


def retraining(study: Study, leaders: list[Leader], seeds: int) -> Study:
    """A study of the leaders, on the programs of the first. Its seeds come after all of those."""
    experiment = study.experiment
    streams = [
        (leader.trial, experiment.seeds + (leader.seed or 0) * seeds + nth)
        for leader in leaders
        for nth in range(seeds)
    ]
    changes = {
        "seeds": seeds,
        "scheduler": None,
        "search": experiment.search.model_copy(update={"wave": None}),
        "eval": experiment.eval.model_copy(update={"every": experiment.total_steps}),
        "stop": Stop(),
    }
    configs = [leader.config for leader in leaders]
    experiment = experiment.model_copy(update=changes)
    return replace(
        study,
        experiment=experiment,
        scheduler=CheckedScheduler(experiment, study.space),
        draws=Draws(configs, {}),
        configs=configs,
        streams=np.array(streams),
    )


def rows_of(study: Study, state: RunState, leaders: list[Leader]) -> list[Row]:
    """validation.csv, from the state of a finished `retraining`."""
    assert study.streams is not None
    return [
        {
            "trial": trial,
            "seed": seed,
            "score": float(state.score[member]),
            "status": status,
            "steps": int(state.steps[member]),
            "population": leaders[member // study.experiment.seeds].seed,
        }
        for member, ((trial, seed), status) in enumerate(
            zip(study.streams.tolist(), state.status().tolist(), strict=True)
        )
    ]
