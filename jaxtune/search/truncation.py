"""Truncation selection: the worst members copy members drawn from the best."""

import chex
import jax
import jax.numpy as jnp


def choose_donors(key: jax.Array, scores: jax.Array, quantile: float) -> jax.Array:
    """Each member's donor [n], which is itself if it carries on. Ties go to the lower index.

    A member whose score is not finite ranks last, never donates, and is always replaced, unless
    there is nobody to copy.
    """
    chex.assert_rank(scores, 1)
    n, is_finite = len(scores), jnp.isfinite(scores)
    cut = min(max(int(quantile * n + 1e-9), 1), n // 2)
    order = jnp.argsort(jnp.where(is_finite, -scores, jnp.inf), stable=True).astype(jnp.int32)
    members = jnp.arange(n, dtype=jnp.int32)
    rank = jnp.zeros_like(order).at[order].set(members)
    n_donors = jnp.minimum(cut, is_finite.sum())
    drawn = order[jax.random.randint(key, (n,), 0, n_donors, jnp.int32)]
    is_replaced = ((rank >= n - cut) | ~is_finite) & (n_donors > 0)
    return jnp.where(is_replaced, drawn, members)
