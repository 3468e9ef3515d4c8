"""Finding the agent that a run ships: a play-off among its best members and retrainings."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxtune.core.types import JsonObject
from jaxtune.engine.devices import distributed
from jaxtune.run.checkpointer import Checkpointer
from jaxtune.run.state import RunState
from jaxtune.run.trainer import Agent, Play, Trainer
from jaxtune.selection.estimates import interval_of
from jaxtune.selection.objective import Objective
from jaxtune.selection.play_off import MOST_AGENTS, Choice, choose
from jaxtune.setup.job import Costs

_SHARE_OF_THE_RUN = 0.1  # in environment steps
_AGENTS_CONFIRMED = 3
_STEPS_ON_THE_ORIGINAL = 10_000  # or one batch of episodes, if that is more


class Stage(NamedTuple):
    """Members that have trained: in tuning, or in the round of validation of this `name`."""

    state: RunState
    checkpointer: Checkpointer
    name: str | None = None


def hold_play_off(
    stages: Sequence[Stage], trainer: Trainer, winner: int, episodes: int, is_late: bool = False
) -> JsonObject | None:
    """The summary's `best_agent` and `play_off`, or None if the highest last score stands.

    Tuning is the first of the `stages`. Of agents that tie, those of the `winner` trial go first.
    A batch has so many `episodes`. If the run `is_late`, the leader has no rivals.
    """
    objective, entrants = stages[0].state.job.objective, _leading(stages, winner)
    agents = [Agent(stage.state, stage.checkpointer, row) for stage, row in entrants]
    trainer.confirm(agents[:_AGENTS_CONFIRMED])
    choice, steps, steps_in_a_batch = None, 0, _STEPS_ON_THE_ORIGINAL
    if len(agents) > 1 and not is_late:
        with trainer.playing(agents) as play:
            scorer = _Scorer(play, objective, episodes)
            scorer.values([0], range(1))  # to learn how long episodes are
            steps_in_a_batch = max(scorer.steps, 1)
            batches = _affordable(stages, steps_in_a_batch, trainer.costs)
            choice = choose(scorer.values, len(agents), batches, episodes, objective)
            steps = scorer.steps
    if choice and choice.agent >= _AGENTS_CONFIRMED:
        trainer.confirm([agents[choice.agent]])
    if trainer.is_scored_on_a_twin and agents:
        choice = choice or Choice(0, 1, np.zeros(0), episodes)
        batches = min(
            choice.episodes // episodes, max(_STEPS_ON_THE_ORIGINAL // steps_in_a_batch, 1)
        )
        choice, more = _on_the_original(choice, trainer, agents[choice.agent], batches, episodes)
        steps += more
    if choice is None:
        return None
    (stage, row), (low, high) = entrants[choice.agent], interval_of(choice.values)
    ((_, trial, seed),) = stage.state.identities(np.array([row])).tolist()
    score = {"score": float(choice.values.mean()), "low": low, "high": high}
    return {
        "best_agent": {"trial": trial, "seed": seed, **score, "episodes": choice.episodes},
        "agents": choice.rivals,
        "steps": steps,
        "retraining": stage.name and {"round": stage.name, "member": row},
    }


def _on_the_original(
    choice: Choice, trainer: Trainer, agent: Agent, batches: int, episodes: int
) -> tuple[Choice, int]:
    """With the values that the agent gets in the environment as it is written, and their steps."""
    objective, found = agent.state.job.objective, trainer.play_original(agent, batches * episodes)
    by_batch = jax.tree.map(lambda x: x.reshape(batches, episodes) if x.ndim > 1 else x, found)
    is_mean = objective.aggregate == "mean"
    values = objective.values(by_batch).ravel() if is_mean else objective.scores(by_batch)
    # Where the original's seed does not set its episodes, each process has played others.
    values = np.array(distributed.all_gather(values.tolist())[0], float)
    return choice._replace(values=values, episodes=batches * episodes), int(found.lengths.sum())


def _leading(stages: Sequence[Stage], winner: int) -> list[tuple[Stage, int]]:
    """By their last scores. One that was stopped early counts only if none went further."""
    keyed = []
    for stage in stages:
        members, objective = stage.state.members, stage.state.job.objective
        rows, rung = np.flatnonzero(~np.isnan(members.score)), members.rung_to_rank_by
        rows = rows[rung[rows] == rung[rows].max(initial=0)]
        score, trials = members.score[rows], stage.state.identities(rows)[:, 1]
        by_curve = objective.to_rank_by(score, members.curve_score[rows], members.noise)
        keys = np.stack([-objective.utility(by_curve), trials != winner, -objective.utility(score)])
        for nth in np.lexsort(keys)[:MOST_AGENTS].tolist():
            keyed.append((keys[::-1, nth].tolist(), (stage, int(rows[nth]))))
    return [entrant for _, entrant in sorted(keyed, key=lambda pair: pair[0])[:MOST_AGENTS]]


def _affordable(stages: Sequence[Stage], steps_in_a_batch: int, costs: Costs) -> int:
    """The batches of episodes that a play-off may take."""
    tuning, trained = stages[0].state, sum(stage.state.env_steps for stage in stages)
    # Early episodes are often shorter than the leader's, so an evaluation counts as half a batch.
    fewest = costs.play_off_evaluations * tuning.env_steps / tuning.job.total_steps
    evaluations = max(tuning.env_steps / tuning.job.eval_every, fewest)
    batches = _SHARE_OF_THE_RUN * (trained / steps_in_a_batch + evaluations / 2)
    return int(max(batches, costs.free_steps / steps_in_a_batch))


class _Scorer:
    """Plays agents, and counts the `steps` that they take."""

    def __init__(self, play: Play, objective: Objective, episodes: int) -> None:
        self._play, self._objective, self._episodes = play, objective, episodes
        self.steps = 0

    def values(self, agents: Sequence[int], batches: range) -> np.ndarray:
        """[agents, values]: each episode's value, or each batch's score if that is not a mean."""
        is_mean = self._objective.aggregate == "mean"
        values = np.empty((len(agents), len(batches), self._episodes if is_mean else 1))
        for played in self._play(agents, batches):
            self.steps += int(played.episodes.lengths.sum())
            scores = self._objective.scores(played.episodes)[:, None]
            found = self._objective.values(played.episodes) if is_mean else scores
            is_sound = played.is_sound[:, None] & ~np.isnan(scores)
            values[played.agents, played.batches] = np.where(is_sound, found, np.nan)
        return values.reshape(len(agents), -1)
