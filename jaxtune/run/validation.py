"""Retraining the leaders from scratch on unused seeds, in one round or as a race."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from jaxtune.config.schema import Stop
from jaxtune.results.estimates import estimates, is_beaten
from jaxtune.run.leaders import Leader
from jaxtune.run.prepare.draws import Draws
from jaxtune.run.prepare.retrainings import Retrainings
from jaxtune.run.prepare.study import Study
from jaxtune.run.state import RunState
from jaxtune.search.checked_scheduler import CheckedScheduler
from jaxtune.store.csv_files import Row

Retrain = Callable[[list[Leader], range], list[Row] | None]
"""Retrains leaders, each for these of its retrainings. It returns None if time runs out."""


def race(
    rounds: Sequence[Retrainings],
    leaders: list[Leader],
    mode: str,
    retrain: Retrain,
    baseline: int | None = None,
) -> list[Row] | None:
    """The rows of validation.csv.

    Later rounds are for the leaders that are still in doubt, and for the `baseline` trial.
    """
    by_name = {leader.who: leader for leader in leaders}
    tuned = {leader.who: leader.curve_score for leader in leaders}
    rows: list[Row] = []
    done = 0
    for top, seeds in rounds:
        if rows:
            ranked = [x for x in estimates(rows, mode, tuned, baseline) if x.seeds + x.lost == done]
            rivals = [x for x in ranked if x.trial != baseline][: top - (baseline is not None)]
            in_doubt = [x for x in rivals[2:] if not is_beaten(x, ranked, mode)]
            kept = [*rivals[:2], *in_doubt, *(x for x in ranked if x.trial == baseline)]
            leaders = [by_name[x.trial, x.seed] for x in kept]
        if (new := retrain(leaders, range(done, done + seeds)) if leaders else []) is None:
            return None
        rows, done = rows + new, done + seeds
    return rows


def retraining(study: Study, leaders: list[Leader], nths: range) -> Study:
    """A study of the leaders, on the programs of the first. Its seeds come after all of those."""
    experiment, most = study.experiment, sum(each.seeds for each in study.retrainings)
    streams = [
        (leader.trial, experiment.seeds + (leader.seed or 0) * most + nth)
        for leader in leaders
        for nth in nths
    ]
    only_the_end = {"every": experiment.total_steps, "rank_by": "last"}
    needs_curves = study.is_race and experiment.eval.rank_by == "curve"
    changes = {
        "seeds": len(nths),
        "scheduler": None,
        "search": experiment.search.model_copy(update={"wave": None}),
        "eval": experiment.eval.model_copy(update={} if needs_curves else only_the_end),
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


def rows_of(state: RunState, leaders: list[Leader]) -> list[Row]:
    """For validation.csv, from the state of a finished `retraining`."""
    study, scores = state.study, state.scores_to_show
    assert study.streams is not None
    return [
        {
            "trial": trial,
            "seed": seed,
            **{name: float(column[member]) for name, column in scores.items()},
            "status": status,
            "steps": int(state.steps[member]),
            "population": leaders[member // study.experiment.seeds].seed,
        }
        for member, ((trial, seed), status) in enumerate(
            zip(study.streams.tolist(), state.status().tolist(), strict=True)
        )
    ]
