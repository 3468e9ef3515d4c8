"""The state of one member."""

from collections.abc import Mapping
from typing import NamedTuple

import jax

from jaxtune.core.types import Array, PyTree
from jaxtune.envs.base import Environment
from jaxtune.envs.episodes import Episode
from jaxtune.envs.masks import has_legal_action

Traced = Mapping[str, PyTree]
"""The hyperparameters that are arguments of the program, not constants in it."""


class Tally(NamedTuple):
    """Training episodes that have ended since the last evaluation."""

    reward_sum: Array
    episodes: Array


class Cursor(NamedTuple):
    """How far replay buffers have been written. Both are int32 [..., environments]."""

    next: Array
    filled: Array


class Member(NamedTuple):
    """All that changes as one member trains. Checkpoints hold it by its fields' names."""

    agent: PyTree
    memory: PyTree
    episodes: Episode  # [n_envs]
    key: jax.Array
    eval_key: jax.Array  # apart, so that evaluating never moves the training stream
    steps: jax.Array  # see counter.py
    dropped: jax.Array  # diverged, or its environments failed
    tally: Tally
    losses: jax.Array  # of the last update
    cursor: Cursor | None = None  # of its replay buffer, which lies apart


class Buffers(NamedTuple):
    """One policy's buffers [rows, width, ...], which matter only during an update."""

    rollout: PyTree
    reviewed: PyTree


class Pending(NamedTuple):
    """What a learner keeps between choosing actions and seeing what they led to."""

    memory: PyTree
    note: PyTree


def is_stuck(env: Environment, episodes: Episode) -> jax.Array:
    """bool [episodes]: those with a mask that allows no action."""
    assert episodes.mask is not None
    can_act = has_legal_action(env.spaces, episodes.mask)
    return ~can_act.reshape(len(can_act), -1).all(axis=1)
