# 3 servo robot arm (the cheap one from the kit). I want to train it with HER + SAC/DQN later.
import math

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class ArmEnv(gym.Env):
    def __init__(self):
        super().__init__()
        self.links = [10.5, 9.8, 6.0]  # cm
        self.limits = [(0, 180), (-120, 120), (-90, 90)]  # degrees
        self.step_size = 3
        self.tolerance = 1.5
        # for every servo: 0 = turn back, 1 = stay, 2 = turn forward
        self.action_space = spaces.MultiDiscrete([3, 3, 3])
        self.observation_space = spaces.Dict(
            {
                "observation": spaces.Box(-1, 1, shape=(3,), dtype=np.float32),
                "achieved_goal": spaces.Box(-30, 30, shape=(2,), dtype=np.float32),
                "desired_goal": spaces.Box(-30, 30, shape=(2,), dtype=np.float32),
            }
        )

    def forward_kinematics(self, angles):
        x, y, total = 0, 0, 0
        for length, angle in zip(self.links, angles):
            total += math.radians(angle)
            x += length * math.cos(total)
            y += length * math.sin(total)
        return np.array([x, y], dtype=np.float32)

    def compute_reward(self, achieved_goal, desired_goal, info):
        d = np.linalg.norm(achieved_goal - desired_goal, axis=-1)
        return np.where(d < self.tolerance, 10.0, -d / 25)

    def _get_obs(self):
        return {
            "observation": np.array(self.angles, dtype=np.float32) / 180,
            "achieved_goal": self.forward_kinematics(self.angles),
            "desired_goal": self.target.copy(),
        }

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            np.random.seed(seed)
        self.angles = [90, 0, 0]
        self.counter = 0
        # pick a target that is reachable and above the table
        self.target = np.array([0, -1])
        while self.target[1] < 2:
            self.target = self.forward_kinematics(
                [np.random.uniform(lo, hi) for lo, hi in self.limits]
            )
        return self._get_obs(), {}

    def step(self, action):
        old_angles = list(self.angles)
        for i in range(3):
            if action[i] != 1:
                move = (action[i] - 1) * self.step_size + np.random.normal(
                    0, 0.3
                )  # servos are not precise
                self.angles[i] = max(
                    self.limits[i][0], min(self.limits[i][1], self.angles[i] + move)
                )
        if self.forward_kinematics(self.angles)[1] < 0:
            self.angles = old_angles  # would hit the table

        self.counter += 1
        obs = self._get_obs()
        reward = float(self.compute_reward(obs["achieved_goal"], obs["desired_goal"], {}))
        success = reward > 0
        return obs, reward, success, self.counter >= 120, {"is_success": success}

    def close(self):
        pass


Env = ArmEnv
