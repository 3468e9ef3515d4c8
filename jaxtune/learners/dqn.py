"""Deep Q-learning (Mnih et al. 2015), as Stable-Baselines3 defines it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxtune.core.arrays import choose
from jaxtune.core.errors import ConfigError
from jaxtune.core.hyperparameters import Hyperparameter as Declare
from jaxtune.core.types import PyTree
from jaxtune.envs.spaces import Discrete, Space, describe
from jaxtune.learners.common_hyperparameters import off_policy_hyperparameters
from jaxtune.learners.off_policy import Agent, MeanOf, Memory, OffPolicy, moved_towards
from jaxtune.learners.parts.extra_loss import Forward, LossNames, Samples
from jaxtune.learners.parts.transitions import Batch
from jaxtune.learners.protocol import Hparams, Reach, Transition


class Counts(NamedTuple):
    epsilon: jax.Array  # the chance of a random action
    since_target: jax.Array  # int32, steps of each environment since the target was last due
    target_share: jax.Array  # how far it is due to move, before the next gradient step


class DQN(OffPolicy):
    """DQN for one member. See `Learner` for the methods."""

    # fmt: off
    hyperparameters = (
        *off_policy_hyperparameters(
            learning_rate=1e-4, batch_size=32, tau=1.0, train_freq=4,
            target_update_interval=10_000, net_arch=[64, 64], towers=(),
        ),
        Declare("exploration_fraction", "value", float, 0.1,
                "The share of total_steps over which the chance of a random action falls.",
                low=0, high=1),
        Declare("exploration_initial_eps", "value", float, 1.0,
                "That chance at the start.", low=0, high=1),
        Declare("exploration_final_eps", "value", float, 0.05,
                "That chance at the end.", low=0, high=1),
        Declare("max_grad_norm", "value", float, 10.0,
                "Longer gradients are scaled to this norm; null never scales.",
                low=0, nullable=True),
        Declare("double_q", "value", bool, False,
                "Double Q-learning: the trained network picks the action that the target values."),
    )
    # fmt: on
    search_space = {  # noqa: RUF012
        "n_envs": 4,
        "train_freq": 4,
        "gradient_steps": 4,
        "batch_size": 64,
        "learning_starts": 1000,
        "n_steps": 3,
        "layer_norm": True,
        "norm_reward": True,
        "learning_rate": {"low": 3e-4, "high": 1e-2, "log": True},
        "lr_schedule": {"choice": ["constant", "linear"]},
        "gamma": {"choice": [0.9, 0.95, 0.98, 0.99, 0.995]},
        "buffer_size": {"choice": [10_000, 50_000, 1_000_000]},
        "target_update_interval": {"low": 32, "high": 1000, "log": True},
        "exploration_fraction": {"low": 0.05, "high": 0.4},
        "exploration_final_eps": {"low": 0.01, "high": 0.2, "log": True},
        "double_q": {"choice": [False, True]},
    }
    loss_names = LossNames(("q_loss", "q_value", "epsilon", "grad_norm"))

    def __init__(
        self, observation_space: Space, action_space: Space, *, tile: int = 256, **hparams: Any
    ) -> None:
        self.check_actions(action_space)
        assert isinstance(action_space, Discrete)
        self._n_actions = action_space.n
        super().__init__(observation_space, hparams, n_actions=1, n_flags=action_space.n)
        self.network = self._towers("qf", action_space.n)

    @staticmethod
    def check_actions(space: Space) -> None:
        if not isinstance(space, Discrete):
            problem = f"dqn needs Discrete actions, and these are {describe(space)}."
            raise ConfigError(f"{problem} Use ppo, or for a Box sac.")

    @classmethod
    def why_total_steps_is_fixed(cls, reach: Reach) -> str:
        return "exploration has been annealed over a share of the old steps"

    def _init_parts(self, key: jax.Array, hp: Hparams) -> tuple[dict[str, PyTree], PyTree, Counts]:
        params = self._new_params(key, self.network)
        counts = Counts(jnp.float32(hp["exploration_initial_eps"]), jnp.int32(0), jnp.float32(0))
        return {"q": params}, params, counts

    def _values(self, params: PyTree, inputs: jax.Array) -> jax.Array:
        return self.network.outputs(params, inputs)[0]

    def _chosen(
        self,
        agent: Agent,
        inputs: jax.Array,
        mask: jax.Array | None,
        key: jax.Array | None,
        epsilon: jax.Array,
    ) -> jax.Array:
        values = self._values(agent.params["q"], inputs)
        if key is not None:
            uniform = jax.random.uniform(key, (len(values), 1 + self._n_actions))
            values = jnp.where(uniform[:, :1] < epsilon, uniform[:, 1:], values)
        return _legal(values, mask).argmax(axis=1).astype(jnp.int32)

    def predict(
        self,
        agent: Agent,
        hp: Hparams,
        memory: Memory,
        obs: jax.Array,
        key: jax.Array | None,
        mask: jax.Array | None = None,
    ) -> tuple[jax.Array, Memory]:
        inputs, memory = self._next_inputs(agent, hp, memory, obs)
        return self._chosen(agent, inputs, mask, key, agent.own.epsilon), memory

    @staticmethod
    def _epsilon(hp: Hparams) -> jax.Array:
        first, last = hp["exploration_initial_eps"], hp["exploration_final_eps"]
        end = hp["exploration_fraction"] * hp["total_steps"]
        return jnp.where(hp["step"] < end, first + (last - first) * hp["step"] / end, last)

    def act(
        self,
        agent: Agent,
        hp: Hparams,
        memory: Memory,
        obs: jax.Array,
        key: jax.Array,
        mask: jax.Array | None = None,
    ) -> tuple[jax.Array, Memory, PyTree]:
        inputs, memory = self._next_inputs(agent, hp, memory, obs)
        epsilon = jnp.where(hp["step"] < hp["learning_starts"], 1, self._epsilon(hp))
        action = self._chosen(agent, inputs, mask, key, epsilon)
        return action, memory, (obs, action)

    def observe(
        self, agent: Agent, hp: Hparams, memory: Memory, note: PyTree, transition: Transition
    ) -> tuple[Agent, Memory, PyTree]:
        # The weights rest until the update, so the target's moves can all wait for that.
        _, since, share = agent.own
        is_due = since + 1 >= hp["target_update_interval"] // self.n_envs
        share = jnp.where(is_due, share + hp["tau"] * (1 - share), share)
        counts = Counts(self._epsilon(hp), jnp.where(is_due, 0, since + 1), share)
        return super().observe(agent._replace(own=counts), hp, memory, note, transition)

    def _step(
        self, agent: Agent, hp: Hparams, mean_of: MeanOf, rate: jax.Array
    ) -> tuple[Agent, list[jax.Array]]:
        weights, counts = agent.params["q"], agent.own
        target = moved_towards(agent.target, weights, counts.target_share)

        def loss(params: PyTree, batch: Batch, bits: object) -> PyTree:
            mask = batch.next_mask if batch.next_mask.size else None
            later = self._values(target, batch.next_inputs)

            def of_the_trained_ones_choice() -> jax.Array:
                best = _legal(self._values(weights, batch.next_inputs), mask).argmax(axis=1)
                return self._value_of(later, best[:, None])

            best = choose(hp["double_q"], of_the_trained_ones_choice, _legal(later, mask).max(1))
            value = self._value_of(self._values(params, batch.inputs), batch.action)
            error = optax.huber_loss(value, batch.reward + batch.discount * best)
            return error, [error, value]

        gradient, means = mean_of(loss, "q")
        agent = agent._replace(target=target, own=counts._replace(target_share=jnp.float32(0)))
        agent, norm = self._stepped(agent, hp, "q", gradient, rate, hp["max_grad_norm"])
        return agent, [*means, counts.epsilon, norm]

    def run_network(
        self, params: dict[str, PyTree], obs: jax.Array, action: jax.Array | None = None
    ) -> Forward:
        weights = params["q"]
        values, features = self._values(weights, obs), self._last_layer(self.network, weights, obs)
        value = None if action is None else self._value_of(values, action[:, None])
        return Forward(values, features, self._encoded(weights, obs), value)

    def _samples(self, networks: dict[str, PyTree], batch: Batch) -> Samples:
        action = batch.action[:, 0].astype(jnp.int32)
        values, features, _, value = self.run_network(networks, batch.inputs, action)
        assert value is not None
        after = batch.next_inputs
        return Samples(batch.inputs, action, values, features, value, batch.reward, after)

    def _random_actions(self, key: jax.Array, n: int) -> jax.Array:
        return jax.random.randint(key, (n, 1), 0, self._n_actions)

    def _value_of(self, values: jax.Array, action: jax.Array) -> jax.Array:
        """By a mask, as the gradient of a gather is a slow scatter."""
        return jnp.where(action == jnp.arange(self._n_actions), values, 0).sum(axis=1)


def _legal(values: jax.Array, mask: jax.Array | None) -> jax.Array:
    return values if mask is None else jnp.where(mask, values, -jnp.inf)
