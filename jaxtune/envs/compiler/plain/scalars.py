"""Functions of `math`, `cmath` and `statistics` that are easily said in terms of others."""

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain.hooks import expect


def is_close(a: float, b: float, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    tolerance = max(rel_tol * max(abs(a), abs(b)), abs_tol)
    return bool(a == b or (math.isfinite(a - b) and abs(a - b) <= tolerance))


def remainder(x: float, y: float) -> float:
    """As ``math.remainder``, whose quotient is the nearest integer, or at a tie the even one."""
    size = abs(float(y))
    rest = math.fmod(abs(x), size)
    if rest > size / 2 or (rest == size / 2 and math.fmod(abs(x), 2 * size) > size):
        rest -= size
    return math.copysign(1, x) * rest


def exact_sum(items: Iterable[Any]) -> float:
    """As ``math.fsum``. What each addition rounds off is kept, and is added at the end."""
    total = lost = 0.0
    for item in items:
        number = float(item)
        new = total + number
        lost += (total - new) + number if abs(total) >= abs(number) else (number - new) + total
        total = new
    return total + lost if math.isfinite(total) else total


def _sample(data: Iterable[Any], fewest: int) -> list[Any]:
    items = list(data)
    if len(items) < fewest:
        raise statistics.StatisticsError("there are too few data points")
    return items


def float_mean(data: Iterable[Any]) -> float:
    items = _sample(data, 1)
    return exact_sum(items) / len(items)


def exact_mean(data: Iterable[Any]) -> Any:
    """As ``statistics.mean``, which cuts the mean of NumPy's integers down to one of them."""
    items = _sample(data, 1)
    expect(not isinstance(items[0], np.integer), "takes statistics.mean of NumPy's integers")
    rough = float_mean(items)
    return rough + exact_sum(part for item in items for part in (item, -rough)) / len(items)


def _variance(items: list[Any], ddof: int) -> float:
    mean = exact_mean(items)
    return exact_sum((item - mean) ** 2 for item in items) / (len(items) - ddof)


def deviation(data: Iterable[Any]) -> float:
    return math.sqrt(_variance(_sample(data, 1), 0))


def sample_deviation(data: Iterable[Any]) -> float:
    return math.sqrt(variance(data))


def distance(p: Sequence[float], q: Sequence[float]) -> float:
    return math.hypot(*[a - b for a, b in zip(p, q, strict=True)])


def variance(data: Iterable[Any]) -> float:
    return _variance(_sample(data, 2), 1)


def median(data: Iterable[Any]) -> Any:
    items = sorted(_sample(data, 1))
    half = len(items) // 2
    return items[half] if len(items) % 2 else (items[half - 1] + items[half]) / 2


def gcd(a: int, b: int) -> int:
    return int(np.gcd(a, b))


def isqrt(n: int) -> int:
    expect(n < 2**52, "takes isqrt of an integer of over 52 bits")
    return int(math.sqrt(n))


def comb(n: int, k: int) -> int:
    if min(n, k) < 0:
        raise ValueError("n and k must not be negative")
    ways = int(k <= n)
    for nth in range(min(k, n - k)):
        ways = ways * int(n - nth) // (nth + 1)
    return ways


def factorial(n: int) -> int:
    if n < 0:
        raise ValueError("factorial() not defined for negative values")
    return math.prod(range(2, n + 1))


def modf(x: float) -> tuple[float, float]:
    whole = float(np.trunc(x))
    return float(x) - whole if math.isfinite(x) or math.isnan(x) else 0.0, whole


def phase(z: complex) -> float:
    return math.atan2(z.imag, z.real)


def polar(z: complex) -> tuple[float, float]:
    return abs(complex(z)), phase(z)


def rect(r: float, phi: float) -> complex:
    return complex(r * math.cos(phi), r * math.sin(phi))


def complex_exp(z: complex) -> complex:
    return rect(math.exp(z.real), z.imag)
