"""What the processes of one run share. In a single process, none of this communicates.

Every process runs the same loop on the same run state, so all must call these in the same order.
Whatever a clock or a signal decides goes through `agree` or `in_any_process`.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxtune.core.errors import ConfigError, ProcessLost
from jaxtune.core.types import PyTree

T = TypeVar("T")

_SIGNS_OF_A_LOST_PROCESS = ("gloo", "nccl", "coordination", "barrier", "heartbeat")


def size() -> int:
    return jax.process_count() if jax.distributed.is_initialized() else 1


def is_lead() -> bool:
    """The lead writes the tables and shows the progress."""
    return size() == 1 or jax.process_index() == 0


@contextmanager
def noticing_lost_processes() -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError, OSError) as error:
        told = str(error.__cause__ or error).lower()
        is_ours = isinstance(error, ConfigError) or size() == 1
        if not is_ours and any(sign in told for sign in _SIGNS_OF_A_LOST_PROCESS):
            raise ProcessLost from error
        raise


def agree(number: float) -> float:
    """The largest that any process has."""
    if size() == 1:
        return number
    return float(multihost_utils.process_allgather(np.float32(number)).max())


def in_any_process(flags: list[bool]) -> list[bool]:
    """For each flag, whether any process has it set."""
    if size() == 1:
        return flags
    return multihost_utils.process_allgather(np.array(flags)).any(axis=0).tolist()


def all_gather(data: T) -> list[T]:
    """Each process's JSON data."""
    if size() == 1:
        return [data]
    text = json.dumps(data).encode()
    padded = np.frombuffer(text.ljust(2 ** int(agree(len(text).bit_length()))), np.uint8)
    return [json.loads(row.tobytes()) for row in multihost_utils.process_allgather(padded)]


@contextmanager
def together() -> Iterator[None]:
    """Bad input on any process ends them all. None goes on until all have done this block."""
    try:
        yield
    except ConfigError as error:
        all_gather(str(error))
        raise
    for process, problem in enumerate(all_gather(None)):
        if problem:
            raise ConfigError(problem, place=f"process {process}")


def put(tree: PyTree, sharding: jax.sharding.Sharding) -> PyTree:
    """Arrays that every process has whole, placed on the devices."""
    if size() == 1:
        return jax.device_put(tree, sharding)

    def leaf(x: jax.typing.ArrayLike) -> jax.Array:
        whole = np.asarray(x, jax.dtypes.canonicalize_dtype(np.result_type(x)))
        return jax.make_array_from_callback(whole.shape, sharding, whole.__getitem__)

    return jax.tree.map(leaf, tree)


def fetch(tree: PyTree) -> PyTree:
    """Arrays on the devices, brought whole to every process."""
    if size() == 1:
        return jax.device_get(tree)
    return multihost_utils.process_allgather(tree, tiled=True)
