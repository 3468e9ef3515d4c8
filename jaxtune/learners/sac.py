"""Soft actor-critic (Haarnoja et al. 2018), as Stable-Baselines3 defines it."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.core.errors import ConfigError
from jaxtune.core.hyperparameters import Hyperparameter as Declare
from jaxtune.core.hyperparameters import NumberOrAuto
from jaxtune.core.types import PyTree
from jaxtune.envs.spaces import Box, Space, describe, has_range
from jaxtune.learners.common_hyperparameters import SDE_HYPERPARAMETERS, off_policy_hyperparameters
from jaxtune.learners.off_policy import Agent, Bits, MeanOf, Memory, OffPolicy, moved_towards
from jaxtune.learners.parts.distributions import (
    Noise,
    noise_matrices,
    normal_log_prob,
    sde_variances,
    summed,
)
from jaxtune.learners.parts.extra_loss import Forward, LossNames, Samples
from jaxtune.learners.parts.minibatches import as_normal
from jaxtune.learners.parts.optimisers import Optimiser
from jaxtune.learners.parts.transitions import Batch
from jaxtune.learners.protocol import Hparams, Reach, Transition

_SDE = ("use_sde", True)
_NOW, _NEXT = 1, 2  # the purposes of a sample's random bits
# The padding of an action. It is out of range, or an agent could pass for another before a critic.
_UNUSED = 2.0


class SAC(OffPolicy):
    """SAC for one member. Inside, actions run from -1 to 1. See `Learner` for the methods."""

    # fmt: off
    hyperparameters = (
        *off_policy_hyperparameters(
            learning_rate=3e-4, batch_size=256, tau=0.005, train_freq=1,
            target_update_interval=1, net_arch=[256, 256], towers=("pi", "qf"),
        ),
        NumberOrAuto("ent_coef", "value", float, "auto",
                     "The weight of the entropy. With auto it is learnt, from 1 or as in auto_0.1.",
                     low=0, takes_a_start=True),
        NumberOrAuto("target_entropy", "value", float, "auto",
                     "What a learnt weight aims for; auto is minus the number of actions."),
        *SDE_HYPERPARAMETERS,
        Declare("log_std_init", "value", float, -3.0,
                "The log deviation that gSDE's noise starts with.",
                only_with=_SDE, start_only=True),
        Declare("use_expln", "value", bool, False,
                "Let that deviation grow only as a logarithm above 1.", only_with=_SDE),
    )
    # fmt: on
    search_space = {  # noqa: RUF012
        "n_envs": 4,
        "gradient_steps": 2,
        "batch_size": 128,
        "net_arch": [64, 64],
        "learning_starts": 1000,
        "n_steps": 3,
        "norm_reward": True,
        "ent_coef": "auto_0.1",
        "learning_rate": {"low": 3e-4, "high": 1e-2, "log": True},
        "gamma": {"choice": [0.9, 0.95, 0.98, 0.99, 0.995]},
        "buffer_size": {"choice": [10_000, 50_000, 1_000_000]},
        "tau": {"low": 0.005, "high": 0.1, "log": True},
    }
    loss_names = LossNames(("critic_loss", "actor_loss", "entropy", "entropy_weight"))
    scales_actions = True

    def __init__(
        self, observation_space: Space, action_space: Space, *, tile: int = 256, **hparams: Any
    ) -> None:
        self._space, self._n = _bounded_box(action_space), math.prod(action_space.shape)
        super().__init__(observation_space, hparams, n_actions=self._n, n_flags=0)
        self._uses_sde: bool = self.config["use_sde"]
        # It gives the means, and then their log deviations, or with gSDE its last layer.
        n_outputs = self._n if self._uses_sde else 2 * self._n
        self.actor = self._towers("pi", n_outputs, shows_last_layer=self._uses_sde)
        self.critic = self._towers("qf", 1, count=2)

    @staticmethod
    def check_actions(space: Space) -> None:
        if not has_range(box := _bounded_box(space)).all():
            raise _too_wide(box)

    @classmethod
    def check_experiment(
        cls,
        reach: Reach,
        observation_space: Space,
        action_space: Space,
        *,
        total_steps: int,
        agents: int,
    ) -> None:
        super().check_experiment(
            reach, observation_space, action_space, total_steps=total_steps, agents=agents
        )
        is_learnt = any(isinstance(weight, str) for weight in reach["ent_coef"])
        if reach["target_entropy"] != ["auto"] and not is_learnt:
            problem = "has no effect unless ent_coef is auto. Set that, or remove it."
            raise ConfigError(problem, ("hparams", "target_entropy"))

    def _init_parts(self, key: jax.Array, hp: Hparams) -> tuple[dict[str, PyTree], PyTree, PyTree]:
        actor_key, critic_key = jax.random.split(key)
        actor = {"network": self._new_params(actor_key, self.actor)}
        if self._uses_sde:
            example = jax.ShapeDtypeStruct((1, *self.inputs.space.shape), jnp.float32)
            shape = jax.eval_shape(self._outputs, actor, example)[1].shape[1], self._n
            actor["log_std"] = jnp.full(shape, hp["log_std_init"], jnp.float32)
        critic = self._new_params(critic_key, self.critic, jnp.zeros((1, self._n)))
        log_weight = jnp.log(jnp.where(hp["ent_coef"] < 0, -hp["ent_coef"], 1)).astype(jnp.float32)
        params = {"actor": actor, "critic": critic, "weight": log_weight}
        return params, critic, jnp.int32(0)  # and the gradient steps since the target moved

    def _optimiser_of(self, name: str) -> Optimiser:
        # The entropy's weight is no network: decay would pull it towards 1.
        return self._optimiser_for("adam") if name == "weight" else self._optimiser

    def initial_memory(self, n_envs: int) -> Memory:
        noise = Noise.start(n_envs) if self._uses_sde else None
        return super().initial_memory(n_envs)._replace(noise=noise)

    def _outputs(self, actor: PyTree, inputs: jax.Array) -> tuple[jax.Array, jax.Array]:
        (outputs,) = self.actor.outputs(actor["network"], inputs)
        means, rest = outputs[:, : self._n], outputs[:, self._n :]
        return (means.clip(-2, 2), rest) if self._uses_sde else (means, rest.clip(-20, 2))

    def _drawn(
        self,
        actor: PyTree,
        hp: Hparams,
        inputs: jax.Array,
        normal: jax.Array,
        used: jax.Array | None = None,
    ) -> tuple[jax.Array, jax.Array]:
        """Actions and their log probabilities, from standard normal noise.

        That is [B, n], or as gSDE's matrices [B or 1, features, n]. Entries that are not `used`
        are padding, and certain.
        """
        means, rest = self._outputs(actor, inputs)
        if not self._uses_sde:
            noise = jnp.exp(rest) * normal
            log_prob = summed(-0.5 * normal**2 - rest - 0.5 * math.log(2 * math.pi), used)
        else:
            log_std = actor["log_std"]
            slow = jnp.log1p(jnp.maximum(log_std, 0) + 1e-6) + 1
            std = jnp.where(hp["use_expln"] & (log_std > 0), slow, jnp.exp(log_std))
            variances = sde_variances(rest, std)
            if normal.ndim == 3:
                noise = (rest[:, :, None] * normal * std).sum(axis=1)
            else:
                noise = jnp.sqrt(variances) * normal
            log_prob = normal_log_prob(noise, variances, used)
        action = jnp.tanh(means + noise)
        log_prob -= summed(jnp.log(1 - action**2 + 1e-6), used)
        return action if used is None else jnp.where(used, action, _UNUSED), log_prob

    def _for_env(self, action: jax.Array) -> jax.Array:
        low, high = self._space.low, self._space.high
        scaled = low + (action.reshape(len(action), *self._space.shape) + 1) / 2 * (high - low)
        return jnp.clip(scaled, low, high).astype(jnp.float32)

    def predict(
        self, agent: Agent, hp: Hparams, memory: Memory, obs: jax.Array, key: jax.Array | None
    ) -> tuple[jax.Array, Memory]:
        inputs, memory = self._next_inputs(agent, hp, memory, obs)
        actor = agent.params["actor"]
        if key is None:
            return self._for_env(jnp.tanh(self._outputs(actor, inputs)[0])), memory
        normal = jax.random.normal(key, (len(obs), self._n))
        return self._for_env(self._drawn(actor, hp, inputs, normal)[0]), memory

    def act(
        self, agent: Agent, hp: Hparams, memory: Memory, obs: jax.Array, key: jax.Array
    ) -> tuple[jax.Array, Memory, PyTree]:
        inputs, memory = self._next_inputs(agent, hp, memory, obs)
        actor, bits = agent.params["actor"], jax.random.bits(key, (len(obs), self._n), jnp.uint32)
        normal = as_normal(bits)
        if memory.noise:
            noise = memory.noise.for_step(jax.random.fold_in(key, 1), hp["sde_sample_freq"])
            normal = noise_matrices(noise.seeds, actor["log_std"].shape)
            memory = memory._replace(noise=noise)
        is_random = hp["step"] < hp["learning_starts"]
        action = jnp.where(is_random, bits / 2.0**31 - 1, self._drawn(actor, hp, inputs, normal)[0])
        return self._for_env(action), memory, (obs, action)

    def observe(
        self, agent: Agent, hp: Hparams, memory: Memory, note: PyTree, transition: Transition
    ) -> tuple[Agent, Memory, PyTree]:
        if self.pads_actions and transition.final_mask is not None:
            note = note[0], jnp.where(transition.final_mask, note[1], _UNUSED)
        return super().observe(agent, hp, memory, note, transition._replace(final_mask=None))

    def _used(self, batch: Batch) -> jax.Array | None:
        """bool [B, n]: the entries of its actions that are no padding, if any may be."""
        return batch.action != _UNUSED if self.pads_actions else None

    def _normal(self, actor: PyTree, bits: Bits, purpose: int) -> jax.Array:
        if not self._uses_sde:
            return as_normal(bits(purpose, self._n))
        shape = actor["log_std"].shape  # one matrix serves the whole gradient step
        return as_normal(bits(_NOW, math.prod(shape), is_shared=True)).reshape(1, *shape)

    def _q(self, critic: PyTree, inputs: jax.Array, action: jax.Array) -> list[jax.Array]:
        return [q[:, 0] for q in self.critic.outputs(critic, inputs, action)]

    @staticmethod
    def _networks(agent: Agent) -> dict[str, PyTree]:
        return {name: each for name, each in agent.params.items() if name != "weight"}

    def run_network(
        self, params: dict[str, PyTree], obs: jax.Array, action: jax.Array | None = None
    ) -> Forward:
        (means, _), weights = self._outputs(params["actor"], obs), params["actor"]["network"]
        value = None if action is None else jnp.minimum(*self._q(params["critic"], obs, action))
        features = self._last_layer(self.actor, weights, obs)
        return Forward(means, features, self._encoded(weights, obs), value)

    def _samples(self, networks: dict[str, PyTree], batch: Batch) -> Samples:
        action = batch.action
        means, features, _, value = self.run_network(networks, batch.inputs, action)
        assert value is not None
        if (used := self._used(batch)) is not None:
            action, means = jnp.where(used, action, 0), jnp.where(used, means, 0)
        after = batch.next_inputs
        return Samples(batch.inputs, action, means, features, value, batch.reward, after)

    def _random_actions(self, key: jax.Array, n: int) -> jax.Array:
        return jax.random.uniform(key, (n, self._n), minval=-1)

    def _step(
        self, agent: Agent, hp: Hparams, mean_of: MeanOf, rate: jax.Array
    ) -> tuple[Agent, list[jax.Array]]:
        actor, is_learnt = agent.params["actor"], hp["ent_coef"] < 0
        weight = jnp.where(is_learnt, jnp.exp(agent.params["weight"]), hp["ent_coef"])

        def critic_loss(critic: PyTree, batch: Batch, bits: Bits) -> PyTree:
            normal, used = self._normal(actor, bits, _NEXT), self._used(batch)
            action, log_prob = self._drawn(actor, hp, batch.next_inputs, normal, used)
            later = jnp.minimum(*self._q(agent.target, batch.next_inputs, action))
            wanted = batch.reward + batch.discount * (later - weight * log_prob)
            loss = sum((q - wanted) ** 2 for q in self._q(critic, batch.inputs, batch.action)) / 2
            return loss, loss

        gradient, of_critic = mean_of(critic_loss, "critic")
        agent, _ = self._stepped(agent, hp, "critic", gradient, rate)
        critic = agent.params["critic"]

        def actor_loss(actor: PyTree, batch: Batch, bits: Bits) -> PyTree:
            normal, used = self._normal(actor, bits, _NOW), self._used(batch)
            action, log_prob = self._drawn(actor, hp, batch.inputs, normal, used)
            loss = weight * log_prob - jnp.minimum(*self._q(critic, batch.inputs, action))
            return loss, (loss, -log_prob, None if used is None else used.sum(axis=1))

        gradient, (of_actor, entropy, n_used) = mean_of(actor_loss, "actor")
        agent, _ = self._stepped(agent, hp, "actor", gradient, rate)
        n_actions = self._n if n_used is None else n_used
        aim = jnp.where(jnp.isinf(hp["target_entropy"]), -n_actions, hp["target_entropy"])
        gradient = jnp.where(is_learnt, entropy - aim, 0)
        agent, _ = self._stepped(agent, hp, "weight", gradient, rate)

        target = moved_towards(agent.target, critic, jnp.where(agent.own == 0, hp["tau"], 0))
        since = jnp.where(agent.own + 1 >= hp["target_update_interval"], 0, agent.own + 1)
        return agent._replace(target=target, own=since), [of_critic, of_actor, entropy, weight]


def _bounded_box(space: Space) -> Box:
    if not isinstance(space, Box):
        problem = f"sac needs continuous actions, and these are {describe(space)}."
        raise ConfigError(f"{problem} Use ppo, or for Discrete ones dqn.")
    with np.errstate(over="ignore", invalid="ignore"):
        if not np.isfinite(np.subtract(space.high, space.low)).all():
            raise _too_wide(space)
    return space


def _too_wide(space: Box) -> ConfigError:
    nth = has_range(space).argmin()
    low, high = (np.broadcast_to(x, space.shape).flat[nth] + 0 for x in (space.low, space.high))
    return ConfigError(
        "sac needs actions with bounds, as it spreads them over their whole range, and "
        f"{low:.3g} to {high:.3g} is too wide for that. Give action_space the bounds of the "
        "actions that are of use, or use ppo. If all of that range is, let the environment take "
        "-1 to 1 and scale it."
    )
