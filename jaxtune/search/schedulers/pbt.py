"""Population Based Training (Jaderberg et al. 2017)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import chex
import jax
import jax.numpy as jnp
from pydantic import BeforeValidator

from jaxtune.core.errors import ConfigError, suggest, under
from jaxtune.core.hyperparameters import Hyperparameter
from jaxtune.core.parsing import to_float, to_option
from jaxtune.core.sections import Settings, about, between, parse_settings
from jaxtune.core.types import PyTree
from jaxtune.search.protocols import Scheduler, SchedulerContext
from jaxtune.search.schedulers.mutation import Axis, axis_for
from jaxtune.search.schedulers.pbt_base import (
    BurnIn,
    Interval,
    JittedScheduler,
    Mutate,
    Quantile,
    Values,
    choose_donors,
)
from jaxtune.space.forms import Choice, Range, as_written
from jaxtune.space.search_space import parse_form


def _factors(written: object) -> list[float]:
    factors = [to_float(factor) for factor in written] if isinstance(written, list) else []
    if not factors or not all(0.01 <= factor <= 100 for factor in factors):
        raise ConfigError("expected a list of numbers from 0.01 to 100, such as [0.8, 1.25].")
    return factors


ResampleProbability = Annotated[
    float, between(0, 1), about("The chance that a value is drawn afresh, and not moved.")
]
Factors = Annotated[
    Sequence[float], BeforeValidator(_factors), about("A value moves by one of these.")
]


@dataclass(frozen=True, kw_only=True)
class PBT(Settings):
    """Population Based Training, as `scheduler`. docs/pbt.md explains the settings."""

    interval: Interval = None
    quantile: Quantile = 0.4
    resample_probability: ResampleProbability = 0.25
    factors: Factors = (0.5, 2.0)
    burn_in: Annotated[
        BurnIn | None,
        about("No round comes before this step; a quarter of the run, unless interval is set."),
    ] = None
    mutate: Mutate = None

    clones = True

    def for_run(self, context: SchedulerContext) -> Scheduler:
        refuse_idle_moves(self)
        if self.burn_in is not None:
            return PbtScheduler(self, context)
        # The first scores can mislead: members that learn fast often get worse before better.
        burn_in = 0 if self.interval else context.total_steps // 4
        return PbtScheduler(replace(self, burn_in=burn_in), context)


def refuse_idle_moves(settings: Any) -> None:
    """Where `settings` only copy, those for moving values must be left at their defaults."""
    if settings.mutate is None or settings.mutate:
        return
    for name in ("resample_probability", "factors"):
        if as_written(getattr(settings, name)) != as_written(getattr(type(settings), name)):
            raise ConfigError("has no effect, as mutate is empty. Remove one of the two.", (name,))


class PbtScheduler(JittedScheduler):
    def step(
        self, state: Values, key: jax.Array, scores: jax.Array, values: Values
    ) -> tuple[Values, jax.Array, Values]:
        return state, *_exploit_and_explore(self.settings, self._axes, key, scores, values)


def _exploit_and_explore(
    settings: PBT, axes: Mapping[str, Axis], key: jax.Array, scores: jax.Array, values: Values
) -> tuple[jax.Array, Values]:
    donor_key, explore_key = jax.random.split(key)
    donors = choose_donors(donor_key, scores, settings.quantile)
    taken = {name: column[donors] for name, column in values.items()}
    new, is_kept = explored(settings, axes, explore_key, taken), donors == jnp.arange(len(scores))
    return donors, taken | {name: jnp.where(is_kept, values[name], new[name]) for name in axes}


def explored(settings: PBT, axes: Mapping[str, Axis], key: jax.Array, values: Values) -> Values:
    """`values`, with each one that has an axis moved, or drawn afresh."""
    new, n = dict(values), max(map(len, values.values()), default=0)
    log_factors = jnp.log(jnp.array(settings.factors, jnp.float32))
    draws = jax.random.uniform(key, (len(axes), 3, n), jnp.float32)
    for name, (coin, unit, pick) in zip(sorted(axes), draws, strict=True):
        axis = axes[name]
        moved = axis.moved(new[name], log_factors[(pick * len(log_factors)).astype(jnp.int32)])
        new[name] = jnp.where(coin < settings.resample_probability, axis.at(unit), moved)
    return new


def pbt_step(
    key: jax.Array,
    scores: jax.Array,
    agents: PyTree,
    hparams: Values,
    space: Mapping[str, Range | Choice],
    *,
    quantile: float = PBT.quantile,
    resample_probability: float = PBT.resample_probability,
    factors: Sequence[float] = PBT.factors,
    mode: str = "max",
) -> tuple[PyTree, Values, jax.Array]:
    """One round of PBT on a population of n members. It is pure, so it can be jitted or scanned.

    Args:
        scores: [n]. A member whose score is not finite is replaced.
        agents: what a clone takes from its donor: any pytree with leaves [n, ...]. Keep random
            keys out of it, or clones will repeat their donors' draws.
        hparams: arrays [n], which a clone takes too. An array of integers stays whole.
        space: the range or choice of each hyperparameter to mutate.

    Returns:
        The new agents, the new hparams, and each member's donor [n], which is itself if it was
        not replaced.
    """
    written = {
        "quantile": quantile,
        "resample_probability": resample_probability,
        "factors": factors,
    }
    settings = parse_settings(PBT, as_written(written))
    scores = jnp.asarray(scores, jnp.float32)
    hparams = {name: jnp.asarray(column) for name, column in hparams.items()}
    chex.assert_tree_shape_prefix((agents, hparams), scores.shape)
    axes = {}
    for name, form in space.items():
        with under("space", name):
            if name not in hparams:
                raise ConfigError(f"is not among the hparams. {suggest(name, hparams)}")
            dtype = hparams[name].dtype
            kind = {"i": int, "u": int, "b": bool}.get(dtype.kind, float)
            checked = parse_form(Hyperparameter(name, "value", kind, None, ""), as_written(form))
            if not isinstance(checked, Range | Choice):
                raise ConfigError("expected a jaxtune.Range or a jaxtune.Choice.")
            axes[name] = axis_for(checked, dtype)
    with under("mode"):
        sign = 1 if to_option(mode, ("max", "min")) == "max" else -1
    donors, hparams = _exploit_and_explore(settings, axes, key, sign * scores, hparams)
    return jax.tree.map(lambda leaf: jnp.asarray(leaf)[donors], agents), hparams, donors
