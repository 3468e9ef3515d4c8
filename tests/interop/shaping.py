"""A task whose reward its arguments and a wrapper can shape."""

import gymnasium as gym
import numpy as np


class Walk(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self, wind="on", costs=None):
        self._cost = (costs or {"step": 1})["step"]

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), -float(self._cost), False, False, {}


class Bonus(gym.Wrapper):
    """Takes two steps at once, and pays only its `weight`."""

    def __init__(self, env, weight=0.0):
        super().__init__(env)
        self._weight = weight

    def step(self, action):
        self.env.step(action)
        obs, _, *ends, _ = self.env.step(action)
        return obs, self._weight, *ends, {}


gym.register("Walk-v0", Walk, max_episode_steps=6)
