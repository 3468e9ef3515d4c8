"""Trained agents in the originals of compiled Gymnasium environments."""

from contextlib import closing
from dataclasses import replace

import jax
import numpy as np

from jaxtune.config.schema import Run
from jaxtune.core.errors import RunError
from jaxtune.core.types import PyTree
from jaxtune.engine.blueprint import driver_for
from jaxtune.engine.evaluate import EpisodeStats, EvalAgent, EvalPolicy
from jaxtune.engine.member import Traced
from jaxtune.envs.episodes import IN_WORKERS, Choose, Episode, TwinEnv
from jaxtune.run.training.saved_agent import SavedAgent
from jaxtune.setup.cohorts import Cohort
from jaxtune.task.environments import workers_for

_STREAM = 0x5EED  # so that `evaluate` plays other episodes


class Originals:
    """For the agents of one cohort."""

    def __init__(self, cohort: Cohort, run: Run) -> None:
        self._cohort, self._run, self._policy = cohort, run, cohort.workload.eval_policy
        self._decide = jax.jit(self._decided)

    def _decided(
        self, agent: PyTree, traced: Traced, memory: PyTree, seen: PyTree, turn: jax.Array
    ) -> tuple[jax.Array, PyTree]:
        obs, mask = jax.tree.map(lambda x: x[None], seen)
        episodes = Episode(None, obs, None, None, None, mask)  # type: ignore[arg-type]
        return self._policy.decide(agent, traced, memory, episodes, jax.random.key(turn))

    def _weights_and_hp(self, agent: SavedAgent) -> tuple[PyTree, Traced]:
        traced = self._cohort.workload.traced_from(agent.values, agent.total_steps)
        return jax.tree.map(lambda x: x[0, ...], (agent.member.agent, traced))

    def confirm(self, agent: SavedAgent, seed: int) -> None:
        """Raise RunError unless each twin agrees with its original on this agent's episodes."""
        workload, (weights, hp) = self._cohort.workload, self._weights_and_hp(agent)
        for env in dict.fromkeys([workload.env, workload.scoring.env]):
            if isinstance(env, TwinEnv):
                env.confirm(self._chooser(jax.device_put(weights), hp), workload.hp(hp), seed)

    def _chooser(self, weights: PyTree, hp: Traced) -> Choose:
        memory, turns = None, iter(range(2**31))

        def choose(nth: int, obs: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
            nonlocal memory
            memory = memory if nth else self._policy.initial_memory(1)
            action, memory = self._decide(weights, hp, memory, (obs, mask), next(turns))
            return np.asarray(action)[0]

        return choose

    def play(self, agent: SavedAgent, batches: int, episodes: int) -> EpisodeStats:
        """New episodes of the original that the run is scored on, with its own random numbers."""
        twin, (weights, hp) = self._policy.scoring.env, self._weights_and_hp(agent)
        assert isinstance(twin, TwinEnv)
        scoring = replace(self._policy.scoring, env=twin.hosted, episodes=batches * episodes)
        policy = EvalPolicy(self._policy.learner, self._cohort.workload.hp(hp), scoring)
        seed, strategy = agent.job.seed ^ _STREAM, self._cohort.blueprint.strategy
        playing = EvalAgent(weights, jax.random.key(seed), np.zeros(2, np.uint32))
        with closing(workers_for(self._run, twin.hosted)) as workers:
            try:
                found = driver_for(twin.hosted).play(policy, playing, strategy, seed, workers)
            except RunError as error:
                raise RunError(f"in scoring the best agent, {error}\n{IN_WORKERS}") from None
        return jax.tree.map(lambda x: x.reshape(batches, episodes) if x.ndim > 1 else x, found)
