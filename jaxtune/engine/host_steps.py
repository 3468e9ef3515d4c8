"""The compiled half of playing in environments on the host: one call a step, for all members.

What a step sends to the devices is one array, which crosses faster than two. So a flag rides in
its last column.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.core.arrays import select
from jaxtune.core.types import PyTree
from jaxtune.engine import keys
from jaxtune.engine.evaluate import EvalAgent, EvalLoop, all_finite
from jaxtune.engine.member import Buffers, Member, Pending, Traced, Workload, fresh_episodes
from jaxtune.envs.checked import Outcome
from jaxtune.envs.host.worker import StepBatch, row_size
from jaxtune.envs.packing import Words

# In training, the flag says what has happened to a member's environments since the last call.
RESTED, STEPPED, RESTARTED = range(3)

# Each evaluation episode under way is one more copy of an environment, which may be large.
_EPISODES_AT_ONCE = 4


def with_flags(rows: np.ndarray, flags: np.ndarray) -> np.ndarray:
    """Rows [members, envs, n] and flags [members], as one array."""
    joined = np.empty((*rows.shape[:-1], rows.shape[-1] + 1), np.float32)
    joined[..., :-1], joined[..., -1] = rows, flags[:, None]
    return joined


def _rows_and_flag(joined: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Undoes `with_flags`, for one member."""
    return joined[:, :-1], joined[0, -1]


def _flagged_shape(envs: int, columns: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((envs, columns + 1), jnp.float32)


class RolloutState(NamedTuple):
    """One member's rollout under way. Each has its own place in it, and learns once it is full."""

    buffers: Buffers
    pending: Pending
    t: PyTree  # int32 []


def training_shapes(workload: Workload) -> tuple[RolloutState, jax.ShapeDtypeStruct]:
    """Of the last two arguments of `act`."""
    member = workload.member_shapes
    _, pending = jax.eval_shape(workload.choose, member, workload.traced, 0, member.key)
    state = RolloutState(workload.buffer_shapes, pending, jax.ShapeDtypeStruct((), jnp.int32))
    return state, _flagged_shape(workload.n_envs, row_size(workload.env.spaces))


def act(
    workload: Workload, member: Member, traced: Traced, state: RolloutState, flagged: jax.Array
) -> tuple[Member, tuple[RolloutState, jax.Array]]:
    """Record what one member's environments did, and choose its next actions."""
    rows, event = _rows_and_flag(flagged)
    step, before = StepBatch.of(rows), member.episodes
    stepped, fresh = (fresh_episodes(workload.env, x) for x in (step.final_obs, step.first_obs))
    stepped = stepped._replace(reward_sum=before.reward_sum + step.reward, length=before.length + 1)
    outcome = Outcome(stepped, step.reward, step.terminated > 0, step.truncated > 0)
    episodes = select(outcome.terminated | outcome.truncated, fresh, stepped)
    moved_on = member._replace(key=jax.random.split(member.key)[0])
    recorded, row = workload.record(moved_on, traced, state.t, state.pending, outcome, episodes)

    def written(buffer: jax.Array, new: jax.Array) -> jax.Array:
        return buffer.at[jnp.where(event == STEPPED, state.t, len(buffer))].set(new, mode="drop")

    buffers = state.buffers._replace(rollout=jax.tree.map(written, state.buffers.rollout, row))
    restarted = member._replace(episodes=fresh, memory=workload.initial_memory())
    member = select(event == STEPPED, recorded, select(event == RESTARTED, restarted, member))
    t = (state.t + (event == STEPPED)) % workload.length(traced)
    t = jnp.where(event == RESTARTED, 0, t)
    # The key moves on only with a step, so a member at rest is given the same actions again.
    action, pending = workload.choose(member, traced, t, jax.random.split(member.key)[1])
    return member, (RolloutState(buffers, pending, t), action)


class PolicyState(NamedTuple):
    """What stays on the device from step to step of one member's evaluation."""

    key: PyTree  # as plain numbers
    memory: PyTree


def evaluation_shapes(loop: EvalLoop) -> tuple[PolicyState, jax.ShapeDtypeStruct]:
    """Of the last two arguments of `predict`, for one member."""
    is_a_process_each = getattr(loop.scoring.env, "process_bytes", None) is not None
    width = 1 if is_a_process_each else min(loop.scoring.episodes, _EPISODES_AT_ONCE)
    memory = jax.eval_shape(lambda: loop.initial_memory(width))
    state = PolicyState(jax.ShapeDtypeStruct((2,), jnp.uint32), memory)
    return state, _flagged_shape(width, Words(loop.scoring.env.spaces).size)


def predict(
    loop: EvalLoop, agents: EvalAgent, traced: Traced, states: PolicyState, flagged: jax.Array
) -> tuple[PolicyState, jax.Array, jax.Array]:
    """All members' actions in an evaluation, and whether their agents are finite.

    As a batch of episodes starts, the flag is its number, from 1. Only then are agents checked.
    """
    batch, width = _rows_and_flag(flagged[0])[1].astype(jnp.uint32), flagged.shape[1]

    def one(
        agent: EvalAgent, traced: Traced, state: PolicyState, flagged: jax.Array
    ) -> tuple[PolicyState, jax.Array]:
        first_key = keys.unwrapped(jax.random.fold_in(agent.key, batch))
        state = select(batch > 0, PolicyState(first_key, loop.initial_memory(width)), state)
        later, now = jax.random.split(keys.wrapped(state.key, agent.eval_key))
        seen = fresh_episodes(loop.scoring.env, _rows_and_flag(flagged)[0])
        action, memory = loop.decide(agent.agent, traced, state.memory, seen, now)
        return PolicyState(keys.unwrapped(later), memory), action

    unchecked = jnp.ones(len(flagged), bool)
    is_finite = jax.lax.cond(batch > 0, jax.vmap(all_finite), lambda _: unchecked, agents.agent)
    return *jax.vmap(one)(agents, traced, states, flagged), is_finite
