"""The loop of a rollout, for one block of members."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax.extend.random import threefry2x32_p

from jaxtune.core.arrays import ceil_div
from jaxtune.core.types import PyTree
from jaxtune.engine.fusing.graph import rewritten
from jaxtune.engine.fusing.packing import is_small
from jaxtune.engine.fusing.rules import FOR_ACTING
from jaxtune.engine.fusing.scan import fused_scan
from jaxtune.engine.lanes import Iterations, Lanes
from jaxtune.engine.member import Member, Traced, Workload
from jaxtune.envs.checked import Episode, random_actions

Rolling = tuple[Member, PyTree]
"""A block's members and their rollout buffers."""

TIMED_STEPS_PER_CHUNK = 64
_KEYS_PER_KERNEL = 8


def _with_time_at(axis: int, column: jax.Array) -> jax.Array:
    """A column [time, ...] with its time axis moved to `axis`."""
    # Through a flat array. Otherwise XLA lays the whole buffer out time first, and later copies it.
    moved = jnp.moveaxis(column, 0, axis)
    return jax.lax.optimization_barrier(moved.ravel()).reshape(moved.shape)


@dataclass(frozen=True)
class Collector:
    """Steps a block's members through their environments, and records what happens."""

    workload: Workload
    block: Lanes
    env_params: PyTree

    def collect(
        self, state: Rolling, traced: Traced, left: jax.Array
    ) -> tuple[Rolling, jax.Array, Iterations]:
        """One rollout for each member, of the steps that it has `left`."""
        workload, block = self.workload, self.block
        n_steps: int | jax.Array = workload.length_of_all or left.max()

        def step(t: jax.Array, state: Rolling) -> Rolling:
            members, row = self._step(state[0], traced, left, t)
            return members, block.write(state[1], row, t, len(workload.policies.shape))

        def span(nth: jax.Array, state: Rolling) -> Rolling:
            return self._chunk(state, traced, left, nth * workload.span, workload.span)

        if not block.on_accelerator:
            state = jax.lax.fori_loop(0, n_steps, step, state)
        elif workload.length_of_all == 1:  # nothing to compute ahead, or to pack
            state = rewritten(partial(step, jnp.int32(0)), FOR_ACTING)(state)
        elif isinstance(n_steps, int):
            state = self._chunk(state, traced, left, 0, n_steps)
        elif workload.n_spans == 1:
            state, n_steps = self._chunk(state, traced, left, 0, workload.span), workload.span
        else:
            n_spans = ceil_div(n_steps, workload.span)
            state, n_steps = jax.lax.fori_loop(0, n_spans, span, state), n_spans * workload.span
        return state, jnp.zeros_like(left), Iterations(steps=n_steps)

    def _step(
        self, members: Member, traced: Traced, left: jax.Array, t: jax.Array
    ) -> tuple[Member, PyTree]:
        workload, block = self.workload, self.block
        take = partial(workload.take_step, t=t, env_params=self.env_params, alone=not block.shape)
        stepped, row = block.map(take)(members, traced)
        if not workload.length_of_all:
            stepped = block.keep(t < left, stepped, members)
        return stepped, row

    def _chunk(
        self, state: Rolling, traced: Traced, left: jax.Array, first: int | jax.Array, length: int
    ) -> Rolling:
        """Steps from `first` on, as an accelerator takes them: with their keys drawn beforehand."""
        block, (members, rollout) = self.block, state
        policy_axes = len(self.workload.policies.shape)
        buffers, structure = jax.tree.flatten(rollout)
        rows = jax.eval_shape(lambda: [x.take(0, axis=1 + policy_axes) for x in buffers])
        # A large row goes straight into its buffer. The small ones are packed, and written last.
        small = [nth for nth, row in enumerate(rows) if is_small(row)]
        large = {nth: buffer for nth, buffer in enumerate(buffers) if nth not in small}

        def step(carry: Rolling, x: tuple[jax.Array, jax.Array]) -> tuple[Rolling, PyTree]:
            (members, large), (t, key) = carry, x
            stepped, row = self._step(members._replace(key=key), traced, left, t)
            row = jax.tree.leaves(row)
            large = block.write(large, {nth: row[nth] for nth in large}, t, policy_axes)
            return (stepped._replace(key=members.key), large), {nth: row[nth] for nth in small}

        keys = self._keys(members.key, length + 1)
        xs = first + jnp.arange(length), keys[:-1]
        (members, large), columns = fused_scan(step, (members, large), xs, self._bytes_ahead)
        columns = jax.tree.map(partial(_with_time_at, 1 + policy_axes), columns)
        written = large | block.write({n: buffers[n] for n in small}, columns, first, policy_axes)
        key = keys[jnp.clip(left - first, 0, length), jnp.arange(block.width)]
        return members._replace(key=key), jax.tree.unflatten(structure, jax.tree.leaves(written))

    @property
    def _bytes_ahead(self) -> int:
        return self.block.width * self.workload.policies.count * self.workload.bytes_ahead

    def _keys(self, key: jax.Array, count: int) -> jax.Array:
        """[count, lanes]: the members' keys at this step and at those that follow.

        A step's next key is the first of a split, which is Threefry of a counter of 0.
        """
        # JAX's older way of splitting keys has no such rule.
        if not jax.config.values["jax_threefry_partitionable"]:
            following = jax.vmap(lambda key: self.workload.step_keys(key)[0])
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

    def step_environments(self, members: Member, traced: Traced, steps: jax.Array) -> Episode:
        """Only the environments, on random actions, to time their share of training.

        An accelerator takes whole chunks of TIMED_STEPS_PER_CHUNK.
        """
        workload, block, ahead = self.workload, self.block, self._bytes_ahead
        first = jnp.arange(block.width).reshape(block.shape)
        lanes = members.key, members.episodes, traced
        key, episodes, traced = jax.tree.map(lambda x: x[first], lanes)
        batch = (workload.n_envs, *workload.env.agent_axis)
        action = block.map(lambda key: random_actions(workload.env.spaces.chosen, key, *batch))(key)

        def step(t: jax.Array, episodes: Episode) -> Episode:
            def advance(
                key: jax.Array, episodes: Episode, action: jax.Array, traced: Traced
            ) -> Episode:
                numbers = t * 2 * workload.n_envs + jnp.arange(2 * workload.n_envs)
                keys = jax.vmap(jax.random.fold_in, (None, 0))(key, numbers)
                params = workload.own_params(self.env_params, traced)
                return workload.advance(keys, episodes, action, params, not block.shape)[1]

            return block.map(advance)(key, episodes, action, traced)

        def chunk(nth: jax.Array, episodes: Episode) -> Episode:
            times = nth * TIMED_STEPS_PER_CHUNK + jnp.arange(TIMED_STEPS_PER_CHUNK)
            episodes, _ = fused_scan(lambda e, t: (step(t, e), None), episodes, times, ahead)
            return episodes

        if block.on_accelerator:
            return jax.lax.fori_loop(0, steps // TIMED_STEPS_PER_CHUNK, chunk, episodes)
        return jax.lax.fori_loop(0, steps, step, episodes)
