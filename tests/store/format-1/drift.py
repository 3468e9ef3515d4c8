"""The environment of the stored run. Its digest is in the manifest, so it must not change."""

import jax

import jaxtune as jt


class Drift(jt.Env):
    observation_space = jt.Box(-9, 9, (2,))
    action_space = jt.Box(-2, 2, (2,))
    max_steps = 6

    def reset(self, key, params):
        position = jax.random.normal(key, (2,))
        return position, position

    def step(self, key, position, action, params):
        position = position + 0.5 * action
        return jt.Step(position, position, -(position**2).sum(), False)


class Pair(jt.MultiAgentEnv):
    observation_space = jt.Box(-9, 9, (3, 3, 1))
    action_space = jt.Box(-2, 2, (1,))
    teams = {"pair": 2}  # noqa: RUF012
    max_steps = 4

    def reset(self, key, params):
        return (), jax.random.normal(key, (2, 3, 3, 1))

    def step(self, key, state, action, params):
        return jt.Step(state, self.reset(key, params)[1], -((action[:, 0] - 1) ** 2), False)
