"""Finding the agent that a run ships: a play-off among its best members and retrainings."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxtune.core.errors import RunError
from jaxtune.core.types import JsonObject
from jaxtune.engine.devices import distributed
from jaxtune.envs.episodes import IN_WORKERS
from jaxtune.run.checkpointer import Checkpointer
from jaxtune.run.snapshots import badness_of
from jaxtune.run.state import RunState
from jaxtune.run.trainer import Agent, Play, Trainer
from jaxtune.selection.estimates import interval_of, measured
from jaxtune.selection.objective import Episodes, Objective
from jaxtune.selection.play_off import MOST_AGENTS, choose
from jaxtune.setup.job import Costs

_SHARE_OF_THE_RUN = 0.1  # in environment steps
_AGENTS_CONFIRMED = 3
_STEPS_ON_THE_ORIGINAL = 10_000  # or one batch of episodes, if that is more


class Stage(NamedTuple):
    """Members that have trained: in tuning, or in the round of validation of this `name`."""

    state: RunState
    checkpointer: Checkpointer
    name: str | None = None


class Chosen(NamedTuple):
    """The best of so many `rivals`, and its `values` in `episodes` that did not choose it.

    Attributes:
        values: [metrics, values], of the score and then of those that are recorded.
        steps: all that were played to choose and to score it.
        batches_on_the_original: of episodes, as many as it can afford there.
    """

    agent: Agent
    values: np.ndarray
    episodes: int
    rivals: int
    steps: int
    batches_on_the_original: int


def hold_play_off(
    agents: Sequence[Agent], stages: Sequence[Stage], trainer: Trainer, episodes: int
) -> Chosen | None:
    """In batches of so many `episodes`. It is None if there can be none, or all fail."""
    if len(agents) < 2 or not trainer.has_new_episodes(agents[0]):
        return None
    objective = agents[0].state.job.objective
    with trainer.playing(agents) as play:
        scorer = _Scorer(play, objective, episodes)
        scorer.values([0], range(1))  # to learn how long episodes are
        steps_in_a_batch = max(scorer.steps, 1)
        batches = _affordable(stages, agents[0].task, steps_in_a_batch, trainer.costs)
        choice = choose(scorer.values, len(agents), batches, episodes, objective)
    if choice is None:
        return None
    few = min(choice.episodes // episodes, max(_STEPS_ON_THE_ORIGINAL // steps_in_a_batch, 1))
    agent = agents[choice.agent]
    return Chosen(agent, choice.values, choice.episodes, choice.rivals, scorer.steps, few)


def confirmed(
    chosen: Chosen | None, agents: Sequence[Agent], trainer: Trainer, episodes: int
) -> Chosen | None:
    """Hold any twins to their originals, and take the best agent's score from there.

    If the `chosen` agent gets none there, the first of the leading `agents` that does is the best.
    """
    leaders, rivals, steps, batches = [*agents[:_AGENTS_CONFIRMED]], 1, 0, 1
    if chosen:
        leaders = [*dict.fromkeys([chosen.agent, *leaders])]
        rivals, steps, batches = chosen.rivals, chosen.steps, chosen.batches_on_the_original
    trainer.confirm(leaders)
    for agent in leaders:
        if (played := trainer.play_original(agent, batches, episodes)) is None:
            return chosen
        own = np.hstack([*_values_of(played, agent.state.job.objective)]).tolist()
        # Where the original's seed does not set its episodes, each process has played others.
        values = np.array(distributed.all_gather(own)[0], float)
        steps += int(played.lengths.sum())
        if not np.isnan(values[0]).any():
            return Chosen(agent, values, batches * episodes, rivals, steps, batches)
    problem = "the leading agents' scores are not finite in the environment as it is written"
    raise RunError(f"{problem}, though they are in the compiled one. {IN_WORKERS}")


def summary_of(chosen: Chosen, stages: Sequence[Stage]) -> JsonObject:
    """The summary's `play_off`, with its `best_agent`."""
    (state, _, row, snapshot), (scores, *recorded) = chosen.agent, chosen.values
    ((_, trial, seed),) = state.identities(np.array([row])).tolist()
    (low, high), objective = interval_of(scores), state.job.objective
    score: JsonObject = {"score": float(scores.mean()), "low": low, "high": high}
    if snapshot:
        score["step"] = snapshot.step
    if objective.record:
        score["metrics"] = {
            name: measured(values[:, None], objective.bound_on(name))._asdict()
            for name, values in zip(objective.record, recorded, strict=True)
        }
    name = next(stage.name for stage in stages if stage.state is state)
    return {
        "best_agent": {"trial": trial, "seed": seed, **score, "episodes": chosen.episodes},
        "agents": chosen.rivals,
        "steps": chosen.steps,
        "retraining": name and {"round": name, "member": row},
    }


def leading_agents(stages: Sequence[Stage], winner: int, task: int) -> list[Agent]:
    """Those that play off on a `task`: the best at their ends, in turn with the best snapshots.

    The best of a member's many scores is luckier than its last, so the two are not ranked together.
    """
    last = _best_at_their_ends(stages, winner, task)
    earlier = _snapshots_as_good_as(last[0], stages, winner) if last else []
    in_turn = itertools.chain(*itertools.zip_longest(last, earlier))
    return [agent for agent in in_turn if agent][:MOST_AGENTS]


def _snapshots_as_good_as(leader: Agent, stages: Sequence[Stage], winner: int) -> list[Agent]:
    """Those that scored at least as well as the `leader`, and whose members have lost since."""
    state = leader.state
    (to_match,) = badness_of(state.members, state.job.objective, np.array([leader.row]))
    keyed = []
    for state, checkpointer, _ in stages:
        for snapshot in state.snapshots:
            agent, members = Agent(state, checkpointer, snapshot.member, snapshot), state.members
            ((_, trial, _),) = state.identities(np.array([agent.row]))
            counts = agent.task == leader.task and (trial == winner or not members.tasks.are_named)
            if counts and snapshot.step < members.steps[agent.row] and snapshot.badness <= to_match:
                keyed.append((snapshot.badness, agent))
    return [agent for _, agent in sorted(keyed, key=lambda pair: pair[0])]


def _best_at_their_ends(stages: Sequence[Stage], winner: int, task: int) -> list[Agent]:
    """On a `task`, the feasible first, and by their last scores.

    One that was stopped early counts only if none went further. Of those that tie, the `winner`
    trial's go first. With named tasks only the winner's count, as the point is one config for all.
    """
    keyed, scale, noise = [], stages[0].state.members.scale, stages[0].state.members.noise
    for stage in stages:
        members, objective = stage.state.members, stage.state.job.objective
        rows = np.flatnonzero(~np.isnan(members.score) & (members.task == task))
        if members.tasks.are_named:
            rows = rows[stage.state.identities(rows)[:, 1] == winner]
        rung = members.rung_to_rank_by[rows]
        rows = rows[rung == rung.max(initial=0)]
        trials = stage.state.identities(rows)[:, 1]
        score, curve = (
            scale.normalised(x[rows], task) for x in (members.score, members.curve_score)
        )
        by_curve = objective.to_rank_by(score, curve, noise)
        recorded = {name: x[rows] for name, x in members.recorded.items()}
        violation = objective.violation(recorded, len(rows))
        badness = -objective.utility(by_curve), trials != winner, -objective.utility(score)
        keys = np.stack([*badness, violation])
        for nth in np.lexsort(keys)[:MOST_AGENTS].tolist():
            agent = Agent(stage.state, stage.checkpointer, int(rows[nth]))
            keyed.append((keys[::-1, nth].tolist(), agent))
    return [agent for _, agent in sorted(keyed, key=lambda pair: pair[0])[:MOST_AGENTS]]


def _affordable(stages: Sequence[Stage], task: int, steps_in_a_batch: int, costs: Costs) -> int:
    """The batches of episodes that a task's play-off may take. Tuning is the first stage."""
    job, share = stages[0].state.job, stages[0].state.job.tasks.steps[task]
    steps = [stage.state.env_steps * share / job.steps_of_a_training for stage in stages]
    trained, trainings = sum(steps), steps[0] / share
    # Early episodes are often shorter than the leader's, so an evaluation counts as half a batch.
    evaluations = trainings * max(job.total_steps / job.eval_every, costs.play_off_evaluations)
    batches = _SHARE_OF_THE_RUN * (trained / steps_in_a_batch + evaluations / 2)
    return int(max(batches, costs.free_steps / steps_in_a_batch))


def _values_of(played: Episodes, objective: Objective) -> np.ndarray:
    """[batches, metrics, values]: each episode's, or each batch's if the score is no mean.

    The score is NaN if there is none.
    """
    scores = objective.scores(played)[:, None]
    if objective.aggregate == "mean":
        values = [objective.values(played, name) for name in (None, *objective.record)]
    else:
        values = [scores, *(x[:, None] for x in objective.recorded(played).values())]
    return np.where(np.isnan(scores)[:, None], np.nan, np.stack(values, axis=1))


class _Scorer:
    """Plays agents, and counts the `steps` that they take."""

    def __init__(self, play: Play, objective: Objective, episodes: int) -> None:
        self._play, self._objective, self._episodes = play, objective, episodes
        self.steps = 0

    def values(self, agents: Sequence[int], batches: range) -> np.ndarray:
        """[agents, metrics, values], with NaN for an agent that failed."""
        each = self._episodes if self._objective.aggregate == "mean" else 1
        values = np.empty((len(agents), len(batches), 1 + len(self._objective.record), each))
        for played in self._play(agents, batches):
            self.steps += int(played.episodes.lengths.sum())
            found = _values_of(played.episodes, self._objective)
            is_sound = played.is_sound[:, None, None]
            values[played.agents, played.batches] = np.where(is_sound, found, np.nan)
        return values.swapaxes(1, 2).reshape(len(agents), values.shape[2], -1)
