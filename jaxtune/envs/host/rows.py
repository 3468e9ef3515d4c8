"""The memory that workers share with the main process: a row for each agent of each copy."""

import math
import mmap
import os
import tempfile
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from jaxtune.core.types import Array
from jaxtune.envs.masks import random_action
from jaxtune.envs.packing import Words
from jaxtune.envs.spaces import Spaces, dtype_of

A = TypeVar("A", bound=Array)
KeepInfo = Callable[[Sequence[object]], None]
"""Takes the info of an episode's last step, from each agent that is scored."""


class StepBatch(NamedTuple, Generic[A]):
    """A step of many copies. It travels as float32 rows, of which these are the columns.

    With many agents, those from `terminated` to `score` are the episode's, in its first row.
    """

    final_obs: A  # what the action led to, as `Words`
    first_obs: A  # of a new episode, where one has started
    reward: A
    terminated: A  # 0 or 1
    truncated: A
    score: A  # the reward that counts towards the return
    survived: A  # 0 or 1: this agent took the step, and its task goes on
    acts: A  # 0 or 1: it takes the next step
    flag: A  # the main process's own, which rides along: one array crosses faster than two

    @staticmethod
    def of(rows: A) -> "StepBatch[A]":
        size = (rows.shape[-1] - SCALARS) // 2
        scalars = [rows[..., 2 * size + nth] for nth in range(SCALARS)]
        return StepBatch(rows[..., :size], rows[..., size : 2 * size], *scalars)  # type: ignore[arg-type]


SCALARS = len(StepBatch._fields) - 2


def row_size(spaces: Spaces) -> int:
    return 2 * Words(spaces).size + SCALARS


def random_actions_for(spaces: Spaces, seen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A legal action for each observation [agents, words], as a learner would choose it."""
    masks = [Words(spaces).mask_in(row) if spaces.masked else None for row in seen]
    return np.array([random_action(spaces, rng, mask, as_chosen=True) for mask in masks])


def new_file() -> int:
    """One with no name, which is gone when the last process lets go of it."""
    if hasattr(os, "memfd_create"):  # a container's /dev/shm may be tiny
        return os.memfd_create("jaxtune")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def shared_arrays(
    file: int, spaces: Spaces, copies: int, agents: int, info_keys: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows, the actions, and the info of each copy's latest last step, in that file.

    They are [copies, agents, row size], [copies, agents, ...] and [copies, info keys].
    """
    shapes = [(copies, agents, row_size(spaces)), (copies, agents, *spaces.action.shape)]
    shapes.append((copies, info_keys))
    *starts, size = np.cumsum([*map(math.prod, shapes)]).tolist()
    if os.fstat(file).st_size == 0:
        os.ftruncate(file, 4 * size)
    parts = np.split(np.frombuffer(mmap.mmap(file, 0), np.float32), starts)
    rows, actions, info = map(np.reshape, parts, shapes)
    return rows, actions.view(dtype_of(spaces.action)), info
