"""Retraining the leaders from scratch on unused seeds, in one round or as a race."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from jaxtune.config.schema import Stop
from jaxtune.core.types import Row
from jaxtune.run.leaders import Leader
from jaxtune.run.state import RunState
from jaxtune.search.checked_scheduler import CheckedScheduler
from jaxtune.selection.estimates import (
    FEWEST_SEEDS,
    Collapses,
    Estimate,
    Who,
    by_leader,
    estimates,
    is_ahead,
)
from jaxtune.selection.ranking import merit_of
from jaxtune.setup.draws import Draws
from jaxtune.setup.retrainings import Retrainings
from jaxtune.setup.study import Study

Retrain = Callable[[list[Leader], range], list[Row] | None]
"""Retrains leaders, each for these of its retrainings. It returns None if time runs out."""


def race(
    rounds: Sequence[Retrainings],
    leaders: list[Leader],
    mode: str,
    retrain: Retrain,
    baseline: int | None = None,
    noise: float | None = None,
) -> list[Row] | None:
    """The rows of validation.csv.

    After the first round, seeds go to the leader with the best mean score, to those with the best
    curves, and to the `baseline` trial. `noise` is that of one evaluation.
    """
    by_name = {leader.who: leader for leader in leaders}
    rows: list[Row] = []
    done = 0
    for each in rounds:
        if rows:
            ranked = estimates(rows, mode, Collapses(), baseline)
            by_curve = _by_curve(ranked, rows, by_name, mode, noise)
            if each.is_tie_break:
                kept = [x.who for x in _in_doubt(ranked, by_curve, mode)]
            else:
                untried = _without_a_chance(rows)
                top = max(each.top - len(untried), 1 + (baseline is not None))
                kept = [x.who for x in _going_on(ranked, by_curve, top, baseline, mode)] + untried
            leaders = [by_name[who] for who in kept[: each.top]]
        if not leaders:
            break
        if (new := retrain(leaders, range(done, done + each.seeds))) is None:
            return None
        rows, done = rows + new, done + each.seeds
    return rows


def _without_a_chance(rows: list[Row]) -> list[Who]:
    """The leaders whose environments have failed in all their retrainings so far."""
    pairs = by_leader(rows).items()
    return [who for who, its in pairs if all(row["status"] == "failed" for row in its)]


def _by_curve(
    ranked: list[Estimate],
    rows: list[Row],
    leaders: Mapping[Who, Leader],
    mode: str,
    noise: float | None,
) -> list[Estimate]:
    """In the order of all their curves, which tell more than a few last scores do."""
    rows_of, sign = by_leader(rows), 1 if mode == "max" else -1
    if "curve_score" not in rows[0]:
        return ranked

    def merit(x: Estimate) -> float:
        runs = [leaders[x.who]._asdict(), *rows_of[x.who]]
        score, curve = (np.array([run[name] for run in runs]) for name in ("score", "curve_score"))
        return float(np.nanmean(merit_of(score, curve, noise)))

    return sorted(ranked, key=lambda x: (not x.is_reliable, -sign * merit(x)))


def _going_on(
    ranked: list[Estimate], by_curve: list[Estimate], top: int, baseline: int | None, mode: str
) -> list[Estimate]:
    """At least two go on besides the baseline, so that the winner has a rival."""
    best = [x for x in ranked if x.trial != baseline][:1]
    others = [x for x in by_curve if x.trial != baseline and x not in best]
    unbeaten = [x for x in others if not is_ahead(best[0], x, mode)] or others[:1]
    kept = [*best, *unbeaten][: top - (baseline is not None)]
    return kept + [x for x in ranked if x.trial == baseline]


def _in_doubt(ranked: list[Estimate], by_curve: list[Estimate], mode: str) -> list[Estimate]:
    """The two who need more seeds, if scores and curves disagree or the best has had too few."""
    if len(ranked) < 2:
        return []
    if by_curve[0] != ranked[0] and not is_ahead(ranked[0], by_curve[0], mode):
        return [ranked[0], by_curve[0]]
    fewest = min(FEWEST_SEEDS, max(x.seeds for x in ranked))
    return ranked[:2] if ranked[0].seeds < fewest else []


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
