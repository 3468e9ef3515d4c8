"""The terms that a subclass of a built-in learner adds to its loss, through `extra_loss`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.core.errors import ConfigError
from jaxtune.core.parsing import shown
from jaxtune.core.types import PyTree
from jaxtune.learners.parts.pooling import terms_that_mix_samples

Terms = dict[str, jax.Array]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Samples:
    """The `batch` of `extra_loss`: B samples that living agents have given.

    Gradients reach the weights through `outputs`, `features`, `value` and `log_prob`.

    Attributes:
        obs: float32 [B, ...], as the network takes it: one-hot, normalised and stacked.
        action: int32 [B] of a Discrete space, and else [B, n]. SAC's run from -1 to 1.
        outputs: [B, n], the policy's logits or means, or DQN's Q-values.
        features: [B, n], the last hidden layer before those outputs.
        value: [B], the critic's estimate. Off policy, it is of the action that was taken.
        reward, next_obs: [B] and [B, ...], what the action led to, before any reset. Off policy,
            they span `n_steps` steps.
        log_prob, advantage: [B], of that action, under PPO and A2C.
    """

    obs: jax.Array
    action: jax.Array
    outputs: jax.Array
    features: jax.Array
    value: jax.Array
    reward: jax.Array
    next_obs: jax.Array
    log_prob: jax.Array | None = None
    advantage: jax.Array | None = None

    def __getitem__(self, name: str) -> jax.Array | None:
        return vars(self)[name]


class Forward(NamedTuple):
    """What `run_network` gives for B observations.

    Attributes:
        outputs, features: as in `Samples`, but without any action mask.
        encoded: [B, n], what the `network` module makes of them, before the `net_arch` layers.
        value: [B]. It is None from a central critic, and off policy without an action.
    """

    outputs: jax.Array
    features: jax.Array
    encoded: jax.Array
    value: jax.Array | None


ExtraLoss = Callable[[PyTree, Samples], Mapping[str, jax.Array]]
"""From the weights and a batch to scalars."""


class LossNames(tuple[str, ...]):
    """A class's `loss_names`. An instance's go on with the names of its `extra_loss`."""

    def __get__(self, learner: Any, owner: type) -> tuple[str, ...]:
        return self if learner is None else (*self, *learner.extra_names)


def _checked(terms: object) -> Terms:
    if not isinstance(terms, Mapping) or not all(isinstance(name, str) for name in terms):
        raise ConfigError(f"extra_loss must return {{name: scalar}}, got {shown(terms)}.")
    for name, term in terms.items():
        if shape := jnp.shape(term):
            problem = f"extra_loss must give a scalar as {name}, and gives shape {shape}."
            raise ConfigError(f"{problem} Take its mean.")
    return {name: jnp.asarray(term, jnp.float32) for name, term in terms.items()}


def by_sample(
    extra_loss: ExtraLoss, params: PyTree, batch: Samples, real: jax.Array | None = None
) -> Terms:
    """Each term for each sample [B], of which the caller takes the mean over those that are `real`.

    The user's function sees a batch of one. So its means are exact however a minibatch is cut
    into tiles, and whichever of its samples are padding or dead agents'.
    """
    if real is not None:
        # The function may be NaN at the others, and masking its result would not mend its gradient.
        stand_ins = jnp.where(real, jnp.arange(len(real)), real.argmax())
        params, batch = jax.tree.map(
            lambda x: jnp.where(real.any(), x, jax.lax.stop_gradient(x)),
            (params, jax.tree.map(lambda x: x[stand_ins], batch)),
        )
    ones = jax.tree.map(lambda x: x[:, None], batch)
    return jax.vmap(lambda one: _checked(extra_loss(params, one)))(ones)


def check_are_means(extra_loss: ExtraLoss, example: Callable[[], tuple[PyTree, Samples]]) -> None:
    """Refuse a term that `by_sample` would get wrong, such as a sum or a variance over a batch."""

    def both_ways() -> tuple[Terms, Terms]:
        params, batch = example()
        return _checked(extra_loss(params, batch)), by_sample(extra_loss, params, batch)

    with jax.default_matmul_precision("highest"):
        whole, each = jax.device_get(jax.jit(both_ways)())
    mixed = terms_that_mix_samples(lambda *x: _checked(extra_loss(*x)), *jax.eval_shape(example))
    for name, values in each.items():
        differs = abs(whole[name] - values.mean()) > 0.01 * abs(values).max() + 1e-10
        if name in mixed or (np.isfinite(values).all() and differs):
            raise ConfigError(
                f"extra_loss's {name} is not a mean over the batch. A minibatch is worked through "
                "in parts, so a sample's loss cannot depend on the others. Compute each sample's "
                "loss on its own, and end with mean(): no sum, maximum or variance over the batch, "
                "and no function of a mean."
            )
