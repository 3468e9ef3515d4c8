"""Asking the sampler for a wave, and the scheduler for a round.

Once training has begun only the lead process asks, as another kind of CPU might round
sums differently.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from jaxtune.core.types import JsonObject
from jaxtune.engine.devices import distributed
from jaxtune.run.state import RunState
from jaxtune.search.checked_scheduler import Copy, Outcome
from jaxtune.search.protocols import Round, SearchEnded
from jaxtune.selection.candidates import rank
from jaxtune.selection.constraints import below_the_feasible
from jaxtune.setup.draws import Draws, draws_as_data, draws_from_data

T = TypeVar("T")

# In place of a trial's number in the random stream, so that no member shares it.
_SCHEDULER_STREAM = 2**32 - 1


def _as_the_lead_finds(ask: Callable[[], T]) -> T:
    """The answer must be JSON data."""
    with distributed.together():
        answer = ask() if distributed.is_lead() else None
    return distributed.all_gather(answer)[0]  # type: ignore[return-value]


def draw_wave(state: RunState, wave: range) -> Draws:
    """The draws so far, and a wave that the sampler draws from their results, unless it stops."""
    job, drawn, start = state.job, state.draws.configs, wave.start
    before = state.draws.sampler_states.get(str(start), {})

    def ask() -> tuple[JsonObject, JsonObject] | None:
        ranking = state.ranking()
        scores = below_the_feasible(ranking.utility, ranking.violation)
        try:
            configs, after = job.sampler.draw(
                drawn[:start], scores, ranking.rank, len(wave), before, ranking.excess
            )
        except SearchEnded:
            return None
        return draws_as_data(job.space, configs), after

    if (answer := _as_the_lead_finds(ask)) is None:
        return state.draws
    data, after = answer
    # Raising `trials` may lengthen a wave whose first trials have been drawn already.
    new = draws_from_data(job.space, data, len(wave))[len(drawn) - start :]
    return Draws([*drawn, *new], {str(start): before, str(wave.stop): after})


def survivors(state: RunState, wave: range) -> list[int]:
    """The wave's trials that have not been stopped."""
    members = state.members
    return [trial for trial in wave if not members.stopped[members.row_of(trial, 0)]]


def is_round_due(state: RunState, wave: range) -> bool:
    """Whether the wave's members, who have all reached their goals, now wait for the scheduler."""
    is_waiting = state.members.is_going & (state.goals < state.members.total_steps)
    return bool(is_waiting[state.members.rows_of(wave)].any())


def rivals(state: RunState, trials: Sequence[int]) -> list[np.ndarray]:
    """The groups that the scheduler compares, each as rows [candidates, members of each]."""
    return state.job.candidates.rivals(state.job.by_structure(trials, state.draws.configs))


class Decided(NamedTuple):
    """The arguments of `RunState.record_round`."""

    rows: np.ndarray
    stop: np.ndarray
    copies: list[Copy]
    states: JsonObject


def hold_round(state: RunState, wave: range) -> Decided:
    """Ask the scheduler about each group of rivals. Nothing changes yet."""
    scheduler, members = state.job.scheduler, state.members
    groups = rivals(state, survivors(state, wave))
    names = [scheduler.state_name(int(rows[0, 0])) for rows in groups]

    def ask() -> list[Outcome]:
        return [
            scheduler.decide(_round(state, rows), state.scheduler_states.get(name, {}))
            for name, rows in zip(names, groups, strict=True)
        ]

    stops, copies, states = [], [], {}
    is_done = members.steps >= members.total_steps
    for name, rows, outcome in zip(names, groups, _as_the_lead_finds(ask), strict=True):
        stop, by_place, states[name] = outcome
        stops.append(np.repeat(stop, rows.shape[1]))
        for place, donors_place, hparams in by_place:
            clone, donor = int(rows[place, 0]), int(rows[donors_place, 0])
            # A clone at or past the end would never train with its new values.
            if not is_done[donor if members.dropped[clone] else clone]:
                copies.append(Copy(clone, donor, hparams))
    return Decided(np.concatenate(groups).ravel(), np.concatenate(stops), copies, states)


def _round(state: RunState, rows: np.ndarray) -> Round:
    """What the scheduler is shown of a group of rivals."""
    job, firsts = state.job, rows[:, 0].tolist()
    ranking, held = rank(state.members, job.objective, rows), int(state.members.rung[firsts[0]])
    trials, seeds = state.members.trial_and_seed(rows[:, 0])
    return Round(
        number=held + 1,
        step=job.scheduler.rounds[held],
        trials=trials,
        scores=below_the_feasible(job.objective.utility(ranking.score), ranking.violation),
        ranks=ranking.rank,
        hparams={name: [state.value_of(row, name) for row in firsts] for name in job.space.varied},
        space=job.scheduler.space,
        entropy=(job.seed, _SCHEDULER_STREAM, int(trials[0]), held, int(seeds[0])),
    )
