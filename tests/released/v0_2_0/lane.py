"""A Gymnasium environment with its settings in one dict, as written for 0.2.0. Never edit it."""

import gymnasium as gym
import numpy as np


class Lane(gym.Env):
    """Steer towards the middle for four steps."""

    observation_space = gym.spaces.Box(-2, 2, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, config=None, bonus=0.0):
        self.duration, self.bonus = (config or {}).get("duration", 2), bonus

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = self.np_random.uniform(-1, 1, 1).astype(np.float32), 0
        return self.place, {}

    def step(self, action):
        self.place, self.time = np.clip(self.place + action, -2, 2), self.time + 1
        reward = self.bonus - float(abs(self.place[0]))
        return self.place, reward, self.time >= self.duration, False, {}
