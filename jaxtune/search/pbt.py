"""Population Based Training (Jaderberg et al. 2017)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import chex
import jax
import jax.numpy as jnp

from jaxtune.config.schema import PbtSpec
from jaxtune.config.sections import parse_section
from jaxtune.config.space import parse_form
from jaxtune.config.values import Choice, Range, as_written
from jaxtune.core.errors import ConfigError, suggest, under
from jaxtune.core.hyperparameters import Hyperparameter
from jaxtune.core.parsing import to_option
from jaxtune.search.axes import Axis, axis_for
from jaxtune.search.protocol import Decision, Values
from jaxtune.search.truncation import choose_donors


@dataclass(frozen=True)
class PbtScheduler:
    axes: Mapping[str, Axis]
    settings: PbtSpec

    def init(self, n: int) -> None:
        return None

    def decide(
        self, state: None, key: jax.Array, scores: jax.Array, values: Values
    ) -> tuple[None, Decision]:
        settings, n = self.settings, len(scores)
        donor_key, explore_key = jax.random.split(key)
        donors = choose_donors(donor_key, scores, settings.quantile)
        new = {name: column[donors] for name, column in values.items()}
        log_factors = jnp.log(jnp.array(settings.factors, jnp.float32))
        draws = jax.random.uniform(explore_key, (len(self.axes), 3, n), jnp.float32)
        for name, (coin, unit, pick) in zip(sorted(self.axes), draws, strict=True):
            axis = self.axes[name]
            moved = axis.moved(new[name], log_factors[(pick * len(log_factors)).astype(jnp.int32)])
            explored = jnp.where(coin < settings.resample_probability, axis.at(unit), moved)
            new[name] = jnp.where(donors == jnp.arange(n), values[name], explored)
        return None, Decision(donors, new)


def pbt_step(
    key: jax.Array,
    scores: jax.Array,
    agents: Any,
    hparams: Values,
    space: Mapping[str, Range | Choice],
    *,
    quantile: float = 0.25,
    resample_probability: float = 0.25,
    factors: Sequence[float] = (0.8, 1.25),
    mode: str = "max",
) -> tuple[Any, Values, jax.Array]:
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
    settings = parse_section(PbtSpec, as_written(written))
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
    _, decision = PbtScheduler(axes, settings).decide(None, key, sign * scores, hparams)
    clones = jax.tree.map(lambda leaf: jnp.asarray(leaf)[decision.donors], agents)
    return clones, decision.values, decision.donors
