"""The forms of kernels.py that suit an accelerator. They compute the same, but for rounding.

XLA's fusion is sensitive to how these are written, so run benchmarks/gpu_counts.py after a change.
Acting by multiply-and-sum, weights as one flat vector, and recomputing the first layer in the
backward pass all took more kernels.
"""

from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jaxtune.core.types import PyTree
from jaxtune.learners.parts.accelerator_layers import RecomputingLSTM, TransposedTower
from jaxtune.learners.parts.advantages import NextStep
from jaxtune.learners.parts.kernels import Flag, Kernels, T
from jaxtune.learners.parts.moments import Moments
from jaxtune.learners.parts.networks import Network

_MOST_TILES_GATHERED_ANEW = 64


def advantages_in_parallel(
    reward: jax.Array,
    value: jax.Array,
    ended: jax.Array,
    bootstrap: jax.Array,
    next_step: NextStep,
    gamma: jax.Array,
    gae_lambda: jax.Array,
) -> tuple[jax.Array, NextStep]:
    """The same as `advantages`, in a number of passes that grows as log S."""
    chex.assert_equal_shape([reward, value, ended, bootstrap])
    after_the_span = next_step.value + gae_lambda * next_step.advantage
    future = jnp.where(ended, bootstrap, jnp.concatenate([value[1:], after_the_span[None]]))
    # A row's advantage is its `total`, plus `weight` times the advantage `reach` rows later.
    total, weight = reward + gamma * future - value, jnp.where(ended, 0, gamma * gae_lambda)
    reach = 1
    while reach < len(total):
        later_total, later_weight = (
            jnp.pad(x[reach:], ((0, reach), (0, 0))) for x in (total, weight)
        )
        # Not a plain product: the rows after a rollout's end are leftovers, and may be NaN.
        total += jnp.where(weight == 0, 0, weight * later_total)
        weight, reach = weight * later_weight, 2 * reach
    return total, NextStep(value[0], total[0])


class AcceleratorKernels(Kernels):
    """Without branches or loops of unknown length, each of which would make the host wait."""

    advantages = staticmethod(advantages_in_parallel)

    def bootstrap_values(
        self,
        cut: jax.Array,
        of_rows: Callable[[jax.Array], jax.Array],
        of_all: Callable[[], jax.Array],
    ) -> jax.Array:
        return jnp.where(cut, of_all(), 0)

    def advantage_moments(
        self, kept: Callable[[], Moments], anew: Callable[[], Moments], tiles: int, is_whole: bool
    ) -> Moments:
        # Those of a whole rollout do not depend on the piece, so the engine finds them only once.
        return anew() if is_whole or tiles <= _MOST_TILES_GATHERED_ANEW else kept()

    def step_if(self, is_due: Flag, step: Callable[[Flag], T], unchanged: T) -> T:
        return step(is_due)

    def replay_tile(self, largest_batch: int) -> int:
        return largest_batch


class LayerwiseKernels(AcceleratorKernels):
    """Also with transposed layers, and with the optimiser's moments held by layer in an update.

    Flat moments would take two more passes, to join gradients and to split steps.
    """

    def network(self, network: Network) -> Network:
        return network.clone(tower=TransposedTower, lstm=RecomputingLSTM)

    def like_moments(self, params: PyTree) -> PyTree:
        # Otherwise XLA would assemble a layer's gradient for each moment, in a kernel each.
        return jax.lax.optimization_barrier(params)

    def like_params(self, params: PyTree, step: PyTree) -> PyTree:
        return step

    def moments_for_learning(self, params: PyTree, optimiser: PyTree) -> PyTree:
        _, unravel = ravel_pytree(params)
        return jax.tree.map(lambda x: unravel(x) if x.ndim else x, optimiser)

    def moments_after_learning(self, params: PyTree, optimiser: PyTree) -> PyTree:
        flat = (ravel_pytree(x)[0] if isinstance(x, type(params)) else x for x in optimiser)
        return optimiser._make(flat)
