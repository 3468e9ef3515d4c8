"""Asking the sampler and the scheduler, and recording what they choose.

Once training has begun only the lead process asks, as another kind of CPU might round
sums differently.
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from jaxtune.core.types import JsonObject
from jaxtune.engine.devices import distributed
from jaxtune.run.state import RunState
from jaxtune.search.checked_scheduler import Copy
from jaxtune.search.protocols import Round
from jaxtune.search.samplers.optuna_sampler import SearchEnded
from jaxtune.selection.ranking import rank_trials
from jaxtune.setup.draws import Draws, draws_as_data, draws_from_data
from jaxtune.setup.study import ShiftMembers, Study

T = TypeVar("T")

# In place of a trial's number in the random stream, so that no member shares it.
_SCHEDULER_STREAM = 2**32 - 1
_ALL_TRIALS = "trials"  # names the one state of a scheduler that stops


def _as_the_lead_finds(ask: Callable[[], T]) -> T:
    """The answer must be JSON data."""
    with distributed.together():
        answer = ask() if distributed.is_lead() else None
    return distributed.all_gather(answer)[0]  # type: ignore[return-value]


def draw_wave(study: Study, state: RunState, wave: range) -> Draws:
    """The draws so far, and a wave that the sampler draws from their results, unless it stops."""
    drawn, start = state.draws.configs, wave.start
    before = state.draws.sampler_states.get(str(start), {})

    def ask() -> tuple[JsonObject, JsonObject] | None:
        ranking = state.ranking()
        scores = study.experiment.eval.sign * ranking.merit
        try:
            configs, after = study.sampler.draw(
                drawn[:start], scores, ranking.rank, len(wave), before
            )
        except SearchEnded:
            return None
        return draws_as_data(study.space, configs), after

    if (answer := _as_the_lead_finds(ask)) is None:
        return state.draws
    data, after = answer
    # Raising `trials` may lengthen a wave whose first trials have been drawn already.
    new = draws_from_data(study.space, data, len(wave))[len(drawn) - start :]
    return Draws([*drawn, *new], {str(start): before, str(wave.stop): after})


def survivors(study: Study, state: RunState, wave: range) -> list[int]:
    """The wave's trials that have not been stopped."""
    return [trial for trial in wave if not state.stopped[trial * study.experiment.seeds]]


def is_round_due(study: Study, state: RunState, wave: range) -> bool:
    """Whether the wave's members, who have all reached their goals, now wait for the scheduler."""
    is_waiting = state.is_going & (state.goals < study.experiment.total_steps)
    return bool(is_waiting[study.members_of(wave)].any())


def stop_trials(study: Study, state: RunState, wave: range) -> None:
    """Hold a round of a scheduler that stops."""
    trials, seeds = survivors(study, state, wave), study.experiment.seeds
    members = study.members_of(trials)
    shown = _round(study, state, members.reshape(-1, seeds), int(state.rung[members[0]]))
    before = state.scheduler_states.get(_ALL_TRIALS, {})
    stop, after = _as_the_lead_finds(lambda: study.scheduler.decide_stops(shown, before))
    state.record_stops(members, np.repeat(stop, seeds), {_ALL_TRIALS: after})


def choose_copies(study: Study, state: RunState, shift: ShiftMembers) -> np.ndarray:
    """Hold a round of a scheduler that clones, and return each member's donor."""
    seeds = study.experiment.seeds
    populations = [members[seed::seeds] for members in shift.values() for seed in range(seeds)]

    def ask() -> tuple[list[Copy], JsonObject]:
        copies, states = [], {}
        for members in populations:
            shown, name = _round(study, state, members[:, None], state.rounds_held), str(members[0])
            before = state.scheduler_states.get(name, {})
            its, states[name] = study.scheduler.decide_copies(shown, before)
            copies += [Copy(int(members[a]), int(members[b]), hparams) for a, b, hparams in its]
        return copies, states

    copies, states = _as_the_lead_finds(ask)
    # A clone at or past the end would never train with its new values.
    is_done = state.steps >= study.experiment.total_steps
    copies = [
        Copy(member, donor, hparams)
        for member, donor, hparams in copies
        if not is_done[donor if state.dropped[member] else member]
    ]
    state.record_copies(copies, states)
    donors = np.arange(study.n_members)
    for copy in copies:
        donors[copy.member] = copy.donor
    return donors


def _round(study: Study, state: RunState, members: np.ndarray, held: int) -> Round:
    """What the scheduler is shown after `held` rounds. Each row of `members` is ranked as one."""
    experiment, firsts = study.experiment, members[:, 0].tolist()
    is_lost, score, merit = state.dropped[members], state.score[members], state.merit[members]
    ranking = rank_trials(
        is_lost, score, experiment.eval.mode, by=merit, failed=state.failed[members]
    )
    first_trial, seed = divmod(firsts[0], experiment.seeds)
    return Round(
        number=held + 1,
        step=study.scheduler.rounds[held],
        trials=members[:, 0] // experiment.seeds,
        scores=experiment.eval.sign * ranking.score,
        ranks=ranking.rank,
        hparams={name: [state.value_of(m, name) for m in firsts] for name in study.space.varied},
        space=study.scheduler.space,
        entropy=(experiment.seed, _SCHEDULER_STREAM, first_trial, held, seed),
    )
