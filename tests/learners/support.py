import jax
import numpy as np


def redrawn(weights):
    """Constants in place of a new network's `weights`, whose draws then need no compiling."""
    rng = np.random.default_rng(0)
    return jax.tree.map(
        lambda x: rng.uniform(-0.6, 0.6, x.shape).astype(x.dtype) if x.ndim else x, weights
    )
