"""The training loops of one device: over its groups, and over each group's updates.

Groups train one after another, through one set of rollout buffers.
"""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.core.types import PyTree
from jaxtune.engine.compiled.steps import CompiledSteps
from jaxtune.engine.lanes import NO_ITERATIONS, Iterations, Lanes, take_turns
from jaxtune.engine.member import Member, Traced
from jaxtune.engine.phase import Phase, Shared
from jaxtune.engine.shapes import joined, stacked
from jaxtune.engine.strategy import RolloutLoop
from jaxtune.engine.update import Held, Updater
from jaxtune.envs.episodes import Episode, random_actions

_Groups = tuple[Member, Held, Iterations]
_Updates = tuple[int, Member, Held, Iterations]


@dataclass(frozen=True)
class CompiledTraining(Updater):
    steps: CompiledSteps

    def phases(self) -> list[Phase]:
        shapes, traced = self.steps.shapes, self.steps.workload.traced
        members, traced, counts = self.layout.by_slot(shapes.member, traced, np.int32(0))
        replay = joined(shapes.replay, self.layout.slots)
        return [
            Phase("environments", self._step_environments, (members, traced, counts)),
            Phase("train", self._train, (members, replay, traced, counts), donated=(1, 2)),
        ]

    @property
    def _block(self) -> Lanes:
        return self.strategy.lanes(self.layout.act_width)

    def _train(
        self, shared: Shared, members: Member, replay: PyTree, traced: Traced, quota: jax.Array
    ) -> tuple[Member, PyTree, jax.Array]:
        """Give each member `quota` updates, or fewer if it diverges. Also counts `Iterations`."""
        group, per_loop = self.group, self.strategy.updates_per_loop(self.steps)
        traced, quota = group.split((traced, quota))

        def next_group(nth: jax.Array, carry: _Groups) -> _Groups:
            groups, held, iterations = carry
            members, hp, owed = jax.tree.map(lambda x: x[nth], (groups, traced, quota))

            def is_active(carry: _Updates) -> jax.Array:
                return (carry[0] < owed) & ~carry[1].dropped

            def next_update(carry: _Updates) -> _Updates:
                done, members, held, iterations = carry
                members, held, made = self._iterate(
                    shared, members, hp, held, is_active(carry), nth
                )
                return done + 1, members, held, iterations.plus(made)

            def next_updates(carry: _Updates) -> _Updates:
                if per_loop == 1:
                    return next_update(carry)
                return jax.lax.fori_loop(0, per_loop, lambda _, carry: next_update(carry), carry)

            _, members, held, iterations = jax.lax.while_loop(
                lambda carry: is_active(carry).any(), next_updates, (0, members, held, iterations)
            )
            groups = jax.tree.map(lambda x, new: x.at[nth].set(new), groups, members)
            return groups, held, iterations

        shapes = stacked(self.steps.shapes.buffers, *self.steps.workload.policies.shape)
        start = group.split(members), Held(group.zeros(shapes), replay), NO_ITERATIONS
        groups, held, iterations = jax.lax.fori_loop(0, self.layout.groups, next_group, start)
        return group.join(groups), held.replay, jnp.stack(iterations)[None]

    def _iterate(
        self,
        shared: Shared,
        before: Member,
        traced: Traced,
        held: Held,
        active: jax.Array,
        nth_group: jax.Array,
    ) -> tuple[Member, Held, Iterations]:
        """One rollout and one update, for the `active` members of a group."""
        left = jnp.where(active, self.steps.workload.length(traced), 0).astype(jnp.int32)
        collect, state = partial(self._collect, shared.env_params), (before, held.buffers.rollout)
        (members, rollout), collecting = take_turns(
            self.group, self._block, collect, state, traced, left
        )
        filled = held._replace(buffers=held.buffers._replace(rollout=rollout))

        def update(members: Member) -> tuple[Member, tuple[Held, Iterations]]:
            return self.update(members, traced, filled, active, shared.total_steps, nth_group)

        keep = partial(self.group.keep, active)
        members, (held, learning) = self.strategy.update_active(keep, before, members, update)
        return members, held, learning.plus(collecting)

    def _collect(
        self, env_params: PyTree, state: PyTree, traced: Traced, left: jax.Array
    ) -> tuple[PyTree, jax.Array, Iterations]:
        """One rollout for each member of a block, of the steps that it has `left`."""
        steps, block, length = self.steps, self._block, self.steps.workload.length_of_all

        def step(t: jax.Array, members: Member) -> tuple[Member, PyTree]:
            take = partial(
                steps.take_step, t=t, env_params=env_params, if_any=self.strategy.if_any(block)
            )
            stepped, row = block.map(take)(members, traced)
            return stepped if length else block.keep(t < left, stepped, members), row

        loop = RolloutLoop(steps, block, step, left, length or left.max())
        state, n_steps = self.strategy.collect(loop, state)
        return state, jnp.zeros_like(left), Iterations(steps=n_steps)

    def _step_environments(
        self, shared: Shared, members: Member, traced: Traced, counts: jax.Array
    ) -> Episode:
        """Only one block's environments, on random actions, to time their share of training."""
        steps, block, count = self.steps, self._block, counts[0]
        env, n_envs = steps.env, steps.workload.n_envs
        first = jnp.arange(block.width).reshape(block.shape)
        lanes = members.key, members.episodes, traced
        key, episodes, traced = jax.tree.map(lambda x: x[first], lanes)
        batch = n_envs, *env.agent_axis
        action = block.map(lambda key: random_actions(env.spaces.chosen, key, *batch))(key)

        def step(t: jax.Array, episodes: Episode) -> Episode:
            def advance(
                key: jax.Array, episodes: Episode, action: PyTree, traced: Traced
            ) -> Episode:
                numbers = t * 2 * n_envs + jnp.arange(2 * n_envs)
                keys = jax.vmap(jax.random.fold_in, (None, 0))(key, numbers)
                params = steps.own_params(shared.env_params, traced)
                return steps.advance(keys, episodes, action, params, self.strategy.if_any(block))[1]

            return block.map(advance)(key, episodes, action, traced)

        episodes = self.strategy.repeat(steps, block, step, count, episodes)
        return jax.tree.map(lambda x: x[None], episodes)
