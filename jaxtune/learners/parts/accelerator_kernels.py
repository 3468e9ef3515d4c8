"""The forms of kernels.py that suit an accelerator. They compute the same, but for rounding.

XLA's fusion is sensitive to how these are written, so run benchmarks/gpu_counts.py after a change.
Acting by multiply-and-sum, weights as one flat vector, and recomputing the first layer in the
backward pass all took more kernels.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jaxtune.core.types import PyTree
from jaxtune.learners.parts.kernels import Flag, GaeInputs, Kernels, NextStep, T
from jaxtune.learners.parts.moments import Moments
from jaxtune.learners.protocol import Hparams

_MOST_TILES_GATHERED_ANEW = 64


class AcceleratorKernels(Kernels):
    """Without branches or loops of unknown length, each of which would make the host wait."""

    def advantages(
        self, hp: Hparams, steps: GaeInputs, after: NextStep
    ) -> tuple[jax.Array, NextStep]:
        """In a number of passes that grows as log S."""
        (reward, value, ended, bootstrap), gamma, gae_lambda = steps, hp["gamma"], hp["gae_lambda"]
        after_the_span = after.value + gae_lambda * after.advantage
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
    """Also with the optimiser's state held by layer in an update.

    A flat one would take two more passes, to join gradients and to split steps.
    """

    def for_optimiser(self, gradient: PyTree) -> PyTree:
        # Otherwise XLA would assemble a layer's gradient for each moment, in a kernel each.
        return jax.lax.optimization_barrier(gradient)

    def for_learning(self, agent: PyTree) -> PyTree:
        _, unravel = ravel_pytree(agent.params)
        by_layer = jax.tree.map(lambda x: unravel(x) if x.ndim else x, agent.optimiser)
        return agent._replace(optimiser=by_layer)

    def after_learning(self, agent: PyTree) -> PyTree:
        state, weights = agent.optimiser, type(agent.params)
        flat = (ravel_pytree(x)[0] if isinstance(x, weights) else x for x in state)
        return agent._replace(optimiser=state._make(flat))
