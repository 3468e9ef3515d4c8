"""Learners that compile quickly, for tests that are about the engine and not about learning."""

import jax
import jax.numpy as jnp

import jaxtune as jt


class Tiny(jt.Learner):
    """A linear policy for `Drift`, which moves towards the noise that paid."""

    loss_names = ("size",)
    hyperparameters = (
        jt.Hyperparameter("n_envs", "structure", int, 2, ""),
        jt.Hyperparameter("n_steps", "loop", int, 8, ""),
        jt.Hyperparameter("learning_rate", "value", float, 0.01, ""),
        jt.Hyperparameter("unused", "value", float, 0.5, ""),
    )

    def __init__(self, observation_space, action_space, *, tile, **hparams):
        pass

    def init(self, key, hp, obs):
        return 0.1 * jax.random.uniform(key, (2,))

    def initial_memory(self, n_envs):
        return jnp.zeros(n_envs, jnp.int32)

    def predict(self, agent, hp, memory, obs, key):
        return agent * obs, memory

    def act(self, agent, hp, memory, obs, key):
        noise = jax.random.uniform(key, obs.shape) - 0.5
        return agent * obs + noise, memory + 1, noise * obs

    def observe(self, agent, hp, memory, note, transition):
        return agent, memory, note * transition.reward[:, None]

    def review(self, agent, hp, span, carry):
        return span, carry

    def n_pieces(self, hp):
        return 1

    def begin_update(self, agent, hp, key, budget_left):
        return jt.Update(jnp.zeros(1), key)

    def learn(self, agent, hp, rollout, reviewed, update, piece):
        agent += hp["learning_rate"] * self.slope(hp, rollout, reviewed, update.work)
        return agent, update._replace(losses=(agent**2).sum(keepdims=True))

    def slope(self, hp, rollout, reviewed, key):
        is_real = jnp.arange(len(reviewed))[:, None, None] < hp["n_steps"]
        return reviewed.mean((0, 1), where=is_real)


class TinyReplay(Tiny):
    uses_replay = True
    hyperparameters = (*Tiny.hyperparameters, jt.Hyperparameter("buffer_size", "loop", int, 80, ""))

    def slope(self, hp, rollout, reviewed, key):
        return rollout.sample(key, 8).mean(0)


class Large(Tiny):
    """It remembers 0.8 MB, in many arrays."""

    def initial_memory(self, n_envs):
        return [jnp.zeros((n_envs, 5000)) for _ in range(20)]

    def act(self, agent, hp, memory, obs, key):
        return obs, memory, obs
