"""The compiled half of rollouts whose environments are on the host: one call a step, for all.

Each member has its own place in its own rollout, and is updated as soon as that is full.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxtune.core.arrays import select
from jaxtune.engine.member import Buffers, Member, Pending, Traced, Workload, fresh_episodes
from jaxtune.envs.checked import Episode, Outcome
from jaxtune.envs.host.vector import StepBatch
from jaxtune.envs.host.worker import row_size

# What has happened to a member's environments since the last call.
RESTED, STEPPED, RESTARTED = range(3)


class RolloutState(NamedTuple):
    buffers: Buffers
    pending: Pending
    t: Any  # int32 [], the place in the rollout


def underway_shapes(workload: Workload) -> RolloutState:
    member = workload.member_shapes
    _, pending = jax.eval_shape(workload.choose, member, workload.traced, member.key)
    return RolloutState(workload.buffer_shapes, pending, jax.ShapeDtypeStruct((), jnp.int32))


def news_shape(workload: Workload) -> jax.ShapeDtypeStruct:
    """A bank's rows, each with one more column for what has happened: one array crosses faster."""
    return jax.ShapeDtypeStruct((workload.n_envs, row_size(workload.env.spaces) + 1), jnp.float32)


def exchange(
    workload: Workload, member: Member, underway: RolloutState, traced: Traced, news: jax.Array
) -> tuple[Member, RolloutState, jax.Array]:
    """Take in what one member's environments did, and choose its next actions."""
    event, rows, before, t = news[0, -1], StepBatch.of(news[:, :-1]), member.episodes, underway.t
    final_obs, first_obs = (x.reshape(before.obs.shape).astype(before.obs.dtype) for x in rows[:2])
    stepped = Episode(None, final_obs, before.reward_sum + rows.reward, before.length + 1)
    outcome = Outcome(stepped, rows.reward, rows.terminated > 0, rows.truncated > 0)
    fresh = fresh_episodes(first_obs)
    episodes = select(outcome.terminated | outcome.truncated, fresh, stepped)
    moved_on = member._replace(key=jax.random.split(member.key)[0])
    recorded, row = workload.record(moved_on, traced, t, underway.pending, outcome, episodes)

    def written(buffer: jax.Array, new: jax.Array) -> jax.Array:
        return buffer.at[jnp.where(event == STEPPED, t, len(buffer))].set(new, mode="drop")

    buffers = underway.buffers._replace(
        rollout=jax.tree.map(written, underway.buffers.rollout, row)
    )
    restarted = member._replace(episodes=fresh, memory=workload.initial_memory())
    member = select(event == STEPPED, recorded, select(event == RESTARTED, restarted, member))
    t = jnp.where(event == RESTARTED, 0, (t + (event == STEPPED)) % workload.hp(traced)["n_steps"])
    # The key moves on only with a step, so a member at rest is given the same actions again.
    action, pending = workload.choose(member, traced, jax.random.split(member.key)[1])
    return member, RolloutState(buffers, pending, t), action
