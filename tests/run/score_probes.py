"""A learner whose true scores are known, on tasks that pay what it asks for."""

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np

import jaxtune as jt

DEFAULTS = {"end": 50.0, "ramp": 1.0, "luck": 0.0, "collapse": 0.0}


class Scripted(jt.Learner):
    """It rises to `end` over `ramp` steps. A seed adds `luck`, or may `collapse` to 0."""

    loss_names = ("loss",)
    hyperparameters = (
        jt.Hyperparameter("n_envs", "structure", int, 1, "Environments."),
        jt.Hyperparameter("n_steps", "loop", int, 8, "Steps in a rollout.", low=1),
        *(jt.Hyperparameter(name, "value", float, x, name) for name, x in DEFAULTS.items()),
    )

    def __init__(self, observation_space, action_space, **sizes):
        self.config = sizes

    def init(self, key, hp, obs):
        first, second = jax.random.split(key)
        return jnp.array([0, jax.random.normal(first), jax.random.uniform(second)])

    def predict(self, agent, hp, memory, obs, key):
        steps, luck, fate = agent
        level = hp["end"] * jnp.minimum(steps / hp["ramp"], 1) * (fate >= hp["collapse"])
        return jnp.full((len(obs), 1), level + hp["luck"] * luck), memory

    def act(self, agent, hp, memory, obs, key):
        return *self.predict(agent, hp, memory, obs, key), None

    def observe(self, agent, hp, memory, note, transition):
        return agent, memory, transition.reward

    def review(self, agent, hp, span, carry):
        return span, carry

    def n_pieces(self, hp):
        return 1

    def begin_update(self, agent, hp, key, budget_left):
        return jt.Update(jnp.zeros(1))

    def learn(self, agent, hp, rollout, reviewed, update, piece):
        return agent.at[0].add(hp["n_steps"]), update


class Pays(jt.Env):
    """The action, with `noise` that follows from the episode and from the action."""

    observation_space, action_space = jt.Box(0, 1, (1,)), jt.Box(-1e4, 1e4, (1,))

    def __init__(self, noise=0.0):
        self.noise = noise

    def reset(self, key, params):
        return (), jnp.zeros(1)

    def step(self, key, state, action, params):
        key = jax.random.fold_in(key, (1e3 * abs(action[0])).astype(int))
        return jt.Step(state, jnp.zeros(1), action[0] + self.noise * jax.random.normal(key), True)


class PaysInPython(gym.Env):
    """Its noise follows from the episode alone."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Box(-1e4, 1e4, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        reward = float(action[0]) + 100 * self.np_random.normal()
        return np.zeros(1, np.float32), reward, True, False, {}


COMMON = {"env": Pays, "algo": Scripted, "total_steps": 160, "run": {"devices": 1, "report": False}}


def tune(out=None, **keys):
    return jt.tune(COMMON | keys, out=out, quiet=True)


def worth(policy):
    return float(policy.predict([0.0], deterministic=True)[0][0])
