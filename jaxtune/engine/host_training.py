"""The compiled half of rollouts whose environments are on the host: one call a step, for all.

Each member has its own place in its own rollout, and is updated as soon as that is full.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxtune.engine.member import Member, Pending, Scratch, Traced, Workload, fresh_episodes
from jaxtune.envs.checked import Episode, Outcome
from jaxtune.envs.host.bank import Stepped
from jaxtune.envs.host.worker import row_size
from jaxtune.learners.static import select

# What has happened to a member's environments since the last call.
RESTED, STEPPED, RESTARTED = range(3)


class Underway(NamedTuple):
    scratch: Scratch
    pending: Pending
    t: Any  # int32 [], the place in the rollout


def underway_shapes(work: Workload) -> Underway:
    member = work.member_shapes
    _, pending = jax.eval_shape(work.choose, member, work.traced, member.key)
    return Underway(work.scratch_shapes, pending, jax.ShapeDtypeStruct((), jnp.int32))


def news_shape(work: Workload) -> jax.ShapeDtypeStruct:
    """A bank's rows, each with one more column for what has happened: one array crosses faster."""
    return jax.ShapeDtypeStruct((work.n_envs, row_size(work.env.spaces) + 1), jnp.float32)


def exchange(
    work: Workload, member: Member, underway: Underway, traced: Traced, news: jax.Array
) -> tuple[Member, Underway, jax.Array]:
    """Take in what one member's environments did, and choose its next actions."""
    event, rows, before, t = news[0, -1], Stepped.of(news[:, :-1]), member.episodes, underway.t
    final_obs, first_obs = (x.reshape(before.obs.shape).astype(before.obs.dtype) for x in rows[:2])
    stepped = Episode(None, final_obs, before.reward_sum + rows.reward, before.length + 1)
    outcome = Outcome(stepped, rows.reward, rows.terminated > 0, rows.truncated > 0)
    fresh = fresh_episodes(first_obs)
    episodes = select(outcome.terminated | outcome.truncated, fresh, stepped)
    moved_on = member._replace(key=jax.random.split(member.key)[0])
    recorded, row = work.record(moved_on, traced, t, underway.pending, outcome, episodes)

    def written(buffer: jax.Array, new: jax.Array) -> jax.Array:
        return buffer.at[jnp.where(event == STEPPED, t, len(buffer))].set(new, mode="drop")

    scratch = underway.scratch._replace(
        rollout=jax.tree.map(written, underway.scratch.rollout, row)
    )
    restarted = member._replace(episodes=fresh, memory=work.initial_memory())
    member = select(event == STEPPED, recorded, select(event == RESTARTED, restarted, member))
    t = jnp.where(event == RESTARTED, 0, (t + (event == STEPPED)) % work.hp(traced)["n_steps"])
    # The key moves on only with a step, so a member at rest is given the same actions again.
    action, pending = work.choose(member, traced, jax.random.split(member.key)[1])
    return member, Underway(scratch, pending, t), action
