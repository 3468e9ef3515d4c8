"""A Gymnasium environment whose steps take `work` times as long as the shortest."""

import gymnasium as gym
import numpy as np


class Uneven(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (4,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, work=1):
        self.work = work

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(4, np.float32), {}

    def step(self, action):
        sum(range(2000 * self.work))
        self.time += 1
        return np.zeros(4, np.float32), float(action), self.time == 10, False, {}
