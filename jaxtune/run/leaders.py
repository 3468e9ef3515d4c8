"""Who leads and who wins, with the config that each one's weights had."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from jaxtune.core.types import Row
from jaxtune.run.state import RunState
from jaxtune.selection import lineage
from jaxtune.selection.candidates import Ranking
from jaxtune.selection.constraints import pareto_front
from jaxtune.selection.estimates import Collapses, Estimate, estimates
from jaxtune.selection.race import Leader, with_the_best_last
from jaxtune.setup.job import Job
from jaxtune.space.forms import Schedule, value_at
from jaxtune.space.search_space import Config

# Of total_steps. Halving's first rung is here, as earlier scores say too little of the end.
_LEAST_SHARE_TO_WIN = 0.2


class Winner(NamedTuple):
    """The best `leader`. What validation found is in `validated`, with the winner first."""

    leader: Leader
    validated: list[Estimate]


def find_winner(state: RunState, baseline: int | None) -> Winner | None:
    job, ranking = state.job, state.ranking()
    validated = estimates(state.retrainings, job.objective, Collapses(**state.collapses), baseline)
    if validated:
        firsts = [job.candidates.number_of(validated[0].who)]
    else:  # in a run that time has cut short, those that have barely trained do not count
        least = _LEAST_SHARE_TO_WIN if state.cut_short else 0
        order = _in_order(state, ranking)
        firsts = order[_share_trained(state)[order] >= least][:1].tolist()
    leaders = _leaders(state, ranking, firsts)
    return Winner(leaders[0], validated) if leaders else None


def _share_trained(state: RunState) -> np.ndarray:
    """For each candidate, by its furthest member on the task that is furthest behind."""
    members, rows = state.members, state.job.candidates.rows(state.members)
    shares = (members.steps / members.total_steps)[rows].reshape(len(rows), len(members.tasks), -1)
    return shares.max(axis=2).min(axis=1)


def worth_retraining(state: RunState, top: int, baseline: int | None) -> list[Leader]:
    """The `top` leaders. Of those that tie, as at a ceiling, the best all along go first.

    The best feasible last score is among them, whatever its curve, and so is any `baseline`.
    So is the winner of a validation that this one replaces.
    """
    job, ranking, utility = state.job, state.ranking(), state.job.objective.utility
    if job.objective.rank_by == "last" and not state.copies:  # a clone's past is another's
        means = state.metrics_that_count.normalised(state.members.scale).mean_scores(
            state.sizes.trials
        )
        trials, _ = state.members.trial_and_seed(job.candidates.rows(state.members)[:, 0])
        ranking = ranking._replace(order=np.lexsort((-utility(means[trials]), ranking.rank)))
    order, kept = _in_order(state, ranking), [] if baseline is None else [baseline]
    last = np.where(ranking.is_eligible, utility(ranking.score), np.nan)
    best = with_the_best_last(order[~np.isin(order, kept)], last)
    best = best[: top - len(kept)] + kept
    if state.earlier_winner and (won := job.candidates.number_of(state.earlier_winner)) not in best:
        best[-1 - len(kept)] = won
    return _leaders(state, ranking, best)


def reserves(state: RunState) -> list[Leader]:
    """The feasible that keep the constraints with more room than any that ranks higher."""
    ranking = state.ranking()
    is_feasible = ranking.is_eligible & bool(state.job.objective.bounds)
    front = pareto_front(np.where(is_feasible, -ranking.rank, np.nan), ranking.excess)
    return _leaders(state, ranking, front.tolist())


def _in_order(state: RunState, ranking: Ranking) -> np.ndarray:
    """The candidates, best first. Those that have reached any `stop.score` lead."""
    has_reached = state.has_reached_stop_score(ranking)[ranking.order]
    return ranking.order[np.argsort(~has_reached, kind="stable")]


def _leaders(state: RunState, ranking: Ranking, candidates: list[int]) -> list[Leader]:
    """Those of the `candidates` that have a score."""
    job, members, leaders = state.job, state.members, []
    rows, is_whole = job.candidates.rows(members), _share_trained(state) >= 1
    curves = members.scale.normalised(members.curve_score, members.task)
    for number in (x for x in candidates if not np.isnan(ranking.score[x])):
        trial, seed = job.candidates.who(number)
        config = state.draws.configs[trial]
        if chain := lineage.ancestry(state.copies, trial, seed or 0):
            config = _lived_through(state.draws.configs[chain[0]["donor"]], chain, job)
        by_task = curves[rows[number]].reshape(len(job.tasks), -1)
        curve = float(np.nanmean(by_task, axis=1).mean()) if is_whole[number] else math.nan
        score, excess = float(ranking.score[number]), float(ranking.excess[number])
        leaders.append(Leader(trial, seed, score, curve, config, excess))
    return leaders


def _lived_through(first: Config, chain: list[Row], job: Job) -> Config:
    """The first ancestor's config, with each change at the age that the weights then had."""
    ages = [0, *lineage.ages(chain), math.inf]
    config, mutated = dict(first), job.scheduler.space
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
        points = {age: value for age, value in points.items() if age < max(job.tasks.steps)}
        config[name] = Schedule(points) if len(points) > 1 else points[0]
    return config
