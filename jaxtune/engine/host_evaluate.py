"""Playing whole episodes in environments on the host, a few at a time for each member."""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np

from jaxtune.core.arrays import ceil_div
from jaxtune.engine.evaluate import EpisodeStats, EvalAgent, EvalLoop
from jaxtune.engine.host_steps import PolicyState, evaluation_shapes, with_flags
from jaxtune.engine.population import Evaluator, Failures, Population
from jaxtune.engine.slots import Slots
from jaxtune.envs.host.factory import HostEnv
from jaxtune.envs.host.vector import EVALUATING, StepResult, VectorEnv, seeds_for
from jaxtune.envs.host.worker import StepBatch
from jaxtune.envs.host.workers import Workers

Predict = Callable[[PolicyState, np.ndarray], tuple[PolicyState, jax.Array, jax.Array]]
"""`host_steps.predict`, compiled and given its agents."""


class _Episodes:
    """One batch of episodes under way. Arrays are [members, width] or [members]."""

    def __init__(self, going: np.ndarray) -> None:
        self.going = going.copy()
        self.returns, self.lengths, self.metric = np.zeros((3, *going.shape))
        self.is_finite = np.ones(len(going), bool)
        self.lost = np.zeros(len(going), bool)
        self.failures: Failures = {}

    def note(self, result: StepResult) -> StepBatch[np.ndarray]:
        step = StepBatch.of(result.rows)
        self.going = self.going & (step.terminated + step.truncated == 0) & ~result.lost[:, None]
        self.lost |= result.lost
        self.failures |= result.failures
        return step


class HostEvaluator(Evaluator):
    def __init__(self, loop: EvalLoop, members: int, workers: Workers) -> None:
        self._scoring = scoring = loop.scoring
        self._state_shapes, flagged = evaluation_shapes(loop)
        assert isinstance(scoring.env, HostEnv)
        shape = members, flagged.shape[0]
        self._envs = VectorEnv(workers, scoring.env, shape, resets=False, info_key=scoring.info_key)

    def take_seconds(self) -> float:
        return self._envs.take_seconds()

    def close(self) -> None:
        self._envs.close()

    def evaluate(self, population: Population, wanted: np.ndarray) -> tuple[EpisodeStats, Failures]:
        arguments = population.shared, EvalAgent.of(population.members), population.traced
        predict = partial(population.program.phases["predict"], *arguments)
        return self.play(predict, population.slots, population.streams(EVALUATING), wanted)

    def play(
        self, predict: Predict, slots: Slots, streams: np.ndarray, wanted: np.ndarray
    ) -> tuple[EpisodeStats, Failures]:
        """The episodes of the `wanted` members, whose seeds follow from their `streams`."""
        (members, width), n_episodes = self._envs.shape, self._scoring.episodes
        n_batches = ceil_div(n_episodes, width)
        seeds = seeds_for(streams, n_batches * width).reshape(members, n_batches, width)
        totals = np.zeros((4, members, n_batches, width))
        failures: Failures = {}
        is_finite = np.ones(members, bool)
        for batch in range(n_batches):
            owed = wanted.copy()
            # Those who shared a worker with a member that killed it play the batch again.
            while (owed := owed & is_finite & ~np.isin(np.arange(members), [*failures])).any():
                is_real = batch * width + np.arange(width) < n_episodes
                episodes = _Episodes(owed[:, None] & is_real)
                self._play_out(episodes, predict, slots, seeds[:, batch], batch)
                columns = [episodes.returns, episodes.lengths, episodes.going, episodes.metric]
                totals[:, owed, batch] = np.stack(columns)[:, owed]
                is_finite &= episodes.is_finite
                failures |= episodes.failures
                owed = episodes.lost
        returns, lengths, cut, metric = totals.reshape(4, members, -1)[..., :n_episodes]
        metric = metric if self._scoring.info_key else None
        return EpisodeStats(returns, lengths.astype(np.int64), cut > 0, is_finite, metric), failures

    def _play_out(
        self, episodes: _Episodes, predict: Predict, slots: Slots, seeds: np.ndarray, batch: int
    ) -> None:
        limit, state = self._scoring.max_steps, slots.zeros(self._state_shapes)
        obs = episodes.note(self._envs.reset(episodes.going, seeds)).first_obs
        for t in range(limit):
            if not episodes.going.any():
                return
            flags = np.full(len(obs), batch + 1 if t == 0 else 0)
            state, *answer = predict(state, with_flags(obs, flags)[slots.member_in])
            actions, agent_is_finite = slots.fetch(answer)
            is_finite = np.isfinite(actions.reshape(*episodes.going.shape, -1)).all(axis=2)
            episodes.is_finite &= agent_is_finite & (is_finite | ~episodes.going).all(axis=1)
            episodes.going = going = episodes.going & episodes.is_finite[:, None]
            step = episodes.note(self._envs.step(going, actions, cut=t + 1 == limit))
            episodes.returns += step.reward
            episodes.lengths += going
            episodes.metric[going] = step.metric[going]
            obs = step.final_obs
