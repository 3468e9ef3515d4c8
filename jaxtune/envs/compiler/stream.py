"""The uniform numbers that a twin draws from, and that its original is handed in a proof."""

import numpy as np

from jaxtune.envs.compiler.symbolic.values import Data

_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_MIXING = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))


def uniforms(seed: Data, places: Data) -> Data:
    """float64 in (0, 1), at those `places` of the stream of a uint64 `seed`.

    It is SplitMix64 (Steele, Lea and Flood, 2014), which NumPy and JAX both compute exactly.
    """
    with np.errstate(over="ignore"):
        bits = seed + (places + 1).astype(np.uint64) * _GAMMA
        for shift, factor in _MIXING:
            bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    return ((bits >> np.uint64(12)).astype(np.int64).astype(np.float64) + 0.5) * 2.0**-52


def seed_of(words: Data) -> Data:
    """Of the random numbers that a twin draws with the key that has these words."""
    return words[0].astype(np.uint64) << np.uint64(32) | words[-1].astype(np.uint64)
