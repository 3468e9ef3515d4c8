"""A member's policies, where it has many agents: one more vmapped axis."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp

from jaxtune.core.types import PyTree


@dataclass(frozen=True)
class Policies:
    """P policies that play S agents each, or with `shape` (), the one policy of a single agent.

    To its learner, each agent in each of E environments is one environment of E × S.
    """

    shape: tuple[int, ...] = ()
    agents: int = 1

    @classmethod
    def of(cls, agent_axis: tuple[int, ...]) -> "Policies":
        """From the leading shape of an environment's observations: (P, S), or ()."""
        return cls(agent_axis[:1], agent_axis[1]) if agent_axis else cls()

    @property
    def count(self) -> int:
        return self.shape[0] if self.shape else 1

    def map(self, function: Callable[..., PyTree]) -> Callable[..., PyTree]:
        return jax.vmap(function, axis_size=self.count) if self.shape else function

    def in_turn(self, function: Callable[..., PyTree]) -> Callable[..., PyTree]:
        """As `map`, but one after another."""
        return (lambda *xs: jax.lax.map(lambda x: function(*x), xs)) if self.shape else function

    def keys(self, key: PyTree) -> PyTree:
        return jax.random.split(key, self.count) if self.shape and key is not None else key

    def one(self, tree: PyTree) -> PyTree:
        return jax.tree.map(lambda x: x[0], tree) if self.shape else tree

    def first(self, agent: PyTree) -> PyTree:
        """These policies, from those of a member that may have more."""
        return jax.tree.map(lambda x: x[: self.count], agent) if self.shape else agent

    def by_policy(self, x: PyTree) -> PyTree:
        """[E, P, S, ...] as [P, E × S, ...]."""
        if not self.shape or x is None:
            return x
        return x.swapaxes(0, 1).reshape(self.count, -1, *x.shape[3:])

    def spread(self, x: jax.Array) -> jax.Array:
        """A value for each environment [E], as one for each agent [P, E × S]."""
        if not self.shape:
            return x
        return self.by_policy(jnp.broadcast_to(x[:, None, None], (len(x), self.count, self.agents)))

    def by_env(self, x: jax.Array) -> jax.Array:
        """[P, E × S, ...] as [E, P, S, ...]."""
        if not self.shape:
            return x
        return x.reshape(self.count, -1, self.agents, *x.shape[2:]).swapaxes(0, 1)

    def mean_losses(self, losses: jax.Array) -> jax.Array:
        """Over the policies that learnt. One with no living agent leaves its losses at zero."""
        if not self.shape:
            return losses
        return losses.sum(axis=0) / jnp.maximum((losses != 0).any(axis=1).sum(), 1)
