"""How much of the variance of some ranks each hyperparameter explains: an analysis of variance.

A hyperparameter's effect is a smooth curve over its values, or a mean for each of its options.
Those that are clear of chance are taken one by one, and each is judged with the other clear ones
allowed for. So a strong effect neither hides a weaker one, nor passes for another's.
"""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from scipy import special

_SHUFFLES, _TAIL, _MOST_TERMS = 999, 0.025, 16
_TINY = 1e-9


class Share(NamedTuple):
    """A share of a variance, between `low` and `high` with 95% confidence."""

    estimate: float
    low: float
    high: float

    def rest(self) -> "Share":
        return Share(1 - self.estimate, 1 - self.high, 1 - self.low)

    def of(self, whole: "Share") -> "Share":
        """The product of two shares, whose margins add in quadrature as independent errors do."""
        a, b = self.estimate, whole.estimate
        below = math.hypot((a - self.low) * b, (b - whole.low) * a)
        above = math.hypot((self.high - a) * b, (whole.high - b) * a)
        low, high = self.low * whole.low, self.high * whole.high
        return Share(a * b, max(a * b - below, low), min(a * b + above, high))


class Effect(NamedTuple):
    """One hyperparameter's `share` of the variance. It `matters` if that is clear of chance."""

    share: Share
    matters: bool


class _Fit(NamedTuple):
    """What a least-squares fit on some `terms` explains, as a share of the sum of squares."""

    explained: float
    terms: int
    spare: int  # the degrees of freedom of the residuals

    @property
    def is_testable(self) -> bool:
        return self.terms > 0 and self.spare > 0

    @property
    def p_value(self) -> float:
        return float(_p_value(*self)) if self.is_testable else 1.0

    @property
    def share(self) -> Share:
        """The adjusted R², which leaves out what so many terms explain by chance."""
        if not self.is_testable:
            return Share(0.0, 0.0, 1.0)
        # Explaining less than chance does is luck, which must not shrink the interval to a point.
        by_chance = self.terms / (self.terms + self.spare)
        fit = self._replace(explained=max(self.explained, by_chance))
        adjusted = (fit.explained - by_chance) / (1 - by_chance)
        low, high = _bound(fit, 1 - _TAIL), _bound(fit, _TAIL)
        return Share(adjusted, min(low, adjusted), max(high, adjusted))


def curve_terms(values: np.ndarray) -> np.ndarray:
    """[trials, terms] for numbers: a polynomial in their ranks, whose degree grows with the trials.

    Ranks make it the same on a log scale as on a linear one. Null is an option of its own.
    """
    is_null = np.isnan(values)
    places = np.zeros(len(values))
    places[~is_null] = mid_ranks(values[~is_null])
    degree = int(np.clip(np.sqrt(len(values) / 3), 2, _MOST_TERMS))
    return np.column_stack([np.polynomial.legendre.legvander(2 * places - 1, degree), is_null])


def option_terms(values: np.ndarray) -> np.ndarray:
    """[trials, terms] for options that have no order."""
    return (values[:, None] == np.unique(values)).astype(float)


def mid_ranks(values: np.ndarray) -> np.ndarray:
    """Between 0 and 1. Equal values share the middle of their places."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ((counts.cumsum() - counts / 2) / len(values))[which]


def main_effects(
    ranks: np.ndarray, terms: Mapping[str, np.ndarray], chance: float, means: int = 1
) -> dict[str, Effect]:
    """The effect of each hyperparameter, given its `terms`.

    Args:
        chance: how often any may be said to matter where none does.
        means: how many degrees of freedom went on centring the ranks.
    """
    ranks = ranks - ranks.mean()
    ranks = ranks / max(float(np.linalg.norm(ranks)), _TINY)
    bases = {name: _basis(x - x.mean(axis=0)) for name, x in terms.items()}
    free = len(ranks) - means

    def span(names: Iterable[str]) -> np.ndarray:
        return _basis(np.column_stack([0 * ranks, *(bases[name] for name in names)]))

    def fit(basis: np.ndarray, given: np.ndarray) -> _Fit:
        """To what is left of the ranks after a fit on the `given` basis."""
        left, own = _without(ranks, given), _basis(_without(basis, given))
        total = float(left @ left)
        explained = float(np.sum((left @ own) ** 2)) / total if total > _TINY else 0.0
        return _Fit(min(explained, 1 - _TINY), own.shape[1], free - given.shape[1] - own.shape[1])

    level = min(_level(ranks, bases.values(), chance), _TAIL)
    apart = [name for name in bases if not _is_confounded(name, bases)]
    clear: list[str] = []
    while unclear := [name for name in apart if name not in clear]:
        given = span(clear)
        fits = {name: fit(bases[name], given) for name in unclear}
        best = min(fits, key=lambda name: (fits[name].p_value, -fits[name].explained))
        if fits[best].p_value >= level:
            break
        clear.append(best)

    effects = dict.fromkeys(bases, Effect(Share(0.0, 0.0, 1.0), False))
    for name in apart:
        others = span(other for other in clear if other != name)
        own = fit(bases[name], others)
        # It explains a share of what the others leave, and how much they leave is uncertain too.
        share = own.share.of(fit(others, span([])).share.rest()) if others.size else own.share
        effects[name] = Effect(share, own.p_value < level)
    return effects


def crossed_effects(
    ranks: np.ndarray,
    draw: np.ndarray,
    drawn: Mapping[str, np.ndarray],
    grid: Mapping[str, np.ndarray],
    chance: float,
) -> dict[str, Effect]:
    """The main effects where every draw is crossed with a grid, as in a split-plot design.

    A draw is one sample of the drawn values, however many trials it has. So those are judged
    between the draws, and the grid within them.

    Args:
        draw: the number of each trial's draw, from 0.
        drawn: terms with a row for each draw.
        grid: terms with a row for each trial.
    """
    means = np.bincount(draw, ranks) / np.bincount(draw)
    of_draws = main_effects(means, drawn, chance / 2)
    of_grid = main_effects(ranks - means[draw], grid, chance / 2, len(means))
    share, free = means[draw].var() / ranks.var(), len(means) - 1
    # Other draws would have spread by more or by less, as a variance does.
    spreads = share * free / special.chdtri(free, [_TAIL, 1 - _TAIL])
    between = Share(float(share), *(spreads / (spreads + 1 - share)).tolist())
    return {
        name: Effect(effect.share.of(whole), effect.matters)
        for whole, effects in ((between, of_draws), (between.rest(), of_grid))
        for name, effect in effects.items()
    }


def _basis(terms: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span the same."""
    columns, sizes, _ = np.linalg.svd(terms, full_matrices=False)
    return columns[:, sizes > 1e-6]


def _without(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
    return values - basis @ (basis.T @ values)


def _is_confounded(name: str, bases: Mapping[str, np.ndarray]) -> bool:
    """Whether another hyperparameter changed whenever this one did, and so could be the cause."""
    own = bases[name]
    overlaps = (np.sum((own.T @ x) ** 2) for other, x in bases.items() if other != name)
    return any(overlap > own.shape[1] - 1e-6 for overlap in overlaps)


def _p_value(explained: np.ndarray | float, terms: int, spare: int) -> np.ndarray:
    """Of the F test."""
    return special.betainc(spare / 2, terms / 2, np.clip(1 - explained, _TINY, 1))


def _level(ranks: np.ndarray, bases: Iterable[np.ndarray], chance: float) -> float:
    """The p-value that the luckiest hyperparameter beats so often when the ranks are shuffled.

    It allows for their number, and for ties and few trials, which the F test alone does not.
    """
    shuffled = np.random.default_rng(0).permuted(np.tile(ranks, (_SHUFFLES, 1)), axis=1)
    luckiest = np.ones(_SHUFFLES)
    for basis in bases:
        terms = basis.shape[1]
        if 0 < terms < len(ranks) - 1:
            explained = np.sum((shuffled @ basis) ** 2, axis=1)
            luckiest = np.minimum(luckiest, _p_value(explained, terms, len(ranks) - 1 - terms))
    # A little lower, so that rounding lets no p-value through that only equals it.
    return float(np.sort(luckiest)[int(chance * (_SHUFFLES + 1)) - 1]) * (1 - 1e-6)


def _bound(fit: _Fit, below: float) -> float:
    """The true share at which a fit would explain less than this one so often, by bisection."""
    explained, terms, spare = fit
    low, high = 0.0, 1.0
    for _ in range(20):
        share = (low + high) / 2
        # The explained sum of squares is taken for a scaled chi-square of its mean and variance.
        mean, half_variance = ((terms + spare) * ((1 - share) ** -k - 1) + terms for k in (1, 2))
        f = explained / (1 - explained) * spare / mean
        is_higher = special.fdtr(mean**2 / half_variance, spare, f) > below
        low, high = (share, high) if is_higher else (low, share)
    return low
