"""How long a Python environment's episodes are likely to last, if it declares no time limit."""

from contextlib import closing
from functools import partial

import numpy as np

from jaxtune.envs.agents import AgentSpaces
from jaxtune.envs.host.probe import Ending, Prober, run_in_worker
from jaxtune.envs.host.workers import Lost, Workers
from jaxtune.envs.spaces import Spaces

_GROWTH = 10  # of episodes that end by what the agent does, as it learns


def played_length(
    factory: bytes, spaces: Spaces, agent_spaces: AgentSpaces | None, longest: int, timeout: float
) -> int | None:
    """Going by a few seeded episodes at random. None if one outlasts `longest` steps, or fails."""
    if not longest:
        return None
    prober = Prober.at_random(factory, spaces, agent_spaces, longest, np.inf, spaces.masked)
    with closing(Workers(1, timeout)) as workers:
        workers[0].call(partial(run_in_worker, prober, "endings"))
        try:
            endings = workers[0].receive()
        except Lost:
            return None
    return _foreseen(endings) if isinstance(endings, list) else None


def _foreseen(endings: list[Ending]) -> int:
    lengths, longest = [each.length for each in endings], max(endings)
    if longest.is_truncated or min(lengths) == longest.length:  # a limit of its own
        return longest.length
    return _GROWTH * sum(lengths) // len(lengths)
