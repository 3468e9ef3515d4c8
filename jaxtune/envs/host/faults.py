"""What can go wrong with a copy of a Python environment, and how often it is tried again."""

import traceback
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxtune.core.errors import ConfigError

MOST_IN_A_ROW = 10
"""Exceptions with no progress between, after which a member has failed."""

STEPS_OF_PROGRESS = 100
"""A copy that takes so many steps, or ends an episode, has got over its last fault."""


class Cause(Enum):
    """Why a copy is gone."""

    NEIGHBOUR = auto()  # another copy has ended their worker
    RAISED = auto()
    ACTIONS = auto()  # it raises again for the same seed and actions, but not for other actions
    DIED = auto()
    HUNG = auto()
    LASTING = auto()  # trying again has not helped, or could not
    UNLOADABLE = auto()  # no member could have had a copy


# Of MOST_IN_A_ROW. A new worker takes seconds, and a hang `run.env_timeout`.
_COSTS = {Cause.NEIGHBOUR: 0, Cause.DIED: 2, Cause.HUNG: 4, Cause.LASTING: MOST_IN_A_ROW}


class Fault(NamedTuple):
    cause: Cause
    reason: str = ""

    @property
    def cost(self) -> int:
        """The tries that it uses up."""
        return _COSTS.get(self.cause, 1)


def fault_of(error: BaseException) -> Fault:
    if isinstance(error, ImportError | SyntaxError):
        return Fault(Cause.UNLOADABLE, error_text(error))
    cause = Cause.LASTING if isinstance(error, ConfigError) else Cause.RAISED
    return Fault(cause, error_text(error))


def another_seed(seed: int, tries: int) -> int:
    """Below 2^31. A fault may follow from the seed."""
    return int(np.random.SeedSequence([seed, tries]).generate_state(1)[0] >> 1)


def error_text(error: BaseException) -> str:
    """A ConfigError's message, or the traceback from where it enters the user's code."""
    if isinstance(error, ConfigError):
        return f"{error}\n"
    frames, ours = error.__traceback__, Path(__file__).parent
    while frames and frames.tb_next and Path(frames.tb_frame.f_code.co_filename).parent == ours:
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))
