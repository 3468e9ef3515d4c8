"""Population Based Bandits (Parker-Holder et al. 2020).

PBT's exploit step, with new values chosen by a Gaussian process. It models how much a member
gains in one interval, from its hyperparameters and its score before, and trusts old results less.
"""

import itertools
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from jaxtune.core.arrays import ceil_div, select
from jaxtune.core.errors import ConfigError
from jaxtune.core.sections import Settings, about, whole
from jaxtune.search.protocols import Scheduler, SchedulerContext
from jaxtune.search.schedulers.pbt_base import (
    BurnIn,
    Interval,
    JittedScheduler,
    Mutate,
    Quantile,
    Values,
    choose_donors,
)

# A wide population gets new candidates for every so many clones, and so takes only the best.
_CANDIDATES, _PICKS_AT_ONCE = 512, 64
_DEVIATIONS = 1.0  # of optimism in the upper confidence bound
_FEWEST_ROUNDS_IN_WINDOW = 4
# Length scale, share forgotten each round, and noise variance. The likeliest of these is used.
_MODELS = np.array([*itertools.product((0.15, 0.4, 1.0), (0.02, 0.3), (0.05, 0.5))], np.float32)


@dataclass(frozen=True, kw_only=True)
class PB2(Settings):
    """Population Based Bandits, as `scheduler`. docs/pbt.md explains the settings."""

    interval: Interval = None
    quantile: Quantile = 0.25
    window: Annotated[
        int, whole(8, 2048), about("The latest results that the bandit learns from.")
    ] = 256
    burn_in: BurnIn = 0
    mutate: Mutate = None

    clones = True

    def for_run(self, context: SchedulerContext) -> Scheduler:
        if self.mutate is not None and not self.mutate:
            raise ConfigError("leaves pb2 nothing to choose. To only copy, use pbt.", ("mutate",))
        return Pb2Scheduler(self, context)


class History(NamedTuple):
    """The latest results, newest first. Gains and earlier scores are standardised by round."""

    inputs: jax.Array  # [window, hyperparameters + 1]: positions, then the score before
    gains: jax.Array  # [window]
    ages: jax.Array  # [window], in rounds; negative where there is no result yet
    scores: jax.Array  # [n]: what each member's weights scored at the last round


def _standardised(values: jax.Array) -> jax.Array:
    """To mean 0 and deviation 1. A value that is not finite counts as the worst."""
    is_finite = jnp.isfinite(values)
    worst = jnp.where(is_finite.any(), jnp.where(is_finite, values, jnp.inf).min(), 0)
    values = jnp.where(is_finite, values, worst)
    return (values - values.mean()) / (values.std() + 1e-8)


def _covariance(a: jax.Array, b: jax.Array, rounds_apart: jax.Array, model: jax.Array) -> jax.Array:
    length, forgetting, _ = model
    distance = ((a[:, None] - b[None]) ** 2).sum(-1)
    return jnp.exp(-distance / (2 * length**2) + jnp.log1p(-forgetting) * rounds_apart / 2)


def _fit(history: History, model: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The Cholesky factor of the results' covariance, and their whitened gains."""
    known, ages = history.ages >= 0, history.ages
    covariance = _covariance(history.inputs, history.inputs, abs(ages[:, None] - ages), model)
    covariance = covariance * (known[:, None] & known) + jnp.diag(jnp.where(known, model[2], 1))
    factor = jnp.linalg.cholesky(covariance)
    return factor, solve_triangular(factor, history.gains * known, lower=True)


def _likeliest(history: History) -> jax.Array:
    """The row of `_MODELS` that explains the history best."""

    def log_likelihood(model: jax.Array) -> jax.Array:
        factor, whitened = _fit(history, model)
        return -0.5 * whitened @ whitened - jnp.log(jnp.diag(factor)).sum()

    return jnp.asarray(_MODELS)[jnp.nanargmax(jax.lax.map(log_likelihood, _MODELS))]


def _posterior(
    history: History, model: jax.Array, candidates: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The mean and covariance of the candidates' gains in the next interval."""
    factor, whitened = _fit(history, model)
    cross = _covariance(history.inputs, candidates, history.ages[:, None] + 1, model)
    explained = solve_triangular(factor, cross * (history.ages >= 0)[:, None], lower=True)
    prior = _covariance(candidates, candidates, jnp.float32(0), model)
    return whitened @ explained, prior - explained.T @ explained


class Pb2Scheduler(JittedScheduler):
    def initial_state(self, n: int) -> dict[str, np.ndarray]:
        window = self.settings.window
        return {
            "inputs": np.zeros((window, len(self._axes) + 1), np.float32),
            "gains": np.zeros(window, np.float32),
            "ages": np.full(window, -1, np.int32),
            "scores": np.zeros(n, np.float32),
        }

    def step(
        self, state: Values, key: jax.Array, scores: jax.Array, values: Values
    ) -> tuple[Values, jax.Array, Values]:
        donor_key, keep_key, candidate_key = jax.random.split(key, 3)
        donors = choose_donors(donor_key, scores, self.settings.quantile)
        is_replaced = donors != jnp.arange(len(scores))
        history = self._remembering(History(**state), keep_key, scores, values)
        history = history._replace(scores=scores[donors])

        # Clones start from their donors' scores, which are alike, so they share one posterior.
        n_replaced = is_replaced.sum()
        start = (_standardised(history.scores) * is_replaced).sum() / jnp.maximum(n_replaced, 1)
        model, place = _likeliest(history), jnp.cumsum(is_replaced) - 1

        def choose(nth: jax.Array, new: Values) -> Values:
            """New values for the next `_PICKS_AT_ONCE` clones."""
            key = select(nth == 0, candidate_key, jax.random.fold_in(candidate_key, nth))
            units = jax.random.uniform(key, (len(self._axes), _CANDIDATES), jnp.float32)
            pairs = zip(sorted(self._axes), units, strict=True)
            candidates = {name: self._axes[name].at(unit) for name, unit in pairs}
            inputs = self._inputs(candidates, jnp.full(_CANDIDATES, start))
            count = jnp.minimum(n_replaced - nth * _PICKS_AT_ONCE, _PICKS_AT_ONCE)
            picks = _pick_in_turn(inputs, *_posterior(history, model, inputs), model[2], count)
            is_theirs = is_replaced & (place // _PICKS_AT_ONCE == nth)
            picked = {name: x[picks[place % _PICKS_AT_ONCE]] for name, x in candidates.items()}
            return {name: jnp.where(is_theirs, picked.get(name, x), x) for name, x in new.items()}

        inherited = {name: column[donors] for name, column in values.items()}
        new = jax.lax.fori_loop(0, ceil_div(n_replaced, _PICKS_AT_ONCE), choose, inherited)
        return history._asdict(), donors, new

    def _inputs(self, values: Values, standard_scores: jax.Array) -> jax.Array:
        positions = [self._axes[name].position(values[name]) for name in sorted(self._axes)]
        # Two deviations either way then span as much as a hyperparameter's range.
        return jnp.stack([*positions, standard_scores / 4], axis=1).astype(jnp.float32)

    def _remembering(
        self, old: History, key: jax.Array, scores: jax.Array, values: Values
    ) -> History:
        window, n = self.settings.window, len(scores)
        kept = jax.random.permutation(key, n)[: window // _FEWEST_ROUNDS_IN_WINDOW]
        inputs = self._inputs(values, _standardised(old.scores))[kept]
        gains = _standardised(scores - old.scores)[kept]
        ages = old.ages + (old.ages >= 0)
        pairs = [(inputs, old.inputs), (gains, old.gains), (jnp.zeros(len(kept), jnp.int32), ages)]
        inputs, gains, ages = (jnp.concatenate(pair)[:window] for pair in pairs)
        return History(inputs, gains, ages, old.scores)


def _pick_in_turn(
    inputs: jax.Array, mean: jax.Array, covariance: jax.Array, noise: jax.Array, count: jax.Array
) -> jax.Array:
    """The first `count` are picks among the candidates. One repeats only once all have."""

    def pick(nth: jax.Array, carry: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        covariance, uses, picks = carry
        bound = mean + _DEVIATIONS * jnp.sqrt(jnp.maximum(jnp.diag(covariance), 0))
        best = jnp.argmax(jnp.where(uses == uses.min(), bound, -jnp.inf))
        # A pick lowers the doubt near it, so that picks spread.
        shared = covariance[best] / jnp.sqrt(covariance[best, best] + noise)
        uses += (inputs == inputs[best]).all(axis=1)
        return (
            covariance - jnp.outer(shared, shared),
            uses,
            picks.at[nth].set(best.astype(jnp.int32)),
        )

    start = covariance, jnp.zeros(len(mean), jnp.int32), jnp.zeros(_PICKS_AT_ONCE, jnp.int32)
    return jax.lax.fori_loop(0, count, pick, start)[2]
