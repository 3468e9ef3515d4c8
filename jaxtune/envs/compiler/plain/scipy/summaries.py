"""The statistics of a sample in `scipy.stats`."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from jaxtune.envs.compiler.plain.hooks import expect


def zscore(a: Any, axis: int | None = 0, ddof: int = 0) -> Any:
    values = np.asarray(a)
    mean, deviation = values.mean(axis), values.std(axis, ddof=ddof)
    if axis:
        mean, deviation = np.expand_dims(mean, axis), np.expand_dims(deviation, axis)
    expect(np.all(deviation > 1e-14 * abs(mean)), "takes the zscore of numbers that are all alike")
    return (values - mean) / deviation


def _standard_moment(a: Any, order: int) -> Any:
    mean = np.mean(a, axis=0)
    gaps = np.asarray(a) - mean
    variance = np.mean(gaps * gaps, axis=0)
    moment = np.mean(gaps**order, axis=0) / variance ** (order / 2)
    return np.where(variance > (1e-15 * mean) ** 2, moment, np.nan)[()]


def skew(a: Any) -> Any:
    return _standard_moment(a, 3)


def kurtosis(a: Any, *, fisher: bool = True) -> Any:
    return _standard_moment(a, 4) - 3 * fisher


def entropy(pk: Any, qk: Any = None, base: float | None = None) -> Any:
    p = np.asarray(pk) / np.sum(pk, axis=0)
    terms = (
        special.entr(p) if qk is None else special.rel_entr(p, np.asarray(qk) / np.sum(qk, axis=0))
    )
    return terms.sum(axis=0) / (1.0 if base is None else float(np.log(base)))


def percentileofscore(a: Any, score: float, kind: str = "rank") -> Any:
    values = np.asarray(a)
    below, reached = int(np.sum(values < float(score))), int(np.sum(values <= float(score)))
    counts = {"rank": below + reached + (below < reached), "mean": below + reached}
    counts |= {"strict": 2 * below, "weak": 2 * reached}
    has_no_rank = not len(values) or np.isnan(values).any() or np.isnan(score)
    return np.float64(np.nan if has_no_rank else counts[kind] * (50.0 / len(values)))


class Line(NamedTuple):
    slope: float
    intercept: float
    rvalue: float
    pvalue: float
    stderr: float


def linregress(x: Any, y: Any) -> Line:
    xs, ys = np.asarray(x, float), np.asarray(y, float)
    if xs.max() == xs.min():
        raise ValueError("all x values are identical")
    expect(len(xs) > 2, "calls linregress with two points")
    dx, dy, df = xs - xs.mean(), ys - ys.mean(), len(xs) - 2
    xx, xy, yy = np.sum(dx * dx), np.sum(dx * dy), np.sum(dy * dy)
    slope, r = xy / xx, np.clip(xy / np.sqrt(xx * yy), -1, 1)
    chance, error = special.betainc(df / 2, 0.5, 1 - r * r), np.sqrt((1 - r * r) * yy / xx / df)
    return Line(slope, ys.mean() - slope * xs.mean(), r, chance, error)
