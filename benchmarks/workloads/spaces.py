"""Gymnasium environments that cost next to nothing, with each kind of space."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Pixels(gym.Env):
    """Pays for naming the bright one of an image's four channels."""

    observation_space = spaces.Box(0, 255, (84, 84, 4), np.uint8)
    action_space = spaces.Discrete(4)

    def seen(self):
        image, self.bright = np.zeros((84, 84, 4), np.uint8), self.np_random.integers(4)
        image[..., self.bright] = 255
        return image

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.seen(), {}

    def step(self, action):
        reward, self.time = float(np.ravel(action)[0] == self.bright), self.time + 1
        return self.seen(), reward, self.time == 20, False, {}


class Nested(Pixels):
    observation_space = spaces.Dict(
        image=Pixels.observation_space, dice=spaces.MultiDiscrete([2, 3]), level=spaces.Box(-1, 1)
    )
    action_space = spaces.MultiDiscrete([4, 3])

    def seen(self):
        return {"image": super().seen(), "dice": np.array([0, 2]), "level": np.zeros(1, np.float32)}


class Switches(Pixels):
    observation_space = spaces.Tuple([spaces.Discrete(4), spaces.MultiBinary(5)])
    action_space = spaces.MultiBinary(3)

    def seen(self):
        self.bright = self.np_random.integers(2)
        return self.bright, self.np_random.integers(2, size=5)
