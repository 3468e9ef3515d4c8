"""The rollout half of an actor-critic: choosing actions, recording steps, finding advantages."""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from jaxtune.core.arrays import choose, select
from jaxtune.core.errors import ConfigError
from jaxtune.core.types import PyTree
from jaxtune.envs.spaces import Discrete, Space
from jaxtune.learners.advantages import Ahead, advantages, advantages_in_parallel, bootstrap_values
from jaxtune.learners.distributions import distribution_for
from jaxtune.learners.moments import Moments
from jaxtune.learners.networks import TOWERS, build_network
from jaxtune.learners.protocol import Hparams, Transition


class Params(NamedTuple):
    network: PyTree
    distribution: PyTree


class Agent(NamedTuple):
    params: Params
    optimiser: PyTree
    obs_moments: Moments
    return_moments: Moments


class Memory(NamedTuple):
    recurrent: dict[str, jax.Array]  # [E, ...] for each tower; empty without an LSTM
    discounted_return: jax.Array  # [E], whose deviation scales rewards


class PolicyStep(NamedTuple):
    """What the policy saw and did; leaves are [E, ...]."""

    obs: jax.Array  # normalised
    recurrent: dict[str, jax.Array]  # before this step
    outputs: jax.Array
    action: jax.Array  # as drawn, before any clipping


class RolloutStep(NamedTuple):
    """One step of a rollout; leaves are [E, ...]."""

    policy_step: PolicyStep
    reward: jax.Array  # normalised
    terminated: jax.Array
    ended: jax.Array  # the episode or the rollout ends here
    final_obs: jax.Array  # normalised
    alive: jax.Array | None = None


class Reviewed(NamedTuple):
    """The "old" estimates for each sample, from the weights that collected the rollout."""

    log_prob: jax.Array
    value: jax.Array
    advantage: jax.Array


class Acting:
    """The methods of `Learner` that collect a rollout. `ActorCritic` adds the update."""

    on_accelerator = False
    fine_tunes = False  # it starts from a trained agent

    def __init__(self, observation_space: Space, action_space: Space, config: dict[str, Any]):
        self.observation_space = observation_space
        self.n_envs: int = config["n_envs"]
        self.distribution = distribution_for(action_space)
        self._input_shape = tuple(observation_space.shape)
        if isinstance(observation_space, Discrete):
            self._input_shape = (observation_space.n,)  # one-hot
        self.network = build_network(config, self._input_shape, self.distribution.n_outputs)

    def suit_accelerator(self) -> None:
        """Switch to equivalent code without branches or loops of unknown length, for the vmap plan.

        Each of those would make the host wait for the device.
        """
        self.on_accelerator = True
        if self._is_built_in:
            self.network = self.network.clone(on_accelerator=True)

    @property
    def _is_built_in(self) -> bool:
        """False for a user's subclass, which may rely on the layout of network and optimiser."""
        return type(self).__module__.startswith("jaxtune.")

    def init(
        self, key: jax.Array, hp: Hparams, obs: jax.Array, alive: jax.Array | None = None
    ) -> Agent:
        """An agent without optimiser state."""
        inputs = self._as_floats(obs)
        state = self.network.initial_state(len(obs))
        variables = self.network.init(key, inputs[None], state, jnp.zeros((1, len(obs)), bool))
        if extra := sorted(set(variables) - {"params"}):
            raise ConfigError(
                f"the module keeps {', '.join(extra)}, and only parameters are trained. "
                "Use LayerNorm in place of BatchNorm.",
                ("network",),
            )
        params = Params(variables["params"], self.distribution.init(hp["log_std_init"]))
        agent = Agent(params, None, Moments.prior(self._input_shape), Moments.prior())
        return self._with_obs_moments(agent, hp, obs, alive)

    def initial_memory(self, n_envs: int) -> Memory:
        return Memory(self.network.initial_state(n_envs), jnp.zeros(n_envs, jnp.float32))

    def predict(
        self, agent: Agent, hp: Hparams, memory: Memory, obs: jax.Array, key: jax.Array | None
    ) -> tuple[jax.Array, Memory]:
        return self._decide(agent, hp, memory, obs, key, ("pi",))[:2]

    def act(
        self, agent: Agent, hp: Hparams, memory: Memory, obs: jax.Array, key: jax.Array
    ) -> tuple[jax.Array, Memory, PolicyStep]:
        # Values wait for the review, which is one wide pass. Only a critic's state cannot wait.
        return self._decide(agent, hp, memory, obs, key, TOWERS if memory.recurrent else ("pi",))

    def observe(
        self, agent: Agent, hp: Hparams, memory: Memory, note: PolicyStep, transition: Transition
    ) -> tuple[Agent, Memory, RolloutStep]:
        reward, terminated = transition.reward, transition.terminated
        chex.assert_shape([reward, terminated, transition.truncated], (self.n_envs,))
        agent = self._with_obs_moments(agent, hp, transition.next_obs, transition.next_alive)

        def scaled() -> tuple[jax.Array, jax.Array, Moments]:
            discounted = hp["gamma"] * memory.discounted_return + reward
            moments = agent.return_moments.merged(Moments.of_rows(discounted, transition.alive))
            return moments.scale(reward), discounted, moments

        unscaled = (reward, memory.discounted_return, agent.return_moments)
        reward, discounted, moments = choose(hp["norm_reward"], scaled, unscaled)

        done = terminated | transition.truncated
        memory = memory._replace(discounted_return=discounted)
        memory = select(done, self.initial_memory(self.n_envs), memory)
        final_obs = self._inputs(agent, hp, transition.final_obs)
        ended = done | transition.last
        row = RolloutStep(note, reward, terminated, ended, final_obs, transition.alive)
        return agent._replace(return_moments=moments), memory, row

    def begin_review(self, agent: Agent, hp: Hparams) -> Ahead:
        zeros = jnp.zeros(self.n_envs, jnp.float32)
        return Ahead(zeros, zeros)

    def review(
        self, agent: Agent, hp: Hparams, span: RolloutStep, carry: Ahead
    ) -> tuple[Reviewed, Ahead]:
        params, policy_step = agent.params, span.policy_step

        def critic(obs: jax.Array, state: PyTree) -> tuple[jax.Array, PyTree]:
            outputs, state = self._one_step(params, obs, state, ("vf",))
            return outputs["vf"][:, 0], state

        def value_after(rows: jax.Array) -> jax.Array:
            row = jax.tree.map(lambda column: column[rows, jnp.arange(self.n_envs)], span)
            state = row.policy_step.recurrent
            if state:
                _, state = critic(row.policy_step.obs, state)
            return critic(row.final_obs, state)[0]

        flat = jax.tree.map(lambda column: column.reshape(-1, *column.shape[2:]), span)
        value, state = critic(flat.policy_step.obs, flat.policy_step.recurrent)
        value, is_cut = value.reshape(span.reward.shape), span.ended & ~span.terminated
        if self.on_accelerator:
            bootstrap = jnp.where(is_cut, critic(flat.final_obs, state)[0].reshape(value.shape), 0)
        else:
            bootstrap = bootstrap_values(is_cut, value_after)
        estimate = advantages_in_parallel if self.on_accelerator else advantages
        advantage, carry = estimate(
            span.reward, value, span.ended, bootstrap, carry, hp["gamma"], hp["gae_lambda"]
        )
        log_prob, _ = self.distribution.log_prob_and_entropy(
            params.distribution, policy_step.outputs, policy_step.action
        )
        return Reviewed(log_prob, value, advantage), carry

    def _decide(
        self,
        agent: Agent,
        hp: Hparams,
        memory: Memory,
        obs: jax.Array,
        key: jax.Array | None,
        towers: tuple[str, ...],
    ) -> tuple[jax.Array, Memory, PolicyStep]:
        chex.assert_shape(obs, (len(memory.discounted_return), *self.observation_space.shape))
        inputs = self._inputs(agent, hp, obs)
        outputs, recurrent = self._one_step(agent.params, inputs, memory.recurrent, towers)
        action = self.distribution.draw(agent.params.distribution, outputs["pi"], key)
        policy_step = PolicyStep(inputs, memory.recurrent, outputs["pi"], action)
        return self.distribution.for_env(action), memory._replace(recurrent=recurrent), policy_step

    def _one_step(
        self, params: Params, inputs: jax.Array, state: PyTree, towers: tuple[str, ...]
    ) -> tuple[dict[str, jax.Array], PyTree]:
        sequence, ended = inputs[None], jnp.zeros((1, len(inputs)), bool)
        outputs, state = self.forward(params, sequence, state, ended, towers)
        return {name: values[0] for name, values in outputs.items()}, state

    def forward(self, params: Params, *args: PyTree) -> PyTree:
        return self.network.apply({"params": params.network}, *args)

    def _as_floats(self, obs: jax.Array) -> jax.Array:
        if isinstance(self.observation_space, Discrete):
            return jax.nn.one_hot(obs, self.observation_space.n, dtype=jnp.float32)
        return obs

    def _inputs(self, agent: Agent, hp: Hparams, obs: jax.Array) -> jax.Array:
        floats, moments = self._as_floats(obs), agent.obs_moments
        return choose(hp["norm_obs"], lambda: moments.scale(floats - moments.mean), floats)

    def _with_obs_moments(
        self, agent: Agent, hp: Hparams, obs: jax.Array, alive: jax.Array | None
    ) -> Agent:
        def merged() -> Moments:
            return agent.obs_moments.merged(Moments.of_rows(self._as_floats(obs), alive))

        # A trained policy that is not to learn must not be changed by its normaliser either.
        adapts = hp["norm_obs"] & (hp["learning_rate"] > 0) if self.fine_tunes else hp["norm_obs"]
        return agent._replace(obs_moments=choose(adapts, merged, agent.obs_moments))
