"""Trained agents in the originals of compiled Gymnasium environments."""

from contextlib import closing
from dataclasses import replace

import jax
import numpy as np

from jaxtune.config.schema import Run
from jaxtune.core.types import PyTree
from jaxtune.engine.blueprint import driver_for
from jaxtune.engine.evaluate import EpisodeStats, EvalAgent, EvalPolicy
from jaxtune.engine.member import Traced
from jaxtune.envs.episodes import Choose, Episode, TwinEnv
from jaxtune.run.trainer import Agent
from jaxtune.run.training.shift import saved_members
from jaxtune.setup.cohorts import Cohort
from jaxtune.space.hparam_table import HparamTable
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

    def _saved(self, agent: Agent) -> tuple[PyTree, dict[str, np.ndarray]]:
        """Its weights, and the hyperparameters of its last update."""
        state, rows = agent.state, np.array([agent.row])
        ((_, member),) = saved_members(agent.checkpointer, self._cohort, rows)
        table = HparamTable(state.job.space.declared, [state.config_of(agent.row)])
        values = {
            "total_steps": np.array([state.job.total_steps]),
            **table.values_at(state.members.set_at[rows]),
        }
        traced = self._cohort.workload.traced
        hp = {name: np.asarray(values[name][0], like.dtype) for name, like in traced.items()}
        return jax.tree.map(lambda x: x[0], member.agent), hp

    def confirm(self, agent: Agent) -> None:
        """Raise RunError unless each twin agrees with its original on this agent's episodes."""
        workload = self._cohort.workload
        envs = dict.fromkeys([workload.env, workload.scoring.env])
        if twins := [env for env in envs if isinstance(env, TwinEnv)]:
            weights, hp = self._saved(agent)
            for twin in twins:
                twin.confirm(self._chooser(jax.device_put(weights), hp), workload.hp(hp), agent.row)

    def _chooser(self, weights: PyTree, hp: Traced) -> Choose:
        memory, turns = None, iter(range(2**31))

        def choose(nth: int, obs: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
            nonlocal memory
            memory = memory if nth else self._policy.initial_memory(1)
            action, memory = self._decide(weights, hp, memory, (obs, mask), next(turns))
            return np.asarray(action)[0]

        return choose

    def play(self, agent: Agent, episodes: int) -> EpisodeStats:
        """New episodes of the original that the run is scored on, with its own random numbers."""
        twin, (weights, hp) = self._policy.scoring.env, self._saved(agent)
        assert isinstance(twin, TwinEnv)
        scoring = replace(self._policy.scoring, env=twin.hosted, episodes=episodes)
        policy = EvalPolicy(self._policy.learner, self._cohort.workload.hp(hp), scoring)
        seed, strategy = agent.state.job.seed ^ _STREAM, self._cohort.blueprint.strategy
        playing = EvalAgent(weights, jax.random.key(seed), np.zeros(2, np.uint32))
        with closing(workers_for(self._run, twin.hosted)) as workers:
            return driver_for(twin.hosted).play(policy, playing, strategy, seed, workers)
