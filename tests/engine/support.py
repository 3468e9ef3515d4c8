import chex
import numpy as np

from tests.support import ROOT, small


def tiny(hparams=(), algo="Tiny", **keys):
    """As `small`, with a learner of tiny.py."""
    searched = {"learning_rate": {"low": 1e-3, "high": 1e-1, "log": True}}
    algo = f"{ROOT}/tests/engine/tiny.py:{algo}"
    return small(algo=algo, **keys) | {"hparams": searched | dict(hparams)}


def assert_same_member(member, expected):
    """Draws are equal to the bit, and what is computed from them to rounding."""
    for draws in (lambda m: m.key, lambda m: m.steps, lambda m: m.episodes.length):
        np.testing.assert_array_equal(draws(member), draws(expected))
    chex.assert_trees_all_close(member, expected, rtol=2e-4, atol=2e-5)
