"""A twin draws what the stand-ins draw when Python runs them."""

import random

import gymnasium as gym
import numpy as np
from scipy import stats

from tests.envs.compiler.support import proven


class Drawing(gym.Env):
    def __init__(self):
        self.pair = stats.multivariate_normal([0, 1], [[2, 1], [1, 1]])
        self.action_space = gym.spaces.Discrete(2)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (16,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(16), {}

    def step(self, action):
        rng, k = np.random.default_rng(self.np_random.integers(2**31)), action + 1
        drawn = [
            *rng.multinomial(5 * k, [0.3, 0.7]),
            *rng.choice([(0, 1), (2, 3)], p=[0.5 / k, 1 - 0.5 / k]),
            *rng.dirichlet([k, 0.1]),
            rng.beta(k, 2),
            rng.geometric(1 / k),
            rng.random(dtype=np.float32),
            np.random.choice([1, 5, 9]),
            random.triangular(0, 3, k),
            stats.lognorm.rvs(k, random_state=rng),
            stats.truncnorm(-1, k).rvs(),
            stats.norm.rvs(k, 2, 3, random_state=np.random.RandomState()).sum(),
            self.pair.rvs(random_state=rng)[1],
            rng.gamma(np.ones(rng.poisson(150 * k))).sum(),
        ]
        return np.array(drawn, float), rng.uniform(0, k), rng.random() < 0.2, False, {}


def test_a_twin_draws_the_same_numbers():
    proven(Drawing, steps=30)
