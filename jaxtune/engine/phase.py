"""A phase: one of the functions that make up a program."""

from collections.abc import Callable
from typing import NamedTuple

from jaxtune.core.types import PyTree

AXIS = "members"
"""The name of the axis along which the devices lie."""


class Shared(NamedTuple):
    """What every device has whole."""

    total_steps: PyTree  # float32 []
    env_params: PyTree
    eval_params: PyTree  # None where the environment is the same


class Phase(NamedTuple):
    """What each device runs on its own members.

    Attributes:
        function: takes `Shared`, and then the device's rows of the other arguments.
        shapes: of those others, with a row for each slot of all devices.
        donated: the numbers of the arguments whose memory it reuses.
    """

    name: str
    function: Callable[..., PyTree]
    shapes: tuple[PyTree, ...]
    donated: tuple[int, ...] = ()
