"""The workers' rows [envs, agents, row size] as episodes, on the device.

The learners' agents come first, and then any that trained opponents play.
"""

import math

import jax
import jax.numpy as jnp

from jaxtune.core.arrays import select
from jaxtune.core.types import PyTree
from jaxtune.envs.base import Environment
from jaxtune.envs.episodes import Episode, Outcome
from jaxtune.envs.host.rows import StepBatch, row_size
from jaxtune.envs.masks import has_legal_action
from jaxtune.envs.packing import Words


def rows_shape(env: Environment, envs: int) -> jax.ShapeDtypeStruct:
    agents = math.prod(env.agent_axis) + (len(env.opponents.agents) if env.opponents else 0)
    return jax.ShapeDtypeStruct((envs, agents, row_size(env.spaces)), jnp.float32)


def _of_learners(env: Environment, rows: jax.Array) -> StepBatch[jax.Array]:
    return StepBatch.of(rows[:, : math.prod(env.agent_axis)])


def _by_agent(env: Environment, column: jax.Array) -> jax.Array:
    return column.reshape(len(column), *env.agent_axis, *column.shape[2:])


def _seen(env: Environment, words: jax.Array, axes: tuple[int, ...]) -> PyTree:
    """The observations and the masks [envs, *axes, ...] in `words` [envs, agents, size]."""
    obs, mask = Words(env.spaces).read(jax.lax.collapse(words, 0, 2))
    if mask is not None:  # a worker leaves it empty only where there is none, or none is needed
        mask |= ~has_legal_action(env.spaces, mask)[:, None]
    return jax.tree.map(lambda x: x.reshape(len(words), *axes, *x.shape[1:]), (obs, mask))


def _episodes(env: Environment, words: jax.Array, acts: jax.Array) -> Episode:
    """Their environments keep their own state."""
    n, (obs, mask) = len(words), _seen(env, words, env.agent_axis)
    alive = _by_agent(env, acts) > 0 if env.agent_axis else None
    episodes = Episode(None, obs, jnp.zeros(n, jnp.float32), jnp.zeros(n, jnp.int32), alive, mask)
    if not env.spaces.global_size:
        return episodes
    return episodes._replace(global_state=Words(env.spaces).global_state_in(words[:, 0]))


def started(env: Environment, rows: jax.Array) -> Episode:
    """The new episodes, where any have started."""
    step = _of_learners(env, rows)
    return _episodes(env, step.first_obs, step.acts)


def outcome_of(env: Environment, before: Episode, rows: jax.Array) -> tuple[Outcome, Episode]:
    """What a step has led to, and the episodes as they go on if they have not ended."""
    step = _of_learners(env, rows)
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


def opponents_memory(env: Environment, envs: int) -> PyTree:
    """At the start of so many episodes. It is None without trained opponents."""
    return env.opponents and jax.vmap(env.opponents.initial_memory, axis_size=envs)()


def opponents_turn(
    env: Environment, key: jax.Array, memory: PyTree, rows: jax.Array, is_new: jax.Array
) -> tuple[jax.Array | None, PyTree]:
    """Trained opponents' actions [envs, O, ...] and next memory. `is_new` [envs] is of episodes."""
    if not env.opponents:
        return None, None
    step = StepBatch.of(rows[:, math.prod(env.agent_axis) :])
    seen = _seen(env, select(is_new, step.first_obs, step.final_obs), env.opponents.agents.shape)
    memory = select(is_new, opponents_memory(env, len(rows)), memory)
    return jax.vmap(env.opponents.act)(jax.random.split(key, len(rows)), memory, *seen)  # type: ignore[return-value]


def for_workers(ours: jax.Array, theirs: jax.Array | None) -> jax.Array:
    """The learners' actions [envs, P, S, ...] and any opponents', in the order of the rows."""
    return ours if theirs is None else jnp.concatenate([jax.lax.collapse(ours, 1, 3), theirs], 1)
