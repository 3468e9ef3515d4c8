"""Proximal policy optimisation (Schulman et al. 2017), as Stable-Baselines3 defines it."""

import math

import jax
import jax.numpy as jnp

from jaxtune.core.arrays import is_static
from jaxtune.core.hyperparameters import Hyperparameter as Declare
from jaxtune.learners.actor_critic import ActorCritic
from jaxtune.learners.common_hyperparameters import (
    ON_POLICY_SEARCH_SPACE,
    on_policy_hyperparameters,
)
from jaxtune.learners.on_policy import Reviewed
from jaxtune.learners.parts.minibatches import Size
from jaxtune.learners.protocol import Hparams, Reach

_CLIP_SCHEDULES = ("constant", "linear")


def _is_null(limit: object) -> bool:
    """Whether all members leave this limit at null, so that its code can be left out."""
    return is_static(limit) and limit == math.inf


class PPO(ActorCritic):
    """PPO for one member. See `Learner` for the methods."""

    # fmt: off
    hyperparameters = (
        *on_policy_hyperparameters(
            learning_rate=3e-4, optimiser="adam", n_steps=2048, gae_lambda=0.95,
            normalize_advantage=True
        ),
        Declare("n_epochs", "loop", int, 10,
                "Passes over each rollout.", low=1, high=10_000),
        Declare("batch_size", "loop", int, 64,
                "Samples in a minibatch; null, or more than a rollout, is the whole rollout.",
                low=1, nullable=True),
        Declare("clip_range", "value", float, 0.2,
                "How far the probability ratio may move from 1 and still be rewarded.", low=0),
        Declare("clip_schedule", "value", _CLIP_SCHEDULES, "constant",
                "With linear, clip_range falls with the share of total_steps left."),
        Declare("clip_range_vf", "value", float, None,
                "How far a value may move in one update; null sets no limit.",
                low=0, nullable=True),
        Declare("target_kl", "value", float, None,
                "End an update when the KL divergence passes 1.5 times this; null never does.",
                low=0, nullable=True),
    )
    # fmt: on
    search_space = ON_POLICY_SEARCH_SPACE | {
        "n_steps": {"choice": [32, 64, 128, 256]},
        "n_epochs": {"low": 2, "high": 10},
        "batch_size": {"choice": [128, 256]},
        "clip_range": {"low": 0.1, "high": 0.4},
    }
    _diagnostics = ("approx_kl", "clip_fraction")
    term_names = (*ActorCritic.term_names, *_diagnostics)

    @classmethod
    def why_total_steps_is_fixed(cls, reach: Reach) -> str | None:
        reason = super().why_total_steps_is_fixed(reach)
        if not reason and "linear" in reach["clip_schedule"]:
            return "the clip range has been annealed towards the old end"
        return reason

    def epochs_and_batch_size(self, hp: Hparams) -> tuple[Size, Size]:
        return hp["n_epochs"], hp["batch_size"]

    def annealed(self, hp: Hparams, budget_left: jax.Array) -> dict[str, jax.Array]:
        is_linear = hp["clip_schedule"] == _CLIP_SCHEDULES.index("linear")
        if is_static(is_linear) and not is_linear:
            return {}
        return {"clip_range": hp["clip_range"] * jnp.where(is_linear, budget_left, 1)}

    def loss_terms(
        self,
        hp: Hparams,
        old: Reviewed,
        advantage: jax.Array,
        log_prob: jax.Array,
        value: jax.Array,
    ) -> dict[str, jax.Array]:
        log_ratio = log_prob - old.log_prob
        ratio = jnp.exp(log_ratio)
        clipped = jnp.clip(ratio, 1 - hp["clip_range"], 1 + hp["clip_range"])
        value_change = value - old.value
        if not _is_null(hp["clip_range_vf"]):
            value_change = jnp.clip(value_change, -hp["clip_range_vf"], hp["clip_range_vf"])
        return {
            "policy_loss": -jnp.minimum(ratio * advantage, clipped * advantage),
            # The target is the old value plus the advantage.
            "value_loss": (old.advantage - value_change) ** 2,
            "approx_kl": ratio - 1 - log_ratio,
            "clip_fraction": (jnp.abs(ratio - 1) > hp["clip_range"]).astype(jnp.float32),
        }

    def has_gone_too_far(self, hp: Hparams, means: dict[str, jax.Array]) -> jax.Array | None:
        return None if _is_null(hp["target_kl"]) else means["approx_kl"] > 1.5 * hp["target_kl"]
