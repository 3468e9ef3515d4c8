"""NumPy, `math` and `statistics` on traced values give what the real ones do."""

import itertools
import math
import statistics

import numpy as np
import pandas as pd
import pytest

from tests.envs.compiler.expressions import differences, is_refused

GRID = np.arange(12.0).reshape(3, 4)
BYTES = np.array([0, 200, 255], np.uint8)
TENTHS = np.float32([0.1, 0.2, 0.3])


def case(i, x, a):
    return {"i": i, "x": x, "a": np.array(a, float), "f": np.float32(a), "k": np.int64(i)}


CASES = [
    case(1, 0.1, [3, -1, 2, 2.5]),
    case(0, 0.0, [0, 0, 0, 0]),
    case(-2, -1.5, [-1, np.nan, 4, 300]),
    case(300, 8.0, [2, 2, 7, 1]),
]


def with_twice_the_same_place(i, a):
    a[np.array([i, 1, i])] = [7, 8, 9]
    return a


def written_through(get):
    def function(x):
        grid = GRID + x
        get(grid)[0] = -1
        return grid

    return function


def with_a_window_that_edges_cut(i):
    at, view = i % 4, np.zeros((3, 3))
    low, high = max(at - 1, 0), min(at + 2, 4)
    view[:, low - at + 1 : high - at + 1] = GRID[:, low:high]
    return view + GRID[at % 3 :, low:high].max()


def with_a_byte_set(i):
    counts = BYTES.copy()
    counts[0] = i
    return counts


def with_outputs(a):
    np.add(a, 1, a)
    np.clip(a, -5, 5, a)
    np.nan_to_num(a, copy=False)
    np.divide(1, a, out=a, where=a > 1)
    return a


def with_a_singular_matrix(a):
    try:
        return np.linalg.solve(np.diag(np.nan_to_num(a)), np.ones(4))
    except np.linalg.LinAlgError:
        return -np.ones(4)


def with_repeated_additions(i, a):
    np.add.at(a, [i, 1, i], [1, 2, 3])
    return a


def with_padded_rows(a):
    rows = [[x for x in a[:size] if x > 1] for size in (2, 4)]
    return np.array([row + [0.0] * (4 - len(row)) for row in rows])


TYPES = [
    lambda i: i < BYTES,
    lambda i: BYTES + i,
    lambda k: BYTES + k,
    lambda f, x: f * x,
    lambda f, k: f * k,
    lambda a: a.astype(np.uint8)[2:],
    lambda a: a.astype(int),
    lambda i: np.array([i, 1], np.int8),
    lambda i: np.add.accumulate(np.full(2, i, np.int32)),
    lambda f, x: np.r_[f, x],
    lambda f, k: np.r_[f, k],
    lambda x: np.searchsorted(TENTHS, x),
    lambda x: np.isin(TENTHS, x),
    lambda k: 2**k if k < 9 else k,
    lambda i: 256 >> i,
    lambda a, x: a // x,
    lambda x: 1 / x,
    lambda x: math.floor(np.array(x)),
    lambda x: math.log(x),
    lambda x: [math.remainder(x, 1), math.remainder(x + 1, 1), math.remainder(3, x)],
    lambda x: math.sqrt(x - math.inf),
    lambda x: math.sin(x * 1e308),
    lambda i, x: [round(25 * i, -1), round(100 * x, -2), math.comb(i, 2)],
    lambda a, x: [abs(z := complex(x, 1) ** 2 / (x + 1j)), np.angle(z), z.conjugate().imag],
    lambda a: np.abs(np.fft.rfft(a)),
    with_a_byte_set,
]
PLACES = [
    with_a_window_that_edges_cut,
    lambda i: np.array([[*"ab"], [*"ba"]])[i][i] == "a",
    lambda i: GRID[i],
    lambda i: GRID[:, i],
    lambda i: GRID[i:],
    lambda i: GRID[[0, i], [i, 1]],
    lambda a: a[a > 1],
    lambda a: np.delete(a, [0, 2]),
    lambda a, i: np.delete(a, i),
    lambda a: np.take(a, a > 1),
    lambda a, i: np.roll(a, i),
    lambda a: np.delete(a, np.flatnonzero(a > 2)),
    lambda a, i: np.insert(a, i, 9),
    lambda a: np.roll(a[a > 1], 1),
    lambda a: np.stack([GRID[0] * x for x in a if x > 1]),
    lambda a: np.concatenate([GRID * x for x in a if x > 1]),
    lambda a: a[a > 1].sum(axis=-1, keepdims=True),
    lambda a: a.sum()[..., None],
    lambda a: GRID[[0, 1], np.flatnonzero(a != 2.5)[:2]],
    lambda a: np.linalg.norm(GRID.T[a > 1], axis=1, keepdims=True),
    lambda a: np.lib.stride_tricks.sliding_window_view(a, 2),
    lambda a: np.roll(a.reshape(2, 2), (1, 1), axis=(0, 1)),
    with_twice_the_same_place,
    with_outputs,
    with_repeated_additions,
    with_padded_rows,
    lambda i: GRID[np.ix_([i, 0], [1, 2])],
    lambda a: np.meshgrid(a, a[:2]),
    lambda a: np.c_[a, np.subtract.outer(a, a)],
    written_through(lambda grid: grid.ravel()),
    written_through(lambda grid: grid.T.ravel()),
    written_through(lambda grid: grid[:, :2].reshape(-1)),
    written_through(lambda grid: grid[:, 1].reshape(-1, 1)),
    written_through(lambda grid: grid[:, :2].flat),
    written_through(lambda grid: grid[np.array(1)]),
    written_through(lambda grid: np.take(grid, 1, axis=0)),
    written_through(lambda grid: np.ascontiguousarray(grid.T)),
    written_through(np.float64),
    written_through(lambda grid: grid.conj()),
]
REDUCTIONS = [
    lambda a: a[a > 1].max(),
    lambda a: a[a > 1].max(initial=0),
    lambda a: a[a != 2].mean(),
    lambda a: a[a > 1].std(),
    lambda a: np.median(a[a > 1]),
    lambda a: np.ptp(a[a > 1]),
    lambda a: np.diff(a[a > 1]),
    lambda a: np.concatenate(np.unique(a, return_index=True, return_counts=True)),
    lambda a: np.bincount(np.flatnonzero(a > 2)),
    lambda a: np.interp(a[a > 1], [0, 5], [1, 2]),
    lambda a: np.piecewise(a, [a < 0], [np.negative, lambda x: x * x]),
    lambda a: np.piecewise(a[:2], a[:2] > 1, [1.0, 2.0]),
    lambda x: np.linalg.cholesky(np.array([[1, 9], [x, 1]])),
    lambda x: np.linalg.lstsq(GRID[:, :2] + x, GRID[:, 0] ** 2)[0],
    lambda a: np.nanargmax(np.where(a > 0, a, np.nan)),
    lambda a: [a.var(ddof=1), np.percentile(a, 30), np.linalg.norm(a), np.trapezoid(a)],
    lambda a: [a.argmin(), np.count_nonzero(a), np.digitize(a[0], [0, 2])],
    lambda a: np.convolve(a, [1, 2], "same"),
    lambda a: np.select([a > 2, a < 0], [a, -a], 9),
    lambda a: np.interp(a, [0, 2, 5], [1, 0, 4]),
    lambda a: statistics.stdev(x for x in np.nan_to_num(a).tolist()),
    with_a_singular_matrix,
    lambda a: np.histogram(a, 4, (0, 4))[0],
    lambda a: np.polynomial.polynomial.polyval(2.0, a),
    lambda a: np.maximum.reduce([a, -a]),
    lambda a: [x - y for x, y in itertools.combinations(a, 2)],
    lambda a: [a[m] - a[n] for m, n in itertools.combinations(range(3), 2)],
]


def test_expressions_give_what_numpy_gives():
    assert not differences(TYPES + PLACES + REDUCTIONS, CASES)


def test_results_that_are_exact_in_python_are_so_to_the_last_bit():
    functions = [
        lambda n: 0.3 - 0.1 * n,
        lambda n: n / 49,
        lambda n: (np.arange(5) < n).mean(),
        lambda n: np.full(49, n).std(),
        lambda n: n * 0.0 + np.finfo(float).tiny,
        lambda n: [np.log2(2.0**n), math.log2(2**n), np.exp2(n), int(math.log(2**n, 2))],
        lambda n: [np.log10(10.0 ** min(n, 15)), np.hypot(5 * n, 12 * n)],
        lambda n: [round(n * 0.005, 2), np.round(n * 0.005, 2)],
        lambda n: [math.fsum([n * 0.1] * 10), statistics.mean([n * 0.1] * 3)],
    ]
    assert not differences(functions, [{"n": n} for n in range(1, 50)], rtol=0)
    # Which cube roots NumPy gets exactly depends on the CPU.
    exact = [{"n": n} for n in range(1, 50) if np.cbrt(n**3) == n]
    assert not differences([lambda n: np.cbrt(n**3)], exact, rtol=0)


def noted(x, notes=[]):  # noqa: B006, as its state is the point
    notes.append(x)
    return x


AS_UFUNC = np.frompyfunc(noted, 1, 1)
COUNTER, SERIES = itertools.count(), pd.Series([1.0])


def with_a_changed_diagonal(x):
    grid = GRID + x
    diagonal = np.diag(grid)
    grid[0, 0] = 5
    return diagonal


def with_an_iterator_used_twice():
    pairs = itertools.combinations(range(3), 2)
    return len(list(pairs)) + len(list(pairs))


def with_a_changed_half():
    grid = GRID.copy()
    np.hsplit(grid, 2)[0][0] = 5
    return grid


@pytest.mark.parametrize(
    "function",
    [
        lambda: AS_UFUNC(1.0),
        lambda: COUNTER.__next__(),
        lambda: next(itertools.zip_longest(COUNTER, [1])),
        lambda: SERIES.__setitem__(0, 2.0),
        lambda: np.datetime64("now").astype(int),
        lambda: pd.Timestamp("today").day,
        lambda: statistics.NormalDist().samples(1),
        lambda a: [np.modf(a, a), 0][1],
        lambda a: np.median(a, overwrite_input=True),
        lambda i: np.random.default_rng(i % 2**32).random(),
        lambda a: np.apply_along_axis(lambda x: 0 if x[0] < 1 else x[1], 1, a.reshape(2, 2)),
        with_a_changed_diagonal,
        with_a_changed_half,
        with_an_iterator_used_twice,
    ],
)
def test_hidden_state_and_side_effects_are_refused(function):
    assert is_refused(function, CASES[0])
