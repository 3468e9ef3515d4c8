"""SciPy's `quad`, by the 21-point Gauss-Kronrod rule of QUADPACK (Piessens and others, 1983).

It halves the piece with the largest error as SciPy does, so both miss the same narrow peaks.
It does not extrapolate, so it gives up at a singularity.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import legendre

from jaxtune.envs.compiler.plain.hooks import expect, unsupported

_TOLERANCE = 1.49e-8
_MOST_PIECES = 16  # a jump or a pole takes more, and there SciPy extrapolates
_ADDED_NODES = (
    0.2943928627014602,
    0.5627571346686047,
    0.7808177265864169,
    0.9301574913557082,
    0.9956571630258081,
)

_GAUSS_NODES, _GAUSS = legendre.leggauss(10)
_NODES = np.concatenate([_GAUSS_NODES, _ADDED_NODES, np.negative(_ADDED_NODES), [0.0]])
_KRONROD = np.linalg.solve(legendre.legvander(_NODES, 20).T, 2 * np.eye(21)[0])


def _piece(f: Callable[[float], float], a: float, b: float) -> Any:
    """Its ends, its integral, that one's error, and how much `f` varies over it."""
    half, values = (b - a) / 2, np.zeros(len(_NODES))
    for nth in range(len(_NODES)):
        values[nth] = f((a + b) / 2 + half * _NODES[nth])
    total = float(_KRONROD @ values)
    gap = abs((total - float(_GAUSS @ values[:10])) * half)
    spread = float(_KRONROD @ np.abs(values - total / 2)) * abs(half)
    error = spread * min(1.0, (200 * gap / spread) ** 1.5) if spread else gap
    return np.array([a, b, total * half, error, spread])


def quad(func: Callable[..., Any], a: float, b: float, args: Any = ()) -> tuple[float, float]:
    def f(x: float) -> float:
        return float(func(float(x), *args) if isinstance(args, tuple) else func(float(x), args))

    expect(bool(np.isfinite(b - a)), "integrates as far as infinity")
    pieces, count = np.zeros((_MOST_PIECES, 5)), int(a != b)
    # The places and ends of the pieces to integrate next: first the whole, and then two halves.
    places, ends, waiting = np.zeros(2, np.int64), np.array([a, b, b], float), count
    while waiting:
        waiting -= 1
        pieces[places[waiting]] = _piece(f, ends[waiting], ends[waiting + 1])
        if waiting or _is_exact(pieces, count):
            continue
        if count == _MOST_PIECES:
            expect(False, "has an integral that quad must extrapolate, or gives up on")
            break
        worst = pieces[:, 3].argmax()
        low, high = pieces[worst, 0], pieces[worst, 1]
        places, ends = np.array([worst, count]), np.array([low, (low + high) / 2, high])
        waiting, count = 2, count + 1
    return float(pieces[:, 2].sum()), unsupported("uses quad's estimate of its error")


def _is_exact(pieces: Any, count: int) -> bool:
    """The error of a single piece is not trusted if it is as large as it can be."""
    total, error, spread = pieces[:, 2].sum(), pieces[:, 3].sum(), pieces[0, 4]
    is_trusted = count > 1 or error != spread or error == 0
    return bool(is_trusted and error <= _TOLERANCE * max(1.0, abs(total)))
