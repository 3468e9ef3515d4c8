"""The sampler of ``search: auto``, which search/resolve.py runs in two waves under halving.

The first wave is a portfolio and Sobol points. The second follows a regression of the results on
each hyperparameter alone, which learns from a few dozen noisy runs what a Gaussian process cannot.
Under constraints, a second regression tells where they are kept.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jaxtune.config.references import resolve
from jaxtune.core.types import JsonObject
from jaxtune.learners.registry import LEARNERS
from jaxtune.search.protocols import Draw, Forms, Sampler, SamplerContext, Trial
from jaxtune.search.samplers.sobol import sobol_draws
from jaxtune.search.samplers.warm_start import in_order_of_rank
from jaxtune.space.forms import Choice, Range, draw_at, holds, nearest_in, units_of

_PORTFOLIOS = Path(__file__).with_name("portfolio.json")
_CANDIDATES, _PICKS_AT_ONCE = 32, 64
_DOUBT = 0.3  # of the regression's own, by which each pick's model differs from its mean
_SHARES = np.array([0.6, 0.3, 0.1])  # of a number's effect: its trend, one bend, two bends
_ITERATIONS, _FEWEST_FEASIBLE = 10, 3
_TRUST_IN_SCORES = 2  # to that in ranks
_NEAR = 0.05  # of each range

_Target = Callable[[Sequence[Trial]], np.ndarray]
"""What the regression learns of each trial, with a mean of 0 and a variance of about 1."""

_Judge = Callable[[np.ndarray, np.random.Generator], np.ndarray]
"""From candidates' features [picks, candidates, k], their order for each pick, the best first."""


def portfolio_of(algo: str) -> list[Draw]:
    """A built-in learner's configs that did well across tasks, from benchmarks/portfolio.py."""
    portfolios: dict[str, list[Draw]] = json.loads(_PORTFOLIOS.read_bytes())
    return portfolios.get(algo, [])


def _built_in_base(algo: object) -> str:
    """A subclass starts where its base would, so that a method and its baseline are tuned alike."""
    learner = resolve(algo)
    if not isinstance(learner, type):
        return str(learner)
    return next((word for word, base in LEARNERS.items() if issubclass(learner, base)), "")


@dataclass
class AutoSampler(Sampler):
    portfolio: Sequence[Draw] = ()
    is_warm: bool = False
    uses_history: bool = True

    uses_warm_start = True  # also with only one wave

    def for_run(self, context: SamplerContext) -> "AutoSampler":
        return AutoSampler(
            portfolio=portfolio_of(_built_in_base(context.algo)),
            is_warm=context.warm_start is not None,
            uses_history=context.wave is not None,
        )

    def propose(
        self,
        space: Forms,
        history: Sequence[Trial],
        n: int,
        rng: np.random.Generator,
        state: JsonObject,
    ) -> list[Draw]:
        target = _normal_scores if state.get("normal_scores") else _promise
        if self.is_warm and not state:
            state["has_drawn"] = True
            near = _near_the_best(space, history, n // 2, rng)
            return near + _promising(space, history, target, n - len(near), rng, near)
        if history:
            return _promising(space, history, target, n, rng)
        draws = sobol_draws(space, n, rng)
        for nth, known in enumerate(self.portfolio[: n // 2]):
            draw = {
                name: _within(space[name], known.get(name), x) for name, x in draws[nth].items()
            }
            draws[nth] = draws[nth] if draw in draws else draw
        return draws


def _within(form: Range | Choice, known: float | None, otherwise: object) -> object:
    """The value nearest to one that is `known` to do well, if the form reaches that far."""
    if known is None:
        return otherwise
    if isinstance(form, Range):
        return nearest_in(form, known) if form.low <= known <= form.high else otherwise
    if _is_ordered(form) and min(form.values) <= known <= max(form.values):
        return min(form.values, key=lambda option: abs(option - known))
    return known if holds(form, known) else otherwise


def _near_the_best(
    space: Forms, history: Sequence[Trial], n: int, rng: np.random.Generator
) -> list[Draw]:
    """A draw beside each of at most `n` leaders, whose places the regression alone would blur."""
    leaders = sorted(history, key=lambda trial: trial.rank)[: min(n, len(history) // 4)]
    draws = []
    for leader in leaders:
        units = np.add(units_of(space, leader.hparams), rng.uniform(-_NEAR, _NEAR, len(space)))
        draws.append(draw_at(space, np.clip(units, 0, 1 - 1e-9).tolist()))
    return list({repr(draw): draw for draw in draws}.values())


def _is_ordered(form: Choice) -> bool:
    return len(form.values) > 2 and all(isinstance(x, int | float) for x in form.values)


def _basis(form: Range | Choice, units: np.ndarray) -> np.ndarray:
    """The features [..., k] of one hyperparameter, whose variances add up to about 1."""
    if isinstance(form, Choice):
        options = len(form.values)
        index = np.minimum(units * options, options - 1).astype(int)
        if not _is_ordered(form):
            return (index[..., None] == np.arange(options)) - 1 / options
        units = (np.argsort(np.argsort(form.values))[index] + 0.5) / options
    bends = np.arange(1, len(_SHARES) + 1)
    return np.sqrt(2 * _SHARES) * np.cos(np.pi * bends * units[..., None])


def _features(space: Forms, units: np.ndarray) -> list[np.ndarray]:
    return [_basis(form, units[..., nth]) for nth, form in enumerate(space.values())]


def _regression(features: list[np.ndarray], y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the covariance of the weights. It learns which hyperparameters matter."""
    x, sizes = np.hstack(features), np.array([each.shape[1] for each in features])
    owner, gram = np.repeat(np.arange(len(sizes)), sizes), x.T @ x
    # At first, half of the variance is noise, and the hyperparameters share the rest.
    noise, even = 0.5, 0.5 / len(sizes)
    matters = np.full(len(sizes), even)
    for _ in range(_ITERATIONS):  # of expectation-maximisation, drawn a little towards that start
        covariance = np.linalg.inv(gram / noise + np.diag(1 / matters[owner]))
        mean = covariance @ x.T @ y / noise
        matters = (np.bincount(owner, mean**2 + covariance.diagonal()) + even / 2) / (sizes + 0.5)
        noise = (((y - x @ mean) ** 2).sum() + (gram * covariance).sum() + 1) / (len(y) + 2)
    return mean, covariance


class _Model:
    """A regression of some trials' `values`. Its guesses differ by so much of its own `doubt`."""

    def __init__(
        self, space: Forms, trials: Sequence[Trial], values: np.ndarray, doubt: float
    ) -> None:
        tried = np.array([units_of(space, trial.hparams) for trial in trials])
        features = _features(space, tried)
        self._mean, covariance = _regression(features, values)
        self.misses = values - np.hstack(features) @ self._mean
        self._spread = doubt * np.linalg.cholesky(covariance)

    def guess(self, features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """[picks, candidates], by a model of each pick's own."""
        weights = self._mean + rng.normal(size=(len(features), len(self._mean))) @ self._spread.T
        return np.einsum("pcf,pf->pc", features, weights)


def _standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() or 1)


def _promise(trials: Sequence[Trial]) -> np.ndarray:
    """How far each stands out. Only the best will matter, so the worse half hardly differ.

    Scores tell a clear lead from a narrow one, and ranks keep a single outlier from deciding all.
    """
    from scipy.stats import rankdata  # slow to import

    by_rank = -np.log((rankdata([trial.rank for trial in trials]) - 0.5) / len(trials))
    scores = in_order_of_rank(trials)
    lead = np.maximum(scores - np.median(scores), 0)
    if not np.isfinite(lead).all():  # the best have no scores, as those of another task do not
        return _standardised(by_rank)
    return _standardised(_standardised(by_rank) + _TRUST_IN_SCORES * _standardised(lead))


def _normal_scores(trials: Sequence[Trial]) -> np.ndarray:
    """Of the ranks alone. They serve near a bound, and in a stored run that began with them."""
    from scipy.stats import norm, rankdata  # slow to import

    return -norm.ppf((rankdata([trial.rank for trial in trials]) - 0.5) / len(trials))


def _judge(space: Forms, history: Sequence[Trial], target: _Target) -> _Judge:
    """By a model of the `target`, and first by one of the excess if only some trials are feasible.

    It then learns the ranks of the feasible alone. Ranks fall off a cliff at a bound, and a smooth
    model of that would keep away from it, where the best configs usually are. A target that
    stresses the best would push the picks past it.
    """
    feasible = [trial for trial in history if trial.excess <= 0]
    if not _FEWEST_FEASIBLE <= len(feasible) < len(history):
        of_all = _Model(space, history, target(history), _DOUBT)
        return lambda features, rng: np.argsort(-of_all.guess(features, rng))
    promise = _Model(space, feasible, _normal_scores(feasible), _DOUBT)
    measured = [trial for trial in history if np.isfinite(trial.excess)]
    excess = np.array([trial.excess for trial in measured])
    # Large ones are drawn in, as all that matters is where it crosses 0.
    excess = np.clip(np.arcsinh(2 * excess / (np.median(abs(excess)) or 1)), -4, 4)
    mean, deviation = excess.mean(), excess.std() or 1
    risk = _Model(space, measured, (excess - mean) / deviation, doubt=1)

    def order(features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        # Each pick allows for one of the model's misses, so that its bias cannot spoil them all.
        guess = risk.guess(features, rng) + abs(rng.choice(risk.misses, (len(features), 1)))
        violation = np.maximum(mean + deviation * guess, 0)
        return np.lexsort([-promise.guess(features, rng), violation])

    return order


def _promising(
    space: Forms,
    history: Sequence[Trial],
    target: _Target,
    n: int,
    rng: np.random.Generator,
    taken: Sequence[Draw] = (),
) -> list[Draw]:
    """Each pick is the best of a few random candidates, so that a wave stays spread out."""
    judge = _judge(space, history, target)
    picks: list[Draw] = []
    seen = set(map(repr, taken))
    while len(picks) < n:  # always as many at once, so that asking for more changes none before
        candidates = rng.random((_PICKS_AT_ONCE, _CANDIDATES, len(space)))
        orders = judge(np.concatenate(_features(space, candidates), -1), rng)
        for points, order in zip(candidates[: n - len(picks)], orders, strict=False):
            draws = (draw_at(space, point.tolist()) for point in points[order])
            new = next((draw for draw in draws if repr(draw) not in seen), None)
            picks.append(new or draw_at(space, points[order[0]].tolist()))
            seen.add(repr(picks[-1]))
    return picks
