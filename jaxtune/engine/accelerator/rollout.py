"""A rollout's steps as an accelerator takes them: keys drawn beforehand, and small rows packed."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax.extend.random import threefry2x32_p

from jaxtune.core.arrays import ceil_div
from jaxtune.core.types import PyTree
from jaxtune.engine.fusing.packing import is_small, width_of
from jaxtune.engine.member import Member
from jaxtune.engine.steps import Steps
from jaxtune.engine.strategy import RolloutLoop

_KEYS_PER_KERNEL = 8

_State = tuple[Member, PyTree]  # a block's members and their rollout buffers


def take_steps(
    loop: RolloutLoop,
    scan: Callable[..., PyTree],
    first: int | jax.Array,
    length: int,
    state: _State,
) -> _State:
    """`length` steps from `first` on."""
    block, (members, rollout) = loop.block, state
    policy_axes = len(loop.steps.workload.policies.shape)
    buffers, structure = jax.tree.flatten(rollout)
    # A large row goes straight into its buffer. The small ones are packed, and written last.
    small = [nth for nth, row in enumerate(_row_shapes(loop.steps)) if is_small(row)]
    large = {nth: buffer for nth, buffer in enumerate(buffers) if nth not in small}

    def step(carry: _State, x: tuple[jax.Array, jax.Array]) -> tuple[_State, PyTree]:
        (members, large), (t, key) = carry, x
        stepped, row = loop.step(t, members._replace(key=key))
        row = jax.tree.leaves(row)
        large = block.write(large, {nth: row[nth] for nth in large}, t, policy_axes)
        return (stepped._replace(key=members.key), large), {nth: row[nth] for nth in small}

    keys = _keys(loop.steps, members.key, length + 1)
    xs = first + jnp.arange(length), keys[:-1]
    (members, large), columns = scan(step, (members, large), xs)
    columns = jax.tree.map(partial(_with_time_at, 1 + policy_axes), columns)
    written = large | block.write({n: buffers[n] for n in small}, columns, first, policy_axes)
    key = keys[jnp.clip(loop.left - first, 0, length), jnp.arange(block.width)]
    return members._replace(key=key), jax.tree.unflatten(structure, jax.tree.leaves(written))


def _row_shapes(steps: Steps) -> list[jax.ShapeDtypeStruct]:
    """The leaves of one step's row, in a block of one lane."""
    return [
        jax.ShapeDtypeStruct((1, steps.workload.policies.count, *column.shape[1:]), column.dtype)
        for column in jax.tree.leaves(steps.shapes.buffers.rollout)
    ]


def packed_row_bytes(steps: Steps) -> int:
    """The small arrays of one member's row, as they are packed and as they are unpacked."""
    return 2 * 4 * sum(width_of(row) for row in _row_shapes(steps) if is_small(row))


def _with_time_at(axis: int, column: jax.Array) -> jax.Array:
    """A column [time, ...] with its time axis moved to `axis`."""
    # Through a flat array. Otherwise XLA lays the whole buffer out time first, and later copies it.
    moved = jnp.moveaxis(column, 0, axis)
    return jax.lax.optimization_barrier(moved.ravel()).reshape(moved.shape)


def _keys(steps: Steps, key: jax.Array, count: int) -> jax.Array:
    """[count, lanes]: the members' keys at this step and at those that follow.

    A step's next key is the first of a split, which is Threefry of a counter of 0.
    """
    # JAX's older way of splitting keys has no such rule.
    if not jax.config.values["jax_threefry_partitionable"]:
        following = jax.vmap(lambda key: steps.step_keys(key)[0])
        return jax.lax.scan(lambda key, _: (following(key), key), key, length=count)[1]

    place = jnp.arange(_KEYS_PER_KERNEL)[:, None]

    def some_keys(nth: jax.Array, chain: jax.Array) -> jax.Array:
        # Every place follows the chain as far as its own key, so that it is all one kernel.
        known = jax.lax.dynamic_index_in_dim(chain, nth * len(place))
        words = [jnp.broadcast_to(known[..., n], (len(place), len(key))) for n in (0, 1)]
        zeros = jnp.zeros_like(words[0])
        for link in range(len(place)):
            later = threefry2x32_p.bind(*words, zeros, zeros)
            words = [jnp.where(link <= place, *pair) for pair in zip(later, words, strict=True)]
        found = jnp.stack(words, axis=-1)
        return jax.lax.dynamic_update_index_in_dim(chain, found, nth * len(place) + 1, 0)

    turns = ceil_div(count - 1, len(place))
    chain = jnp.broadcast_to(jax.random.key_data(key), (turns * len(place) + 1, len(key), 2))
    chain = jax.lax.fori_loop(0, turns, some_keys, chain)
    return jax.random.wrap_key_data(chain[:count], impl="threefry2x32")
