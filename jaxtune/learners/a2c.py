"""Advantage actor-critic (Mnih et al. 2016), as Stable-Baselines3 defines it."""

import jax

from jaxtune.core.hyperparameters import LARGEST_INT
from jaxtune.core.hyperparameters import Hyperparameter as Declare
from jaxtune.learners.actor_critic import ActorCritic
from jaxtune.learners.common_hyperparameters import (
    ON_POLICY_SEARCH_SPACE,
    on_policy_hyperparameters,
)
from jaxtune.learners.on_policy import Reviewed
from jaxtune.learners.parts.optimisers import Optimiser, WithKernels
from jaxtune.learners.parts.optimising import RmsProp
from jaxtune.learners.protocol import Hparams


class A2C(ActorCritic):
    """A2C for one member: one gradient step on each whole rollout. See `Learner`."""

    # fmt: off
    hyperparameters = (
        *on_policy_hyperparameters(
            learning_rate=7e-4, optimiser="rmsprop", n_steps=5, gae_lambda=1.0,
            normalize_advantage=False
        ),
        Declare("use_rms_prop", "structure", bool, True,
                "Stable-Baselines3's switch: false puts Adam in the place of RMSprop.",
                only_with=("optimizer", "rmsprop"), of_optimiser=True),
        Declare("rms_prop_eps", "value", float, 1e-5,
                "RMSprop's epsilon, added outside the root.",
                low=1e-30, only_with=("use_rms_prop", True)),
        Declare("rms_prop_tf_like", "structure", bool, False,
                "RMSpropTFLike: epsilon goes inside the root, and the mean square starts at 1.",
                only_with=("use_rms_prop", True), of_optimiser=True),
    )
    # fmt: on
    search_space = ON_POLICY_SEARCH_SPACE | {
        "n_steps": {"choice": [4, 8, 16, 32]},
        "normalize_advantage": {"choice": [False, True]},
    }

    def epochs_and_batch_size(self, hp: Hparams) -> tuple[int, int]:
        return 1, LARGEST_INT

    def _optimiser_for(self, chosen: object) -> Optimiser:
        if chosen != "rmsprop":
            return super()._optimiser_for(chosen)
        if not self.config["use_rms_prop"]:
            return super()._optimiser_for("adam")
        like_tf = self.config["rms_prop_tf_like"]
        return WithKernels(lambda hp: RmsProp(hp["rms_prop_eps"], like_tf), is_flat=True)

    def loss_terms(
        self,
        hp: Hparams,
        old: Reviewed,
        advantage: jax.Array,
        log_prob: jax.Array,
        value: jax.Array,
    ) -> dict[str, jax.Array]:
        return {
            "policy_loss": -advantage * log_prob,
            "value_loss": (old.value + old.advantage - value) ** 2,
        }
