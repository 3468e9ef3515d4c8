"""The race among the leaders: who is retrained on more seeds, round by round."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxtune.core.types import Row
from jaxtune.selection.candidates import Who
from jaxtune.selection.estimates import (
    FEWEST_SEEDS,
    Collapses,
    Estimate,
    by_leader,
    estimates,
    is_ahead,
)
from jaxtune.selection.objective import Objective
from jaxtune.selection.race_sizes import Retrainings
from jaxtune.space.search_space import Config


class Leader(NamedTuple):
    """A candidate, as tuning left it. `curve_score` is that of a whole training, or else NaN.

    `excess` is that over the constraints, and is below 0 by the room that they leave it.
    """

    trial: int
    seed: int | None
    score: float
    curve_score: float
    config: Config
    excess: float = 0.0

    @property
    def who(self) -> Who:
        return self.trial, self.seed


Retrain = Callable[[list[Leader], range], list[Row] | None]
"""Retrains leaders, each for these of its retrainings. It returns None if time runs out."""


def race(
    rounds: Sequence[Retrainings],
    leaders: list[Leader],
    objective: Objective,
    retrain: Retrain,
    baseline: int | None = None,
    noise: float | None = None,
    reserves: Sequence[Leader] = (),
) -> list[Row] | None:
    """The rows of all retrainings.

    After the first round, seeds go to the leader with the best mean score, to those with the best
    curves, and to the `baseline` trial. `noise` is that of one evaluation.

    While no leader proves feasible, `reserves` take the places of all but the nearest. They come
    best first, and each kept the constraints in tuning with more room than the one before.
    """
    by_name = {leader.who: leader for leader in [*leaders, *reserves]}
    rows: list[Row] = []
    done = 0
    for each in rounds:
        if rows:
            ranked = estimates(rows, objective, Collapses(), baseline)
            by_curve = _by_curve(ranked, rows, by_name, objective, noise)
            if each.is_tie_break:
                kept = [x.who for x in _in_doubt(ranked, by_curve, objective)]
            else:
                untried = _without_a_chance(rows)
                top = max(each.top - len(untried), 1 + (baseline is not None))
                going_on = _going_on(ranked, by_curve, top, baseline, objective)
                kept = [x.who for x in going_on] + untried
            if safer := _with_more_room(ranked, rows, by_name, reserves):
                kept = [*safer[: max(each.top - 1, 1)], ranked[0].who, *kept]
            leaders = [by_name[who] for who in dict.fromkeys(kept)][: each.top]
        if not leaders:
            break
        if (new := retrain(leaders, range(done, done + each.seeds))) is None:
            return None
        rows, done = rows + new, done + each.seeds
    return rows


def _with_more_room(
    ranked: list[Estimate],
    rows: list[Row],
    leaders: Mapping[Who, Leader],
    reserves: Sequence[Leader],
) -> list[Who]:
    """If no leader is feasible, the untried reserves whose room covers the nearest one's luck."""
    if not ranked or not ranked[0].violation:
        return []
    tried, luck = by_leader(rows), ranked[0].violation - leaders[ranked[0].who].excess
    untried = [x for x in reserves if x.who not in tried]
    return [x.who for x in untried if x.excess + luck <= 0] or [x.who for x in untried[-1:]]


def _without_a_chance(rows: list[Row]) -> list[Who]:
    """The leaders whose environments have failed in all their retrainings so far."""
    pairs = by_leader(rows).items()
    return [who for who, its in pairs if all(row["status"] == "failed" for row in its)]


def _by_curve(
    ranked: list[Estimate],
    rows: list[Row],
    leaders: Mapping[Who, Leader],
    objective: Objective,
    noise: float | None,
) -> list[Estimate]:
    """In the order of all their curves, which tell more than a few last scores do."""
    if "curve_score" not in rows[0]:
        return ranked
    rows_of = by_leader(rows)

    def utility(x: Estimate) -> float:
        runs = [leaders[x.who]._asdict(), *rows_of[x.who]]
        score, curve = (np.array([run[name] for run in runs]) for name in ("score", "curve_score"))
        return objective.utility(float(np.nanmean(objective.to_rank_by(score, curve, noise))))

    return sorted(ranked, key=lambda x: (*x.faults, -utility(x)))


def _going_on(
    ranked: list[Estimate],
    by_curve: list[Estimate],
    top: int,
    baseline: int | None,
    objective: Objective,
) -> list[Estimate]:
    """At least two go on besides the baseline, so that the winner has a rival."""
    best = [x for x in ranked if x.trial != baseline][:1]
    others = [x for x in by_curve if x.trial != baseline and x not in best]
    # A lower score may yet win, until the best is known to be feasible.
    unbeaten = [
        x for x in others if not (is_ahead(best[0], x, objective) and best[0].is_clearly_feasible)
    ] or others[:1]
    kept = [*best, *unbeaten][: top - (baseline is not None)]
    return kept + [x for x in ranked if x.trial == baseline]


def _in_doubt(
    ranked: list[Estimate], by_curve: list[Estimate], objective: Objective
) -> list[Estimate]:
    """The two who need more seeds, if scores and curves disagree or the best has had too few.

    The best also needs more while it is not clear whether it keeps the constraints.
    """
    if len(ranked) < 2:
        return []
    if by_curve[0] != ranked[0] and not is_ahead(ranked[0], by_curve[0], objective):
        return [ranked[0], by_curve[0]]
    fewest = min(FEWEST_SEEDS, max(x.seeds for x in ranked))
    is_settled = ranked[0].is_clearly_feasible or ranked[0].is_clearly_infeasible
    return ranked[:2] if ranked[0].seeds < fewest or not is_settled else []


def with_the_best_last(order: np.ndarray, last: np.ndarray) -> list[int]:
    """`order`, with the candidate that has the highest `last` score in second place."""
    best = order[np.nan_to_num(last[order], nan=-np.inf).argmax()] if len(order) else None
    return list(dict.fromkeys(map(int, [*order[:1], *order[order == best], *order])))
