"""The environment of tiny.yaml."""

import jax

import jaxtune as jt


class Coin(jt.Env):
    """Shows a number, and pays it for one action and its negative for the other."""

    observation_space = jt.Box(-1, 1, (1,))
    action_space = jt.Discrete(2)
    max_steps = 6

    def reset(self, key, params):
        number = jax.random.uniform(key, (1,), minval=-1)
        return number, number

    def step(self, key, number, action, params):
        return jt.Step(*self.reset(key, params), (2 * action - 1) * number[0], False)
