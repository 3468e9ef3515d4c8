"""The environment of tiny.yaml, and others that take as little time."""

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


class Till(Coin):
    """Its pay has a `scale`, and its info has twenty numbers."""

    params = {"scale": 1.0}  # noqa: RUF012

    def step(self, key, number, action, params):
        pay = params["scale"] * (2 * action - 1) * number[0]
        info = {f"m{nth}": pay + nth for nth in range(20)}
        return jt.Step(*self.reset(key, params), pay, False, info=info)


def descend(key, hparams):
    """A training function: noisy gradient descent, with the `length` of its steps."""

    def step(x, key):
        change = hparams["learning_rate"] * (2 * x + jax.random.normal(key, x.shape))
        return x - change, {"score": -(x**2).sum(), "length": abs(change).mean()}

    return jax.lax.scan(step, jax.numpy.ones(50), jax.random.split(key, 200))[1]
