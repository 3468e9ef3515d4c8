"""What every built-in learner does with what it sees: normalisers, and stacked frames."""

from typing import Any, TypeVar

import jax

from jaxtune.core.arrays import choose
from jaxtune.core.hyperparameters import by_name, with_defaults
from jaxtune.envs.spaces import Space
from jaxtune.learners.inputs import Inputs
from jaxtune.learners.moments import Moments
from jaxtune.learners.protocol import Hparams, Learner, Transition

# Named tuples with the fields that are used here.
Agent = TypeVar("Agent", bound=Any)
Memory = TypeVar("Memory", bound=Any)

# A subclass that declares one of these itself also gives it its effect.
_NEWER_THAN_0_1 = {"frame_stack", "ortho_init", "use_sde", "clip_schedule", "rms_prop_tf_like"}


class Observing(Learner):
    """The base of the built-in learners.

    Their agents have `optimiser`, `obs_moments` and `return_moments`, and their memories
    `discounted_return` and `frames`.

    Attributes:
        config: the given hyperparameters over the defaults.
        hparams: the value and loop ones among them, as the methods take `hp`.
    """

    on_accelerator = False
    fine_tunes = False  # it starts from a trained agent

    def __init__(self, observation_space: Space, hparams: dict[str, Any]) -> None:
        declared = by_name(self.hyperparameters).values()
        self.config = config = with_defaults(declared, hparams)
        self.hparams = {d.name: d.encode(config[d.name]) for d in declared if d.kind != "structure"}
        ours = next(x for x in type(self).__mro__ if x.__module__.startswith("jaxtune."))
        theirs = {d.name for d in declared if d not in getattr(ours, "hyperparameters", declared)}
        self._features = {n: x for n, x in config.items() if n not in theirs & _NEWER_THAN_0_1}
        self.observation_space = observation_space
        self.inputs = Inputs(observation_space, self._features)
        self.n_envs: int = config["n_envs"]

    def suit_accelerator(self) -> None:
        """Switch to equivalent code without branches or loops of unknown length, for the vmap plan.

        Each of those would make the host wait for the device.
        """
        self.on_accelerator = True

    def _no_moments(self) -> tuple[Moments, Moments]:
        """Of observations, and of returns."""
        return Moments.prior(tuple(self.inputs.frame.shape)), Moments.prior()

    def _inputs(
        self, agent: Agent, hp: Hparams, memory: Memory, obs: jax.Array
    ) -> tuple[jax.Array, jax.Array | None]:
        """The network's inputs for raw observations, and the frames that come before the next."""
        frame = self.inputs.standardised(hp, agent.obs_moments, self.inputs.as_floats(obs))
        return self.inputs.stacked(memory.frames, frame)

    def _with_obs_moments(
        self, agent: Agent, hp: Hparams, obs: jax.Array, alive: jax.Array | None
    ) -> Agent:
        def merged() -> Moments:
            return agent.obs_moments.merged(Moments.of_rows(self.inputs.as_floats(obs), alive))

        # A trained policy that is not to learn must not be changed by its normaliser either.
        adapts = hp["norm_obs"] & (hp["learning_rate"] > 0) if self.fine_tunes else hp["norm_obs"]
        return agent._replace(obs_moments=choose(adapts, merged, agent.obs_moments))

    def _with_moments(
        self, agent: Agent, hp: Hparams, memory: Memory, transition: Transition
    ) -> tuple[Agent, Memory]:
        """After both normalisers have seen a step."""
        agent = self._with_obs_moments(agent, hp, transition.next_obs, transition.next_alive)

        def merged() -> tuple[jax.Array, Moments]:
            discounted = hp["gamma"] * memory.discounted_return + transition.reward
            moments = Moments.of_rows(discounted, transition.alive)
            return discounted, agent.return_moments.merged(moments)

        before = memory.discounted_return, agent.return_moments
        discounted, moments = choose(hp["norm_reward"], merged, before)
        return agent._replace(return_moments=moments), memory._replace(discounted_return=discounted)

    def _scaled(self, agent: Agent, hp: Hparams, reward: jax.Array) -> jax.Array:
        return choose(hp["norm_reward"], lambda: agent.return_moments.scale(reward), reward)
