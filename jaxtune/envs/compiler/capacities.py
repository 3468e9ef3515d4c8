"""How much room a twin keeps for each list that grows, judged by playing the original."""

from collections import Counter, deque
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

import numpy as np

from jaxtune.envs.compiler.differences import entries_of
from jaxtune.envs.compiler.proof.exploring import Explorer
from jaxtune.envs.compiler.proof.original import Original, stream_of
from jaxtune.envs.compiler.symbolic.loops import SPARE_ROOM
from jaxtune.envs.spaces import Spaces

_STEPS, _EPISODES, _MOST_STEPS, _STEPS_BETWEEN_LOOKS = 2000, 3, 20_000, 10
_LONG_EPISODE = 1000  # steps; a trained agent may last so long, if no limit has shown
_DEEPEST = 6


def capacities_for(
    original: Original, spaces: Spaces, names: Collection[str], max_steps: int | None
) -> dict[str, int]:
    """For those attributes among the `names` that need more than the usual room."""
    longest, lengths = Counter[str](), list[int]()
    with suppress(Exception):  # which the proof then finds, and tells
        _play(original, spaces, names, longest, lengths)
    seen = max(lengths, default=1)
    has_a_limit = lengths.count(seen) > 1
    may_last = seen if has_a_limit else max_steps or max(4 * seen, _LONG_EPISODE)
    wanted = {
        name: 2 * size * may_last // seen if 4 * size >= seen else 2 * size  # it grows with time
        for name, size in longest.items()
    }
    return {name: size for name, size in wanted.items() if size > SPARE_ROOM}


def _play(
    original: Original,
    spaces: Spaces,
    names: Collection[str],
    longest: Counter[str],
    lengths: list[int],
) -> None:
    choose, uniforms = (
        Explorer(spaces),
        (stream_of(np.uint64(x) << np.uint64(32)) for x in range(2**32)),
    )
    while (sum(lengths) < _STEPS or len(lengths) < _EPISODES) and sum(lengths) < _MOST_STEPS:
        shown = original.reset(next(uniforms))
        lengths.append(0)
        while not (shown.terminated or shown.truncated or lengths[-1] >= _MOST_STEPS):
            shown = original.step(choose(lengths[-1], shown.obs, shown.mask), next(uniforms))
            lengths[-1] += 1
            if shown.terminated or shown.truncated or lengths[-1] % _STEPS_BETWEEN_LOOKS == 0:
                longest |= Counter(
                    dict(sorted(_sizes(original.env, names, None, _DEEPEST), key=lambda x: x[1]))
                )


def _sizes(
    value: object, names: Collection[str], name: str | None, depth: int
) -> Iterator[tuple[str, int]]:
    """Of all that is under an attribute with one of the `names`."""
    is_listed = isinstance(value, list | deque | set | Mapping) or getattr(value, "ndim", 0)
    if name and is_listed:
        yield name, len(value)  # type: ignore[arg-type]
    if depth and not (is_listed and len(value) > SPARE_ROOM // 4):  # type: ignore[arg-type]
        for key, item in (entries_of(value) or {}).items():
            own = key if isinstance(key, str) and key in names else None
            yield from _sizes(item, names, name or own, depth - 1)
