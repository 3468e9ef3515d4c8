"""Playing whole episodes of a JAX environment with members' current weights."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.core.arrays import select
from jaxtune.core.types import PyTree
from jaxtune.engine.compiled.rollout import without_an_action
from jaxtune.engine.compiled.steps import start_episodes, step_episodes
from jaxtune.engine.devices import distributed
from jaxtune.engine.evaluate import EpisodeStats, EvalAgent, EvalPolicy, all_finite
from jaxtune.engine.member import Traced, is_stuck
from jaxtune.engine.pacing import Pacer
from jaxtune.engine.population import Evaluator, Failures, Population
from jaxtune.engine.strategy import Strategy
from jaxtune.envs.episodes import CompiledEnv, Episode
from jaxtune.envs.outputs import info_value


class EvalState(NamedTuple):
    """One member's episodes under way."""

    key: jax.Array
    memory: PyTree
    episodes: Episode
    going: jax.Array  # bool [episodes]
    info: dict[str, jax.Array]
    won: jax.Array | None


@dataclass(frozen=True)
class EvalLoop:
    """The part on a device."""

    policy: EvalPolicy
    env: CompiledEnv
    env_params: PyTree

    def evaluate(
        self, strategy: Strategy, width: int, agents: EvalAgent, traced: Traced, wanted: jax.Array
    ) -> EpisodeStats:
        """Play the `wanted` members, `width` at a time. The others' results mean nothing."""
        block, limit = strategy.lanes(width), self.policy.scoring.max_steps

        def play(inputs: tuple[EvalAgent, Traced, jax.Array]) -> EpisodeStats:
            agents, traced, wanted = inputs
            playing_agents = block.map(self.policy.policies.first)(agents.agent)

            def step(t: jax.Array, playing: EvalState) -> EvalState:
                return block.map(partial(self.step, t=t))(playing_agents, traced, playing)

            start = block.map(self.begin)(agents, traced, wanted)
            _, end = jax.lax.while_loop(
                lambda carry: (carry[0] < limit) & carry[1].going.any(),
                lambda carry: strategy.play_on(block, step, limit, *carry),
                (jnp.int32(0), start),
            )
            finite, episodes = block.map(all_finite)(agents.agent), end.episodes
            stuck = (
                None if episodes.mask is None else block.map(partial(is_stuck, self.env))(episodes)
            )
            found = episodes.reward_sum, episodes.length, end.going, finite
            return EpisodeStats(*found, end.info, end.won, stuck, episodes.fault)

        return block.join(jax.lax.map(play, block.split((agents, traced, wanted))))

    def begin(self, eval_agent: EvalAgent, traced: Traced, wanted: jax.Array) -> EvalState:
        env, n = self.env, self.policy.scoring.episodes
        keys = jax.random.split(eval_agent.key, 1 + n)
        return EvalState(
            keys[0],
            self.policy.initial_memory(n),
            start_episodes(env, keys[1:], env.params_for(self.env_params, traced)),
            going=jnp.full(n, wanted),
            info={key: jnp.zeros(n, jnp.float32) for key in self.policy.scoring.info_keys},
            won=jnp.zeros(n, bool) if env.has_winner else None,
        )

    def step(self, agent: PyTree, traced: Traced, playing: EvalState, t: jax.Array) -> EvalState:
        scoring, before = self.policy.scoring, playing.episodes
        if before.mask is not None:
            playing = playing._replace(going=playing.going & ~is_stuck(self.env, before))
        keys = jax.random.split(jax.random.fold_in(playing.key, t), 1 + scoring.episodes)
        action, memory = self.policy.decide(agent, traced, playing.memory, before, keys[0])
        params = self.env.params_for(self.env_params, traced)
        outcome = step_episodes(self.env, keys[1:], before, action, params)

        def read(key: str, so_far: jax.Array) -> jax.Array:
            metric = jax.vmap(partial(info_value, key=key), axis_size=len(so_far))(outcome.info)
            return metric.astype(so_far.dtype).reshape(so_far.shape)

        info = {key: read(key, so_far) for key, so_far in playing.info.items()}
        won = None if playing.won is None else read("won", playing.won)
        # An episode that is over keeps its last state, so the environment never runs on from there.
        new, old = (outcome.episode, info, won), (before, playing.info, playing.won)
        episodes, info, won = select(playing.going, new, old)
        going = playing.going & ~(outcome.terminated | outcome.truncated)
        if episodes.fault is not None:
            going &= episodes.fault == 0
        return EvalState(playing.key, memory, episodes, going, info, won)


class CompiledEvaluator(Evaluator):
    """The part on the host. It plays as many members in a call as take about two seconds."""

    def __init__(self, env: CompiledEnv, pacer: Pacer, between_calls: Callable[[], None]) -> None:
        self._env, self._pacer, self._between_calls = env, pacer, between_calls

    def evaluate(
        self, population: Population, wanted: np.ndarray, common: np.ndarray | None = None
    ) -> tuple[EpisodeStats, Failures]:
        program, slots = population.program, population.slots
        arguments = population.shared, population.to_evaluate(common), population.traced
        owed, steps = slots.spread(wanted.astype(int)), population.steps[slots.member_in]
        stats = None
        while owed.any():
            self._between_calls()
            started = time.perf_counter()
            now = self._pacer.next_quota(owed, steps, np.ones_like(owed)) > 0
            some = program.phase("evaluate")(*arguments, distributed.put(now, program.by_member))
            stats = _merged(now, distributed.fetch(some), stats)
            owed[now] = 0
            self._pacer.took(distributed.agree(time.perf_counter() - started))
        found = slots.by_member(stats)
        if found.fault is not None:
            self._env.stop_at_faults(found.fault[wanted & found.agent_is_finite])
        if found.stuck is None:
            return found, {}
        return found, without_an_action(self._env, wanted & found.stuck.any(1))


def _merged(now: np.ndarray, new: EpisodeStats, so_far: EpisodeStats | None) -> EpisodeStats:
    if so_far is None:
        return jax.tree.map(np.array, new)
    for kept, column in zip(jax.tree.leaves(so_far), jax.tree.leaves(new), strict=True):
        kept[now] = column[now]
    return so_far
