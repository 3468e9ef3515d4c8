"""The rollout half of an actor-critic: choosing actions, recording steps, finding advantages."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from jaxtune.core.arrays import choose, select
from jaxtune.core.errors import ConfigError
from jaxtune.core.types import PyTree
from jaxtune.envs.spaces import Box, Space
from jaxtune.learners.base import BaseLearner
from jaxtune.learners.parts.distributions import Gaussian, Noise, StateDependent, distribution_for
from jaxtune.learners.parts.extra_loss import Forward
from jaxtune.learners.parts.inputs import Stored
from jaxtune.learners.parts.kernels import GaeInputs, NextStep
from jaxtune.learners.parts.moments import Moments
from jaxtune.learners.parts.networks import TOWERS, Network, new_params, not_orthogonal, widths_of
from jaxtune.learners.protocol import Hparams, Transition


class Params(NamedTuple):
    network: PyTree
    distribution: PyTree
    extra: PyTree = None  # from `extra_params`


class Agent(NamedTuple):
    params: Params
    optimiser: PyTree
    obs_moments: Moments
    return_moments: Moments
    global_moments: Moments | None = None  # of a central critic


class Memory(NamedTuple):
    recurrent: dict[str, jax.Array]  # [E, ...] for each tower; empty without an LSTM
    discounted_return: jax.Array  # [E], whose deviation scales rewards
    frames: jax.Array | None = None  # those before the next, with `frame_stack`
    noise: Noise | None = None


class PolicyStep(NamedTuple):
    """What the policy saw and did; leaves are [E, ...]."""

    obs: Stored  # normalised
    recurrent: dict[str, jax.Array]  # before this step
    outputs: jax.Array
    action: jax.Array  # as drawn, before any clipping
    mask: jax.Array | None = None


class RolloutStep(NamedTuple):
    """One step of a rollout; leaves are [E, ...]."""

    policy_step: PolicyStep
    reward: jax.Array  # normalised
    terminated: jax.Array
    ended: jax.Array  # the episode or the rollout ends here
    final_obs: Stored  # normalised
    alive: jax.Array | None = None
    used: jax.Array | None = None  # the entries of a padded action that the agent takes
    global_state: jax.Array | None = None  # normalised, for a central critic
    final_global_state: jax.Array | None = None


class Reviewed(NamedTuple):
    """The "old" estimates for each sample, from the weights that collected the rollout."""

    log_prob: jax.Array
    value: jax.Array
    advantage: jax.Array


class OnPolicy(BaseLearner):
    """The methods of `Learner` that collect a rollout. `ActorCritic` adds the update."""

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        hparams: dict[str, Any],
        global_size: int,
    ) -> None:
        super().__init__(observation_space, hparams)
        self._global_size = global_size
        if self.takes_global_state(self.config) != bool(global_size):
            raise ConfigError("central needs a global_size, and local takes none.", ("critic",))
        self.distribution = distribution_for(action_space)
        config = self.config
        self.network = Network(
            features=self._features,
            widths=tuple(widths_of(config["net_arch"], name) for name in TOWERS),
            n_outputs=self.distribution.n_outputs,
            activation=config["activation_fn"],
            layer_norm=config["layer_norm"],
            lstm_size=config["lstm_hidden_size"] if config["network"] == "lstm" else None,
            shows_last_layer=config["use_sde"],
        )
        if self.network.shows_last_layer:
            self.distribution = self._state_dependent(action_space)

    @classmethod
    def takes_global_state(cls, structure: Mapping[str, Any]) -> bool:
        return structure["critic"] == "central"

    def _state_dependent(self, action_space: Space) -> StateDependent:
        if not isinstance(action_space, Box):
            raise ConfigError(
                "has no effect, as the actions are discrete. Remove it.", ("use_sde",)
            )
        (outputs, _), _ = jax.eval_shape(
            lambda: self.network.init_with_output(jax.random.key(0), *self._example(1))
        )
        return StateDependent(action_space, outputs["pi"].shape[-1] - self.distribution.n_outputs)

    def _example(self, n: int) -> tuple[PyTree, ...]:
        """Arguments for the network, of one step in `n` environments."""
        inputs = jnp.zeros((1, n, *self.inputs.space.shape), jnp.float32)
        size = self._global_size
        global_state = jnp.zeros((1, n, size), jnp.float32) if size else None
        return inputs, self.network.initial_state(n), jnp.zeros((1, n), bool), TOWERS, global_state

    def init(
        self, key: jax.Array, hp: Hparams, obs: jax.Array, alive: jax.Array | None = None
    ) -> Agent:
        """An agent without optimiser state."""
        drawn = new_params(self.network, key, *self._example(len(obs)))
        is_plain = hp["ortho_init"] ^ True  # unlike `not`, this also takes a traced flag
        weights = choose(is_plain, lambda: not_orthogonal(key, self.network.features, drawn), drawn)
        params = Params(weights, self.distribution.init(hp["log_std_init"]))
        global_moments = Moments.prior((self._global_size,)) if self._global_size else None
        agent = Agent(params, None, *self._no_moments(), global_moments)
        agent = agent._replace(params=params._replace(extra=self._new_extra_params(key, agent)))
        return self._with_obs_moments(agent, hp, obs, alive)

    def initial_memory(self, n_envs: int) -> Memory:
        noise = Noise.start(n_envs) if isinstance(self.distribution, StateDependent) else None
        recurrent, frames = self.network.initial_state(n_envs), self.inputs.no_frames(n_envs)
        return Memory(recurrent, jnp.zeros(n_envs, jnp.float32), frames, noise)

    def predict(
        self,
        agent: Agent,
        hp: Hparams,
        memory: Memory,
        obs: jax.Array,
        key: jax.Array | None,
        mask: jax.Array | None = None,
    ) -> tuple[jax.Array, Memory]:
        _, outputs, memory = self._policy_outputs(agent, hp, memory, obs, mask, ("pi",))
        action = self.distribution.draw(agent.params.distribution, outputs, key)
        return self.distribution.for_env(action), memory

    def act(
        self,
        agent: Agent,
        hp: Hparams,
        memory: Memory,
        obs: jax.Array,
        key: jax.Array,
        mask: jax.Array | None = None,
    ) -> tuple[jax.Array, Memory, PolicyStep]:
        # Values wait for the review, which is one wide pass. Only a critic's state cannot wait.
        towers = TOWERS if memory.recurrent and not self._global_size else ("pi",)
        params = agent.params.distribution
        inputs, outputs, after = self._policy_outputs(agent, hp, memory, obs, mask, towers)
        if memory.noise and isinstance(self.distribution, StateDependent):
            noise = memory.noise.for_step(key, hp["sde_sample_freq"])
            action = self.distribution.explore(params, outputs, noise.seeds)
            after = after._replace(noise=noise)
        else:
            action = self.distribution.draw(params, outputs, key)
        step = PolicyStep(self.inputs.stored(hp, inputs), memory.recurrent, outputs, action, mask)
        return self.distribution.for_env(action), after, step

    def observe(
        self, agent: Agent, hp: Hparams, memory: Memory, note: PolicyStep, transition: Transition
    ) -> tuple[Agent, Memory, RolloutStep]:
        reward, terminated = transition.reward, transition.terminated
        chex.assert_shape([reward, terminated, transition.truncated], (self.n_envs,))
        agent, memory = self._with_moments(agent, hp, memory, transition)
        final_obs = self.inputs.stored(hp, self._inputs(agent, hp, memory, transition.final_obs)[0])
        agent, seen, seen_after = self._with_global_moments(agent, hp, transition)
        if memory.recurrent and self._global_size:  # `act` has not seen what this critic needs
            _, after = self._one_step(agent.params, note.obs, note.recurrent, ("vf",), seen)
            memory = memory._replace(recurrent=memory.recurrent | {"vf": after["vf"]})
        done, noise = terminated | transition.truncated, memory.noise
        memory = select(done, self.initial_memory(self.n_envs), memory)
        memory = memory._replace(noise=noise and noise.moved_on(transition.last))
        ended, reward = done | transition.last, self._scaled_reward(agent, hp, reward)
        used = transition.final_mask if self.pads_actions else None
        row = RolloutStep(note, reward, terminated, ended, final_obs, transition.alive, used)
        return agent, memory, row._replace(global_state=seen, final_global_state=seen_after)

    def _with_global_moments(
        self, agent: Agent, hp: Hparams, transition: Transition
    ) -> tuple[Agent, PyTree, PyTree]:
        """And the step's two global states, standardised as observations are."""
        before, after = transition.global_state, transition.final_global_state
        if (known := agent.global_moments) is None:
            return agent, None, None
        chex.assert_shape([before, after], (self.n_envs, self._global_size))
        assert before is not None
        moments = choose(
            hp["norm_obs"], lambda: known.merged(Moments.of(before, transition.alive)), known
        )

        def standardised(x: PyTree) -> jax.Array:
            return choose(hp["norm_obs"], lambda: moments.scale(x - moments.mean), x)

        return agent._replace(global_moments=moments), standardised(before), standardised(after)

    def begin_review(self, agent: Agent, hp: Hparams) -> NextStep:
        zeros = jnp.zeros(self.n_envs, jnp.float32)
        return NextStep(zeros, zeros)

    def review(
        self, agent: Agent, hp: Hparams, span: RolloutStep, carry: NextStep
    ) -> tuple[Reviewed, NextStep]:
        params, policy_step = agent.params, span.policy_step

        def critic(obs: Stored, global_state: PyTree, state: PyTree) -> tuple[jax.Array, PyTree]:
            outputs, state = self._one_step(params, obs, state, ("vf",), global_state)
            return outputs["vf"][:, 0], state

        def before(rows: RolloutStep) -> tuple[jax.Array, PyTree]:
            return critic(rows.policy_step.obs, rows.global_state, rows.policy_step.recurrent)

        def after(rows: RolloutStep, state: PyTree) -> jax.Array:
            return critic(rows.final_obs, rows.final_global_state, state)[0]

        def value_after(rows: jax.Array) -> jax.Array:
            row = jax.tree.map(lambda column: column[rows, jnp.arange(self.n_envs)], span)
            return after(row, row.policy_step.recurrent and before(row)[1])

        flat = jax.tree.map(lambda column: column.reshape(-1, *column.shape[2:]), span)
        value, state = before(flat)
        value, is_cut = value.reshape(span.reward.shape), span.ended & ~span.terminated
        bootstrap = self.kernels.bootstrap_values(
            is_cut, value_after, lambda: after(flat, state).reshape(value.shape)
        )
        steps = GaeInputs(span.reward, value, span.ended, bootstrap)
        chex.assert_equal_shape(steps)
        advantage, carry = self.kernels.advantages(hp, steps, carry)
        log_prob, _ = self.distribution.log_prob_and_entropy(
            params.distribution, policy_step.outputs, policy_step.action, span.used
        )
        return Reviewed(log_prob, value, advantage), carry

    def _policy_outputs(
        self,
        agent: Agent,
        hp: Hparams,
        memory: Memory,
        obs: jax.Array,
        mask: jax.Array | None,
        towers: tuple[str, ...],
    ) -> tuple[jax.Array, jax.Array, Memory]:
        """The network's inputs, the policy's outputs, and the next memory."""
        chex.assert_equal(
            obs.shape, (*memory.discounted_return.shape, *self.observation_space.shape)
        )
        inputs, frames = self._inputs(agent, hp, memory, obs)
        outputs, recurrent = self._one_step(agent.params, inputs, memory.recurrent, towers)
        memory = memory._replace(recurrent=recurrent, frames=frames)
        return inputs, self.masked(outputs["pi"], mask), memory

    def masked(self, outputs: jax.Array, mask: jax.Array | None) -> jax.Array:
        if mask is None:
            return outputs
        assert not isinstance(self.distribution, Gaussian), "only discrete actions can be masked"
        return self.distribution.masked(outputs, mask)

    def _one_step(
        self,
        params: Params,
        stored: Stored,
        state: PyTree,
        towers: tuple[str, ...],
        global_state: jax.Array | None = None,
    ) -> tuple[dict[str, jax.Array], PyTree]:
        inputs = self.inputs.loaded(stored)
        ended = jnp.zeros((1, inputs.shape[0]), bool)
        global_state = None if global_state is None else global_state[None]
        outputs, state = self.forward(params, inputs[None], state, ended, towers, global_state)
        return {name: values[0] for name, values in outputs.items()}, state

    def forward(self, params: Params, inputs: Stored, *args: PyTree) -> PyTree:
        return self.network.apply({"params": params.network}, self.inputs.loaded(inputs), *args)

    def _last_layer(
        self, params: Params, inputs: jax.Array, state: PyTree, ended: jax.Array
    ) -> jax.Array:
        """The policy's, [L, B, n], by a pass of its own, which costs nothing unless it is used."""
        network = self.network.clone(shows_last_layer=True)
        outputs: PyTree = network.apply({"params": params.network}, inputs, state, ended, ("pi",))
        return outputs[0]["pi"][..., self.distribution.n_outputs :]

    def run_network(
        self, params: Params, obs: jax.Array, action: jax.Array | None = None
    ) -> Forward:
        if self.network.lstm_size:
            problem = "run_network cannot know an LSTM's state at other observations."
            raise ConfigError(f"{problem} Use the batch's outputs, features and value.")
        outputs, _ = self._one_step(params, obs, {}, ("pi",) if self._global_size else TOWERS)
        return Forward(
            outputs["pi"][:, : self.distribution.n_outputs],
            self._last_layer(params, obs[None], {}, jnp.zeros((1, len(obs)), bool))[0],
            self._encoded(params.network, obs),
            outputs["vf"][:, 0] if "vf" in outputs else None,
        )
