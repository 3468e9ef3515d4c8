"""Playing whole episodes with members' current weights, on one device."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxtune.core.arrays import select
from jaxtune.core.types import Array, PyTree
from jaxtune.engine.fusing.scan import LEAST_BYTES_AHEAD, fused_scan
from jaxtune.engine.lanes import Lanes
from jaxtune.engine.member import (
    Member,
    Scoring,
    Traced,
    Workload,
    is_stuck,
    start_episodes,
    step_episodes,
)
from jaxtune.engine.policies import Policies
from jaxtune.envs.checked import Episode
from jaxtune.envs.info import info_value
from jaxtune.learners.protocol import Learner, masked_by

# An accelerator plays this many steps before the host looks whether any episode goes on.
STEPS_PER_CHUNK = 32


class EvalAgent(NamedTuple):
    """The part of a member that an evaluation reads."""

    agent: PyTree
    eval_key: jax.Array
    steps: Array

    @classmethod
    def of(cls, member: Member) -> "EvalAgent":
        return cls(member.agent, member.eval_key, member.steps)

    @property
    def key(self) -> jax.Array:
        """By the step count, so that a score does not depend on the evaluations before it."""
        return jax.random.fold_in(jax.random.fold_in(self.eval_key, self.steps[0]), self.steps[1])


class EpisodeStats(NamedTuple):
    """One member's evaluation; arrays are [episodes] unless they are scalars."""

    returns: Array
    lengths: Array
    cut: Array  # still going at `eval.max_steps`
    agent_is_finite: Array
    metric: "Array | None" = None  # from the last step's info, if the score is
    won: "Array | None" = None  # where the environment names a winner
    stuck: "Array | None" = None  # where actions are masked: a mask allowed none


class EvalState(NamedTuple):
    """One member's episodes under way."""

    key: jax.Array
    memory: PyTree
    episodes: Episode
    going: jax.Array  # bool [episodes]
    metric: jax.Array | None
    won: jax.Array | None


@dataclass(frozen=True)
class EvalLoop:
    """Plays a member's episodes step by step. `constants` are its untraced hyperparameters."""

    learner: Learner
    constants: Traced
    scoring: Scoring
    env_params: PyTree

    @classmethod
    def of(cls, workload: Workload, env_params: PyTree) -> "EvalLoop":
        return cls(workload.learner, workload.constants, workload.scoring, env_params)

    def evaluate(
        self, block: Lanes, eval_agents: EvalAgent, traced: Traced, wanted: jax.Array
    ) -> EpisodeStats:
        """Play the `wanted` members, a block at a time. The others' results mean nothing."""
        limit = self.scoring.max_steps
        chunk = min(limit, STEPS_PER_CHUNK) if block.on_accelerator else 1

        def play(inputs: tuple[EvalAgent, Traced, jax.Array]) -> EpisodeStats:
            eval_agents, traced, wanted = inputs

            def is_going(carry: tuple[jax.Array, EvalState]) -> jax.Array:
                return (carry[0] < limit) & carry[1].going.any()

            def step(playing: EvalState, t: jax.Array) -> tuple[EvalState, None]:
                stepped = block.map(partial(self.step, t=t))(agent, traced, playing)
                return select(t < limit, stepped, playing) if limit % chunk else stepped, None

            def some_steps(carry: tuple[jax.Array, EvalState]) -> tuple[jax.Array, EvalState]:
                t, playing = carry
                if not block.on_accelerator:
                    return t + 1, step(playing, t)[0]
                ahead = block.width * LEAST_BYTES_AHEAD
                return t + chunk, fused_scan(step, playing, t + jnp.arange(chunk), ahead)[0]

            agent = block.map(self._policies.first)(eval_agents.agent)
            start = block.map(self.begin)(eval_agents, wanted)
            _, end = jax.lax.while_loop(is_going, some_steps, (jnp.int32(0), start))
            finite, episodes = block.map(all_finite)(eval_agents.agent), end.episodes
            stuck = None if episodes.mask is None else is_stuck(self.scoring.env, episodes)
            return EpisodeStats(
                episodes.reward_sum, episodes.length, end.going, finite, end.metric, end.won, stuck
            )

        return block.join(jax.lax.map(play, block.split((eval_agents, traced, wanted))))

    @property
    def _policies(self) -> Policies:
        return Policies.of(self.scoring.env.agent_axis)

    def initial_memory(self, episodes: int) -> PyTree:
        width = episodes * self._policies.seats
        return self._policies.map(lambda: self.learner.initial_memory(width))()

    def begin(self, eval_agent: EvalAgent, wanted: jax.Array) -> EvalState:
        env, n = self.scoring.env, self.scoring.episodes
        keys = jax.random.split(eval_agent.key, 1 + n)
        return EvalState(
            keys[0],
            self.initial_memory(n),
            start_episodes(env, keys[1:], self.env_params),
            going=jnp.full(n, wanted),
            metric=jnp.zeros(n, jnp.float32) if self.scoring.info_key else None,
            won=jnp.zeros(n, bool) if self.scoring.has_winner else None,
        )

    def decide(
        self, agent: PyTree, traced: Traced, memory: PyTree, episodes: Episode, key: jax.Array
    ) -> tuple[jax.Array, PyTree]:
        def predict(
            agent: PyTree, memory: PyTree, key: PyTree, obs: PyTree, mask: PyTree
        ) -> PyTree:
            hp = {**self.constants, **traced}
            return self.learner.predict(agent, hp, memory, obs, key, **masked_by(mask))

        policies = self._policies
        keys = policies.keys(None if self.scoring.deterministic else key)
        seen = map(policies.deal, (episodes.obs, episodes.mask))
        action, memory = policies.map(predict)(policies.first(agent), memory, keys, *seen)
        return policies.collect(action), memory

    def step(self, agent: PyTree, traced: Traced, playing: EvalState, t: jax.Array) -> EvalState:
        scoring, before = self.scoring, playing.episodes
        if before.mask is not None:
            playing = playing._replace(going=playing.going & ~is_stuck(scoring.env, before))
        keys = jax.random.split(jax.random.fold_in(playing.key, t), 1 + scoring.episodes)
        action, memory = self.decide(agent, traced, playing.memory, before, keys[0])
        outcome = step_episodes(scoring.env, keys[1:], before, action, self.env_params)

        def read(key: str | None, so_far: jax.Array | None) -> jax.Array | None:
            if key is None or so_far is None:
                return None
            metric = jax.vmap(partial(info_value, key=key), axis_size=len(so_far))(outcome.info)
            return metric.astype(so_far.dtype).reshape(so_far.shape)

        # An episode that is over keeps its last state, so the environment never runs on from there.
        new = (outcome.episode, read(scoring.info_key, playing.metric), read("won", playing.won))
        episodes, *metrics = select(playing.going, new, (before, playing.metric, playing.won))
        going = playing.going & ~(outcome.terminated | outcome.truncated)
        return EvalState(playing.key, memory, episodes, going, *metrics)


def all_finite(tree: PyTree) -> jax.Array:
    floats = [x.ravel() for x in jax.tree.leaves(tree) if jnp.issubdtype(x.dtype, jnp.floating)]
    return jnp.isfinite(jnp.concatenate(floats)).all() if floats else jnp.bool_(True)
