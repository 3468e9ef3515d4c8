import jax
import numpy as np

from tests.support import native_library


def redrawn(weights):
    """Constants in place of a new network's `weights`, whose draws then need no compiling."""
    rng = np.random.default_rng(0)
    return jax.tree.map(
        lambda x: rng.uniform(-0.6, 0.6, x.shape).astype(x.dtype) if x.ndim else x, weights
    )


def suited(learner, plan):
    """Give it the kernels of "blocks" on XLA, of "native" or of "vmap"."""
    if plan == "vmap":
        learner.suit_accelerator()
    if plan == "native":
        learner.suit_native_kernels(native_library())
    return learner
