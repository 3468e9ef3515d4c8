"""What a few random episodes show of a Python environment: their length, infos and global state."""

from collections.abc import Mapping
from contextlib import closing
from functools import partial

import numpy as np

from jaxtune.core.errors import ConfigError
from jaxtune.envs.agents import AgentSpaces
from jaxtune.envs.host.probe import Ending, Prober, run_in_worker
from jaxtune.envs.host.workers import Lost, Workers
from jaxtune.envs.spaces import Spaces

_GROWTH = 10  # of episodes that end by what the agent does, as it learns
_ACTIONS_DRAWN, _SECONDS_FOR_AN_END = 1000, 20.0


def played_length(
    factory: bytes, spaces: Spaces, agent_spaces: AgentSpaces | None, longest: int, timeout: float
) -> int | None:
    """Going by a few seeded episodes at random. None if one outlasts `longest` steps, or fails."""
    if not longest:
        return None
    prober = Prober.at_random(factory, spaces, agent_spaces, longest, np.inf, spaces.masked)
    endings = _in_a_worker(prober, "endings", timeout)
    return _foreseen(endings) if isinstance(endings, list) else None


def played_info(
    factory: bytes, spaces: Spaces, agent_spaces: AgentSpaces | None, longest: int, timeout: float
) -> Mapping[str, object] | None:
    """Of episodes that are cut at `longest` steps. None if none ends in time, or one fails."""
    steps, masked = min(longest, _ACTIONS_DRAWN), spaces.masked
    prober = Prober.at_random(factory, spaces, agent_spaces, steps, _SECONDS_FOR_AN_END, masked)
    info = _in_a_worker(prober, "last_info", timeout, longest)
    return info if isinstance(info, Mapping) else None


def played_global_size(
    factory: bytes, spaces: Spaces, agent_spaces: AgentSpaces | None, timeout: float
) -> int:
    prober = Prober.at_random(factory, spaces, agent_spaces, 1, np.inf, spaces.masked)
    size = _in_a_worker(prober, "global_size", timeout)
    if not isinstance(size, int):
        raise ConfigError(f"the environment's global state could not be read:\n{size or 'it hung'}")
    return size


def _in_a_worker(prober: Prober, method: str, timeout: float, *arguments: object) -> object:
    with closing(Workers(1, timeout)) as workers:
        workers[0].call(partial(run_in_worker, prober, method, arguments=arguments))
        try:
            return workers[0].receive()
        except Lost:
            return None


def _foreseen(endings: list[Ending]) -> int:
    lengths, longest = [each.length for each in endings], max(endings)
    if longest.is_truncated or min(lengths) == longest.length:  # a limit of its own
        return longest.length
    return _GROWTH * sum(lengths) // len(lengths)
