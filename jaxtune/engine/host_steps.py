"""The compiled half of playing in environments on the host: one call a step, for all members.

The call is given every member's rows. A flag in them says whose are news. The others' may be half
written, and have no effect, so a member's results do not depend on who else is ready.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxtune.core.arrays import select
from jaxtune.core.types import PyTree
from jaxtune.engine import keys
from jaxtune.engine.evaluate import EvalAgent, EvalLoop, all_finite
from jaxtune.engine.host_episodes import outcome_of, rows_shape, started
from jaxtune.engine.member import Buffers, Member, Pending, Traced, Workload, stacked
from jaxtune.envs.host.rows import StepBatch

# The flag says what has happened to a copy since the last call. In an evaluation, it is STARTED
# plus the number of the episode that has started.
RESTED, STEPPED, STARTED = range(3)


class RolloutState(NamedTuple):
    """One member's rollout under way. Each has its own place in it, and learns once it is full."""

    buffers: Buffers
    pending: Pending
    t: PyTree  # int32 []


def training_shapes(workload: Workload) -> tuple[RolloutState, jax.ShapeDtypeStruct]:
    """Of the last two arguments of `act`."""
    member = workload.member_shapes
    _, pending = jax.eval_shape(workload.choose, member, workload.traced, 0, member.key)
    buffers = stacked(workload.buffer_shapes, *workload.policies.shape)
    state = RolloutState(buffers, pending, jax.ShapeDtypeStruct((), jnp.int32))
    return state, rows_shape(workload.env, workload.n_envs)


def act(
    workload: Workload, member: Member, traced: Traced, state: RolloutState, rows: jax.Array
) -> tuple[Member, tuple[RolloutState, jax.Array]]:
    """Record what one member's environments did, and choose its next actions."""
    event, fresh = StepBatch.of(rows).flag[0, 0], started(workload.env, rows)
    outcome, going_on = outcome_of(workload.env, member.episodes, rows)
    episodes = select(outcome.terminated | outcome.truncated, fresh, going_on)
    moved_on = member._replace(key=jax.random.split(member.key)[0])
    recorded, row = workload.record(moved_on, traced, state.t, state.pending, outcome, episodes)

    def written(buffer: jax.Array, new: jax.Array) -> jax.Array:
        return buffer.at[jnp.where(event == STEPPED, state.t, len(buffer))].set(new, mode="drop")

    rollout = jax.tree.map(workload.policies.map(written), state.buffers.rollout, row)
    restarted = member._replace(episodes=fresh, memory=workload.initial_memory())
    member = select(event == STEPPED, recorded, select(event == STARTED, restarted, member))
    t = (state.t + (event == STEPPED)) % workload.length(traced)
    t = jnp.where(event == STARTED, 0, t)
    # The key moves on only with a step, so a member at rest is given the same actions again.
    action, pending = workload.choose(member, traced, t, jax.random.split(member.key)[1])
    return member, (RolloutState(state.buffers._replace(rollout=rollout), pending, t), action)


class PolicyState(NamedTuple):
    """What stays on the device from step to step of an evaluation episode."""

    key: PyTree  # as plain numbers
    memory: PyTree


def evaluation_shapes(loop: EvalLoop) -> tuple[PolicyState, jax.ShapeDtypeStruct]:
    """Of the last two arguments of `predict`, for one member."""
    width = loop.scoring.episodes_at_once
    memory = jax.eval_shape(lambda: loop.initial_memory(1))
    state = stacked(PolicyState(jax.ShapeDtypeStruct((2,), jnp.uint32), memory), width)
    return state, rows_shape(loop.scoring.env, width)


def predict(
    loop: EvalLoop, agents: EvalAgent, traced: Traced, states: PolicyState, rows: jax.Array
) -> tuple[PolicyState, jax.Array, jax.Array]:
    """All members' actions in an evaluation, and whether their agents are finite.

    Agents are checked only while some member starts its first episode.
    """
    env = loop.scoring.env

    def in_one_copy(
        agent: EvalAgent, traced: Traced, before: PolicyState, rows: jax.Array
    ) -> tuple[PolicyState, jax.Array]:
        flag, fresh = StepBatch.of(rows).flag[0].astype(jnp.int32), started(env, rows[None])
        seen = select(flag >= STARTED, fresh, outcome_of(env, fresh, rows[None])[1])
        first_key = keys.unwrapped(jax.random.fold_in(agent.key, flag))
        state = select(flag >= STARTED, PolicyState(first_key, loop.initial_memory(1)), before)
        later, now = jax.random.split(keys.wrapped(state.key, agent.eval_key))
        action, memory = loop.decide(agent.agent, traced, state.memory, seen, now)
        return select(flag == RESTED, before, PolicyState(keys.unwrapped(later), memory)), action[0]

    is_due, unchecked = (StepBatch.of(rows).flag == STARTED).any(), jnp.ones(len(rows), bool)
    is_finite = jax.lax.cond(is_due, jax.vmap(all_finite), lambda _: unchecked, agents.agent)
    in_all_copies = jax.vmap(jax.vmap(in_one_copy, (None, None, 0, 0)))
    return *in_all_copies(agents, traced, states, rows), is_finite
