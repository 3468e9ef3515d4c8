"""CartPole with two buttons for each push, of which one at a time is legal."""

import gymnasium as gym
import numpy as np


class MaskedCartPole(gym.Wrapper):
    def __init__(self):
        super().__init__(gym.make("CartPole-v1"))
        self.action_space = gym.spaces.Discrete(4)

    def action_masks(self):
        return np.arange(4) // 2 == (self.unwrapped.state[0] > 0)

    def step(self, action):
        assert self.action_masks()[action], "an illegal action"
        return self.env.step(action % 2)
