"""A whole learner, for `algo: reinforce.py:Reinforce`: REINFORCE with a linear policy."""

import jax
import jax.numpy as jnp

import jaxtune as jt


class Reinforce(jt.Learner):
    hyperparameters = (
        jt.Hyperparameter("n_envs", "structure", int, 8, "Environments stepped together.", low=1),
        jt.Hyperparameter("n_steps", "loop", int, 64, "Steps in a rollout.", low=1),
        jt.Hyperparameter("learning_rate", "value", float, 0.1, "The step size.", low=0),
        jt.Hyperparameter("gamma", "value", float, 0.99, "The discount.", low=0, high=1),
    )
    loss_names = ("policy_loss",)

    def __init__(self, observation_space, action_space, *, tile, n_envs, n_steps):
        self.shape, self.n_envs = (*observation_space.shape, action_space.n), n_envs

    def init(self, key, hp, obs):
        return jnp.zeros(self.shape)

    def predict(self, agent, hp, memory, obs, key):
        logits = obs @ agent
        return logits.argmax(-1) if key is None else jax.random.categorical(key, logits), memory

    def act(self, agent, hp, memory, obs, key):
        action, _ = self.predict(agent, hp, memory, obs, key)
        return action, memory, {"obs": obs, "action": action}

    def observe(self, agent, hp, memory, note, transition):
        ended = transition.terminated | transition.truncated | transition.last
        return agent, memory, note | {"reward": transition.reward, "ended": ended}

    def begin_review(self, agent, hp):
        return jnp.zeros(self.n_envs)

    def review(self, agent, hp, span, carry):
        def step_back(later, row):
            now = row["reward"] + hp["gamma"] * jnp.where(row["ended"], 0, later)
            return now, now

        carry, returns = jax.lax.scan(step_back, carry, span, reverse=True)
        return returns, carry

    def n_pieces(self, hp):
        return 1

    def begin_update(self, agent, hp, key, budget_left):
        return jt.Update(losses=jnp.zeros(1))

    def learn(self, agent, hp, rollout, reviewed, update, piece):
        # Rows past n_steps hold leftovers, which may be anything, so they are replaced first.
        real = jnp.arange(len(reviewed))[:, None] < hp["n_steps"]
        obs = jnp.where(real[..., None], rollout["obs"], 0)
        advantage = jnp.where(real, reviewed - reviewed.mean(where=real), 0)

        def loss(weights):
            taken = jax.nn.one_hot(rollout["action"], self.shape[-1])
            log_prob = (jax.nn.log_softmax(obs @ weights) * taken).sum(-1)
            return -(advantage * log_prob).mean(where=real)

        value, gradient = jax.value_and_grad(loss)(agent)
        return agent - hp["learning_rate"] * gradient, jt.Update(losses=value[None])
