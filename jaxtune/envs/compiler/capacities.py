"""How much room a twin keeps for each list that grows, judged by playing the original."""

import itertools
import traceback
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterator, Sized
from contextlib import suppress

import numpy as np

from jaxtune.envs.compiler.data.ragged import COMPUTED
from jaxtune.envs.compiler.differences import entries_of
from jaxtune.envs.compiler.plain.sampling import Shape, Uniforms
from jaxtune.envs.compiler.proof.exploring import Explorer
from jaxtune.envs.compiler.proof.original import Original, stream_of
from jaxtune.envs.compiler.symbolic.loops import SPARE_ROOM

_STEPS, _EPISODES, _MOST_STEPS, _STEPS_BETWEEN_LOOKS = 2000, 3, 20_000, 10
_LONG_EPISODE = 1000  # steps; a trained agent may last so long, if no limit has shown
_DEEPEST = 6

Draws = dict[tuple[int, ...], set[int]]
"""The numbers of rows of long draws, by the lines of the calls that led to each."""


def capacities_for(
    original: Original, names: Collection[str], max_steps: int | None
) -> dict[str, int]:
    """For those attributes among the `names` that need more than the usual room."""
    longest, episodes = Counter[str](), list[int]()
    draws: Draws = defaultdict(set)
    for _ in _until_it_raises(_moments(original, episodes, draws)):
        for name, size in _sizes(original.env, names, None, _DEEPEST):
            longest[name] = max(longest[name], size)
    seen = max([*episodes, 1])
    has_a_limit = episodes.count(seen) > 1
    may_last = seen if has_a_limit else max_steps or max(4 * seen, _LONG_EPISODE)
    varying = [max(sizes) for sizes in draws.values() if len(sizes) > 1 and COMPUTED in names]
    rooms = {COMPUTED: 2 * max(varying, default=0)}
    for name, size in longest.items():
        grows_with_time = 4 * size >= seen
        rooms[name] = 2 * size * may_last // seen if grows_with_time else 2 * size
    return {name: room for name, room in rooms.items() if room > SPARE_ROOM}


def _until_it_raises(moments: Iterator[None]) -> Iterator[None]:
    with suppress(Exception):  # which the proof then finds, and tells
        yield from moments


def _noting(draws: Draws, uniforms: Uniforms) -> Uniforms:
    def noted(shape: Shape, purpose: str) -> object:
        if shape and 2 * shape[0] > SPARE_ROOM:
            draws[tuple(line for _, line in traceback.walk_stack(None))].add(shape[0])
        return uniforms(shape, purpose)

    return noted


def _moments(original: Original, episodes: list[int], draws: Draws) -> Iterator[None]:
    """Play, and pause now and then. `episodes` gets the length of each."""
    choose = Explorer(original.spaces)
    streams = (_noting(draws, stream_of(np.uint64(nth << 32))) for nth in itertools.count())
    while sum(episodes) < (_STEPS if len(episodes) >= _EPISODES else _MOST_STEPS):
        shown = original.reset(next(streams))
        episodes.append(0)
        while not (shown.terminated or shown.truncated or episodes[-1] >= _MOST_STEPS):
            shown = original.step(choose(episodes[-1], shown.obs, shown.mask), next(streams))
            episodes[-1] += 1
            if episodes[-1] % _STEPS_BETWEEN_LOOKS == 0:
                yield
        yield


def _sizes(
    value: object, names: Collection[str], name: str | None, depth: int
) -> Iterator[tuple[str, int]]:
    """Of all that is under an attribute with one of the `names`."""
    is_array = hasattr(type(value), "__array__") and bool(getattr(value, "shape", ()))
    is_listed = is_array or isinstance(value, list | deque | set | dict)
    size = len(value) if is_listed and isinstance(value, Sized) else 0
    if name:
        yield name, size
    if depth and size <= SPARE_ROOM // 4:  # a long list holds data, and no further lists that grow
        for key, item in (entries_of(value) or {}).items():
            own = key if isinstance(key, str) and key in names else None
            yield from _sizes(item, names, name or own, depth - 1)
