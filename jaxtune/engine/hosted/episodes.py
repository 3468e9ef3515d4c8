"""The workers' rows [envs, agents, row size] as episodes, on the device."""

import math

import jax
import jax.numpy as jnp

from jaxtune.envs.base import Environment
from jaxtune.envs.episodes import Episode, Outcome
from jaxtune.envs.host.rows import StepBatch, row_size
from jaxtune.envs.masks import has_legal_action
from jaxtune.envs.packing import Words


def rows_shape(env: Environment, envs: int) -> jax.ShapeDtypeStruct:
    shape = envs, math.prod(env.agent_axis), row_size(env.spaces)
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def _by_agent(env: Environment, column: jax.Array) -> jax.Array:
    return column.reshape(len(column), *env.agent_axis, *column.shape[2:])


def _episodes(env: Environment, words: jax.Array, acts: jax.Array) -> Episode:
    """Their environments keep their own state."""
    n = len(words)
    obs, mask = Words(env.spaces).read(jax.lax.collapse(words, 0, 2))
    if mask is not None:  # a worker leaves it empty only where there is none, or none is needed
        mask |= ~has_legal_action(env.spaces, mask)[:, None]
    obs, mask = jax.tree.map(lambda x: x.reshape(n, *env.agent_axis, *x.shape[1:]), (obs, mask))
    alive = _by_agent(env, acts) > 0 if env.agent_axis else None
    return Episode(None, obs, jnp.zeros(n, jnp.float32), jnp.zeros(n, jnp.int32), alive, mask)


def started(env: Environment, rows: jax.Array) -> Episode:
    """The new episodes, where any have started."""
    step = StepBatch.of(rows)
    return _episodes(env, step.first_obs, step.acts)


def outcome_of(env: Environment, before: Episode, rows: jax.Array) -> tuple[Outcome, Episode]:
    """What a step has led to, and the episodes as they go on if they have not ended."""
    step = StepBatch.of(rows)
    going_on = _episodes(env, step.final_obs, step.acts)._replace(
        reward_sum=before.reward_sum + step.score[:, 0], length=before.length + 1
    )
    ends = step.terminated[:, 0] > 0, step.truncated[:, 0] > 0
    outcome = Outcome(going_on, _by_agent(env, step.reward), *ends)
    if going_on.alive is None:
        return outcome, going_on
    survived = _by_agent(env, step.survived) > 0
    stepped = going_on._replace(alive=survived)
    return outcome._replace(episode=stepped, left=survived & ~going_on.alive), going_on
