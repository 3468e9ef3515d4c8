"""What all built-in learners share: their config, normalisers, stacked frames and extra loss."""

from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property, partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from jaxtune.core.arrays import choose
from jaxtune.core.errors import ConfigError, under
from jaxtune.core.hyperparameters import by_name, with_defaults
from jaxtune.core.types import PyTree
from jaxtune.envs.spaces import Space, dtype_of
from jaxtune.learners.parts.accelerator_kernels import AcceleratorKernels
from jaxtune.learners.parts.extra_loss import Forward, Samples, by_sample, check_are_means
from jaxtune.learners.parts.features import features_for, flat
from jaxtune.learners.parts.inputs import Inputs
from jaxtune.learners.parts.kernels import Kernels
from jaxtune.learners.parts.moments import Moments
from jaxtune.learners.parts.native_kernels import NativeKernels, NativeTower
from jaxtune.learners.parts.networks import Network, Tower, Towers
from jaxtune.learners.parts.optimisers import Optimiser
from jaxtune.learners.protocol import VARIED, Hparams, Learner, Transition
from jaxtune.native.library import Library

# Named tuples with the fields that are used here.
Agent = TypeVar("Agent", bound=Any)
Memory = TypeVar("Memory", bound=Any)


class SharedConfig(Mapping[str, Any]):
    """Hyperparameters. Reading one that is `varied` is refused, as no one value holds."""

    def __init__(self, values: Mapping[str, Any], varied: Collection[str]) -> None:
        self._values = {name: x for name, x in values.items() if name not in varied}
        self._varied = varied

    def __getitem__(self, name: str) -> Any:
        if name in self._varied:
            raise ConfigError(
                f"the learner reads {name} from self.config or self.hparams, which all members "
                f'share, but its value varies. Read hp["{name}"] in the method that needs it.'
            )
        return self._values[name]

    def __contains__(self, name: object) -> bool:
        return name in self._values or name in self._varied

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


class BaseLearner(Learner):
    """The base of the built-in learners.

    Their agents have `optimiser`, `obs_moments` and `return_moments`, and their memories
    `discounted_return` and `frames`.

    Attributes:
        config: the given hyperparameters over the defaults.
        hparams: the value and loop ones among them, as the methods take `hp`. In a sweep, both
            have each loop's largest value, and refuse to give a value that varies.
    """

    takes_values = True
    optimiser_state = ("optimiser",)
    kept_by_init_from = (*Learner.kept_by_init_from, "weight_decay")

    kernels = Kernels()
    _fine_tunes = False

    def __init__(self, observation_space: Space, hparams: dict[str, Any]) -> None:
        declared = by_name(self.hyperparameters).values()
        varied = {name for name, value in hparams.items() if value is VARIED}
        config = with_defaults(declared, {n: x for n, x in hparams.items() if n not in varied})
        encoded = {d.name: d.encode(config[d.name]) for d in declared if d.kind != "structure"}
        self.config: Any = SharedConfig(config, varied) if varied else config
        self.hparams: Any = SharedConfig(encoded, varied) if varied else encoded
        self._example_hp = encoded
        self.observation_space = observation_space
        self.inputs = Inputs(observation_space, config)
        self.n_envs: int = config["n_envs"]
        with under("network"):
            self._features = features_for(config["network"], self.inputs)
        self._optimiser = self._optimiser_for(config["optimizer"])

    @abstractmethod
    def _optimiser_for(self, chosen: object) -> Optimiser:
        """The one that `optimizer` names."""

    def suit_run(self, *, fine_tunes: bool, pads_actions: bool) -> None:
        self._check_optimiser()
        self._check_extra_loss()
        self._fine_tunes, self.pads_actions = fine_tunes, pads_actions

    def suit_native_kernels(self, library: Library) -> None:
        self.kernels, tower = NativeKernels(library), partial(NativeTower, library=library)
        for name, module in [*vars(self).items()]:
            if isinstance(module, Network | Towers) and module.tower is Tower:
                setattr(self, name, module.clone(tower=tower))

    def suit_accelerator(self) -> None:
        self.kernels = AcceleratorKernels()

    def extra_loss(self, hp: Hparams, params: PyTree, batch: Samples) -> Mapping[str, jax.Array]:
        """Further terms of the loss, for a subclass to give. Each is trained on, and logged.

        A term is a scalar: a mean over the `batch`, or a function of the weights `params` alone.
        """
        return {}

    def extra_params(self, key: jax.Array, batch: Samples) -> PyTree:
        """Further weights for `extra_loss` to train, such as a head's. `batch` gives shapes."""
        return None

    @abstractmethod
    def run_network(
        self, params: PyTree, obs: jax.Array, action: jax.Array | None = None
    ) -> Forward:
        """For `extra_loss`: the network on any `obs` [B, ...] that are like those of its batch."""

    def _encoded(self, weights: PyTree, obs: jax.Array) -> jax.Array:
        """By the `network` module of a network with these weights."""
        if self._features is None:
            return flat(obs)
        return flat(self._features.apply({"params": weights.get("features", {})}, obs))  # type: ignore[arg-type]

    def _new_extra_params(self, key: jax.Array, agent: Any) -> PyTree:
        if type(self).extra_params is BaseLearner.extra_params:
            return None
        inputs = jnp.zeros((1, *self.inputs.space.shape), jnp.float32)
        _, batch = self._example_samples(agent, inputs, key)
        return self.extra_params(jax.random.fold_in(key, 2), batch)

    @cached_property
    def extra_names(self) -> tuple[str, ...]:
        """Those of the terms of `extra_loss`."""
        if type(self).extra_loss is BaseLearner.extra_loss:
            return ()

        def terms() -> Mapping[str, jax.Array]:
            return by_sample(partial(self.extra_loss, self._some_hp), *self._extra_loss_example())

        return tuple(jax.eval_shape(terms))

    def _check_optimiser(self) -> None:
        if hasattr(self, "optimiser") or hasattr(self, "optimizer"):
            raise ConfigError(
                "a learner's method cannot choose the optimiser. Remove it, and give a function, "
                "as optimizer=lambda learning_rate, hp: optax.sgd(learning_rate).",
                ("optimizer",),
            )
        shared, declared, needed = dict(self.config), by_name(self.hyperparameters), {}
        is_set = {name: shared.get(name) != d.default for name, d in declared.items()}
        if is_set["learning_rate"] or is_set["lr_schedule"]:
            mend = "Pass its first argument on, and leave out optax.inject_hyperparams."
            needed["learning_rate"] = mend
        if is_set["weight_decay"]:
            needed["weight_decay"] = 'Pass hp["weight_decay"] on in a function, or remove it.'
        self._optimiser.check(self._some_hp, self._weights_like, needed)

    def _weights_like(self) -> PyTree:
        """The shapes of a tree of weights that the optimiser is given."""
        return jax.eval_shape(self._example_agent).params

    def _check_extra_loss(self) -> None:
        """Raise ConfigError for terms that could not be trained on or logged as they are meant."""
        if not self.extra_names:
            if type(self).extra_params is not BaseLearner.extra_params:
                raise ConfigError("nothing trains extra_params. Use them in extra_loss.")
            return
        if taken := [name for name in self.extra_names if self.loss_names.count(name) != 1]:
            problem = f"extra_loss gives {taken[0]}, which needs a column of its own."
            raise ConfigError(f"{problem} Rename it, and leave loss_names and term_names alone.")
        check_are_means(partial(self.extra_loss, self._some_hp), self._extra_loss_example)

    @property
    def _some_hp(self) -> Hparams:
        """The defaults stand in for the values that vary."""
        hp = self._example_hp
        return {name: jnp.float32(x) if isinstance(x, float) else x for name, x in hp.items()}

    def _example_agent(self) -> PyTree:
        space = self.observation_space
        obs = jnp.zeros((self.n_envs, *space.shape), dtype_of(space))
        return self.init(jax.random.key(0), self._some_hp, obs)

    def _extra_loss_example(self) -> tuple[PyTree, Samples]:
        """Arguments for `extra_loss`: a new agent's weights, and a few random samples."""
        inputs = jax.random.uniform(jax.random.key(1), (8, *self.inputs.space.shape))
        return self._example_samples(self._example_agent(), inputs, jax.random.key(2))

    @abstractmethod
    def _example_samples(
        self, agent: Any, inputs: jax.Array, key: jax.Array
    ) -> tuple[PyTree, Samples]:
        """The `params` and the `batch` of `extra_loss`, for random actions at `inputs` [B, ...]."""

    def _no_moments(self) -> tuple[Moments, Moments]:
        """Of observations, and of returns."""
        return Moments.prior(tuple(self.inputs.frame.shape)), Moments.prior()

    def _inputs(
        self, agent: Agent, hp: Hparams, memory: Memory, obs: jax.Array
    ) -> tuple[jax.Array, jax.Array | None]:
        """The network's inputs for raw observations, and the frames that come before the next."""
        frame = self.inputs.standardised(hp, agent.obs_moments, obs)
        return self.inputs.stacked(memory.frames, frame)

    def _with_obs_moments(
        self, agent: Agent, hp: Hparams, obs: jax.Array, alive: jax.Array | None
    ) -> Agent:
        def merged() -> Moments:
            return agent.obs_moments.merged(Moments.of(self.inputs.as_floats(obs), alive))

        # A trained policy that is not to learn must not be changed by its normaliser either.
        adapts = hp["norm_obs"] & (hp["learning_rate"] > 0) if self._fine_tunes else hp["norm_obs"]
        return agent._replace(obs_moments=choose(adapts, merged, agent.obs_moments))

    def _with_moments(
        self, agent: Agent, hp: Hparams, memory: Memory, transition: Transition
    ) -> tuple[Agent, Memory]:
        """After both normalisers have seen a step."""
        agent = self._with_obs_moments(agent, hp, transition.next_obs, transition.next_alive)

        def merged() -> tuple[jax.Array, Moments]:
            discounted = hp["gamma"] * memory.discounted_return + transition.reward
            moments = Moments.of(discounted, transition.alive)
            return discounted, agent.return_moments.merged(moments)

        before = memory.discounted_return, agent.return_moments
        discounted, moments = choose(hp["norm_reward"], merged, before)
        return agent._replace(return_moments=moments), memory._replace(discounted_return=discounted)

    def _scaled_reward(self, agent: Agent, hp: Hparams, reward: jax.Array) -> jax.Array:
        return choose(hp["norm_reward"], lambda: agent.return_moments.scale(reward), reward)
