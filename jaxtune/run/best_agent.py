"""Finding the agent that a run ships: a play-off among its best members and retrainings."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import NamedTuple

import jax
import numpy as np

from jaxtune.core.types import JsonObject
from jaxtune.engine.member import Member
from jaxtune.engine.population import Evaluator
from jaxtune.engine.same_episodes import play_same_episodes
from jaxtune.engine.scoring import measured, scores_of
from jaxtune.run.checkpointer import Checkpointer
from jaxtune.run.session import Session
from jaxtune.run.state import RunState
from jaxtune.selection.estimates import interval_of
from jaxtune.selection.play_off import MOST_AGENTS, choose
from jaxtune.setup.cohorts import Cohort
from jaxtune.space.hparam_table import HparamTable

SHARE_OF_THE_RUN = 0.1  # in environment steps
_FREE_STEPS = 50_000  # which a compiled environment takes no time over


class Stage(NamedTuple):
    """Members that have trained: in tuning, or in the round of validation of this `name`."""

    state: RunState
    checkpointer: Checkpointer
    name: str | None = None


class _Entrant(NamedTuple):
    among: Stage
    member: int
    trial: int
    seed: int


def hold_play_off(stages: Sequence[Stage], session: Session, winner: int) -> JsonObject | None:
    """The summary's `best_agent` and `play_off`, or None if there is no one to choose between.

    Tuning is the first of the `stages`. Of agents that tie, those of the `winner` trial go first.
    """
    study, entrants = stages[0].state.study, _leading(stages, winner)
    settings = study.experiment.eval
    if len(entrants) < 2:
        return None
    with ExitStack() as stack:
        players = _Players(entrants, session, stack)
        players.play([0], range(1))  # to learn how long episodes are
        batches = _affordable(stages, max(players.steps, 1))
        choice = choose(players.play, len(entrants), batches, settings.episodes, settings.sign)
    if choice is None:
        return None
    (among, member, trial, seed), (low, high) = entrants[choice.agent], interval_of(choice.values)
    score = {"score": float(choice.values.mean()), "low": low, "high": high}
    return {
        "best_agent": {"trial": trial, "seed": seed, **score, "episodes": choice.episodes},
        "agents": choice.rivals,
        "steps": players.steps,
        "retraining": among.name and {"round": among.name, "member": member},
    }


def _leading(stages: Sequence[Stage], winner: int) -> list[_Entrant]:
    """By their last scores. One that was stopped early counts only if none went further."""
    keyed = []
    for stage in stages:
        state, sign = stage.state, stage.state.study.experiment.eval.sign
        members, rung = np.flatnonzero(~np.isnan(state.score)), state.rung_to_rank_by
        members = members[rung[members] == rung[members].max(initial=0)]
        _, trials, seeds = state.study.identities(members).T
        keys = np.stack(
            [-sign * state.merit[members], trials != winner, -sign * state.score[members]]
        )
        for nth in np.lexsort(keys)[:MOST_AGENTS].tolist():
            entrant = _Entrant(stage, int(members[nth]), int(trials[nth]), int(seeds[nth]))
            keyed.append((keys[::-1, nth].tolist(), entrant))
    return [entrant for _, entrant in sorted(keyed, key=lambda pair: pair[0])[:MOST_AGENTS]]


def _affordable(stages: Sequence[Stage], steps_in_a_batch: int) -> int:
    """The batches of episodes that a play-off may take."""
    study = stages[0].state.study
    trained = sum(stage.state.env_steps for stage in stages)
    # Early episodes are often shorter than the leader's, so an evaluation counts as half a batch.
    evaluations = stages[0].state.env_steps / (study.experiment.eval.every or trained)
    batches = SHARE_OF_THE_RUN * (trained / steps_in_a_batch + evaluations / 2)
    env = study.scoring.env
    free = 0 if env.on_host else _FREE_STEPS / np.prod(env.agent_axis)
    return int(max(batches, free / steps_in_a_batch))


class _Players:
    """Plays the entrants, and counts the `steps` that they take."""

    def __init__(self, entrants: list[_Entrant], session: Session, stack: ExitStack) -> None:
        self._entrants, self._session, self._stack = entrants, session, stack
        self._study = entrants[0].among.state.study
        self._evaluators: dict[Cohort, Evaluator] = {}
        self._saved: dict[int, tuple[Cohort, Member]] = {}
        for stage in {id(x.among): x.among for x in entrants}.values():
            nth_of = {x.member: nth for nth, x in enumerate(entrants) if x.among is stage}
            for member, cohort, saved in stage.checkpointer.saved_members(sorted(nth_of)):
                self._saved[nth_of[member]] = cohort, saved
        self.steps = 0

    def play(self, agents: Sequence[int], batches: range) -> np.ndarray:
        """[agents, values]: each episode's value, or each batch's score if that is not a mean."""
        experiment = self._study.experiment
        is_mean = experiment.eval.aggregate == "mean"
        values = np.empty((len(agents), len(batches), experiment.eval.episodes if is_mean else 1))
        for cohort in self._study.cohorts:
            its = np.flatnonzero([self._saved[agent][0] is cohort for agent in agents])
            if not len(its):
                continue
            evaluator, chosen = self._evaluator(cohort), [agents[nth] for nth in its.tolist()]
            saved = jax.tree.map(lambda *x: np.stack(x), *(self._saved[x][1] for x in chosen))
            playing = self._session.programs[cohort], evaluator, saved, self._hparams(chosen)
            calls = play_same_episodes(*playing, batches, experiment.seed, experiment.total_steps)
            for rows, places, stats in calls:
                self._session.check_interrupts()
                self.steps += int(stats.lengths.sum())
                scores = scores_of(stats, experiment.eval)[:, None]
                is_sound = stats.agent_is_finite[:, None] & ~np.isnan(scores)
                found = measured(stats, experiment.eval) if is_mean else scores
                values[its[rows], places] = np.where(is_sound, found, np.nan)
        return values.reshape(len(agents), -1)

    def _hparams(self, agents: list[int]) -> dict[str, np.ndarray]:
        """As their last updates had them."""
        members = [(self._entrants[x].among.state, self._entrants[x].member) for x in agents]
        configs = [state.config_of(member) for state, member in members]
        steps = np.array([state.set_at[member] for state, member in members])
        return HparamTable(self._study.space.declared, configs).values_at(steps)

    def _evaluator(self, cohort: Cohort) -> Evaluator:
        if cohort not in self._session.programs:  # as when a run resumes after its training
            self._session.compile(cohort)
        if cohort not in self._evaluators:
            evaluator = self._session.evaluator_for(cohort)
            self._evaluators[cohort] = self._stack.enter_context(closing(evaluator))
        return self._evaluators[cohort]
