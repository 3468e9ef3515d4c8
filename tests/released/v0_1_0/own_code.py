"""A learner and environments as a user wrote them for 0.1.0. Never edit this file.

They lean on what the protocols allow: branches, loops of unknown length, a second loop
hyperparameter, an update that ends early, random keys in the state, and a subclass of PPO.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

import jaxtune as jt


class Place(NamedTuple):
    position: jax.Array
    wind_key: jax.Array
    lucky: jax.Array


class Windy(jt.Env):
    """Steer a point towards 0, against a wind."""

    observation_space = jt.Box(-9, 9, (2,))
    action_space = jt.Box(-1, 1, (2,))
    max_steps = 5

    def __init__(self):
        self.params = {"wind": 0.1, "turn": np.array([[0.9, 0.1], [-0.1, 0.9]], np.float32)}

    def reset(self, key, params):
        start, wind_key = jax.random.split(key)
        position = jax.random.normal(start, (2,))
        return Place(position, wind_key, False), position

    def step(self, key, state, action, params):
        wind_key, gust = jax.random.split(state.wind_key)
        position = params["turn"] @ state.position + 0.5 * action
        position += params["wind"] * jax.random.normal(gust, (2,))
        position = jax.lax.while_loop(lambda p: (abs(p) > 2).any(), lambda p: p / 2, position)
        lucky = jax.random.bernoulli(key, 0.1)
        reward = jax.lax.cond(lucky, lambda: 1.0, lambda: -(position**2).sum())
        info = {"distance": jnp.linalg.norm(position)}
        return jt.Step(Place(position, wind_key, lucky), position, reward, lucky, info=info)


class Choir(jt.MultiAgentEnv):
    """Each singer should echo its own note. The last one leaves after two steps."""

    observation_space = {"note": jt.Box(-9, 9, (1,)), "beat": jt.Discrete(2)}  # noqa: RUF012
    action_space = jt.Box(-2, 2, (1,))
    teams = {"high": 1, "low": 2}  # noqa: RUF012
    max_steps = 4

    def reset(self, key, params):
        return self._next(key, 0)

    def _next(self, key, time):
        notes = jax.random.normal(key, (3, 1))
        return (time, notes), {"note": notes, "beat": jnp.full(3, time % 2)}

    def step(self, key, state, action, params):
        time, notes = state
        return jt.Step(*self._next(key, time + 1), -((action - notes)[:, 0] ** 2), False)

    def alive(self, state, params):
        return state[0] < jnp.array([9, 9, 2])


class Buttons(jt.Env):
    """Pays 1 for each button that is pressed."""

    observation_space = jt.MultiDiscrete([2, 3])
    action_space = jt.MultiBinary((2,))

    def reset(self, key, params):
        return (), jnp.array([1, 2])

    def step(self, key, state, action, params):
        return jt.Step(state, jnp.array([1, 2]), action.sum(), True)


class Regression(jt.Learner):
    """Reward-weighted regression of a linear policy, which also sees its last action."""

    hyperparameters = (
        jt.Hyperparameter("n_envs", "structure", int, 2, "Environments.", low=1),
        jt.Hyperparameter("n_steps", "loop", int, 8, "Steps in a rollout.", low=1),
        jt.Hyperparameter("n_passes", "loop", int, 3, "Gradient steps.", low=1),
        jt.Hyperparameter("learning_rate", "value", float, 0.1, "The step size.", low=0),
        jt.Hyperparameter("tolerance", "value", float, 0.2, "A gradient that ends the update."),
    )
    search_space = {"n_steps": {"low": 3, "high": 9}, "n_passes": {"low": 1, "high": 4}}  # noqa: RUF012
    loss_names = ("fit", "passes")

    def __init__(self, observation_space, action_space, *, tile, **hparams):
        self.n_actions = action_space.shape[0]
        self.n_inputs = observation_space.shape[0] + self.n_actions

    def init(self, key, hp, obs):
        weights = jax.nn.initializers.orthogonal(0.1)(key, (self.n_inputs, self.n_actions))
        return {"weights": weights, "seen": jnp.int32(0)}

    def initial_memory(self, n_envs):
        return jnp.zeros((n_envs, self.n_actions))

    def predict(self, agent, hp, memory, obs, key):
        action = jnp.concatenate([obs, memory], -1) @ agent["weights"]
        if key is not None:
            action += 0.5 * jax.random.normal(key, action.shape)
        return jnp.clip(action, -1, 1), action

    def act(self, agent, hp, memory, obs, key):
        clipped, action = self.predict(agent, hp, memory, obs, key)
        return clipped, action, (jnp.concatenate([obs, memory], -1), action)

    def observe(self, agent, hp, memory, note, transition: jt.Transition):
        memory = jnp.where((transition.terminated | transition.truncated)[:, None], 0, memory)
        row = {"inputs": note[0], "action": note[1], "reward": transition.reward}
        return agent | {"seen": agent["seen"] + len(memory)}, memory, row

    def begin_review(self, agent, hp):
        return None

    def review(self, agent, hp, span, carry):
        return jnp.exp(span["reward"]), carry

    def n_pieces(self, hp):
        return hp["n_passes"]

    def begin_update(self, agent, hp, key, budget_left):
        return jt.Update(jnp.zeros(2), work=budget_left, finished=jnp.bool_(False))

    def learn(self, agent, hp, rollout, reviewed, update, piece):
        real = jnp.arange(len(reviewed))[:, None] < hp["n_steps"]
        inputs, action = (jnp.where(real[..., None], rollout[n], 0) for n in ("inputs", "action"))

        def loss(weights):
            error = ((inputs @ weights - action) ** 2).sum(-1)
            return (jnp.where(real, reviewed, 0) * error).mean(where=real)

        fit, gradient = jax.value_and_grad(loss)(agent["weights"])
        weights = agent["weights"] - hp["learning_rate"] * update.work * gradient
        finished = jnp.linalg.norm(gradient) < hp["tolerance"]
        losses = jnp.stack([fit, piece + 1.0])
        return agent | {"weights": weights}, jt.Update(losses, update.work, finished)


class DecayingPPO(jt.PPO):
    """PPO whose weights shrink a little after each step."""

    def learn(self, agent, hp, rollout, reviewed, update, piece):
        agent, update = super().learn(agent, hp, rollout, reviewed, update, piece)
        return agent._replace(params=jax.tree.map(lambda x: 0.99 * x, agent.params)), update


class Features(nn.Module):
    @nn.compact
    def __call__(self, obs):
        return nn.relu(nn.Dense(5, kernel_init=nn.initializers.orthogonal())(obs))
