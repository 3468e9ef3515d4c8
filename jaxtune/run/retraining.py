"""The job that retrains some leaders, and what validation learns from it and from tuning."""

from dataclasses import replace

import numpy as np

from jaxtune.core.types import Row
from jaxtune.run.state import RunState
from jaxtune.search.checked_scheduler import no_scheduler
from jaxtune.selection.candidates import Candidates
from jaxtune.selection.collapses import collapses_in
from jaxtune.selection.estimates import Collapses
from jaxtune.selection.race import Leader
from jaxtune.setup.draws import Draws
from jaxtune.setup.job import Job, Sizes
from jaxtune.setup.spec import ValidationPlan


def collapses_of(state: RunState, retrained: list[Row], baseline: int | None) -> Collapses:
    """What tuning shows of them. Tasks collapse independently, and a score is their mean."""
    job, scale, found = state.job, state.members.scale, []
    metrics = state.metrics_that_count.normalised(scale)
    first_round = None if state.twin_rows else next(iter(job.scheduler.rounds), None)
    end = None if state.copies else job.total_steps  # a clone's last score is not its config's
    for task in range(len(job.tasks)):
        rows = [row for row in retrained if row.get("task") == job.tasks.name_of(task)]
        rows = [row | {"score": float(scale.normalised(row["score"], task))} for row in rows]
        steps = (x and int(job.on_tasks(x, np.array(task))) for x in (first_round, end))
        its = metrics.only(metrics["task"] == task)
        found.append(collapses_in(its, rows, job.objective, baseline, *steps))
    trainings, variances = zip(*found, strict=True)
    return Collapses(min(trainings), sum(variances) / len(found) ** 2)


def retraining(tuning: Job, plan: ValidationPlan, leaders: list[Leader], nths: range) -> Job:
    """The job of these of the leaders' retrainings. Their seeds come after all of tuning's."""
    most = sum(each.seeds for each in plan.rounds)
    streams = [
        (x.trial, tuning.seeds + (x.seed or 0) * most + nth)
        for x in leaders
        for _ in range(len(tuning.tasks))
        for nth in nths
    ]
    job = replace(
        tuning,
        scheduler=no_scheduler(tuning.total_steps, tuning.scheduler.largest_rollout),
        candidates=Candidates(len(nths), len(tuning.tasks)),
        draws=Draws([leader.config for leader in leaders], {}),
        sizes=Sizes(0, [len(leaders)]),
        stop_score=None,
        streams=np.array(streams),
        shares_episodes=False,
    )
    if plan.is_race and job.objective.rank_by == "curve":
        return job
    return replace(
        job, eval_every=job.total_steps, objective=replace(job.objective, rank_by="last")
    )


def validation_rows(state: RunState, leaders: list[Leader]) -> list[Row]:
    """For validation.csv, from the state of a finished `retraining`."""
    members, status = state.members, state.status().tolist()
    scores = {name: getattr(members, name) for name in state.job.objective.score_columns}
    scores |= members.recorded
    return [
        {
            **members.identity(row) | {"trial": trial, "seed": seed},
            **{name: float(column[row]) for name, column in scores.items()},
            "status": status[row],
            "steps": int(members.steps[row]),
            "population": leaders[members.trial_of(row)].seed,
        }
        for row, (_, trial, seed) in enumerate(state.identities(np.arange(len(members))).tolist())
    ]
