"""The compiled half of playing in environments on the host: one call a step, for all members.

The call is given every member's rows. A flag in them says whose are news. The others' may be half
written, and have no effect, so a member's results do not depend on who else is ready.
"""

from functools import cached_property, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxtune.core import keys
from jaxtune.core.arrays import select
from jaxtune.core.types import PyTree
from jaxtune.engine.evaluate import EvalAgent, EvalPolicy, all_finite
from jaxtune.engine.experience import Experience
from jaxtune.engine.hosted.episodes import (
    for_workers,
    opponents_memory,
    opponents_turn,
    outcome_of,
    rows_shape,
    started,
)
from jaxtune.engine.member import Buffers, Member, Pending, Traced
from jaxtune.engine.shapes import bytes_of, stacked
from jaxtune.engine.steps import Steps
from jaxtune.envs.episodes import Episode, Outcome
from jaxtune.envs.host.env import HostEnv
from jaxtune.envs.host.rows import StepBatch

# The flag says what has happened to a copy since the last call. In an evaluation, it is STARTED
# plus the number of the episode that has started.
RESTED, STEPPED, STARTED = range(3)

_OPPONENTS = 2  # their key, beside the two that a split gives
_FEW_COPIES, _MANY_COPIES, _SMALL_COPY = 4, 16, 200_000  # the last in bytes


class RolloutState(NamedTuple):
    """One member's rollout under way. Each has its own place in it, and learns once it is full."""

    buffers: Buffers
    pending: Pending
    t: PyTree  # int32 []
    opposing: PyTree  # trained opponents' next actions, and their memory after those


class HostSteps(Steps):
    def __init__(self, experience: Experience) -> None:
        super().__init__(experience)
        self.first_obs_shape = rows_shape(self.workload.env, self.workload.n_envs)

    def first_episodes(
        self, keys: jax.Array, traced: Traced, env_params: PyTree, obs: PyTree
    ) -> Episode:
        return started(self.workload.env, obs)

    def example_step(self, member: Member, traced: Traced, env_params: PyTree) -> PyTree:
        workload, episodes = self.workload, member.episodes
        never = jnp.zeros(workload.n_envs, bool)
        _, pending = self.choose(member, traced, 0, member.key)
        reward = jnp.zeros((workload.n_envs, *workload.env.agent_axis))
        outcome = Outcome(episodes, reward, never, never)
        return self.record(member, traced, jnp.int32(0), pending, outcome, episodes)

    @cached_property
    def rollout_shapes(self) -> RolloutState:
        member, workload = self.shapes.member, self.workload
        _, pending = jax.eval_shape(self.choose, member, workload.traced, 0, member.key)
        buffers = stacked(self.shapes.buffers, *workload.policies.shape)
        turn = partial(opponents_turn, env := workload.env)
        memory = jax.eval_shape(lambda: opponents_memory(env, workload.n_envs))
        is_new = jax.ShapeDtypeStruct((workload.n_envs,), bool)
        opposing = jax.eval_shape(turn, member.key, memory, self.first_obs_shape, is_new)
        return RolloutState(buffers, pending, jax.ShapeDtypeStruct((), jnp.int32), opposing)

    def act(
        self, member: Member, traced: Traced, state: RolloutState, rows: jax.Array
    ) -> tuple[Member, tuple[RolloutState, jax.Array]]:
        """Record what one member's environments did, and choose its next actions."""
        workload = self.workload
        event, fresh = StepBatch.of(rows).flag[0, 0], started(workload.env, rows)
        outcome, going_on = outcome_of(workload.env, member.episodes, rows)
        has_ended = outcome.terminated | outcome.truncated
        episodes = select(has_ended, fresh, going_on)
        moved_on = member._replace(key=jax.random.split(member.key)[0])
        recorded, row = self.record(moved_on, traced, state.t, state.pending, outcome, episodes)

        def written(buffer: jax.Array, new: jax.Array) -> jax.Array:
            place = jnp.where(event == STEPPED, state.t, len(buffer))
            return buffer.at[place].set(new, mode="drop")

        rollout = jax.tree.map(workload.policies.map(written), state.buffers.rollout, row)
        restarted = member._replace(episodes=fresh, memory=workload.initial_memory())
        member = select(event == STEPPED, recorded, select(event == STARTED, restarted, member))
        t = (state.t + (event == STEPPED)) % workload.length(traced)
        t = jnp.where(event == STARTED, 0, t)
        # The key moves on only with a step, so a member at rest is given the same actions again.
        action, pending = self.choose(member, traced, t, jax.random.split(member.key)[1])
        is_new, key = has_ended | (event == STARTED), jax.random.fold_in(member.key, _OPPONENTS)
        opposing = opponents_turn(workload.env, key, state.opposing[1], rows, is_new)
        opposing = select(event == RESTED, state.opposing, opposing)
        state = RolloutState(state.buffers._replace(rollout=rollout), pending, t, opposing)
        return member, (state, for_workers(action, opposing[0]))


class PolicyState(NamedTuple):
    """What stays on the device from step to step of an evaluation episode."""

    key: PyTree  # as plain numbers
    memory: PyTree
    opponents_memory: PyTree


def episodes_at_once(env: HostEnv, episodes: int) -> int:
    """Each is one more copy of the environment for every member."""
    if env.process_bytes is not None or env.remembers_episodes:
        return 1
    size = env.copy_bytes + bytes_of(rows_shape(env, 1))
    return min(episodes, _MANY_COPIES if size < _SMALL_COPY else _FEW_COPIES)


def evaluation_shapes(policy: EvalPolicy, env: HostEnv) -> tuple[PolicyState, jax.ShapeDtypeStruct]:
    """Of the last two arguments of `predict`, for one member."""
    width = episodes_at_once(env, policy.scoring.episodes)
    memories = jax.eval_shape(lambda: (policy.initial_memory(1), opponents_memory(env, 1)))
    state = stacked(PolicyState(jax.ShapeDtypeStruct((2,), jnp.uint32), *memories), width)
    return state, rows_shape(env, width)


def predict(
    policy: EvalPolicy, agents: EvalAgent, traced: Traced, states: PolicyState, rows: jax.Array
) -> tuple[PolicyState, jax.Array, jax.Array]:
    """All members' actions in an evaluation, and whether their agents are finite.

    Agents are checked only while some member starts its first episode.
    """
    env = policy.scoring.env

    def in_one_copy(
        agent: EvalAgent, traced: Traced, before: PolicyState, rows: jax.Array
    ) -> tuple[PolicyState, jax.Array]:
        flag, fresh = StepBatch.of(rows).flag[0].astype(jnp.int32), started(env, rows[None])
        seen = select(flag >= STARTED, fresh, outcome_of(env, fresh, rows[None])[1])
        first_key = keys.unwrapped(jax.random.fold_in(agent.key, flag))
        first = before._replace(key=first_key, memory=policy.initial_memory(1))
        state = select(flag >= STARTED, first, before)
        later, now = jax.random.split(key := keys.wrapped(state.key, agent.eval_key))
        action, memory = policy.decide(agent.agent, traced, state.memory, seen, now)
        key, is_new = jax.random.fold_in(key, _OPPONENTS), flag[None] >= STARTED
        theirs, their_memory = opponents_turn(env, key, state.opponents_memory, rows[None], is_new)
        after = PolicyState(keys.unwrapped(later), memory, their_memory)
        return select(flag == RESTED, before, after), for_workers(action, theirs)[0]

    is_due, unchecked = (StepBatch.of(rows).flag == STARTED).any(), jnp.ones(len(rows), bool)
    is_finite = jax.lax.cond(is_due, jax.vmap(all_finite), lambda _: unchecked, agents.agent)
    in_all_copies = jax.vmap(jax.vmap(in_one_copy, (None, None, 0, 0)))
    return *in_all_copies(agents, traced, states, rows), is_finite
