"""Users' code, as written for 0.3.0. That release's folders name it, so never edit it."""

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxtune as jt


class Stall(gym.Env):
    """Order stock for five days. It can be compiled, and its info has what was wasted."""

    observation_space, action_space = gym.spaces.Box(0, 9, (1,)), gym.spaces.Discrete(3)

    def __init__(self, penalty=0.0):
        self.penalty = penalty

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.waste = 0, 0
        return np.float32([self.day]), {}

    def step(self, order):
        sold = min(order, self.np_random.integers(3))
        self.day, self.waste = self.day + 1, self.waste + order - sold
        reward = sold - self.penalty * (order - sold)
        return np.float32([self.day]), reward, self.day == 5, False, {"waste": self.waste}


class Aim(jt.Env):
    """Act as the number shown, times the `gain`."""

    observation_space, action_space, max_steps = jt.Box(-1, 1, (1,)), jt.Box(-2, 2, (1,)), 4
    params = {"gain": 1.0}  # noqa: RUF012

    def reset(self, key, params):
        number = jax.random.uniform(key, (1,), minval=-1)
        return number, number

    def step(self, key, number, action, params):
        miss = abs(action - params["gain"] * number).sum()
        return jt.Step(*self.reset(key, params), -miss, False)

    def global_state(self, number, params):
        return params["gain"] * number


class Duel(jt.MultiAgentEnv):
    """Each of two sides is paid by how much nearer it comes to the number shown."""

    observation_space, action_space, max_steps = jt.Box(-1, 1, (1,)), jt.Box(-1, 1, (1,)), 4
    teams = {"us": 1, "them": 1}  # noqa: RUF012

    def reset(self, key, params):
        number = jax.random.uniform(key, (1,), minval=-1)
        return number, jnp.stack([number, number])

    def step(self, key, number, action, params):
        miss = abs(action - number)[:, 0]
        return jt.Step(*self.reset(key, params), miss[::-1] - miss, False)


class Foreseeing(jt.PPO):
    hyperparameters = (
        *jt.PPO.hyperparameters,
        jt.Hyperparameter("weight", "value", float, 0.1, ""),
    )

    def extra_params(self, key, batch):
        return jnp.zeros(batch.features.shape[1])

    def extra_loss(self, hp, params, batch):
        guess = batch.features @ params.extra
        return {"reward_loss": hp["weight"] * ((guess - batch.reward) ** 2).mean()}


def momentum(learning_rate, hp):
    return optax.sgd(learning_rate, momentum=0.9)


def descend(key, hparams):
    def step(x, key):
        x -= hparams["learning_rate"] * (2 * x + jax.random.normal(key, x.shape))
        return x, -(x**2).sum()

    return jax.lax.scan(step, jnp.ones(5), jax.random.split(key, 12))[1]
