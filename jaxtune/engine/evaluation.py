"""Playing whole episodes with members' current weights, on one device."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxtune.engine.lanes import Lanes
from jaxtune.engine.member import Member, Traced, Workload, all_finite
from jaxtune.envs.checked import Episode
from jaxtune.envs.protocol import PyTree
from jaxtune.learners.static import select


class Played(NamedTuple):
    """One member's evaluation; arrays are [episodes] unless they are scalars."""

    returns: Any
    lengths: Any
    cut: Any  # still going at `eval.max_steps`
    agent_is_finite: Any


class Playing(NamedTuple):
    key: jax.Array
    memory: PyTree
    episodes: Episode
    going: jax.Array  # bool [episodes]


@dataclass(frozen=True)
class Evaluator:
    work: Workload
    env_params: PyTree

    def evaluate(self, width: int, members: Member, traced: Traced, wanted: jax.Array) -> Played:
        """Play the `wanted` members, `width` at a time. The others' results mean nothing."""
        block = Lanes(width)

        def play(inputs: tuple[Member, Traced, jax.Array]) -> Played:
            members, traced, wanted = inputs

            def is_going(carry: tuple[jax.Array, Playing]) -> jax.Array:
                return (carry[0] < self.work.scoring.max_steps) & carry[1].going.any()

            def step(carry: tuple[jax.Array, Playing]) -> tuple[jax.Array, Playing]:
                t, playing = carry
                return t + 1, block.map(partial(self.step, t=t))(members.agent, traced, playing)

            start = block.map(self.begin)(members, wanted)
            _, end = jax.lax.while_loop(is_going, step, (jnp.int32(0), start))
            finite = block.map(all_finite)(members.agent)
            return Played(end.episodes.reward_sum, end.episodes.length, end.going, finite)

        return block.join(jax.lax.map(play, block.split((members, traced, wanted))))

    def begin(self, member: Member, wanted: jax.Array) -> Playing:
        n = self.work.scoring.episodes
        # Keyed by the step count, so that a score does not depend on the evaluations before it.
        key = jax.random.fold_in(
            jax.random.fold_in(member.eval_key, member.steps[0]), member.steps[1]
        )
        keys = jax.random.split(key, 1 + n)
        episodes = self.work.start_episodes(keys[1:], self.env_params)
        return Playing(keys[0], self.work.learner.initial_memory(n), episodes, jnp.full(n, wanted))

    def step(self, agent: PyTree, traced: Traced, playing: Playing, t: jax.Array) -> Playing:
        work, before = self.work, playing.episodes
        keys = jax.random.split(jax.random.fold_in(playing.key, t), 1 + work.scoring.episodes)
        action_key = None if work.scoring.deterministic else keys[0]
        action, memory = work.learner.predict(
            agent, work.hp(traced), playing.memory, before.obs, action_key
        )
        after, _, terminated, truncated = work.step_episodes(
            keys[1:], before, action, self.env_params
        )
        # An episode that is over keeps its last state, so the environment never runs on from there.
        episodes = select(playing.going, after, before)
        return Playing(playing.key, memory, episodes, playing.going & ~(terminated | truncated))
