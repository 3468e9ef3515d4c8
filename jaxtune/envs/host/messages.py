"""What the main process and a worker tell each other, besides the rows that they share."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxtune.envs.host.faults import Fault
from jaxtune.envs.host.gymnasium_copy import GymnasiumCopy
from jaxtune.envs.host.pettingzoo_copy import PettingZooCopy, PolicyMap
from jaxtune.envs.host.rows import shared_arrays
from jaxtune.envs.outputs import as_number, info_value
from jaxtune.envs.spaces import Spaces

# The heartbeat is two int64 in shared memory, from which the main process tells a hang.
HEARTBEAT_BYTES = 16
CURRENT_COPY, CALLS = range(2)
IDLE = -1  # in place of the current copy

Copy = GymnasiumCopy | PettingZooCopy
Arguments = Mapping[str, object]
Start = tuple[int, int, Arguments]
"""A copy, its seed, and its own changes to the environment's arguments."""


class EnvSetup(NamedTuple):
    """What a worker must be told once, of each vector environment.

    Attributes:
        factory: an EnvFactory, pickled.
        policy_map: if there are many agents.
        resets: whether a copy starts a new episode as soon as one ends.
        info_keys: what to read from the info of an episode's last step.
        can_be_remade: whether a process can make it a second time.
    """

    factory: bytes
    spaces: Spaces
    policy_map: PolicyMap | None
    copies: int
    resets: bool
    info_keys: Sequence[str]
    can_be_remade: bool

    @property
    def n_agents(self) -> int:
        """The rows that each copy has."""
        return len(self.policy_map.agent_of_row) if self.policy_map else 1

    def shared_in(self, file: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return shared_arrays(file, self.spaces, self.copies, self.n_agents, len(self.info_keys))

    def playing(self, env: object, rows: np.ndarray, info: np.ndarray | None = None) -> Copy:
        """A copy that writes to its `rows`, and at an episode's end to `info` [info keys]."""

        def keep(infos: Sequence[object]) -> None:
            for nth, key in enumerate(self.info_keys):
                mean = np.mean([as_number(info_value(each, key), key) for each in infos])
                if info is not None:
                    info[nth] = mean

        keep_info = keep if self.info_keys else None
        if self.policy_map:
            return PettingZooCopy(env, self.policy_map, rows, self.resets, keep_info)
        return GymnasiumCopy(env, self.spaces, rows, self.resets, keep_info)

    def for_copies(self, chosen: np.ndarray) -> np.ndarray:
        """The learners' actions [copies, agents, ...], as each copy's `step` takes them."""
        return chosen if self.policy_map else self.spaces.act_in_python(chosen[:, 0])


class Request(NamedTuple):
    """What to do with some copies. Their actions are in shared memory, where their rows go too.

    Attributes:
        cuts: among the `steps`, those whose episodes end here, whatever the environment says.
        timings: in place of all that, find what a step costs in throwaway copies like these.
    """

    steps: Sequence[int] = ()
    starts: Sequence[Start] = ()
    cuts: Sequence[int] = ()
    timings: Sequence[Start] = ()


class Reply(NamedTuple):
    gone: dict[int, Fault]  # by those copies
    seconds: float
    costs: dict[int, float]  # from `timings`
    retried: Sequence[str] = ()  # the tracebacks of the exceptions that were tried again at once
