"""Multiple-frequencies PBT (Doulazmi et al. 2025): sub-populations that evolve at different rates.

PBT is greedy: it favours values that pay within one interval. The slow sub-populations here keep
values that pay later, and the fast ones cannot overwrite those.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import BeforeValidator

from jaxtune.core.errors import ConfigError
from jaxtune.core.parsing import to_int
from jaxtune.core.sections import Settings, Steps, about
from jaxtune.search.protocols import Scheduler, SchedulerContext
from jaxtune.search.schedulers.pbt import Factors, ResampleProbability, explored, refuse_idle_moves
from jaxtune.search.schedulers.pbt_base import BurnIn, JittedScheduler, Mutate, Values

_PERIODS = (1, 10, 25, 50)
_QUARTERS = 4  # so a sub-population needs this many members


def _periods(written: object) -> list[int]:
    periods = [to_int(period) for period in written] if isinstance(written, list) else []
    if (
        len(periods) < 2
        or periods != sorted({*periods})
        or not 0 < periods[0] < periods[-1] < 2**31
    ):
        raise ConfigError("expected two or more rising numbers of rounds, such as [1, 10, 25, 50].")
    return periods


@dataclass(frozen=True, kw_only=True)
class MFPBT(Settings):
    """Multiple-frequencies PBT, as `scheduler`. docs/pbt.md explains the settings."""

    interval: Annotated[Steps | None, about("Steps between rounds; a hundredth of the run.")] = None
    periods: Annotated[
        Annotated[Sequence[int], BeforeValidator(_periods)] | None,
        about("For each sub-population, the rounds between its changes; 1, 10, 25 and 50."),
    ] = None
    resample_probability: ResampleProbability = 0.25
    factors: Factors = (0.8, 1.25)
    burn_in: BurnIn = 0
    mutate: Mutate = None

    clones = True

    def for_run(self, context: SchedulerContext) -> Scheduler:
        refuse_idle_moves(self)
        return MfpbtScheduler(self, context)


class MfpbtScheduler(JittedScheduler):
    default_rounds = 100

    def __init__(self, settings: MFPBT, context: SchedulerContext) -> None:
        trials = context.trials
        periods = settings.periods or _PERIODS[: max(trials // _QUARTERS, 2)]
        self.fewest_trials = needed = _QUARTERS * len(settings.periods or _PERIODS[:2])
        if trials < needed:
            problem = (
                f"{len(periods)} sub-populations need {needed} trials, and there are {trials}."
            )
            raise ConfigError(f"{problem} Raise trials, or use pbt.")
        self.fewest_rounds = 2 * periods[-1]  # so that the slowest changes halfway through
        super().__init__(replace(settings, periods=list(periods)), context)

    def initial_state(self, n: int) -> dict[str, np.ndarray]:
        return {"rounds": np.zeros((), np.int32)}

    def step(
        self, state: Values, key: jax.Array, scores: jax.Array, values: Values
    ) -> tuple[Values, jax.Array, Values]:
        n, number = len(scores), state["rounds"] + 1
        # A structure with few members has fewer sub-populations.
        periods = np.array(self.settings.periods[: max(n // _QUARTERS, 1)], np.int32)
        group = np.arange(n) * len(periods) // n
        sizes = np.bincount(group)
        size, start = sizes[group], (sizes.cumsum() - sizes)[group]
        quarter, members = np.maximum(size // _QUARTERS, n > 1), jnp.arange(n, dtype=jnp.int32)

        is_finite = jnp.isfinite(scores)
        scores = jnp.where(is_finite, scores, -jnp.inf)
        order = jnp.lexsort((-scores, jnp.asarray(group))).astype(jnp.int32)
        rank = jnp.zeros_like(order).at[order].set(members) - start
        is_due = number % periods[group] == 0
        is_loser = (is_due & (rank >= size - quarter)) | ~is_finite
        is_open = is_due & (rank >= size - 2 * (size // _QUARTERS)) & ~is_loser
        on_offer = jnp.where(is_loser | is_open, -jnp.inf, scores)

        donor_key, explore_key = jax.random.split(key)
        winners = jnp.minimum(quarter, jax.ops.segment_sum(1 * is_finite, group, len(sizes))[group])
        winner = order[start + jax.random.randint(donor_key, (n,), 0, winners, jnp.int32)]
        winner = jnp.where(winners > 0, winner, on_offer.argmax().astype(jnp.int32))
        donors = jnp.where(is_loser & is_finite[winner], winner, members)
        for nth in range(len(periods)):
            its = order[group == nth]
            elsewhere = jnp.where(group == nth, -jnp.inf, on_offer)
            migrants = _migrations(jnp.where(is_open[its], scores[its], jnp.inf), elsewhere)
            donors = donors.at[its].set(jnp.where(migrants < 0, donors[its], migrants))

        # Weights from a faster sub-population come without its short-sighted values.
        source = jnp.where(is_open & (jnp.asarray(group)[donors] < group), order[start], donors)
        taken = {name: column[source] for name, column in values.items()}
        moved = explored(self.settings, self._axes, explore_key, taken)
        new = {name: jnp.where(is_loser, moved[name], taken[name]) for name in values}
        return {"rounds": number}, donors, new


def _migrations(own: jax.Array, elsewhere: jax.Array) -> jax.Array:
    """For each of the `own` scores in turn, the best one left elsewhere if better, or else -1."""
    contenders = jnp.argsort(-elsewhere, stable=True).astype(jnp.int32)

    def offer(taken: jax.Array, score: jax.Array) -> tuple[jax.Array, jax.Array]:
        is_better = elsewhere[contenders[taken]] > score
        return taken + is_better, jnp.where(is_better, contenders[taken], -1)

    return jax.lax.scan(offer, jnp.int32(0), own)[1]
