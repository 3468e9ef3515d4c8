"""Generalised advantage estimation (Schulman et al. 2016), one span of time after another."""

from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp


class NextStep(NamedTuple):
    """The next step's value and advantage, which GAE carries backwards in time. Both are [E]."""

    value: jax.Array
    advantage: jax.Array


def bootstrap_values(cut: jax.Array, value_after: Callable[[jax.Array], jax.Array]) -> jax.Array:
    """The value of the final observation where `cut` [S, E] holds, and 0 elsewhere.

    Cuts are rare, so in place of a second pass of the critic over the span, each iteration asks
    `value_after` for one row [E] of each environment.
    """

    def one_cut_each(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        left, values = carry
        rows = jnp.argmax(left, axis=0)
        chosen = left & (jnp.arange(len(cut))[:, None] == rows)
        return left & ~chosen, jnp.where(chosen, value_after(rows), values)

    start = (cut, jnp.zeros(cut.shape, jnp.float32))
    return jax.lax.while_loop(lambda carry: carry[0].any(), one_cut_each, start)[1]


def advantages(
    reward: jax.Array,
    value: jax.Array,
    ended: jax.Array,
    bootstrap: jax.Array,
    next_step: NextStep,
    gamma: jax.Array,
    gae_lambda: jax.Array,
) -> tuple[jax.Array, NextStep]:
    """Advantages [S, E]. Where a step `ended`, `bootstrap` stands for all that follows it."""
    chex.assert_equal_shape([reward, value, ended, bootstrap])

    def step_back(next_step: NextStep, row: tuple[jax.Array, ...]) -> tuple[NextStep, jax.Array]:
        reward, value, ended, bootstrap = row
        future = jnp.where(ended, bootstrap, next_step.value + gae_lambda * next_step.advantage)
        advantage = reward + gamma * future - value
        return NextStep(value, advantage), advantage

    next_step, result = jax.lax.scan(
        step_back, next_step, (reward, value, ended, bootstrap), reverse=True
    )
    return result, next_step
