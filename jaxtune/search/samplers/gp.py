"""Bayesian optimisation with a Gaussian process.

It models ranks, as normal scores, so a diverged trial is merely the worst and no scale matters.
Optuna's own needs PyTorch.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from jaxtune.core.types import JsonObject
from jaxtune.search.protocols import Draw, Forms, Sampler, Trial
from jaxtune.search.samplers.sobol import sobol_draws
from jaxtune.space.forms import Range, draw_at, position, units_of

_MOST_RESULTS = 400
_CANDIDATES, _LEADERS, _NEARBY = 1024, 4, 0.1
_PICKS_AT_ONCE = 128  # from one set of candidates, so that a wide wave still takes only the best
_DEVIATIONS = 1.0  # of optimism in the upper confidence bound
# Log-normal priors, for the length scales, the signal's variance and the noise's.
_PRIOR_MEDIANS, _PRIOR_WIDTH = (0.7, 1.0, 0.2), 1.0


def _features(space: Forms, draws: Sequence[Draw]) -> np.ndarray:
    """Numbers lie along an axis in order. Other choices are all equally far apart."""
    columns = []
    for name, form in space.items():
        values = [drawn[name] for drawn in draws]
        if isinstance(form, Range):
            columns.append([position(form, value) for value in values])
        elif all(isinstance(option, int | float) for option in form.values):
            options = np.unique(form.values)
            columns.append((options.searchsorted(values) / max(len(options) - 1, 1)).tolist())
        else:
            columns += [[0.7 * (value == option) for value in values] for option in form.values]
    return np.array(columns).T


def _matern(a: np.ndarray, b: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The Matérn 5/2 correlations, and the scaled distances behind them."""
    a, b = a / lengths, b / lengths
    squares = (a**2).sum(1)[:, None] + (b**2).sum(1) - 2 * a @ b.T
    r = np.sqrt(5 * np.maximum(squares, 0))
    return (1 + r + r**2 / 3) * np.exp(-r), r


def _fit(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float, float]:
    """The likeliest length scales, signal variance and noise variance."""
    from scipy.optimize import minimize  # slow to import

    prior = np.log(np.repeat(_PRIOR_MEDIANS, [x.shape[1], 1, 1]))
    gaps = (x[:, None] - x) ** 2

    def misfit(logs: np.ndarray) -> tuple[float, np.ndarray]:
        lengths, (signal, noise) = np.exp(logs[:-2]), np.exp(logs[-2:])
        correlation, r = _matern(x, x, lengths)
        covariance = signal * correlation + noise * np.eye(len(x))
        inverse, off = np.linalg.inv(covariance), (logs - prior) / _PRIOR_WIDTH
        weights = inverse @ y
        slope = inverse - np.outer(weights, weights)  # twice the misfit's, by the covariance
        by_length = np.tensordot(slope * signal * 5 / 3 * (1 + r) * np.exp(-r), gaps) / lengths**2
        gradient = np.array(
            [*by_length, signal * (slope * correlation).sum(), noise * slope.trace()]
        )
        value = y @ weights + np.linalg.slogdet(covariance)[1] + off @ off
        return value / 2, gradient / 2 + off / _PRIOR_WIDTH

    bounds = [(middle - 4, middle + 4) for middle in prior]
    found = np.exp(minimize(misfit, prior, jac=True, method="L-BFGS-B", bounds=bounds).x)
    return found[:-2], found[-2], found[-1]


class GpSampler(Sampler):
    def propose(
        self,
        space: Forms,
        history: Sequence[Trial],
        n: int,
        rng: np.random.Generator,
        state: JsonObject,
    ) -> list[Draw]:
        return _propose(space, history, n, rng) if history else sobol_draws(space, n, rng)


def _propose(
    space: Forms, history: Sequence[Trial], n: int, rng: np.random.Generator
) -> list[Draw]:
    from scipy.stats import norm, rankdata  # slow to import

    rank = np.array([trial.rank for trial in history])
    goodness, order = -norm.ppf((rankdata(rank) - 0.5) / len(rank)), np.argsort(rank, kind="stable")
    half = _MOST_RESULTS // 2
    kept = [*order[:half], *rng.permutation(order[half:])[:half]]
    x, y = _features(space, [history[nth].hparams for nth in kept]), goodness[kept]
    lengths, signal, noise = _fit(x, y)

    leaders = np.array([units_of(space, history[nth].hparams) for nth in order[:_LEADERS]])
    inverse = np.linalg.inv(signal * _matern(x, x, lengths)[0] + noise * np.eye(len(x)))
    picks: list[Draw] = []
    uses: Counter[bytes] = Counter()
    while len(picks) < n:
        candidates = _candidates(space, leaders, rng)
        new = _features(space, candidates)
        cross = signal * _matern(x, new, lengths)[0]
        solved = inverse @ cross
        covariance = signal * _matern(new, new, lengths)[0] - cross.T @ solved
        count = min(n - len(picks), _PICKS_AT_ONCE)
        picks += [candidates[k] for k in _pick(new, y @ solved, covariance, noise, count, uses)]
    return picks


def _candidates(space: Forms, leaders: np.ndarray, rng: np.random.Generator) -> list[Draw]:
    """Half from anywhere, and half from near the `leaders`."""
    shape = (_CANDIDATES // 2, leaders.shape[1])
    nearby = rng.choice(leaders, shape[0]) + _NEARBY * rng.normal(size=shape)
    units = np.vstack([rng.random(shape), nearby]).clip(0, 1 - 1e-9)
    return [draw_at(space, point) for point in units.tolist()]


def _pick(
    features: np.ndarray,
    mean: np.ndarray,
    covariance: np.ndarray,
    noise: float,
    n: int,
    uses: Counter[bytes],
) -> Iterator[int]:
    """The `n` highest upper confidence bounds in turn. A config repeats only once all have."""
    names = np.array([row.tobytes() for row in features], object)
    used, variance = np.array([uses[name] for name in names]), covariance.diagonal().copy()
    explained = np.zeros((n, len(mean)))
    for nth in range(n):
        bound = mean + _DEVIATIONS * np.sqrt(variance.clip(0))
        best = int(np.where(used == used.min(), bound, -np.inf).argmax())
        # A pick lowers the doubt near it, so that a wave spreads out.
        shared = covariance[best] - explained[:nth, best] @ explained[:nth]
        explained[nth] = shared / np.sqrt(shared[best] + noise)
        variance -= explained[nth] ** 2
        used += (features == features[best]).all(axis=1)
        uses[names[best]] += 1
        yield best
