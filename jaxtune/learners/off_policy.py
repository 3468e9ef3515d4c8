"""What DQN and SAC share: filling a replay buffer, and taking gradient steps on draws from it."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxtune.core.arrays import ceil_div, is_static, select
from jaxtune.core.errors import ConfigError, under
from jaxtune.core.types import PyTree
from jaxtune.envs.packing import has_bytes
from jaxtune.envs.spaces import Space
from jaxtune.learners.base import BaseLearner
from jaxtune.learners.parts.distributions import Noise
from jaxtune.learners.parts.extra_loss import Samples, by_sample
from jaxtune.learners.parts.minibatches import Size, random_bits
from jaxtune.learners.parts.moments import Moments
from jaxtune.learners.parts.networks import Towers, new_params, not_orthogonal, widths_of
from jaxtune.learners.parts.optimisers import Optimiser, optimiser_for
from jaxtune.learners.parts.optimising import Descent, learning_rate
from jaxtune.learners.parts.transitions import Batch, Row, Transitions
from jaxtune.learners.protocol import Hparams, Reach, Transition, Update
from jaxtune.learners.replay import Replay

_ADAM_EPS = 1e-8


class Agent(NamedTuple):
    params: dict[str, PyTree]
    target: PyTree
    optimiser: dict[str, PyTree]  # for each of `params`
    obs_moments: Moments
    return_moments: Moments
    own: PyTree  # what the algorithm keeps count of


class Memory(NamedTuple):
    discounted_return: jax.Array  # [E], whose deviation scales rewards
    time: jax.Array  # int32 [E], the steps of this episode that the buffer holds
    frames: jax.Array | None
    noise: Noise | None = None


class Work(NamedTuple):
    seed: jax.Array  # uint32 [], of the minibatches
    learning_rate: jax.Array


Bits = Callable[..., jax.Array]
"""(purpose, n) to random uint32 [B, n] for a batch's samples, or if they are shared to [n]."""

Loss = Callable[[PyTree, Batch, Bits], tuple[jax.Array, PyTree]]
"""From weights to each sample's loss [B], and to any other values [B] to report."""

MeanOf = Callable[[Loss, str], tuple[PyTree, PyTree]]
"""`OffPolicy._mean_of` on one minibatch, for the weights of that name in the agent's `params`.

The gradient includes that of any `extra_loss`.
"""


class OffPolicy(BaseLearner):
    """The base of DQN and SAC. One piece of an update is one gradient step, whatever `tile` is."""

    uses_replay = True

    @staticmethod
    @abstractmethod
    def check_actions(space: Space) -> None:
        """Raise ConfigError for actions that it cannot learn."""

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
        with under("algo"):
            cls.check_actions(action_space)
        if min(reach["learning_starts"]) >= total_steps:
            problem = f"is not below total_steps ({total_steps:,}), so nothing would be learnt."
            raise ConfigError(f"{problem} Lower it.", ("hparams", "learning_starts"))
        history = max(reach["frame_stack"]) + has_bytes(observation_space)
        least = history * agents * max(reach["n_envs"])
        if min(reach["buffer_size"]) < least:
            problem = f"must be at least {least:,}, to hold one transition of each environment."
            raise ConfigError(problem, ("hparams", "buffer_size"))

    def __init__(
        self, observation_space: Space, hparams: dict[str, Any], n_actions: int, n_flags: int
    ) -> None:
        super().__init__(observation_space, hparams)
        self._example_hp = self._example_hp | {"total_steps": 1.0}  # as the engine adds it
        sizes = n_actions, n_flags, self.config["n_steps"]
        self._transitions = Transitions(observation_space, self.inputs, *sizes)

    def _towers(self, tower: str, n_outputs: int, **settings: Any) -> Towers:
        config = self.config
        shape = widths_of(config["net_arch"], tower), n_outputs
        layers = config["activation_fn"], config["layer_norm"]
        return Towers(self._features, *shape, *layers, **settings)

    @staticmethod
    def _last_layer(module: Towers, weights: PyTree, inputs: jax.Array) -> jax.Array:
        """[B, n]. It is a pass of its own, which costs nothing unless it is used."""
        (outputs,) = module.clone(shows_last_layer=True).outputs(weights, inputs)
        return outputs[:, module.n_outputs :]

    def _new_params(self, key: jax.Array, module: Towers, *action: jax.Array) -> PyTree:
        example = jnp.zeros((1, *self.inputs.space.shape), jnp.float32)
        return not_orthogonal(key, module.features, new_params(module, key, example, *action))

    @abstractmethod
    def _init_parts(self, key: jax.Array, hp: Hparams) -> tuple[dict[str, PyTree], PyTree, PyTree]:
        """A new agent's `params`, `target` and `own`."""

    @abstractmethod
    def _step(
        self, agent: Agent, hp: Hparams, mean_of: MeanOf, rate: jax.Array
    ) -> tuple[Agent, list[jax.Array]]:
        """One gradient step, and its losses."""

    @abstractmethod
    def _samples(self, networks: dict[str, PyTree], batch: Batch) -> Samples:
        """The `batch` of `extra_loss`."""

    @abstractmethod
    def _random_actions(self, key: jax.Array, n: int) -> jax.Array:
        """[n, entries], as the buffer keeps them."""

    @staticmethod
    def _networks(agent: Agent) -> dict[str, PyTree]:
        """The `params` of `extra_loss`."""
        return agent.params

    def _optimiser_for(self, chosen: object) -> Optimiser:
        return optimiser_for(chosen, _ADAM_EPS, is_flat=False)

    def _optimiser_of(self, name: str) -> Optimiser:
        """Of the weights with this name in an agent's `params`."""
        return self._optimiser

    def init(
        self, key: jax.Array, hp: Hparams, obs: jax.Array, alive: jax.Array | None = None
    ) -> Agent:
        params, target, own = self._init_parts(key, hp)
        agent = Agent(params, target, {}, *self._no_moments(), own)
        if (extra := self._new_extra_params(key, agent)) is not None:
            params = params | {"extra": extra}
        optimiser = {name: self._optimiser_of(name).init(hp, each) for name, each in params.items()}
        agent = agent._replace(params=params, optimiser=optimiser)
        return self._with_obs_moments(agent, hp, obs, alive)

    def initial_memory(self, n_envs: int) -> Memory:
        zeros = jnp.zeros(n_envs, jnp.float32), jnp.zeros(n_envs, jnp.int32)
        return Memory(*zeros, self.inputs.no_frames(n_envs))

    def _next_inputs(
        self, agent: Agent, hp: Hparams, memory: Memory, obs: jax.Array
    ) -> tuple[jax.Array, Memory]:
        chex.assert_shape(obs, (len(memory.time), *self.observation_space.shape))
        inputs, frames = self._inputs(agent, hp, memory, obs)
        return inputs, memory._replace(frames=frames)

    def observe(
        self, agent: Agent, hp: Hparams, memory: Memory, note: PyTree, transition: Transition
    ) -> tuple[Agent, Memory, list[tuple[Row, jax.Array]]]:
        """The note is the raw observations, and the actions as the buffer keeps them."""
        chex.assert_shape([transition.reward, transition.terminated], (self.n_envs,))
        rows = self._transitions.rows(*note, memory.time, transition)  # type: ignore[call-arg]
        agent, memory = self._with_moments(agent, hp, memory, transition)
        done, noise = transition.terminated | transition.truncated, memory.noise
        if transition.alive is not None:  # an agent's episode starts when it joins
            done |= ~transition.alive
        memory = memory._replace(time=memory.time + 1)
        memory = select(done, self.initial_memory(self.n_envs), memory)
        return agent, memory._replace(noise=noise and noise.moved_on(transition.last)), rows

    def to_replay(self, row: PyTree) -> list[tuple[PyTree, jax.Array]]:
        return row

    def n_pieces(self, hp: Hparams) -> Size:
        steps = hp["gradient_steps"]
        if is_static(steps) and steps >= 0:
            return steps
        return steps + (steps < 0) * (hp["train_freq"] * self.n_envs + 1)

    def most_pieces(self, corners: Hparams) -> int:
        return int(np.max(self.n_pieces(corners)))

    def begin_update(
        self, agent: Agent, hp: Hparams, key: jax.Array, budget_left: jax.Array
    ) -> Update:
        work = Work(jax.random.bits(key, dtype=jnp.uint32), learning_rate(hp, budget_left))
        losses = jnp.zeros(len(self.loss_names), jnp.float32)
        return Update(losses, work, finished=hp["step"] <= hp["learning_starts"])

    def learn(
        self,
        agent: Agent,
        hp: Hparams,
        rollout: Replay,
        reviewed: None,
        update: Update,
        piece: jax.Array,
    ) -> tuple[Agent, Update]:
        on_minibatch = partial(self._mean_of, agent, hp, rollout, update.work.seed, piece)

        def extra_loss(networks: PyTree, batch: Batch, bits: Bits) -> PyTree:
            # Padding is drawn from the buffer like the rest, and the dead have no rows there.
            terms = by_sample(
                partial(self.extra_loss, hp), networks, self._samples(networks, batch)
            )
            return sum(terms.values()), [terms[name] for name in self.extra_names]

        of_extra, extra = dict[str, PyTree](), list[jax.Array]()
        if self.extra_names:
            of_extra, extra = on_minibatch(extra_loss, self._networks(agent))

        def mean_of(function: Loss, name: str) -> tuple[PyTree, PyTree]:
            gradient, means = on_minibatch(function, agent.params[name])
            return optax.tree.add(gradient, of_extra[name]) if of_extra else gradient, means

        stepped, losses = self._step(agent, hp, mean_of, update.work.learning_rate)
        if "extra" in of_extra:
            rate, max_norm = update.work.learning_rate, hp.get("max_grad_norm")
            stepped, _ = self._stepped(stepped, hp, "extra", of_extra["extra"], rate, max_norm)
        means = update.losses + (jnp.stack([*losses, *extra]) - update.losses) / (piece + 1)
        return stepped, update._replace(losses=means)

    def _weights_like(self) -> PyTree:
        first, *_ = super()._weights_like().values()
        return first

    def _example_samples(
        self, agent: Agent, inputs: jax.Array, key: jax.Array
    ) -> tuple[PyTree, Samples]:
        n, networks = len(inputs), self._networks(agent)
        action, reward = self._random_actions(key, n), jnp.linspace(-1, 2, n)
        batch = Batch(inputs, action, reward, jnp.ones(n), inputs[::-1], jnp.zeros((n, 0), bool))
        return networks, self._samples(networks, batch)

    def _mean_of(
        self,
        agent: Agent,
        hp: Hparams,
        replay: Replay,
        seed: jax.Array,
        piece: jax.Array,
        function: Loss,
        params: PyTree,
    ) -> tuple[PyTree, PyTree]:
        """The gradient of a loss's mean over the minibatch, and the means of its other values.

        Neither the samples nor their random bits depend on how the minibatch is cut into tiles.
        """
        size, largest = hp["batch_size"], self.config["batch_size"]
        tile = size if is_static(size) else self.kernels.replay_tile(largest)
        standardised = partial(self.inputs.standardised, hp, agent.obs_moments)
        scaled = partial(self._scaled_reward, agent, hp)

        def of_tile(nth: int | jax.Array) -> PyTree:
            samples = nth * tile + jnp.arange(tile)

            def bits(purpose: int, n: int, is_shared: bool = False) -> jax.Array:
                counters = jnp.arange(n) if is_shared else samples[:, None] * n + jnp.arange(n)
                return random_bits(seed, piece, purpose, counters)

            def share(values: jax.Array) -> jax.Array:
                real = values if is_static(size) else jnp.where(samples < size, values, 0)
                return real.sum() / size

            def loss(params: PyTree) -> PyTree:
                return jax.tree.map(share, function(params, batch, bits))

            batch = self._transitions.batch(
                replay, bits(0, 1)[:, 0], hp["gamma"], standardised, scaled
            )
            return jax.grad(loss, has_aux=True)(params)

        if is_static(size) or tile == largest:
            return of_tile(0)
        zeros = optax.tree.zeros_like(jax.eval_shape(of_tile, 0))
        return jax.lax.fori_loop(
            0, ceil_div(size, tile), lambda nth, total: optax.tree.add(total, of_tile(nth)), zeros
        )

    def _stepped(
        self,
        agent: Agent,
        hp: Hparams,
        name: str,
        gradient: PyTree,
        rate: jax.Array,
        max_norm: jax.Array | None = None,
    ) -> tuple[Agent, jax.Array]:
        """The agent after a step on one of its `params`, and the gradient's norm."""
        before, how = (agent.params[name], agent.optimiser[name]), Descent(rate, max_norm)
        params, state, norm = self._optimiser_of(name).step(
            self.kernels, hp, *before, gradient, how
        )
        params, optimiser = agent.params | {name: params}, agent.optimiser | {name: state}
        return agent._replace(params=params, optimiser=optimiser), norm


def moved_towards(target: PyTree, params: PyTree, share: jax.Array) -> PyTree:
    return jax.tree.map(lambda old, new: (1 - share) * old + share * new, target, params)
